"""Whether the kernels' order is one that is understood, and the matmuls' names thus credible."""

from itertools import pairwise

from inferprof.views import Views, cached_per_reading
from inferprof.views.modules.names import CODES, OTHER
from inferprof.views.modules.reuse import placed


@cached_per_reading
def has_unusual_layers(views: Views) -> bool:
    """A matmul is left over in most steps. In one or two, the recording may only have cut them."""
    import numpy as np

    from inferprof.views.modules.roles import BACKWARD
    from inferprof.views.modules.runs import runs_of

    steps = unusual = 0
    for run, places in zip(runs_of(views), placed(views), strict=True):
        is_left = places.module[run.matmuls] == CODES[OTHER]
        if places.weight is not None:
            is_left &= places.weight[run.matmuls] > 0
        left_before = np.searchsorted(run.matmuls[is_left], run.edges)
        for sequence, left, (start, stop) in zip(
            run.sequences, np.diff(left_before), pairwise(run.edges), strict=True
        ):
            if BACKWARD not in sequence.roles and (places.layer[start:stop] >= 0).any():
                steps, unusual = steps + 1, unusual + bool(left)
    return 2 * unusual > steps


@cached_per_reading
def may_have_double_layers(views: Views) -> bool:
    """In most steps, layers with experts and an MLP take turns with dense ones, from the first on.

    The same kernels run if each two are one layer, whose experts bypass its second attention.
    """
    import numpy as np

    from inferprof.views.modules.runs import runs_of

    steps = double = 0
    for run, places in zip(runs_of(views), placed(views), strict=True):
        is_shared, is_dense = (
            places.module == CODES[name] for name in ("shared_down_proj", "down_proj")
        )
        if not (is_shared.any() and is_dense.any()):
            continue
        layer = places.layer
        found = (is_shared & (layer % 2 == 0), is_dense & (layer % 2 == 1), is_shared | is_dense)
        evens, odds, both = (
            np.add.reduceat(each & (layer >= 0), run.edges[:-1], dtype=np.int64) for each in found
        )
        steps += int(np.count_nonzero(both))
        double += int(np.count_nonzero((evens > 1) & (odds > 1) & (evens + odds == both)))
    return 2 * double > steps
