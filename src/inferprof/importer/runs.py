"""Notes where recordings of separate runs were opened as one capture."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from inferprof.capture import database
from inferprof.capture.cache import Entry
from inferprof.capture.writer import TableWriter
from inferprof.importer.clients import LOAD_GENERATORS, format_of
from inferprof.importer.ranks import Device, Placed
from inferprof.readers.requests.periods import gaps_ns
from inferprof.text.durations import duration

_ENGINE_FORMAT, _EXPORT_FORMAT = "inferprof engine recording", "inferprof export"
_RUNS_LISTED = 4
_RANKS_APART_NS = 2 * 10**9
"""Pipeline stages that record only a step or two may follow each other."""


class _Recording(NamedTuple):
    from_ns: int
    to_ns: int
    path: str
    requests: str
    """A query."""


class _RankRecording(NamedTuple):
    from_ns: int
    to_ns: int
    rank: int
    host: str | None
    device: int | None

    @classmethod
    def of(cls, rank: int, own: Sequence[Device]) -> "_RankRecording":
        from_ns, to_ns = min(d.first_ns or 0 for d in own), max(d.last_ns or 0 for d in own)
        return cls(from_ns, to_ns, rank, own[0].host, own[0].device)


_Gap = tuple[list[_RankRecording], list[_RankRecording]]
"""The ranks before and after a time in which none was recorded."""


def without_copies(capture: TableWriter, parts: Sequence[Entry]) -> list[Entry]:
    """A load generator's result may lie beside its own archive."""
    with_requests = [part for part in parts if "requests" in part.files]
    originals: dict[object, Entry] = {}
    copies = set()
    for part in with_requests if len(with_requests) > 1 else ():
        if format_of(capture, part) in LOAD_GENERATORS:
            requests = database.scan("requests", part.files["requests"])
            content = capture.value(f"SELECT sum(hash(own)) FROM ({requests}) AS own")
            if (original := originals.setdefault(content, part)) is not part:
                note_copy(capture, part.facts["path"], original.facts["path"])
                copies.add(part.facts["path"])
    return [part for part in parts if part.facts["path"] not in copies]


def note_copy(capture: TableWriter, copy: str, original: str) -> None:
    message = f"{Path(copy).name} holds the same run as {Path(original).name}"
    capture.note("read_once", f"{message}, and is counted once.", 1)


def warn_of_several_runs(capture: TableWriter, parts: Sequence[Entry]) -> None:
    """Clients, or engines, that ran at the same time are one run."""
    with_requests = [part for part in parts if "requests" in part.files]
    if len(with_requests) < 2:
        return
    formats = [(part, format_of(capture, part)) for part in with_requests]
    clients, engines = (
        _recordings(capture, [part for part, format in formats if format in wanted])
        for wanted in (LOAD_GENERATORS, {_ENGINE_FORMAT})
    )
    runs, others = _runs(clients), engines
    if len(runs) < 2:
        runs, others = _runs(engines), clients
    if len(runs) < 2:
        return
    for earlier, later in pairwise(runs):
        pause_ns = [max(each.to_ns for each in earlier), later[0].from_ns]
        capture.add("metadata", key="pause_ns", value=repr(pause_ns))
    choices = []
    for run in runs[-_RUNS_LISTED:]:
        joined = (other for other in others if any(_share(capture, other, each) for each in run))
        choices.append(shlex.join(each.path for each in (*run, *joined)))
    which = "the latest runs" if len(runs) > _RUNS_LISTED else "each, oldest first"
    message = (
        f"These are {len(runs)} separate runs, and the figures are of all together. To pick one, "
        f"name its files. Those of {which}: {' ; '.join(choices)}"
    )
    capture.warn("several_runs", message, len(runs))


def warn_of_ranks_apart(capture: TableWriter, parts: Sequence[Placed]) -> None:
    """Ranks that share collectives run at the same time."""
    servers: dict[str | None, dict[int, list[Device]]] = defaultdict(lambda: defaultdict(list))
    for placed in parts:
        for device in placed.devices:
            if device.operations and device.first_ns is not None:
                servers[placed.instance][placed.ranks[device.rank]].append(device)
    for instance, ranks in servers.items():
        if not (gaps := list(_uncovered([_RankRecording.of(*each) for each in ranks.items()]))):
            continue
        first, *others = (placed.part for placed in parts if placed.instance == instance)
        if not others and format_of(capture, first) == _EXPORT_FORMAT:
            continue  # It may hold several servers, and was judged when they were first read.
        if on_one_host := [pair for gap in gaps for pair in _on_one_host(*gap)]:
            message = (
                f"{_apart(*on_one_host[0])}, on the same host. Their collectives are not the same, "
                f"so none is paired{f' in server {instance}' if instance else ''}."
            )
            capture.warn("ranks_apart", f"{message} Record all ranks at once.", 1)
            capture.add("metadata", key="unpaired_ranks", value=repr(sorted(ranks)))
        else:
            message = (
                f"{_apart(*gaps[0])}. Either their clocks differ, or they are of separate "
                "recordings and the waits between ranks are wrong."
            )
            capture.warn("clocks_apart", message, 1)


def _uncovered(ranks: Sequence[_RankRecording]) -> Iterator[_Gap]:
    for since_ns, until_ns in gaps_ns((each.from_ns, each.to_ns) for each in ranks):
        if until_ns - since_ns > _RANKS_APART_NS:
            early = [each for each in ranks if each.to_ns <= since_ns]
            yield early, [each for each in ranks if each.from_ns >= until_ns]


def _on_one_host(early: list[_RankRecording], late: list[_RankRecording]) -> Iterator[_Gap]:
    """Machines may share a default name, which shows in a device that is on both sides."""
    for host in sorted({each.host for each in early if each.host}):
        before, after = ([each for each in side if each.host == host] for side in (early, late))
        taken = {each.device for each in before} - {None}
        if after and not any(each.device in taken for each in after):
            yield before, after


def _apart(early: list[_RankRecording], late: list[_RankRecording]) -> str:
    last, first = max(early, key=lambda each: each.to_ns), min(late)
    gap = duration((first.from_ns - last.to_ns) / 1000)
    return f"Rank {first.rank} begins {gap} after rank {last.rank} ends"


def _recordings(capture: TableWriter, parts: Sequence[Entry]) -> list[_Recording]:
    found: list[_Recording] = []
    for part in parts:
        requests = database.scan("requests", part.files["requests"])
        [(from_ns, to_ns)] = capture.rows(f"SELECT min(arrival_ns), max(end_ns) FROM ({requests})")
        if from_ns is None:  # Nothing shows that it ran beside another.
            from_ns = to_ns = len(found) - len(parts)
        found.append(_Recording(from_ns, to_ns or from_ns, part.facts["path"], requests))
    return sorted(found)


def _runs(recordings: Sequence[_Recording]) -> list[list[_Recording]]:
    runs: list[list[_Recording]] = []
    for recording in recordings:
        if runs and recording.from_ns <= max(each.to_ns for each in runs[-1]):
            runs[-1].append(recording)
        else:
            runs.append([recording])
    return runs


def _share(capture: TableWriter, one: _Recording, other: _Recording) -> bool:
    """Whether they hold the same request, whatever their machines' clocks say."""
    both = f"SELECT count(*) FROM ({one.requests}) SEMI JOIN ({other.requests}) USING (id)"
    return bool(capture.value(both))
