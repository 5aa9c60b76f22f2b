"""Sums a path's stretches by the kernel that ran, or by what the host was doing."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from inferprof.analysis.critical_path.walk import Doing, Stretch
from inferprof.analysis.critical_path.work import DeviceWork
from inferprof.capture.intervals import Coverage, Integers
from inferprof.views import Views
from inferprof.views.steps.busy_time import blind_spots

_LAUNCHING = {Doing.GAP: "gaps between kernels", Doing.LAUNCH: "from a launch to its kernel"}
_UNNAMED = "outside every recorded range"


def named_ns(
    views: Views, work: DeviceWork, stretches: Sequence[Stretch]
) -> Iterator[tuple[str, str, int]]:
    """Each kind and name, with its time."""
    doing, ids, from_ns, to_ns = np.array(stretches, np.int64).T
    ran, hosts = doing == Doing.KERNEL, doing == Doing.HOST
    kernels = views.rows(
        # HCCL numbers each call in its name.
        f"""SELECT if(kind = 'memory', 'copy', kind) AS kind,
            if(starts_with(name, 'hcom') OR name IS NULL, type, name) AS name,
            sum(path_ns)::BIGINT AS path_ns
        FROM (SELECT id, kind, name, type {work.query}) JOIN path USING (id) GROUP BY ALL""",
        path=pa.table({"id": ids[ran], "path_ns": (to_ns - from_ns)[ran]}),
    )
    yield from ((row["kind"], row["name"] or "", row["path_ns"]) for row in kernels)
    blind_ns = blind_spots(views, work.device.rank).between(from_ns, to_ns)
    for each, name in _LAUNCHING.items():
        yield "launch", name, int((to_ns - from_ns - blind_ns)[doing == each].sum())
    yield "compute", "work that is not in the trace", int(blind_ns[~ran & ~hosts].sum())
    if hosts.any():
        for name, time_ns in _host_ns(views, work, from_ns[hosts], to_ns[hosts]).items():
            yield "host", name, time_ns


def _host_ns(views: Views, work: DeviceWork, from_ns: Integers, to_ns: Integers) -> Counter[str]:
    """A moment is named by its outermost operator or API call, or else its innermost range."""
    spans = views.arrays(
        f"""WITH own AS (
            FROM spans WHERE rank = {work.device.rank} AND duration_ns > 0
                AND start_ns < {to_ns.max()} AND start_ns + duration_ns > {from_ns.min()}),
        launching AS (
            SELECT DISTINCT thread FROM own WHERE id IN (SELECT launch_id {work.query})),
        -- torch_npu's operators queue their launches for another thread.
        queueing AS (SELECT DISTINCT thread FROM own WHERE starts_with(name, 'Enqueue'))
        SELECT coalesce(name, '') AS name, start_ns, start_ns + duration_ns AS end_ns,
            category IN ('operator', 'api') AS is_call
        FROM own
        WHERE category IN ('operator', 'api', 'stage', 'range', 'kv_transfer')
            AND (thread IN (FROM launching UNION FROM queueing) OR NOT EXISTS (FROM launching))
            AND NOT starts_with(name, 'ProfilerStep')
            AND name NOT IN (SELECT name FROM steps WHERE name NOT NULL)
        QUALIFY NOT is_call OR end_ns > coalesce(max(end_ns) OVER (
            PARTITION BY is_call, thread ORDER BY start_ns, duration_ns DESC
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), start_ns)
        ORDER BY is_call, thread IN (FROM launching), duration_ns DESC, start_ns"""
    )
    path = Coverage(from_ns, to_ns)
    kept = np.flatnonzero(path.between(spans["start_ns"], spans["end_ns"]))
    edges_ns = spans["start_ns"][kept], spans["end_ns"][kept]
    cuts_ns = np.unique(np.concatenate(edges_ns))
    owners = np.full(max(len(cuts_ns) - 1, 0), -1)
    for span, first, last in zip(kept, *np.searchsorted(cuts_ns, edges_ns), strict=True):
        owners[first:last] = span
    found = Counter[str]()
    for span, time_ns in zip(owners, path.between(cuts_ns[:-1], cuts_ns[1:]).tolist(), strict=True):
        if span >= 0:
            found[spans["name"][span]] += time_ns
    found[_UNNAMED] = int((to_ns - from_ns).sum()) - found.total()
    return found
