"""Notices damage to cached files, before they are read and while they are."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from isal import isal_zlib

from inferprof.errors import DamagedCacheError
from inferprof.system.resources import usable_cores

# Few enough to stay in the CPU's cache between the reading and the checksum.
_BLOCK_BYTES = 2**18
_BYTES_WORTH_THREADS = 2**24
_SECONDS_BETWEEN_LOOKS = 1
REMEDY = "Open the capture again, or repeat the command, and it is imported anew."


def checksums_of(paths: Sequence[Path]) -> list[int]:
    states = list(map(_state_of, paths))
    if sum(size for size, *_ in states) < _BYTES_WORTH_THREADS:
        return list(map(_checksum_when, paths, states))
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(_checksum_when, paths, states))


def damaged(checksums: Mapping[Path, int], paths: Sequence[Path]) -> Sequence[Path]:
    try:
        found = zip(paths, checksums_of(paths), strict=True)
    except OSError:
        return paths
    return [path for path, checksum in found if checksum != checksums[path]]


class FilesInUse:
    """Other queries may be reading a damaged file, so only the next opening builds it again."""

    def __init__(self) -> None:
        self._checksums: dict[Path, int] = {}
        self._looked_at = time.monotonic()
        self._was_overwritten = False

    def add(self, checksums: Mapping[Path, int]) -> None:
        """Files that were just found intact."""
        self._checksums |= checksums

    def require_unchanged(self) -> None:
        if time.monotonic() - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
            self._looked_at = time.monotonic()
            for path, checksum in self._checksums.copy().items():
                # One that is gone fails the queries that need it, and gives no wrong number.
                with suppress(FileNotFoundError):
                    if _checksum_when(path, _state_of(path)) != checksum:
                        self._was_overwritten = True
                        path.unlink()
        if self._was_overwritten:
            raise DamagedCacheError(f"A cached file was overwritten while in use. {REMEDY}")


def _state_of(path: Path) -> tuple[int, int, int]:
    found = path.stat()
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


@lru_cache(2**16)
def _checksum_when(path: Path, state: object) -> int:
    """Several entries list the same file, and a process reads it once."""
    checksum = 0
    with path.open("rb", buffering=0) as file:
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            checksum = isal_zlib.crc32(block, checksum)
    return checksum
