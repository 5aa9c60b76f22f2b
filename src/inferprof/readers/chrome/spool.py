"""A trace's events between their parsing and their dialect: in memory, or on disk if they are many.

They lie in pieces, with the columns ph, cat, name, pid, tid, id, start_ns, duration_ns, args (JSON
text) and n, which counts through the file from 0. Python frames have no args, and are counted last.
Frames and operators are most of a trace and of no use to most questions, so each kind has pieces
of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from inferprof.capture.database import read_parquet
from inferprof.capture.intervals import Integers
from inferprof.readers.chrome import columns
from inferprof.readers.columns.rows import from_arrow

_PIECE_BYTES = 8 * 2**20
_NAMES = (*columns.NAMES, "n")


@dataclass
class _Piece:
    path: Path
    table: Any
    """None once it is on disk."""
    has_frames: bool
    numbers: tuple[int, int]
    """Its events' `n` lie from the first to before the second."""

    def read(self, names: Sequence[str]) -> Any:
        if self.table is not None:
            return self.table.select(names)
        options = pa.ipc.IpcReadOptions(
            use_threads=False, included_fields=[*map(_NAMES.index, names)]
        )
        with pa.OSFile(str(self.path)) as file:
            return pa.ipc.open_file(file, options=options).read_all().select(names)

    def spill(self) -> None:
        if self.table is not None:
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            with pa.ipc.new_file(self.path, self.table.schema, options=options) as file:
                file.write_table(self.table)
            self.table = None


class Spool:
    def __init__(self, folder: Path, most_held_bytes: int) -> None:
        self._folder, self._room_bytes = folder, most_held_bytes
        self._pieces: list[_Piece] = []
        self._pending: list[list[Any]] = [[], [], []]
        self._pending_bytes = [0, 0, 0]
        self._frames = self._others = 0

    def add(self, shelves: Sequence[columns.Shelf]) -> None:
        for shelf, (table, places) in enumerate(shelves):
            before = self._others if shelf else self._frames
            # The last shelf always gives a piece, so that there is one.
            if len(table) or shelf == len(shelves) - 1:
                self._pending[shelf].append(table.append_column("n", pa.array(before + places)))
                self._pending_bytes[shelf] += table.get_total_buffer_size()
            if self._pending_bytes[shelf] >= _PIECE_BYTES:
                self._keep(shelf)
        frames, *others = (len(table) for table, _ in shelves)
        self._frames += frames
        self._others += sum(others)

    def close(self) -> None:
        for shelf, tables in enumerate(self._pending):
            if tables:
                self._keep(shelf)

    def _keep(self, shelf: int) -> None:
        table = pa.concat_tables(self._pending[shelf])
        # The args are most of the bytes, and stay where they are.
        cells = [table[name] if name == "args" else table[name].combine_chunks() for name in _NAMES]
        path = self._folder / f"{len(self._pieces)}.arrow"
        numbers = (table["n"][0].as_py(), table["n"][-1].as_py() + 1) if len(table) else (0, 0)
        self._pieces.append(_Piece(path, pa.table(cells, _NAMES), not shelf, numbers))
        self._room_bytes -= self._pending_bytes[shelf]
        self._pending[shelf], self._pending_bytes[shelf] = [], 0
        for piece in self._pieces if self._room_bytes < 0 else ():
            piece.spill()

    def tables(self, *names: str) -> Iterator[Any]:
        """These columns of each piece."""
        for piece in self._pieces:
            table = piece.read(names)
            yield _renumbered(table, self._others) if piece.has_frames and "n" in names else table

    def columns(self, *names: str) -> Iterator[list[Any]]:
        """The same, as `readers.columns` has them."""
        return ([from_arrow(each) for each in table.columns] for table in self.tables(*names))

    def args_of(self, numbers: Integers) -> Iterator[tuple[Integers, Any]]:
        """For rising values of `n`: some of them at a time, with their args."""
        for piece in (piece for piece in self._pieces if not piece.has_frames):
            if len(near := numbers[slice(*np.searchsorted(numbers, piece.numbers))]):
                own = piece.read(["n"])["n"].to_numpy()
                rows = np.searchsorted(own, near)
                if len(rows := rows[np.append(own, -1)[rows] == near]):
                    yield own[rows], _taken(piece.read(["args"])["args"], rows)

    def rewrite(self, change: Callable[[Any], Any]) -> None:
        """Replaces each piece, which `change` gets with all its columns. It must keep `n`."""
        for piece, table in zip(self._pieces, self.tables(*_NAMES), strict=True):
            is_spilled, piece.table = piece.table is None, change(table)
            if piece.has_frames:
                piece.table = _renumbered(piece.table, -self._others)
            if is_spilled:
                piece.spill()

    def as_query(self) -> str:
        """Moves the events to a Parquet file, in which SQL skips the pieces it has no use for."""
        path = self._folder / "events.parquet"
        with pq.ParquetWriter(
            path,
            self._pieces[0].read(_NAMES).schema,
            use_dictionary=list(columns.REPEATED),
            write_statistics=["ph", "cat", "pid"],
            compression={"args": "lz4"},
            store_schema=False,
        ) as writer:
            for table in self.tables(*_NAMES):
                writer.write_table(table)
        for piece in self._pieces:
            piece.path.unlink(missing_ok=True)
        self._pieces.clear()
        return read_parquet([path])


def _renumbered(table: Any, by: int) -> Any:
    return table.set_column(
        table.column_names.index("n"), "n", pa.array(table["n"].to_numpy() + by)
    )


def _taken(texts: Any, rows: Integers) -> Any:
    """Arrow's own `take` would first copy all chunks into one."""
    firsts = np.cumsum([0, *map(len, texts.chunks)])
    shares = np.split(rows, np.searchsorted(rows, firsts[1:-1]))
    taken = zip(texts.chunks, shares, firsts, strict=False)
    return pa.concat_arrays([chunk.take(own - first) for chunk, own, first in taken])
