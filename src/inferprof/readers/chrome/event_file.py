"""The scratch Parquet file of a trace's events.

Python frames and operators are most of a trace, and of no use to most queries. Each kind has row
groups of its own, which those queries skip.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from inferprof.capture.database import read_parquet
from inferprof.readers.chrome import FRAME, columns

_ROW_GROUP_BYTES = 8 * 2**20


class EventFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer: Any = None
        self._pending: list[list[Any]] = [[], [], []]
        self._pending_bytes = [0, 0, 0]
        self._frames = self._others = 0

    def add(self, shelves: Sequence[columns.Shelf]) -> None:
        for shelf, (table, places) in enumerate(shelves):
            before = self._others if shelf else self._frames
            self._pending[shelf].append(table.append_column("place", pa.array(before + places)))
            self._pending_bytes[shelf] += table.get_total_buffer_size()
            if self._pending_bytes[shelf] >= _ROW_GROUP_BYTES:
                self._write(shelf)
        frames, *others = (len(table) for table, _ in shelves)
        self._frames += frames
        self._others += sum(others)

    def close(self) -> str:
        """Returns a query over the events, in which `n` numbers the frames after all others."""
        for shelf, tables in enumerate(self._pending):
            if tables:
                self._write(shelf)
        self._writer.close()
        number = f"place + if(cat = '{FRAME}', {self._others}, 0)"
        return f"SELECT * EXCLUDE place, {number} AS n {read_parquet([self._path])}"

    def _write(self, shelf: int) -> None:
        table = pa.concat_tables(self._pending[shelf]).unify_dictionaries()
        self._pending[shelf], self._pending_bytes[shelf] = [], 0
        self._writer = self._writer or pq.ParquetWriter(
            self._path,
            table.schema,
            use_dictionary=list(columns.REPEATED),
            write_statistics=["ph", "cat", "pid"],
            compression={"args": "lz4"},
            store_schema=False,
        )
        self._writer.write_table(table)
