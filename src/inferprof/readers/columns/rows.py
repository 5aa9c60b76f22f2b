"""Columns of one length under their names, and their way from and to Arrow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, Flags, nullable
from inferprof.capture.writer import TableWriter
from inferprof.readers.columns.labels import Labels

Column = Integers | Flags | Labels
Own = TypeVar("Own", bound=Column)


@dataclass(frozen=True)
class Rows:
    """A subclass lists the columns as its fields."""

    @classmethod
    def of(cls, table: Any) -> Self:
        """From the columns of the same names in an Arrow table or batch."""
        return cls(*(from_arrow(table[field.name]) for field in fields(cls)))

    @classmethod
    def among(cls, wider: "Rows") -> Self:
        """These columns of rows that have more."""
        return cls(*(getattr(wider, field.name) for field in fields(cls)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """There must be a part."""
        return cls(*map(joined, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = slice(None) if rows.all() else np.flatnonzero(rows)
        return type(self)(*(column[rows] for column in vars(self).values()))

    def picked(self, rows: Integers) -> Self:
        return type(self)(*(picked(column, rows) for column in vars(self).values()))


def name_columns(part: TableWriter, name: str, columns: Mapping[str, Column]) -> None:
    """Make them a scratch view."""
    part.db.register(name, pa.table({key: to_arrow(each) for key, each in columns.items()}))


def picked(column: Own, rows: NDArray[np.integer[Any]]) -> Own:
    """Row -1 is null, or false."""
    if isinstance(column, Labels):
        return cast(Own, Labels(_taken(column.codes, rows, -1), column.words))
    return cast(Own, _taken(column, rows, False if column.dtype == bool else NULL))


def _taken(cells: NDArray[Any], rows: NDArray[np.integer[Any]], null: int) -> NDArray[Any]:
    if (cells == null).all():  # Many columns are, and this way they take no memory.
        return np.broadcast_to(cells.dtype.type(null), len(rows))
    return np.append(cells, cells.dtype.type(null)).take(rows)


def filled(numbers: Integers, others: Integers) -> Integers:
    """As SQL's `coalesce`."""
    return np.where(numbers == NULL, others, numbers)


def joined(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return Labels.joined(parts) if isinstance(parts[0], Labels) else np.concatenate(parts)


def whole_numbers(values: Iterable[int | None]) -> Integers:
    """With null for what is None or too large."""
    fitting = [NULL if each is None or abs(each) >= -NULL else each for each in values]
    return np.array(fitting, np.int64)


def listed(column: Integers | Labels) -> list[Any]:
    """As Python's values, with None for null."""
    return [None if value == NULL else value for value in column.tolist()]


def from_arrow(column: Any) -> Any:
    if pa.types.is_boolean(column.type):
        return column.fill_null(False).to_numpy(zero_copy_only=False)
    if not pa.types.is_integer(column.type):
        return Labels.of(column)
    numbers = column.cast(pa.int64())
    return (numbers.fill_null(NULL) if numbers.null_count else numbers).to_numpy()


def to_arrow(column: Column) -> Any:
    if isinstance(column, Labels):
        return column.arrow()
    return pa.array(column) if column.dtype == bool else nullable(column, column != NULL)
