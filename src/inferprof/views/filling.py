"""Hands the rows that a view's filler computed to the database.

A filler gives a query, a list of rows, or arrays by column. It may also yield several lists or sets
of arrays. In those sets a single value stands for a whole column, and one that is left out is null.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferprof.capture.database import ROWS_PER_GROUP, Connection, identifier
from inferprof.views.definitions import View

if TYPE_CHECKING:
    import pyarrow as pa

FILLED = "rows_of_filler"


def registered(cursor: Connection, view: View, filled: Any) -> str:
    """A query over those rows, which only this cursor can run."""
    parts = [part for part in (filled if isinstance(filled, Iterator) else [filled]) if len(part)]
    if not parts:
        return _no_rows(view)
    import pyarrow as pa

    if isinstance(filled, (list, Iterator)):
        schema = cursor.sql(_no_rows(view)).to_arrow_table().schema
        filled = pa.concat_tables(
            [_table(part, schema) for part in parts], promote_options="permissive"
        )
    cursor.register(FILLED, pa.table(filled))
    return f"FROM {FILLED}"


def write_parts(
    cursor: Connection, view: View, parts: Iterable[Mapping[str, Any]], path: Path
) -> None:
    """The database would take three times as long. A text may have 127 distinct values."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = cursor.sql(_no_rows(view)).to_arrow_table().schema
    texts, whole = (
        [name for name, own in view.types.items() if own == kind] for kind in ("VARCHAR", "BIGINT")
    )
    coded = pa.dictionary(pa.int8(), pa.string())
    tables = [_table(part, schema) for part in parts]
    nullable = {name for each in tables for name in schema.names if each[name].null_count}
    stored = pa.schema(
        pa.field(each.name, coded if each.name in texts else each.type, each.name in nullable)
        for each in schema
    )
    with pq.ParquetWriter(
        path,
        stored,
        use_dictionary=texts,
        column_encoding=dict.fromkeys(whole, "DELTA_BINARY_PACKED"),
        write_statistics=whole,
        write_batch_size=ROWS_PER_GROUP,
        store_schema=False,
    ) as writer:
        for table in tables:
            for batch in table.to_batches(ROWS_PER_GROUP):
                writer.write_batch(batch.cast(stored))


def _no_rows(view: View) -> str:
    nulls = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in view.types.items())
    return f"SELECT {nulls} LIMIT 0"


def _table(part: list[Any] | Mapping[str, Any], schema: "pa.Schema") -> "pa.Table":
    import pyarrow as pa

    if isinstance(part, list):
        return pa.Table.from_pylist(part, schema)
    rows = next(len(cells) for cells in part.values() if not _is_single(cells))
    columns = (
        pa.repeat(pa.scalar(cells, field.type), rows) if _is_single(cells) else cells
        for field in schema
        for cells in [part.get(field.name)]
    )
    return pa.table(list(columns), schema.names)  # The query casts them, a few rows at a time.


def _is_single(cells: object) -> bool:
    return cells is None or isinstance(cells, (str, int, float))
