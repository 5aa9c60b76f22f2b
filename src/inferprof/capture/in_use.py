"""Notices that a cached file is overwritten or removed while a process works from it."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from inferprof.capture import cache
from inferprof.capture.checksums import checksum_of
from inferprof.errors import DamagedCacheError

_SECONDS_BETWEEN_LOOKS = 1
_OVERWRITTEN = f"A cached file was overwritten while in use. {cache.REMEDY}"


class FilesInUse:
    """Other queries may be reading a damaged file, so only the next opening builds it again."""

    def __init__(self) -> None:
        self._checksums: dict[Path, int] = {}
        self._looked_at = time.monotonic()
        self._met_damage = False

    def add(self, entry: cache.Entry, paths: Iterable[Path]) -> None:
        self._checksums |= {path: entry.checksums[path] for path in paths}

    def forget(self, path: Path) -> None:
        """Before this process builds it again."""
        self._checksums.pop(path, None)

    def look_now_and_then(self) -> None:
        if self._met_damage or time.monotonic() - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
            self.require_unchanged()

    def require_unchanged(self) -> None:
        for path, checksum in self._checksums.copy().items():
            # One that is gone fails the queries that need it, and gives no wrong number.
            with suppress(FileNotFoundError):
                if checksum_of(path) != checksum:
                    self._require_rebuilt(path)
        if self._met_damage:
            raise DamagedCacheError(_OVERWRITTEN)
        self._looked_at = time.monotonic()

    def _require_rebuilt(self, path: Path) -> None:
        matches = cache.matches_manifest(path)
        if matches is None:  # Another process may be building it just now.
            raise DamagedCacheError(_OVERWRITTEN)
        if not matches:
            self._met_damage = True
            path.unlink()

    def require_present(self) -> None:
        if not all(map(Path.exists, self._checksums.copy())):
            raise DamagedCacheError(f"The capture was removed from the cache. {cache.REMEDY}")
