"""Which parts are no ranks or are copies of others, and how the rest are numbered."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from inferprof.capture.cache import Entry
from inferprof.errors import InputError
from inferprof.readers import chrome

_STRAY_SHARE = 0.01


@dataclass(frozen=True)
class Device:
    """What one device did in one part."""

    rank: int
    device: int | None
    host: str | None
    chip: str | None
    kernels: int | None
    first_ns: int | None
    last_ns: int | None
    total_ns: int | None
    first_step: int | None
    last_step: int | None
    operations: list[str] | None
    all_reduce_ranks: int | None
    """The usual size of its all-reduces' group."""
    serves: bool | None
    """Whether any step is a prefill or a decode."""
    decodes: bool | None


@dataclass
class Placed:
    """A part and its place in the capture."""

    part: Entry
    devices: list[Device] = field(init=False)
    ranks: dict[int, int] = field(default_factory=dict)
    """From the part's numbers to the capture's."""
    step_offsets: dict[int, int] = field(default_factory=dict)
    """By the part's rank."""
    instance: str | None = None

    def __post_init__(self) -> None:
        self.devices = [Device(**device) for device in self.part.facts["devices"]]

    def shown(self, rank: int) -> dict[str, Any]:
        """What the part shows of the layout, for one of its own ranks."""
        return dict(self.part.facts["layouts"].get(str(rank), {}))

    @cached_property
    def strays(self) -> list[Device]:
        """Devices on which a process did next to nothing, beside the one that runs its model."""
        most_ns: dict[int, int] = defaultdict(int)
        for each in self.devices:
            most_ns[each.rank] = max(most_ns[each.rank], each.total_ns or 0)
        return [
            each
            for each in self.devices
            if each.kernels and each.device is not None
            if (each.total_ns or 0) < _STRAY_SHARE * most_ns[each.rank]
        ]

    @property
    def path(self) -> str:
        return str(self.part.facts["path"])

    @property
    def ranks_recorded(self) -> bool:
        return bool(self.part.facts["ranks_recorded"])


@dataclass
class Placement:
    parts: list[Placed]
    copies: list[tuple[Placed, Placed]]
    """Parts left out, each with the one that holds the same run."""
    pauses: list[tuple[int, int, int]] = field(default_factory=list)
    """Rank, start and end of the time between two recordings of one rank."""
    clashes: list[tuple[Placed, int]] = field(default_factory=list)
    """Parts whose recorded rank another run has too."""


def without_bystanders(parts: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
    """The parts to use, and the CPU-only traces of processes that did not run the model."""

    def has(part: Entry, fact: str) -> bool:
        return any(device[fact] is not None for device in part.facts["devices"])

    def is_api_server(part: Entry) -> bool:
        return chrome.is_api_server(Path(part.facts["path"]))

    workers = [part for part in parts if has(part, "kernels") and not is_api_server(part)]
    on_devices = any(not part.facts["host_only"] for part in workers)
    kept: list[Entry] = []
    bystanders: list[Entry] = []
    for part in parts:
        is_empty = not has(part, "kernels") and not has(part, "last_step")
        stands_by = on_devices or is_empty or (workers and is_api_server(part))
        (bystanders if part.facts["host_only"] and stands_by else kept).append(part)
    if not kept:
        raise InputError(
            f"{bystanders[0].facts['path']} is a PyTorch trace with no kernel, operator or step. "
            "Give the workers' traces, recorded with CPU and device activities on."
        )
    return kept, bystanders


def place(parts: Sequence[Entry]) -> Placement:
    placement = _without_copies([Placed(part) for part in parts])
    latest: dict[int, Device] = {}
    world_sizes: dict[int, int | None] = {}
    homeless = []
    for placed in sorted(placement.parts, key=lambda placed: placed.part.facts["first_ns"] or 0):
        for device in {device.rank: device for device in placed.devices}.values():
            world_size = placed.shown(device.rank).get("world_size")
            if not placed.ranks_recorded:
                homeless.append((placed, device.rank))
            elif world_sizes.setdefault(device.rank, world_size) != world_size or not _claim(
                placement, placed, device, latest
            ):
                homeless.append((placed, device.rank))
                placement.clashes.append((placed, device.rank))
    free = (rank for rank in count() if rank not in latest)
    for placed, rank in sorted(homeless, key=lambda pair: (natural(pair[0].path), pair[1])):
        placed.ranks[rank] = next(free)
    return placement


def _claim(placement: Placement, placed: Placed, device: Device, latest: dict[int, Device]) -> bool:
    """Give a part its recorded rank, if that is free or this continues the rank's recording."""
    last_step = device.last_step
    if before := latest.get(device.rank):
        same = (before.device, before.host, before.chip) == (
            device.device,
            device.host,
            device.chip,
        )
        if not (same and before.last_ns and device.first_ns and before.last_ns <= device.first_ns):
            return False
        placement.pauses.append((device.rank, before.last_ns, device.first_ns))
        if last_step is None or device.first_step is None:
            last_step = before.last_step
        elif before.last_step is not None and device.first_step <= before.last_step:
            placed.step_offsets[device.rank] = offset = before.last_step + 1 - device.first_step
            last_step += offset
    latest[device.rank] = replace(device, last_step=last_step)
    placed.ranks[device.rank] = device.rank
    return True


def _without_copies(parts: Sequence[Placed]) -> Placement:
    kept: list[Placed] = []
    copies = []
    # A merged trace holds its ranks' traces; between equals, the readers' order decides.
    for placed in sorted(parts, key=lambda placed: -len(placed.devices)):
        if original := next((other for other in kept if _holds(other, placed)), None):
            copies.append((placed, original))
        else:
            kept.append(placed)
    return Placement(kept, copies)


def _holds(whole: Placed, part: Placed) -> bool:
    both_numbered = whole.ranks_recorded and part.ranks_recorded
    return bool(part.devices) and all(
        any(
            _same_work(ours, theirs) and (ours.rank == theirs.rank or not both_numbered)
            for theirs in whole.devices
        )
        for ours in part.devices
    )


def _same_work(one: Device, other: Device) -> bool:
    if one.device != other.device and None not in (one.device, other.device):
        return False
    if one.kernels != other.kernels or one.first_ns is None or other.first_ns is None:
        return False
    pairs = (
        (one.first_ns, other.first_ns),
        (one.last_ns, other.last_ns),
        (one.total_ns, other.total_ns),
    )
    # Encodings of one run may round each time to another nanosecond.
    return all(abs((ours or 0) - (theirs or 0)) <= (one.kernels or 0) for ours, theirs in pairs)


def natural(path: str | Path) -> str:
    """Sorts worker2 before worker10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
