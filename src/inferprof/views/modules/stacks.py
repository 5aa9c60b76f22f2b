"""The modules that a trace's Python stacks name. They are right wherever they are recorded."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Coverage, Integers
from inferprof.views import Views

_FRAME = "nn.Module: "
# By the class of a `torch.nn.Module` whose matmuls they all are. Later ones override earlier ones.
_CLASSES = {
    "qkv_proj": r"QKVParallelLinear_",
    "router": r"(MoEGate|Router|GateLinear)_",
    "lm_head": r"(LogitsProcessor|ParallelLMHead)_",
    "vision": r"Vision(Transformer|Model|Tower|Encoder)",
}
_ALL_KERNELS = ("vision",)


class Frames(NamedTuple):
    """By module, when the host was within it."""

    within: dict[str, Coverage]

    def named(self, launch_ns: Integers, is_matmul: NDArray[np.bool_]) -> dict[str, Integers]:
        """By module, its places among kernels that were launched one by one at those times."""
        found = {}
        for name, frames in self.within.items():
            inside = frames.between(launch_ns, launch_ns + 1) > 0
            found[name] = np.flatnonzero(inside if name in _ALL_KERNELS else inside & is_matmul)
        return found


def module_frames(views: Views, rank: int) -> Frames:
    found = views.arrays(
        f"""SELECT name, list(start_ns) AS start_ns, list(start_ns + duration_ns) AS end_ns
        FROM spans WHERE category = 'python' AND rank = {rank} AND prefix(name, '{_FRAME}')
            AND regexp_matches(name, '{"|".join(_CLASSES.values())}')
        GROUP BY name"""
    )
    within = {}
    for module, pattern in _CLASSES.items():
        if own := [at for at, name in enumerate(found["name"]) if re.search(pattern, name)]:
            within[module] = Coverage(
                *(np.concatenate(found[n][own]) for n in ("start_ns", "end_ns"))
            )
    return Frames(within)
