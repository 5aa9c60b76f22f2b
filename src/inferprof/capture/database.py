"""DuckDB, set up to work in bounded memory, and the quoting that keeps text out of SQL."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path

import duckdb

from inferprof.capture.schema import ID_COLUMNS, TABLES
from inferprof.system.databases import new_database

Connection = duckdb.DuckDBPyConnection
SMALL_BYTES = 2**20
"""On less data than this, a second thread or a scratch file costs more than it saves."""
ROW_NUMBERS_PER_FILE = 2**32
ROW_NUMBER = f"file_index::BIGINT * {ROW_NUMBERS_PER_FILE} + file_row_number"
"""SQL for a number that rises through the rows of a list of Parquet files."""
ROWS_PER_GROUP = 61440
# Names and shapes fit in a small dictionary, and trying a large one on times is slow.
PARQUET_OPTIONS = f"""FORMAT parquet, ROW_GROUP_SIZE {ROWS_PER_GROUP}, DICTIONARY_SIZE_LIMIT 2048,
    WRITE_BLOOM_FILTER false"""
# On small data, the others take longer to look at a plan than the plan takes to run.
_OPTIMIZERS_FOR_READERS = {"filter_pushdown", "unused_columns"}
_OPTIMIZERS_FOR_QUERIES = {
    *_OPTIMIZERS_FOR_READERS,
    *("expression_rewriter", "join_order", "deliminator", "top_n"),
}
_PARSED_KEPT = 1000
_parsed: dict[str, list[duckdb.Statement]] = {}
_scratch_numbers = count()


def connect(spill_folder: Path, memory_mb: int, threads: int) -> Connection:
    """A database in memory that spills to `spill_folder` beyond `memory_mb`."""
    # No Parquet file is ever written twice, so what its footer says stays true.
    return new_database().execute(
        f"""SET temp_directory = {literal(str(spill_folder))}; SET memory_limit = '{memory_mb}MB';
        SET threads = {threads}; SET enable_progress_bar = false;
        SET GLOBAL parquet_metadata_cache = true"""
    )


@contextmanager
def small_scratch() -> Iterator[Connection]:
    """An empty database for under SMALL_BYTES. Starting DuckDB would take longer than the work."""
    name = f"scratch_{next(_scratch_numbers)}"
    with _shared_instance().cursor() as owner:
        owner.execute(f"ATTACH ':memory:' AS {name}")
        try:
            with owner.cursor() as connection:
                yield connection.execute(f"USE {name}; SET enable_progress_bar = false")
        finally:
            owner.execute(f"DETACH {name}")


@cache
def _shared_instance() -> Connection:
    db = new_database().execute("SET temp_directory = ''")
    return optimize_less(db, _OPTIMIZERS_FOR_READERS)


def optimize_less(db: Connection, kept: set[str] = _OPTIMIZERS_FOR_QUERIES) -> Connection:
    """Turns off all other optimizers in the whole instance."""
    known = {name for (name,) in db.execute("FROM duckdb_optimizers()").fetchall()}
    return db.execute(f"SET disabled_optimizers = {literal(','.join(known - kept))}")


def parsed(db: Connection, sql: str) -> list[duckdb.Statement]:
    """Parsing is a seventh of a small source's work, and most statements are those of the last."""
    if (statements := _parsed.get(sql)) is None:
        if len(_parsed) >= _PARSED_KEPT:
            _parsed.clear()
        statements = _parsed[sql] = db.extract_statements(sql)
    return statements


def create_view(name: str, query: str) -> str:
    """Every use binds the query anew, so binding it now as well would only take time."""
    return f"CREATE OR REPLACE VIEW {name} WITH (DEFER_BINDING) AS {query}"


def copy_to(path: Path, query: str, options: str) -> str:
    return f"COPY ({query}) TO {literal(str(path))} ({options})"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def on_device(rank: int, device: int | None) -> str:
    """The condition for one device's kernels."""
    return f"rank = {rank} AND device {'IS NULL' if device is None else f'= {device}'}"


def file_to_read(path: Path) -> str:
    """A path as a literal that DuckDB will not expand as a pattern."""
    return literal(glob.escape(str(path)))


def scan(table: str, files: Sequence[Path], id_offsets: Sequence[int] = ()) -> str:
    """A query over a table's Parquet files, if it has any. Each file's offset shifts its ids."""
    if not files:
        nulls = (f"NULL::{column.type} AS {identifier(column.name)}" for column in TABLES[table])
        return f"SELECT {', '.join(nulls)} WHERE false"
    if table not in ID_COLUMNS or not any(id_offsets):
        return read_parquet(files)
    shifted = (f"{name} + {by_file(id_offsets)} AS {name}" for name in ID_COLUMNS[table])
    return f"SELECT * REPLACE ({', '.join(shifted)}) {read_parquet(files)}"


def by_file(numbers: Sequence[int]) -> str:
    """SQL for the number that belongs to a row's file, in a list of Parquet files."""
    return f"({list(numbers)}::BIGINT[])[file_index::BIGINT + 1]"


def read_parquet(files: Sequence[Path]) -> str:
    paths = ", ".join(map(file_to_read, files))
    by_name = len(files) > 1  # It costs each query's binding a second look at the file.
    return f"FROM read_parquet([{paths}], union_by_name = {by_name}, hive_partitioning = false)"
