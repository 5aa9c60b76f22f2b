"""Reads a CPU's operators as a device's kernels: one for each call that does some work.

`aten::linear` calls `aten::matmul`, which calls `aten::mm`, and each has a row for its self time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.views import Views
from inferprof.views.modules import roles

_NO_WORK = ("select", "transpose", "transpose_", "permute", "dropout", "ones_like", "zeros_like")
# A call has the role of the first of its operators that says the most.
_SAYS = np.full(256, 3)
_SAYS[ord(roles.UNKNOWN)] = 0
_SAYS[[ord(roles.COPY), ord(roles.CONCATENATION)]] = 1
_SAYS[[ord(roles.SMALL), ord(roles.INDEXED_WRITE), ord(roles.INDEXED_READ)]] = 2


class Calls(NamedTuple):
    first: Integers
    """The place of each call's outermost operator."""
    letters: NDArray[np.uint8]
    of_operator: Integers
    """Its call. Views and allocations between calls go with a neighbour."""


def working_calls(
    views: Views, where: str, ids: Integers, step: Integers, letters: NDArray[np.uint8]
) -> Calls:
    """For the operators that `where` selects, in the order of their `ids`."""
    found = views.arrays(
        f"""SELECT own.id, coalesce(prefix(name, 'aten::'), false) AS is_aten,
            coalesce(name[7:] IN {_NO_WORK}, false) AS is_idle,
            coalesce(end_ns <= max(end_ns) FILTER (prefix(name, 'aten::')) OVER earlier, false)
                AS is_nested
        FROM (SELECT id, name, stream, launch_ns, operator_id FROM kernels WHERE {where}) AS own
        LEFT JOIN (SELECT id AS operator_id, start_ns + duration_ns AS end_ns FROM spans)
            USING (operator_id)
        WINDOW earlier AS (PARTITION BY stream ORDER BY launch_ns, end_ns DESC
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ORDER BY own.id"""
    )
    at = np.searchsorted(found["id"], ids)
    is_aten, is_idle, is_nested = (found[name][at] for name in ("is_aten", "is_idle", "is_nested"))
    begins_step = np.diff(step, prepend=-1) != 0
    outermost = np.flatnonzero(begins_step | ~is_nested)
    says = np.where(is_aten & is_idle, 0, _SAYS[letters])
    call = np.cumsum(begins_step | ~is_nested)
    telling = np.lexsort((-says, call))[outermost]
    works = (says[telling] > 0) | ~is_aten[outermost] | begins_step[outermost]
    first, found = outermost[works], letters[telling[works]]
    of_operator = np.searchsorted(first, np.arange(len(ids)), side="right") - 1
    # A matmul is held against its limit, so the views after it go with the next other call.
    multiplies = (found == ord(roles.MATMUL)) | (found == ord(roles.EXPERT_MATMUL))
    if len(others := np.flatnonzero(~multiplies)):
        moves = ~works[call - 1] & multiplies[of_operator]
        following = np.searchsorted(others, of_operator[moves])
        of_operator[moves] = others[np.minimum(following, len(others) - 1)]
    return Calls(first, found, of_operator)
