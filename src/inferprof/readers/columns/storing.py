"""Writes columns as rows of a capture's table."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from inferprof.capture.database import ROWS_PER_GROUP
from inferprof.capture.schema import TABLES
from inferprof.readers.base import Part
from inferprof.readers.columns.rows import Column, to_arrow

TEXT = pa.dictionary(pa.int32(), pa.string())

_TYPES = {"VARCHAR": TEXT, "BIGINT": pa.int64(), "BOOLEAN": pa.bool_()}
_ROWS_PER_PAGE = 2**13
"""With the page index, a query for a few kernels reads only their pages."""


def fields_of(table: str) -> list[Any]:
    return [pa.field(name, _TYPES[kind]) for name, kind, _ in TABLES[table]]


def open_writer(path: Path, schema: Any) -> Any:
    """Counters are seldom alike, and no query skips rows by them or by any text but a category."""
    skipped_by = [field.name for field in schema if field.type not in (TEXT, pa.float64())]
    return pq.ParquetWriter(
        path,
        schema,
        compression="none",
        use_dictionary=[field.name for field in schema if field.type == TEXT],
        write_statistics=[*skipped_by, "category"],
        max_rows_per_page=_ROWS_PER_PAGE,
        write_batch_size=_ROWS_PER_PAGE,
        write_page_index=True,
    )


@contextmanager
def appending(
    part: Part, table: str, full: Container[str] = ()
) -> Iterator[Callable[[Mapping[str, Column]], None]]:
    """Gives a function that appends rows. Columns are matched by name; those it lacks are null.

    Parquet is a third quicker with columns that are known to be `full`, and so have no null.
    """
    schema = pa.schema(field.with_nullable(field.name not in full) for field in fields_of(table))

    def append(columns: Mapping[str, Column]) -> None:
        count = len(next(iter(columns.values())))
        for first in range(0, count, ROWS_PER_GROUP):
            own = slice(first, min(first + ROWS_PER_GROUP, count))
            cells = [
                to_arrow(columns[field.name][own])
                if field.name in columns
                else pa.nulls(own.stop - first, field.type)
                for field in schema
            ]
            writer.write_table(pa.table(cells, schema=schema))

    with open_writer(part.new_file(table), schema) as writer:
        yield append


def write_columns(
    part: Part, table: str, columns: Mapping[str, Column], full: Container[str] = ()
) -> None:
    with appending(part, table, full) as append:
        append(columns)


def write_records(part: Part, table: str, records: Iterable[Mapping[str, Any]]) -> None:
    """For a few rows that Python computed."""
    schema = pa.schema(fields_of(table))
    with open_writer(part.new_file(table), schema) as writer:
        writer.write_table(pa.Table.from_pylist(list(records), schema))
