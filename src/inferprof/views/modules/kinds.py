"""A capture's distinct kernels, with what their names and shapes tell of them."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.lookups import Flags
from inferprof.limits.matmul import recorded_matmul
from inferprof.views import Views, per_capture
from inferprof.views.modules import roles
from inferprof.views.modules.advice import Sizes

# On Ascend a name may be unique to one call, and the type says as much.
_NAME = "if(unit IS NULL, name, type)"
KIND = f"hash(class, {_NAME}, type, if(class = 'matmul', input_shapes, NULL))"
"""SQL for a kernel's entry in `Kinds.hashes`."""
_MATMUL_CALLS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::_scaled_mm")
_COMPILED_GRAPH = "## Call CompiledFxGraph"


class Kinds(NamedTuple):
    """By the order of their hashes."""

    hashes: NDArray[np.uint64]
    roles: NDArray[np.uint8]
    one_matmul_a_call: Flags
    is_compiled_graph: Flags
    """On a CPU, its own time is that of generated code from all layers."""
    sizes: Callable[[int], Sizes | None]


@per_capture
def kinds_of(views: Views) -> Kinds:
    rows = views.rows(
        f"""SELECT DISTINCT ON (hashed) {KIND} AS hashed, class, {_NAME} AS label, type,
            input_shapes, input_dtypes, input_formats, output_shapes
        FROM kernel_groups ORDER BY hashed"""
    )
    named = {(row["class"], row["label"] or "", row["type"]) for row in rows}
    role_of = {key: ord(roles.role_of(*key)) for key in named}
    return Kinds(
        np.array([row["hashed"] for row in rows], np.uint64),
        np.array(
            [role_of[row["class"], row["label"] or "", row["type"]] for row in rows], np.uint8
        ),
        np.array([row["type"] in _MATMUL_CALLS for row in rows], bool),
        np.array([(row["label"] or "").startswith(_COMPILED_GRAPH) for row in rows], bool),
        cache(lambda kind: matmul_sizes(rows[kind])),
    )


def matmul_sizes(kernel: Mapping[str, Any]) -> Sizes | None:
    """If its shapes are recorded."""
    if kernel["class"] != "matmul" or not kernel["input_shapes"]:
        return None
    described = ("type", "input_shapes", "input_dtypes", "input_formats", "output_shapes")
    problem = recorded_matmul(*(kernel[name] for name in described))
    return (problem.k, problem.n) if problem else None
