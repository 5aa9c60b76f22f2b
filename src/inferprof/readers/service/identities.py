"""Which request an id means. Inside a server, a request goes by other ids than its client saw."""

import re
from collections import defaultdict
from collections.abc import Sequence

from inferprof.readers.base import Part
from inferprof.readers.service.attributes import Process
from inferprof.readers.service.frameworks import ANSWERS, ARRIVALS, among

_TYPES = {"process": "INTEGER", "rid": "VARCHAR", "request": "VARCHAR"}
_WHOLE_FLOAT = re.compile(r"(\d+)\.0")
_ENGINE_SUFFIX = re.compile(r"-[0-9a-f]{8}$")


def lineage(processes: Sequence[Process], process: int) -> list[int]:
    """The process, its parent, and so on, as far as they were recorded."""
    line = [process]
    while True:
        child = processes[line[-1]]
        parents = [
            number
            for number, each in enumerate(processes)
            if (each.host, each.pid) == (child.host, child.parent_pid) and number not in line
        ]
        if not parents:
            return line
        line.append(max(parents, key=lambda number: processes[number].folder == child.folder))


def resolve_ids(part: Part, processes: Sequence[Process], used: str, *, one_service: bool) -> None:
    """Make the scratch table `identities` for each process and rid of the query `used`.

    Unless the processes are `one_service`, an id that arrives at two of them is two requests.
    """
    resolver = _Resolver(part, processes, one_service)
    rows = (
        {"process": process, "rid": rid, "request": resolver.request(process, plain_id(rid))}
        for process, rid in part.rows(f"SELECT DISTINCT * FROM ({used}) WHERE rid NOT NULL")
    )
    part.load("identities", _TYPES, rows)


def plain_id(rid: str) -> str:
    """An integer id may have been through a float."""
    return match[1] if (match := _WHOLE_FLOAT.fullmatch(rid)) else rid


class _Resolver:
    def __init__(self, part: Part, processes: Sequence[Process], one_service: bool) -> None:
        self._processes = processes
        self._one_service = one_service
        self._lines = [lineage(processes, number) for number in range(len(processes))]
        self._receivers: dict[str, set[int]] = defaultdict(set)
        for process, rid in part.rows(
            f"SELECT process, rid FROM log WHERE {among(ARRIVALS)} AND rid NOT NULL"
        ):
            self._receivers[plain_id(rid)].add(process)
        answers = part.rows(f"SELECT rid FROM log WHERE {among(ANSWERS)} AND rid NOT NULL")
        self._answered = {rid for (rid,) in answers}
        self._links: dict[str, dict[int, str]] = defaultdict(dict)
        for process, outer, inner in part.rows(
            """SELECT process, link_from, link_to FROM log
            WHERE link_from NOT NULL AND link_to NOT NULL"""
        ):
            self._links[plain_id(inner)][process] = plain_id(outer)
        self._several_servers = len({each for links in self._links.values() for each in links}) > 1

    def request(self, process: int, rid: str) -> str:
        line = self._lines[process]
        rid = self._bare(self._linked(rid, line))
        receivers = self._receivers.get(rid, set())
        if len(receivers) < 2 or self._one_service:
            return rid
        server = next((each for each in line if each in receivers), process)
        return f"{rid}@{self._processes[server].pid}.{server}"

    def _linked(self, rid: str, line: Sequence[int]) -> str:
        links = self._links.get(rid, {})
        for process in line:
            if process in links:
                return links[process]
        # Each server counts its integer ids from 0, so another's link says nothing of them.
        unambiguous = len(links) == 1 and not (rid.isdigit() and self._several_servers)
        return next(iter(links.values())) if unambiguous else rid

    def _bare(self, rid: str) -> str:
        """vLLM adds `-<n>` for each prompt and `-<8 hex>` inside the engine."""
        for known in (self._receivers, self._answered):
            cut = rid
            while cut and cut not in known:
                cut = cut.rpartition("-")[0]
            if cut:
                return cut
        return _ENGINE_SUFFIX.sub("", rid) if rid.count("-") > 1 else rid
