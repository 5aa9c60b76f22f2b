"""What was recorded: a capture's tables, as they lie in the cache."""

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from inferprof.capture import cache, database
from inferprof.capture.in_use import FilesInUse
from inferprof.system.paths import cache_folder
from inferprof.system.resources import usable_cores

_QUERY_MEMORY_MB = 700
_MB_PER_THREAD = 100
_LARGE_BYTES = 2**25
"""Less is a few row groups, and its queries spend their time on planning."""
_connection_numbers = count()


class Capture:
    def __init__(self, entry: cache.Entry, paths: Sequence[Path]) -> None:
        self._entry = entry
        self.paths = paths
        """As the user named them."""
        self.inputs = [Path(path) for path in entry.facts["inputs"]]
        """The files that were read, or that another one stood for."""
        self.origin_ns: int = entry.facts["origin_ns"]
        """The start of the capture, from which reported times count."""
        self._files = [path for files in entry.files.values() for path in files]
        size_bytes = sum(path.stat().st_size for path in self._files)
        self.is_small = size_bytes < database.SMALL_BYTES
        self.is_large = size_bytes >= _LARGE_BYTES
        self._entries = cache.entries_folder()
        self._derived = f"derived-{cache.key_of(self._files)}"
        self.in_use = FilesInUse()

    def connect(self) -> database.Connection:
        """An empty database that can open no file but those of `scan` and of `derive`."""
        spill = cache_folder().resolve() / f"spill-{os.getpid()}-{next(_connection_numbers)}"
        threads = usable_cores() if self.is_large else 1
        db = database.connect(spill, max(_QUERY_MEMORY_MB, _MB_PER_THREAD * threads), threads)
        if not self.is_large:
            database.optimize_less(db)
        # The files' data is in the system's cache already.
        db.execute("SET enable_external_file_cache = false")
        db.execute(f"CREATE MACRO origin_ns() AS {self.origin_ns}::BIGINT")
        db.execute(
            f"SET allowed_paths = {_spellings(self._files)};"
            f"SET allowed_directories = {_spellings([self._entries / self._derived])};"
            "SET enable_external_access = false; SET lock_configuration = true"
        )
        return db

    def scan(self, table: str) -> str:
        """A query over a table's files."""
        cache.require_intact(self._entry, table)
        files = self._entry.files.get(table, [])
        self.in_use.add(self._entry, files)
        return database.scan(table, files, self._entry.facts["id_offsets"].get(table, ()))

    def has_files(self, table: str) -> bool:
        """If not, it has no rows."""
        return bool(self._entry.files.get(table))

    def derive(self, identity: Iterable[object], write: Callable[[Path], None]) -> Path:
        """A Parquet file that is kept with the capture. `write` makes it if it is not there."""

        def build(folder: Path) -> cache.Entry:
            self.in_use.forget(path := folder / "rows.parquet")
            write(path)
            self.in_use.require_unchanged()  # Wrong rows would be kept for later processes.
            return cache.Entry({"rows": [path]}, {})

        entry = cache.obtain(self._key_of(identity), build, self._entries)
        self.in_use.add(entry, entry.files["rows"])
        with suppress(OSError):  # its date of use decides what goes first when the cache is full
            os.utime(self._entries / self._derived)
        return entry.files["rows"][0]

    def has_derived(self, identity: Iterable[object]) -> bool:
        return (self._entries / self._key_of(identity) / cache.MANIFEST).exists()

    def _key_of(self, identity: Iterable[object]) -> str:
        return f"{self._derived}/{cache.key_of([cache.code_version(), *identity])}"


def _spellings(paths: Iterable[Path]) -> str:
    both = {spell(str(path)) for path in paths for spell in (str, glob.escape)}
    return f"[{', '.join(map(database.literal, both))}]"
