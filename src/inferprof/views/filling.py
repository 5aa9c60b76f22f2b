"""Hands the rows that a view's filler computed to the database.

A filler gives a query, a list of rows, or arrays by column. It may also yield several lists or sets
of arrays. In those sets a single value stands for a whole column, and one that is left out is null.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from inferprof.capture.database import Connection, identifier
from inferprof.views.definitions import View

if TYPE_CHECKING:
    import pyarrow as pa

FILLED = "rows_of_filler"


def registered(cursor: Connection, view: View, filled: Any) -> str:
    """A query over those rows, which only this cursor can run."""
    nulls = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in view.types.items())
    parts = [part for part in (filled if isinstance(filled, Iterator) else [filled]) if len(part)]
    if not parts:
        return f"SELECT {nulls} LIMIT 0"
    import pyarrow as pa

    if isinstance(filled, (list, Iterator)):
        schema = cursor.sql(f"SELECT {nulls} LIMIT 0").to_arrow_table().schema
        filled = pa.concat_tables(
            [_table(part, schema) for part in parts], promote_options="permissive"
        )
    cursor.register(FILLED, pa.table(filled))
    return f"FROM {FILLED}"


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
