"""The checksums by which damage to cached files is noticed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

from isal import isal_zlib

from inferprof.system.resources import usable_cores

# Few enough to stay in the CPU's cache between the reading and the checksum.
_BLOCK_BYTES = 2**18
_BYTES_WORTH_THREADS = 2**24


def checksum_of(path: Path) -> int:
    return _checksum_when(path, _state_of(path))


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
