"""A capture's tables, open for reading."""

import glob
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar, cast

from inferprof.capture import cache, database
from inferprof.capture.schema import TABLES, column_names
from inferprof.capture.setup import Setup
from inferprof.paths import cache_folder
from inferprof.table import Row, Table

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

_QUERY_MEMORY_MB = 700
_ROWS_PER_FETCH = 2048
T = TypeVar("T")
Analysis = TypeVar("Analysis", bound=Callable[["Capture"], object])
_SETUP_FREE: set[Hashable] = set()


def setup_free(compute: Analysis) -> Analysis:
    """Marks an analysis that no chip or model changes, so that `with_setup` keeps its result."""
    _SETUP_FREE.add(compute)
    return compute


class _Results:
    """A thread that asks for what another is computing waits for it."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def of(self, compute: Callable[["Capture"], T], capture: "Capture") -> T:
        with self._locks.setdefault(compute, Lock()):
            if compute not in self._found:
                self._found[compute] = compute(capture)
        return cast("T", self._found[compute])


class Capture:
    """SQL over the tables of `schema`. It can open no file but theirs. Threads may share it."""

    def __init__(
        self, entry: cache.Entry, paths: Sequence[Path], setup: Setup | None = None
    ) -> None:
        self._entry, self.setup = entry, setup or Setup()
        self.paths = paths
        """As the user named them."""
        self.inputs = [Path(path) for path in entry.facts["inputs"]]
        """The files that were read."""
        self.origin_ns: int = entry.facts["origin_ns"]
        """The start of the capture, from which reported times count."""
        self._results, self._setup_free_results = _Results(), _Results()
        self._db = database.connect(cache_folder().resolve() / f"spill-{os.getpid()}-{id(self)}")
        threads = self.value("SELECT current_setting('threads')")
        self._db.execute(f"SET memory_limit = '{max(_QUERY_MEMORY_MB, 100 * threads)}MB'")
        # Every query would parse the files' footers again. Their data is in the system's cache.
        self._db.execute(
            "SET GLOBAL parquet_metadata_cache = true; SET enable_external_file_cache = false"
        )
        for table in TABLES:
            files = entry.files.get(table, [])
            self._db.execute(f"CREATE VIEW {table} AS {database.scan(table, files)}")
        stored = [path for files in entry.files.values() for path in files]
        self._derived = f"derived-{cache.key_of(stored)}"
        self._confine(stored)

    def _confine(self, files: Sequence[Path]) -> None:
        spellings = {spell(str(path)) for path in files for spell in (str, glob.escape)}
        folders = {spell(str(cache.folder_of(self._derived))) for spell in (str, glob.escape)}
        self._db.execute(
            f"SET allowed_paths = [{', '.join(map(database.literal, spellings))}];"
            f"SET allowed_directories = [{', '.join(map(database.literal, folders))}];"
            "SET enable_external_access = false; SET lock_configuration = true"
        )

    def with_setup(self, setup: Setup) -> "Capture":
        other = Capture(self._entry, self.paths, setup)
        other._setup_free_results = self._setup_free_results
        return other

    def cursor(self) -> database.Connection:
        return self._db.cursor()

    def table(self, query: str, **borrowed: "Query") -> Table:
        """A result that is computed, in batches, each time it is read.

        Each of `borrowed` is a result from another capture, which the query may name once.
        """

        def produce() -> Iterator[Row]:
            with self._cursor_with(borrowed) as cursor:
                cursor.execute(query)
                while batch := cursor.fetchmany(_ROWS_PER_FETCH):
                    yield from batch

        with self._cursor_with(borrowed, " LIMIT 0") as cursor:
            return Table(cursor.sql(query).columns, produce)

    @contextmanager
    def _cursor_with(
        self, borrowed: Mapping[str, "Query"], limit: str = ""
    ) -> Iterator[database.Connection]:
        with self.cursor() as cursor, ExitStack() as others:
            for name, (capture, query) in borrowed.items():
                other = others.enter_context(capture.cursor())
                cursor.register(
                    name, other.sql(f"FROM ({query}){limit}").to_arrow_reader(_ROWS_PER_FETCH)
                )
            yield cursor

    def rows(self, query: str, **tables: "pa.Table | pa.RecordBatchReader") -> list[dict[str, Any]]:
        """The query may also name `tables`."""
        with self.cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            names = [column[0] for column in cursor.execute(query).description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def value(self, query: str) -> Any:
        """The first cell of the result, or None if it has no rows."""
        with self.cursor() as cursor:
            row = cursor.execute(query).fetchone()
        return row[0] if row else None

    def arrays(self, query: str) -> Mapping[str, "NDArray[Any]"]:
        with self.cursor() as cursor:
            return cast("Mapping[str, NDArray[Any]]", cursor.sql(query).fetchnumpy())

    def once(self, compute: Callable[["Capture"], T]) -> T:
        """The result of an analysis that several others build on, computed the first time only."""
        results = self._setup_free_results if compute in _SETUP_FREE else self._results
        return results.of(compute, self)

    def derive(
        self, identity: Iterable[object], build: Callable[[Path], cache.Entry]
    ) -> cache.Entry:
        """As `once`, but kept in the cache. Queries may write and read the entry's files."""
        return cache.obtain(f"{self._derived}/{cache.key_of(identity)}", build)

    def save(self, query: str, path: Path) -> None:
        """Write a result as Parquet, into a folder of `derive`."""
        self.value(f"COPY ({query}) TO {database.literal(str(path))} (FORMAT parquet)")

    @property
    def metadata(self) -> dict[str, str]:
        return {row["key"]: row["value"] for row in self.rows("FROM metadata")}

    @property
    def counter_names(self) -> list[str]:
        """The hardware counters: the columns of `kernels` that depend on the capture."""
        fixed = column_names("kernels")
        return [name for name in self.table("FROM kernels").columns if name not in fixed]

    def close(self) -> None:
        self._db.close()


Query = tuple[Capture, str]
