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
