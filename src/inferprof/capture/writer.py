"""Where tables are made: a bounded scratch database, and the Parquet files that it leaves."""

import itertools
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import msgspec

from inferprof.capture import database
from inferprof.capture.database import identifier, literal
from inferprof.capture.schema import TABLES, column_names

DEFAULT_MEMORY_MB = 400
# Each of DuckDB's threads holds buffers of its own that cannot spill.
_MB_PER_THREAD = 100
_PARQUET_OPTIONS = f"{database.PARQUET_OPTIONS}, COMPRESSION uncompressed"
# A query for a few whole rows then reads only their pages.
_PAGED_OPTIONS = f"{_PARQUET_OPTIONS}, DATA_PAGE_SIZE_LIMIT 65536, WRITE_PAGE_INDEX true"


def storable(text: str) -> str:
    """A file's name may not be UTF-8."""
    return text.encode(errors="replace").decode()


class TableWriter:
    """Readers work in `db`, under any table names, and hand over results with `write` or `add`."""

    def __init__(
        self,
        folder: Path,
        memory_mb: int = DEFAULT_MEMORY_MB,
        threads: int = 2,
        *,
        small: bool = False,
    ) -> None:
        self.memory_mb = memory_mb
        self._small = small
        self.threads = 1 if small else max(min(threads, memory_mb // _MB_PER_THREAD), 1)
        self._folder = folder
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self._closing = ExitStack()
        self.db = self._closing.enter_context(
            database.small_scratch()
            if small
            else database.connect(self.scratch / "spill", memory_mb, self.threads)
        )
        self.execute("SET preserve_insertion_order = false")
        self._file_numbers = itertools.count()
        self.files: dict[str, list[Path]] = defaultdict(list)
        self.id_offsets: dict[Path, int] = {}
        """What `scan` adds to the ids in a file."""
        self._added: dict[str, list[Mapping[str, Any]]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self.flush()
        finally:
            self._closing.close()
            shutil.rmtree(self.scratch)

    def execute(self, sql: str) -> database.Connection:
        for statement in database.parsed(self.db, sql):
            self.db.execute(statement)
        return self.db

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.execute(query).fetchall()

    def value(self, query: str) -> Any:
        """The first cell of the result, or None if it has no rows."""
        rows = self.rows(query)
        return rows[0][0] if rows else None

    def load(self, name: str, types: Mapping[str, str], rows: Iterable[Mapping[str, Any]]) -> None:
        """Make a scratch table with these SQL `types` from rows that Python computed."""
        self.execute(f"CREATE OR REPLACE TABLE {name} AS {self._as_query(types, rows)}")

    def _as_query(self, types: Mapping[str, str], rows: Iterable[Mapping[str, Any]]) -> str:
        """It holds until the next call."""
        path = self.scratch / "rows.jsonl"
        encode = msgspec.json.Encoder().encode
        with path.open("wb") as file:
            file.writelines(encode(row) + b"\n" for row in rows)
        columns = ", ".join(f"{literal(column)}: {literal(kind)}" for column, kind in types.items())
        return f"""FROM read_json({database.file_to_read(path)}, format = 'newline_delimited',
            columns = {{{columns}}}, hive_partitioning = false)"""

    def view(self, name: str, query: str) -> None:
        """Name a query, which each use runs anew."""
        self.execute(database.create_view(name, query))

    def define(self, name: str, query: str) -> None:
        """Name a query that is cheap to run again. Of a small source, planning it is the cost."""
        if self._small:
            self.execute(f"CREATE OR REPLACE TABLE {name} AS {query}")
        else:
            self.view(name, query)

    def stage(self, name: str, query: str) -> None:
        """Name a result that may be too large for memory."""
        if self._small:
            self.define(name, query)
        else:
            self.stage_file(name, query)

    def stage_file(self, name: str, query: str, *, numbered: bool = False) -> Path:
        """Keep a result on disk as the scratch view `name`; if `numbered`, with an `id`."""
        path = self.scratch / f"{name}-{next(self._file_numbers)}.parquet"
        self._copy(query, path)
        cells = "*, file_row_number AS id" if numbered else "*"
        self.view(name, f"SELECT {cells} {database.read_parquet([path])}")
        return path

    def write(self, table: str, query: str, extra_columns: Sequence[str] = ()) -> Path:
        """Append a result to a table. Columns are matched by name; those it lacks are null."""
        given = set(self._columns_of(query))
        cells = [
            f"{identifier(name) if name in given else 'NULL'}::{kind} AS {identifier(name)}"
            for name, kind, _ in TABLES[table]
        ]
        cells += map(identifier, extra_columns)
        path = self.new_file(table)
        options = _PAGED_OPTIONS if table == "kernels" else _PARQUET_OPTIONS
        self._copy(f"SELECT {', '.join(cells)} FROM ({query})", path, options)
        return path

    def write_unnumbered_spans(self, query: str) -> None:
        """For sources that have no order of their own to take ids from."""
        known = self.value(f"SELECT count(*) FROM ({self.scan('spans')})")
        given = self._columns_of(query)
        others = ", ".join(name for name in column_names("spans") if name in given)
        number = f"row_number() OVER (ORDER BY start_ns, hash({others}))"
        self.write("spans", f"SELECT {others}, {known} + {number} - 1 AS id FROM ({query})")

    def counters_in(self, table: str, query: str) -> list[str]:
        """The columns of a result that are beyond the table's own: the hardware counters."""
        return [name for name in self._columns_of(query) if name not in column_names(table)]

    def new_file(self, table: str) -> Path:
        """Where to write more rows of a table, as Parquet with all its columns."""
        self.files[table].append(self._folder / f"{table}-{next(self._file_numbers)}.parquet")
        return self.files[table][-1]

    def rewrite(self, table: str, query: str) -> None:
        """Replace a table by a result, which may read it and keeps its hardware counters."""
        self.write(table, query, self.counters_in(table, self.scan(table)))
        del self.files[table][:-1]

    def scan(self, table: str) -> str:
        """A query over what has been written to a table."""
        return database.scan(table, self.files.get(table, []), self.offsets_of(table))

    def offsets_of(self, table: str) -> list[int]:
        return [self.id_offsets.get(path, 0) for path in self.files.get(table, [])]

    def add(self, table: str, **row: Any) -> None:
        """Append one row to a small table."""
        self._added[table].append(row)

    def warn(self, code: str, message: str, count: int | None = None) -> None:
        """Tell the user that figures are missing or may mislead."""
        self._add_notice("warning", code, message, count)

    def note(self, code: str, message: str, count: int | None = None) -> None:
        """Tell the user how figures came about."""
        self._add_notice("note", code, message, count)

    def _add_notice(self, level: str, code: str, message: str, count: int | None) -> None:
        self.add("notices", level=level, code=code, message=storable(message), count=count)

    def flush(self) -> None:
        """Write the rows given to `add`, so that `scan` finds them."""
        while self._added:
            table, rows = self._added.popitem()
            types = {name: kind for name, kind, _ in TABLES[table]}
            self._copy(self._as_query(types, rows), self.new_file(table))

    def _columns_of(self, query: str) -> list[str]:
        return [row[0] for row in self.rows(f"DESCRIBE {query}")]

    def _copy(self, query: str, path: Path, options: str = _PARQUET_OPTIONS) -> None:
        self.execute(database.copy_to(path, query, options))
