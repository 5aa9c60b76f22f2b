"""DuckDB, set up to work offline in bounded memory, and the quoting that keeps text out of SQL."""

import glob
from collections.abc import Sequence
from pathlib import Path

import duckdb

from inferprof.capture.schema import TABLES

Connection = duckdb.DuckDBPyConnection
ROW_NUMBERS_PER_FILE = 2**32
ROW_NUMBER = f"file_index::BIGINT * {ROW_NUMBERS_PER_FILE} + file_row_number"
"""SQL for a number that rises through the rows of a list of Parquet files."""


def connect(spill_folder: Path, memory_mb: int | None = None) -> Connection:
    """A database in memory that spills to `spill_folder` beyond `memory_mb`."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": str(spill_folder),
    }
    if memory_mb is not None:
        config["memory_limit"] = f"{memory_mb}MB"
    connection = duckdb.connect(config=config)
    # No Parquet file is ever written twice, so what its footer says stays true.
    connection.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
    return connection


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


def scan(table: str, files: Sequence[Path]) -> str:
    """A query over the Parquet files of a table, of which there may be none."""
    if not files:
        nulls = (f"NULL::{column.type} AS {identifier(column.name)}" for column in TABLES[table])
        return f"SELECT {', '.join(nulls)} WHERE false"
    return read_parquet(files)


def read_parquet(files: Sequence[Path]) -> str:
    paths = ", ".join(map(file_to_read, files))
    return f"FROM read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"
