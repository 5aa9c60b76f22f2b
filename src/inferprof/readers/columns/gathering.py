"""Joins rows as they come. Their memory grows in place, where a join at the end would double it."""

from collections import defaultdict
from dataclasses import fields
from typing import Any, Generic, TypeVar

import numpy as np

from inferprof.capture.writer import TableWriter
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import Rows

Kind = TypeVar("Kind", bound=Rows)

_ROWS_PER_FETCH = 2**16


class Gathering(Generic[Kind]):
    def __init__(self) -> None:
        self._first: Kind | None = None
        self._count = 0
        """Of the rows appended. A lone part is not, and stays as it is."""
        self._cells: dict[str, bytearray] = defaultdict(bytearray)
        """A column of numbers is absent for as long as it has one value, as many do."""
        self._words: dict[str, list[tuple[int, Any]]] = defaultdict(list)
        """For each part of a column of labels: how many rows it has, and its own words."""

    def add(self, rows: Kind) -> None:
        if not self._first:
            self._first = rows
        elif len(rows):
            for part in (rows,) if self._count else (self._first, rows):
                self._append(part)

    def _append(self, rows: Kind) -> None:
        for name, column in vars(rows).items():
            if isinstance(column, Labels):
                self._words[name].append((len(column), column.words))
            elif name not in self._cells:
                if (column == (value := getattr(self._first, name)[0])).all():
                    continue
                self._cells[name] += np.full(self._count, value).data
            self._cells[name] += np.ascontiguousarray(getattr(column, "codes", column)).data
        self._count += len(rows)

    def rows(self) -> Kind:
        """Some must have been added, if only none. Call it once."""
        assert self._first is not None
        if not self._count:
            return self._first
        return type(self._first)(*(self._column(*each) for each in vars(self._first).items()))

    def _column(self, name: str, like: Any) -> Any:
        if name not in self._cells:
            return np.broadcast_to(like[0], self._count)
        if not isinstance(like, Labels):
            return np.frombuffer(self._cells[name], like.dtype)
        codes, parts = np.frombuffer(self._cells[name], np.int32), self._words[name]
        places = Labels.joined(
            [Labels(np.arange(len(own), dtype=np.int32), own) for _, own in parts]
        )
        row = word = 0
        for count, words in parts:
            own = np.append(places.codes[word : (word := word + len(words))], -1)
            codes[row : row + count] = own.take(codes[row : row + count])
            row += count
        return Labels(codes, places.words)


def fetched(kind: type[Kind], part: TableWriter, query: str) -> Kind:
    """The columns of the same names in a query's result."""
    names = ", ".join(field.name for field in fields(kind))
    batches = part.db.sql(f"SELECT {names} FROM ({query})").to_arrow_reader(_ROWS_PER_FETCH)
    gathering = Gathering[Kind]()
    gathering.add(kind.of(batches.schema.empty_table()))
    for batch in batches:
        gathering.add(kind.of(batch))
    return gathering.rows()
