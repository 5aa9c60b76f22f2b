"""What an import may use."""

import os
from dataclasses import dataclass
from pathlib import Path

from inferprof.errors import InputError
from inferprof.text.sizes import parse_bytes

DEFAULT_MEMORY_LIMIT = "4GB"

# Python with its libraries: a measured peak, rounded up.
_INTERPRETER_MB = 250
# Less than the first makes joins fail; more than the second buys little.
_DATABASE_MB = (200, 400)
# Linking holds some numbers for every kernel and operator.
_TEXT_BYTES_PER_MB_HELD = 7 * 10**6


@dataclass(frozen=True)
class Allowance:
    """What the reading of one source may use."""

    database_mb: int
    threads: int = 1


@dataclass(frozen=True)
class Resources:
    memory_limit: str = DEFAULT_MEMORY_LIMIT
    """For all local processes together; on a cluster, for each task."""
    scheduler: str | None = None
    """A Dask scheduler's address."""

    def __post_init__(self) -> None:
        least_mb = _INTERPRETER_MB + _DATABASE_MB[0]
        if self._limit_mb < least_mb:
            raise InputError(
                f"--memory-limit {self.memory_limit} is too low: give {least_mb}MB or more."
            )

    @property
    def _limit_mb(self) -> int:
        return parse_bytes(self.memory_limit, "--memory-limit") // 10**6

    def pool_size(self, largest_bytes: int = 0) -> int:
        """How many sources of up to that size, unpacked, can be read beside this process."""
        each_mb = _INTERPRETER_MB + _DATABASE_MB[1] + largest_bytes // _TEXT_BYTES_PER_MB_HELD
        return min(usable_cores(), (self._limit_mb - _INTERPRETER_MB) // each_mb)

    def alone(self) -> Allowance:
        """For this process reading one source at a time."""
        database_mb = min(self._limit_mb - _INTERPRETER_MB, _DATABASE_MB[1])
        return Allowance(database_mb, usable_cores())

    def utmost(self) -> Allowance:
        """All of the limit, for a source that did not fit the usual allowance."""
        return Allowance(self._limit_mb - _INTERPRETER_MB)

    def shared(self, among: int) -> Allowance:
        return Allowance(self.alone().database_mb, max(usable_cores() // among, 1))


def cpu_fact(name: str) -> str:
    """What Linux says of the first core under that name, or nothing."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def usable_cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1
