"""Keeps the cache under its cap, and shows and clears it."""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

from inferprof.capture import cache
from inferprof.text.sizes import parse_bytes

_CAP_VARIABLE = "INFERPROF_CACHE_LIMIT"
_DEFAULT_CAP = "20GB"


@dataclass(frozen=True)
class Stored:
    folder: Path
    size_bytes: int
    used_at: float

    @property
    def source(self) -> str | None:
        """The input that it was read from. Entries that join or add to others have none."""
        with suppress(OSError, ValueError):
            source: str | None = json.loads((self.folder / cache.MANIFEST).read_bytes())[
                "facts"
            ].get("path")
            return source
        return None


def cap_bytes() -> int:
    return parse_bytes(os.environ.get(_CAP_VARIABLE) or _DEFAULT_CAP, _CAP_VARIABLE)


def stored() -> list[Stored]:
    """The entries, the most recently used first."""
    found = []
    with suppress(FileNotFoundError), os.scandir(cache.entries_folder()) as listed:
        for folder in filter(os.DirEntry.is_dir, listed):
            with suppress(FileNotFoundError):  # another process may be building or removing it
                found.append(_measured(folder.path, folder.stat().st_mtime))
    return sorted(found, key=lambda each: -each.used_at)


@lru_cache(2**14)
def _measured(folder: str, used_at: float) -> Stored:
    """Every import looks at every entry, and one that grows gets a new date."""
    return Stored(Path(folder), _bytes_in(folder), used_at)


def _bytes_in(folder: str) -> int:
    with os.scandir(folder) as listed:
        return sum(
            _bytes_in(each.path) if each.is_dir() else each.stat().st_size for each in listed
        )


def shrink(to_bytes: int, keep: Collection[Path] = ()) -> int:
    """Remove the longest unused entries until the rest fit. Returns the bytes freed."""
    entries = stored()
    excess_bytes = sum(each.size_bytes for each in entries) - to_bytes
    freed_bytes = 0
    for each in reversed(entries):
        if freed_bytes >= excess_bytes and to_bytes:
            break
        if each.folder not in keep:
            # An entry whose lock is held is being built.
            with suppress(Timeout), ExitStack() as held:
                for lock in (each.folder.with_suffix(".lock"), *each.folder.glob("*.lock")):
                    held.enter_context(FileLock(lock, timeout=0))
                shutil.rmtree(each.folder, ignore_errors=True)
                freed_bytes += each.size_bytes
    return freed_bytes
