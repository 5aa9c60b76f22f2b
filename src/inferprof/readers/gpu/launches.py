"""The API call that launched each kernel, and the operator that made the call."""

from dataclasses import dataclass

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, Flags, equal, opening, ordered
from inferprof.readers.base import Part
from inferprof.readers.chrome.arguments import read_arguments, text
from inferprof.readers.columns.rows import Rows, name_columns
from inferprof.readers.gpu.activity import Activity, Calls
from inferprof.readers.gpu.operators import around_any, find_launchers
from inferprof.readers.kernels.spans import Spans, threads_of

_NO_OPERATOR = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Launches(Rows):
    """Columns of `kernels`."""

    launch_ns: Integers
    launch_id: Integers
    replayed: Flags
    operator_id: Integers
    """A graph's operator is not its kernels'."""


def are_launches(activity: Activity) -> Flags:
    """Which calls have device work."""
    calls, work = activity.calls, activity.work
    has_work = equal((work.rank, work.correlation), (calls.rank, calls.correlation)) >= 0
    # An id of 0 that several calls share stands for none.
    is_zero = calls.correlation == 0
    return has_work & ~is_zero if is_zero.sum() > 1 else has_work


def launches_of(part: Part, activity: Activity, calls: Calls) -> Launches:
    """For each kernel, from the calls that have device work."""
    calls = calls[ordered(calls.rank, calls.correlation, calls.start_ns, calls.id)]
    replayed = calls.name.match("GraphLaunch")
    operator_ids = np.full(len(calls), NULL)
    operator_ids[~replayed] = _launchers(part, activity, calls[~replayed])
    firsts = np.flatnonzero(opening(calls.rank, calls.correlation))
    least = np.minimum.reduceat(np.where(operator_ids == NULL, _NO_OPERATOR, operator_ids), firsts)
    launches = Launches(
        calls.start_ns[firsts],
        calls.id[firsts],
        np.logical_or.reduceat(replayed, firsts),
        np.where(least == _NO_OPERATOR, NULL, least),
    )
    known, work = (calls.rank[firsts], calls.correlation[firsts]), activity.work
    return launches.picked(equal(known, (work.rank, work.correlation)))


def _launchers(part: Part, activity: Activity, calls: Calls) -> Integers:
    launchers = find_launchers(activity.operators, calls)
    if len(activity.operators) and len(strays := np.flatnonzero(launchers == NULL)):
        # Some versions number a launch's thread otherwise than its operator's.
        with_operators, threads = threads_of(activity.operators, calls[strays])
        strays = strays[~np.isin(threads, with_operators)]
        launchers[strays] = _by_external_id(part, activity, calls[strays])
    return launchers


def _by_external_id(part: Part, activity: Activity, calls: Spans) -> Integers:
    launchers = np.full(len(calls), NULL)
    if not len(operators := activity.operators[around_any(activity.operators, calls)]):
        return launchers
    for name, spans in (("stray_calls", calls), ("running_operators", operators)):
        keys = dict.fromkeys(("External id", "external id"), text)
        link, link_of_2021 = read_arguments(activity.span_args, spans.id, keys)
        cells = vars(spans) | {"link": link.filled(link_of_2021), "place": np.arange(len(spans))}
        name_columns(part, name, cells)
    found = part.execute(
        """SELECT launch.place, min(operator.id) AS operator_id
        FROM stray_calls AS launch JOIN running_operators AS operator USING (rank, link)
        WHERE launch.start_ns - operator.start_ns BETWEEN 0 AND operator.duration_ns GROUP BY ALL"""
    ).fetchnumpy()
    launchers[found["place"]] = found["operator_id"]
    return launchers
