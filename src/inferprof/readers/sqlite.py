"""SQLite inputs, read without touching them or their folder."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from inferprof.capture.database import identifier, read_parquet
from inferprof.errors import InputError
from inferprof.readers.base import Part
from inferprof.readers.files import File

_MAGIC = b"SQLite format 3\0"
# Where the header has it. The largest does not fit, and is written as 1.
_PAGE_SIZE, _LARGEST_PAGE_BYTES = slice(16, 18), 2**16
_ROWS_PER_BATCH = 32_768


def is_sqlite(file: File) -> bool:
    return file.head.startswith(_MAGIC)


def has_tables(file: File, *tables: str) -> bool:
    """Whether the file is a database that defines all these tables."""
    if not is_sqlite(file):
        return False
    try:
        if not file.gzipped:
            with closing(_connect_immutable(file.path)) as connection:
                return set(tables) <= _table_names(connection)
    except sqlite3.DatabaseError:
        pass
    # A gzipped or damaged file still spells its definitions out, mostly near its start.
    return all(table.encode() in file.head for table in tables)


def write_ahead_log(file: File) -> tuple[File, ...]:
    """The `-wal` file that holds a database's newest rows, if there is one."""
    log = file.path.with_name(file.name + "-wal")
    return (File(log),) if log.is_file() and log.stat().st_size else ()


@contextmanager
def open_database(file: File, part: Part) -> Iterator["Database"]:
    try:
        if logs := write_ahead_log(file):
            # Replaying a log writes beside the database, so it is done on a copy.
            copy = part.scratch / f"copy-{id(file)}.db"
            shutil.copyfile(file.path, copy)
            shutil.copyfile(logs[0].path, f"{copy}-wal")
            connection = sqlite3.connect(copy)
        else:
            connection = _connect_immutable(_in_whole_pages(file, part))
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        with closing(connection):
            yield Database(connection, part)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{file.path} is a damaged database ({error}). Export it again.") from None


def _in_whole_pages(file: File, part: Part) -> Path:
    """SQLite notices a page that is missing, but fills one that is cut with zeros."""
    path = file.plain_path(part.scratch)
    stated = int.from_bytes(file.head[_PAGE_SIZE])
    page_bytes = stated if stated > 1 else _LARGEST_PAGE_BYTES
    size = path.stat().st_size
    if size > page_bytes and size % page_bytes:
        path = Path(shutil.copyfile(path, part.scratch / f"pages-{id(file)}.db"))
        os.truncate(path, size - size % page_bytes)
    return path


def _connect_immutable(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)
    # Lets a file that was cut short be opened, so that the pages before the cut can be read.
    connection.execute("PRAGMA writable_schema = ON")
    return connection


def _table_names(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}


class Database:
    """A database whose tables and columns vary with the version that wrote it."""

    def __init__(self, connection: sqlite3.Connection, part: Part) -> None:
        self.connection = connection
        self.tables = _table_names(connection)
        self._part = part

    def columns(self, table: str) -> set[str]:
        rows = self.connection.execute(f"PRAGMA table_info({identifier(table)})")
        return {row[1] for row in rows}

    def first(self, table: str, column: str) -> Any:
        """A column's value in the first row, or None where there is no such thing."""
        if column not in self.columns(table):
            return None
        rows = self.connection.execute(f"SELECT {column} FROM {table} LIMIT 1").fetchall()
        return rows[0][0] if rows else None

    def largest(self, table: str, column: str, below: int, rows: int) -> int | None:
        """Among a column's first `rows` whole numbers; None without any, or if it is damaged."""
        with suppress(sqlite3.DatabaseError):
            first = f"SELECT CAST({column} AS INTEGER) AS n FROM {table} LIMIT {rows}"
            found = self.connection.execute(f"SELECT max(n) FROM ({first}) WHERE n < {below}")
            return cast("int | None", found.fetchone()[0])
        return None

    def copy(
        self,
        table: str,
        types: Mapping[str, str],
        view: str | None = None,
        *,
        numbered: bool = False,
    ) -> None:
        """Bring columns, each INTEGER, REAL or TEXT, into a scratch view named like the table.

        Missing columns are null, a missing table is empty, and a damaged one ends at the damage.
        If `numbered`, each row has its `row_id`, from 0.
        """
        import pyarrow as pa
        import pyarrow.parquet as pq

        arrow_types = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string()}
        schema = pa.schema({name: arrow_types[kind] for name, kind in types.items()})
        view = view or table
        path = self._part.scratch / f"sqlite-{view}.parquet"
        with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
            for rows in self._batches(table, types):
                columns = pa.array(rows, pa.struct(schema))
                writer.write_batch(pa.RecordBatch.from_struct_array(columns))
        cells = "*, file_row_number AS row_id" if numbered else "*"
        query = f"SELECT {cells} {read_parquet([path])}"
        self._part.view(view, query)

    def _batches(self, table: str, types: Mapping[str, str]) -> Iterator[list[object]]:
        if table not in self.tables:
            return
        present = self.columns(table)
        cells = (
            f"CAST({identifier(name)} AS {kind})" if name in present else "NULL"
            for name, kind in types.items()
        )
        batch: list[object] = []
        try:
            for row in self.connection.execute(f"SELECT {', '.join(cells)} FROM {table}"):
                batch.append(row)
                if len(batch) == _ROWS_PER_BATCH:
                    yield batch
                    batch = []
        except sqlite3.DatabaseError as error:
            message = f"Table {table} is damaged ({error}); its rows from there on are missing."
            self._part.warn("file_cut", message, 1)
        yield batch
