"""Checks what the user chose among a table's columns and values, and names what there is."""

from collections.abc import Sequence
from typing import NamedTuple

from inferprof.capture.database import identifier
from inferprof.errors import one_of
from inferprof.views import Views

_VALUES_SHOWN = 12


class Sort(NamedTuple):
    """Rows without a value come last."""

    column: str
    descending: bool
    by_size: bool = False
    """Whatever the sign."""

    @classmethod
    def parse(cls, sort: str, columns: Sequence[str], text_columns: Sequence[str]) -> "Sort":
        """`COLUMN`, `COLUMN:asc` or `COLUMN:desc`.

        Figures default to the largest first and differences to the largest of either sign; names
        and positions default to rising order.
        """
        column, _, direction = sort.strip().lower().partition(":")
        one_of("sort column", column, columns)
        if direction:
            one_of("sort direction", direction, ("asc", "desc"))
            return cls(column, direction == "desc")
        rises = column in text_columns or column in ("rank", "step", "start_us")
        return cls(column, not rises, column.startswith("diff_"))

    @property
    def sql(self) -> str:
        cell = f"abs({identifier(self.column)})" if self.by_size else identifier(self.column)
        return f"{cell} {'DESC' if self.descending else 'ASC'}"


def values_in(views: Views, column: str, source: str) -> str:
    """Some of a column's values, for a message."""
    name = identifier(column)
    found = views.rows(
        f"""SELECT {name} AS value, count(*) OVER () AS total
        FROM (SELECT DISTINCT {name} FROM {source} WHERE {name} NOT NULL)
        ORDER BY 1 LIMIT {_VALUES_SHOWN}"""
    )
    more = found[0]["total"] - len(found) if found else 0
    shown = ", ".join(str(row["value"])[:60] for row in found) or "none"
    return f"{shown} and {more:,} more" if more else shown
