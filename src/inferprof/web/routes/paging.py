"""One page of a table, for results too long to send whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inferprof.errors import InputError, one_of
from inferprof.table import Table

DEEPEST_ROW = 20_000
"""A page further down would sort most of a large capture."""


@dataclass(frozen=True)
class Paging:
    number: int = 1
    size: int = 25

    def __post_init__(self) -> None:
        if self.number * self.size > DEEPEST_ROW:
            raise InputError(f"Pages end at row {DEEPEST_ROW:,}. Sort or filter to reach others.")

    def of(self, total: int, rows_at: Callable[[range], Table]) -> dict[str, Any]:
        """A number past the end gives the last page."""
        pages = max(1, min(-(-total // self.size), DEEPEST_ROW // self.size))
        number = min(self.number, pages)
        first = (number - 1) * self.size
        table = rows_at(range(first, first + self.size))
        return {
            "columns": table.columns,
            "rows": list(table),
            "first": first,
            "total": total,
            "page": number,
            "pages": pages,
        }


def sorted_table(table: Table, sort: str | None) -> Table:
    """By `COLUMN:asc`, or else the largest first, in memory. Unknown values come last."""
    if sort is None:
        return table
    column, _, direction = sort.partition(":")
    one_of("sort column", column, table.columns)
    one_of("sort direction", direction or "desc", ("asc", "desc"))
    rows, at = list(table.rows()), table.columns.index(column)
    known = [row for row in rows if row[at] is not None]
    known.sort(key=lambda row: row[at], reverse=direction != "asc")
    return Table(table.columns, lambda: known + [row for row in rows if row[at] is None])
