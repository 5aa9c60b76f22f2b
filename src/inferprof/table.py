"""The result of every analysis that has rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Row = Sequence[Any]


class Table:
    """Named columns over rows that are produced on demand, so that an export can stream.

    Iterating gives one dict per row. An unknown value is None.
    """

    def __init__(self, columns: Sequence[str], produce: Callable[[], Iterable[Row]]) -> None:
        self.columns = tuple(columns)
        self._produce = produce

    @classmethod
    def from_dicts(
        cls, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None
    ) -> "Table":
        """Hold `rows` in memory. The columns default to every key, in order of appearance."""
        held = list(rows)
        names = list(columns or dict.fromkeys(key for row in held for key in row))
        return cls(names, lambda: (list(map(row.get, names)) for row in held))

    @classmethod
    def of(cls, row_type: type, rows: Iterable[Mapping[str, Any]]) -> "Table":
        """Hold rows of a TypedDict, whose fields are the columns."""
        return cls.from_dicts(rows, list(row_type.__annotations__))

    def rows(self) -> Iterator[Row]:
        """Each row's values, in the order of `columns`."""
        return iter(self._produce())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.rows())

    def __repr__(self) -> str:
        return f"Table({', '.join(self.columns)})"

    def to_pandas(self) -> "pd.DataFrame":
        """A data frame of all rows. Needs pandas."""
        import pandas as pd

        frame = pd.DataFrame(list(self.rows()), columns=self.columns, dtype=object)
        # Through floats, an integer column with a gap would lose the nanoseconds of epoch times.
        for position, (_, column) in enumerate(frame.items()):
            whole = pd.api.types.infer_dtype(column) == "integer" and column.hasnans
            frame.isetitem(
                position, pd.array(column, "Int64") if whole else pd.Series(list(column))
            )
        return frame
