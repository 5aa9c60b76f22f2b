"""One device's work, with what each kernel waited for before it could start."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from inferprof.capture.database import on_device
from inferprof.capture.intervals import Coverage, Integers
from inferprof.views import Views

NOTHING = -1
NOT_RECORDED = np.iinfo(np.int64).min
# A kernel follows the one before it on its stream within this time, unless something holds it up.
_USUAL_GAP_NS = 10_000
# Without a record of the host's waits, a pause this long in its launches may be one.
_LONG_PAUSE_NS = 50_000
_BLOCKING_OPERATORS = (
    "aten::item",
    "aten::_local_scalar_dense",
    "aten::to",
    "aten::_to_copy",
    "aten::copy_",
)


class Device(NamedTuple):
    rank: int
    device: int | None


class Releases(NamedTuple):
    """When the host went on after waiting for a kernel, in order."""

    time_ns: Integers
    kernel: Integers


class DeviceWork:
    """Kernels are known by their place in these arrays, which are in the order of their starts."""

    def __init__(self, views: Views, device: Device, where: str) -> None:
        self._views, self.device = views, device
        self.query = f"FROM kernels WHERE {on_device(*device)} AND start_ns NOT NULL AND {where}"
        self.is_cpu = bool(
            views.value(f"SELECT true FROM devices WHERE {on_device(*device)} AND platform = 'cpu'")
        )
        """Its operators are the work, and nothing launches them."""
        unlaunched = "true" if self.is_cpu else "launch_ns IS NULL"
        found = views.arrays(
            f"""SELECT id, start_ns, start_ns + duration_ns AS end_ns,
                coalesce(stream, -1) AS stream, coalesce(step, -1) AS step,
                if({unlaunched}, {NOT_RECORDED}, least(launch_ns, start_ns)) AS launch_ns
            {self.query} ORDER BY start_ns, id"""
        )
        self.ids, self.start_ns, self.end_ns, self._stream, self.step, self.launch_ns = (
            np.asarray(column, np.int64) for column in found.values()
        )
        self._by_end = np.argsort(self.end_ns, kind="stable")
        self._ends_ns = self.end_ns[self._by_end]
        self._by_id = np.argsort(self.ids)

    def place_of(self, kernel_id: int) -> int:
        at = np.searchsorted(self.ids, kernel_id, sorter=self._by_id)
        found = at < len(self.ids) and self.ids[self._by_id[at]] == kernel_id
        return int(self._by_id[at]) if found else NOTHING

    def last_to_end(self, by_ns: Integers) -> Integers:
        at = np.searchsorted(self._ends_ns, by_ns, side="right") - 1
        return np.where(at < 0, NOTHING, self._by_end[at])

    def _end_of(self, kernels: Integers) -> Integers:
        return np.where(kernels == NOTHING, NOT_RECORDED, self.end_ns[kernels])

    @cached_property
    def awaited(self) -> Integers:
        """For each kernel, the one whose end let it start; NOTHING if its launch came later."""
        order = np.argsort(self._stream, kind="stable")
        found = np.full(len(order), NOTHING)
        follows = self._stream[order[1:]] == self._stream[order[:-1]]
        found[order[1:][follows]] = order[:-1][follows]
        for waiting, awaited in self._stream_waits():
            if self.end_ns[awaited] > self._end_of(found[waiting]) and awaited < waiting:
                found[waiting] = awaited
        # Graphs and most traces record no waits between streams. A kernel that starts late is
        # taken to have waited for the last one to end, if that was launched before it.
        other = self.last_to_end(self.start_ns)
        held_up = self._end_of(found) < self.start_ns - _USUAL_GAP_NS
        unknown = self.launch_ns == NOT_RECORDED
        plausible = (other < np.arange(len(found))) & (self._end_of(other) > self._end_of(found))
        plausible &= unknown | (self.launch_ns[other] <= self.launch_ns)
        found = np.where(held_up & plausible, other, found)
        return np.where(self.launch_ns > self._end_of(found), NOTHING, found)

    def _stream_waits(self) -> list[tuple[int, int]]:
        """The first kernel launched behind each recorded wait, and the last one that it is for."""
        waits = self._views.arrays(
            f"""WITH work AS (SELECT id, stream, launch_ns, start_ns {self.query}),
            launches AS (
                SELECT stream, launch_ns, arg_min(id, (start_ns, id)) AS first_id,
                    arg_max(id, (start_ns, id)) AS last_id
                FROM work WHERE launch_ns NOT NULL GROUP BY ALL)
            SELECT behind.first_id AS waiting, ahead.last_id AS awaited
            FROM (FROM edges WHERE {on_device(*self.device)} AND kind = 'stream_wait') AS wait
            ASOF JOIN launches AS behind
                ON behind.stream = wait.stream AND wait.start_ns <= behind.launch_ns
            ASOF JOIN launches AS ahead
                ON ahead.stream = awaited_stream AND awaited_ns >= ahead.launch_ns"""
        )
        waiting, awaited = (
            self._by_id[np.searchsorted(self.ids, ids, sorter=self._by_id)].tolist()
            for ids in waits.values()
        )
        return list(zip(waiting, awaited, strict=True))

    @cached_property
    def releases(self) -> Releases:
        rank = self.device.rank
        waits = self._views.arrays(
            f"""SELECT start_ns, start_ns + duration_ns AS end_ns FROM (
                SELECT start_ns, duration_ns FROM edges
                WHERE rank = {rank} AND kind != 'stream_wait'
                UNION ALL
                SELECT start_ns, duration_ns FROM spans
                WHERE rank = {rank} AND category = 'api' AND contains(name, 'Memcpy'))
            WHERE end_ns NOT NULL ORDER BY end_ns"""
        )
        if not len(waits["end_ns"]):
            return self._presumed_releases()
        kernel = self.last_to_end(waits["end_ns"])
        blocked = self._end_of(kernel) > waits["start_ns"]
        return Releases(self.end_ns[kernel[blocked]], kernel[blocked])

    def _presumed_releases(self) -> Releases:
        """Where the device ran dry long after the last launch, with the host in no operator."""
        launched = np.flatnonzero(self.launch_ns != NOT_RECORDED)
        launched = launched[np.argsort(self.launch_ns[launched], kind="stable")]
        launch_ns = self.launch_ns[launched]
        dry_ns = np.maximum.accumulate(self.end_ns[launched])[:-1]
        dry_ns = dry_ns[(dry_ns <= launch_ns[1:]) & (dry_ns > launch_ns[:-1] + _LONG_PAUSE_NS)]
        operators = self._views.arrays(
            f"""SELECT start_ns, start_ns + duration_ns AS end_ns FROM spans
            WHERE rank = {self.device.rank} AND category = 'operator'
                AND duration_ns > {_LONG_PAUSE_NS} AND name NOT IN {_BLOCKING_OPERATORS}"""
        )
        dry_ns = dry_ns[Coverage(**operators).between(dry_ns - 1, dry_ns) == 0]
        return Releases(dry_ns, self.last_to_end(dry_ns))
