"""Notices that a cached file is overwritten or removed while a process works from it."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from inferprof.capture import cache
from inferprof.capture.checksums import State, state_of
from inferprof.errors import DamagedCacheError

_SECONDS_BETWEEN_LOOKS = 1


class FilesInUse:
    """Other queries may be reading a damaged file, so only the next opening builds it again."""

    def __init__(self) -> None:
        self._states: dict[Path, State] = {}
        self._looked_at = time.monotonic()
        self._was_overwritten = False

    def add(self, paths: Iterable[Path]) -> None:
        """Files that were just found intact."""
        self._states |= {path: state_of(path) for path in paths if path not in self._states}

    def require_unchanged(self) -> None:
        if time.monotonic() - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
            self._looked_at = time.monotonic()
            for path, state in self._states.copy().items():
                # One that is gone fails the queries that need it, and gives no wrong number.
                with suppress(FileNotFoundError):
                    if state_of(path) != state and cache.matches_manifest(path) is False:
                        self._was_overwritten = True
                        path.unlink()
        if self._was_overwritten:
            raise DamagedCacheError(f"A cached file was overwritten while in use. {cache.REMEDY}")

    def require_present(self) -> None:
        if not all(map(Path.exists, self._states.copy())):
            raise DamagedCacheError(f"The capture was removed from the cache. {cache.REMEDY}")
