"""What a reader is.

A reader is a `find` function. Given the files that no earlier reader took, it recognises its own by
their content and says how they group into sources. Finding runs on every command, so it imports
nothing heavy; reading runs only when the cache has no part for the source.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferprof.capture.writer import TableWriter
from inferprof.errors import InputError
from inferprof.readers.files import Advance, File
from inferprof.readers.layouts import Shown

LONGEST_KERNEL_NS = 3600 * 10**9
"""A collective that hangs is ended within half an hour. Anything longer is a wrapped counter."""


class Part(TableWriter):
    """The tables of one source."""

    def __init__(
        self, folder: Path, advance: Advance, memory_mb: int, threads: int, *, small: bool = False
    ) -> None:
        super().__init__(folder, memory_mb, threads, small=small)
        self.advance = advance
        self.format = ""
        """What the source turned out to be, in words for the user."""
        self.ranks_recorded = False
        """Whether `rank` is the job's own number. If not, ranks count from 0 and may be moved."""
        self.host_only = False
        """Whether it is a profiler's trace of a process that used no device."""
        self.framework: str | None = None
        """The serving engine whose ranges mark its steps."""
        self.layouts: dict[int, Shown] = {}
        """By rank."""

    def choose_rank(self, recorded: int | None, path: Path) -> int:
        """The rank that the content records, or else the one that the path names, or else 0."""
        rank = recorded if recorded is not None and recorded >= 0 else rank_in_path(path)
        self.ranks_recorded = rank is not None
        return rank or 0

    def refuse_repeated_steps(self, path: Path) -> None:
        """For formats that number their own steps. Every join on a step would multiply rows."""
        for rank, step in self.rows(
            f"""SELECT rank, step FROM ({self.scan("steps")})
            GROUP BY ALL HAVING count(*) > 1 ORDER BY ALL LIMIT 1"""
        ):
            raise InputError(
                f"{path} has step {step} of rank {rank} more than once. "
                "Give each step a number of its own."
            )

    def warn_of_cut_table(self, file: File) -> None:
        self.warn("file_cut", f"{file.name} is cut short, so totals are too low.", 1)

    def warn_of_absurd_kernels(self, count: int) -> None:
        if count:
            message = (
                f"Kernels that claim to last over an hour, as when a counter wraps: {count:,}. "
                "They are left out of every total."
            )
            self.warn("durations_absurd", message, count)

    def warn_of_timeless_kernels(self, count: int) -> None:
        if count:
            message = f"Kernels left out for want of a start or a duration: {count:,}."
            self.warn("events_lost", message, count)


@dataclass(frozen=True)
class Source:
    """Files that are read, and cached, together."""

    read: str
    """`module:function` that fills a Part from this source, or raises InputError."""
    files: tuple[File, ...]
    companions: tuple[File, ...] = ()
    """Other files that reading may consult."""
    covers: tuple[File, ...] = ()
    """Files that were recognised but add nothing, and are not read."""

    @property
    def path(self) -> Path:
        return self.files[0].path


Find = Callable[[Sequence[File]], list[Source]]

_RANK_IN_NAME = re.compile(r"(?<![A-Za-z])(?:(?i:rank)[-_]?|TP-)(\d{1,6})(?!\d)")
_FOLDERS_THAT_MAY_NAME_A_RANK = 3


def rank_in_path(path: Path) -> int | None:
    for name in reversed(path.parts[-1 - _FOLDERS_THAT_MAY_NAME_A_RANK :]):
        if match := _RANK_IN_NAME.search(name):
            return int(match[1])
    return None
