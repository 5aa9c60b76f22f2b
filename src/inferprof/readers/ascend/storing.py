"""Writes `kernels` from staged tasks and from what was decided about each.

Most of a task's fifty columns pass through unchanged, and Arrow copies those three times as fast
as DuckDB does.
"""

import json
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from inferprof.capture.database import ROW_NUMBERS_PER_FILE
from inferprof.readers.base import Part
from inferprof.readers.columns.storing import TEXT, fields_of, open_writer

_COUNTER = pa.float64()
_FULL_KEY = b"full_columns"
_FIELDS = fields_of("kernels")
_LABELLED = ("type", "class", "kind", "process_group", "operation")
_CEILINGS = {"_pct": 101, "_ratio": 1.01, "_rate": 1.01}


@dataclass(frozen=True)
class _RowGroup:
    path: Path
    metadata: Any
    number: int
    first_id: int

    def read(self) -> Any:
        texts = [field.name for field in _FIELDS if field.type == TEXT]
        texts = [name for name in self.metadata.schema.names if name in texts]
        options = {"metadata": self.metadata, "read_dictionary": texts, "memory_map": True}
        with pq.ParquetFile(self.path, **options) as file:
            return file.read_row_group(self.number, use_threads=False)


def full_columns(table: Any) -> set[str]:
    """Those that have no null, and no number that `finite` would turn into one."""
    return {
        name
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not column.null_count and (column.type != _COUNTER or _is_finite(column))
    }


def note_full(writer: Any, names: set[str]) -> None:
    """Tells `store` the `full_columns` of a whole staged file."""
    writer.add_key_value_metadata({_FULL_KEY: json.dumps(sorted(names))})


def _noted_full(footer: Any) -> set[str]:
    return set(json.loads((footer.metadata or {}).get(_FULL_KEY, "[]")))


def store(
    part: Part, decided: Any, labels: Any, staged: Sequence[Path], counters: Sequence[str]
) -> None:
    """`decided` has the tasks to keep: as `call`, their ROW_NUMBER in `staged`, and as `label`,
    their row in `labels`.
    """
    order = np.argsort(ids := decided["call"].to_numpy(), kind="stable")
    ids = ids[order]
    labels = labels.select(_LABELLED).cast(pa.schema(dict.fromkeys(_LABELLED, TEXT)))
    footers = {path: pq.read_metadata(path) for path in staged}
    # Parquet is a third quicker with columns that can have no null.
    full = {"id"}.union(set.intersection(*map(_noted_full, footers.values())))
    for table in (decided, labels):
        full = full.difference(table.column_names) | full_columns(table)
    fields = (*_FIELDS, *(pa.field(name, _COUNTER) for name in counters))
    schema = pa.schema(field.with_nullable(field.name not in full) for field in fields)

    def kernels_of(group: _RowGroup) -> Any:
        tasks = group.read()
        kept = slice(*np.searchsorted(ids, (group.first_id, group.first_id + len(tasks))))
        if len(ids[kept]) < len(tasks):
            tasks = tasks.take(ids[kept] - group.first_id)
        theirs = decided.take(order[kept])
        sources = (tasks, theirs, labels.take(theirs["label"]))
        columns = {name: table[name] for table in sources for name in table.column_names}
        columns["id"] = np.arange(kept.start, kept.stop)
        measured = {name: columns[name] for name in counters if name in columns}
        measured |= {name: finite(measured[name]) for name in measured.keys() - full}
        columns |= measured | {"suspect_counters": _suspects(tasks["duration_ns"], measured)}
        cells = [columns.get(field.name, pa.nulls(len(tasks), field.type)) for field in schema]
        return pa.table(cells, schema=schema)

    def write(path: Path, groups: Sequence[_RowGroup]) -> None:
        with open_writer(path, schema) as writer:
            for group in groups:
                writer.write_table(kernels_of(group))

    shares = [each for each in np.array_split(_row_groups(footers), part.threads) if len(each)]
    with ThreadPoolExecutor(part.threads) as pool:
        list(pool.map(write, [part.new_file("kernels") for _ in shares], shares))


def _row_groups(footers: Mapping[Path, Any]) -> list[Any]:
    groups = []
    for file_number, (path, metadata) in enumerate(footers.items()):
        sizes = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
        first_ids = accumulate(sizes, initial=file_number * ROW_NUMBERS_PER_FILE)
        groups += [_RowGroup(path, metadata, *each) for each in enumerate(first_ids)][:-1]
    return groups


def finite(numbers: Any) -> Any:
    """With null for what is infinite or NaN."""
    return numbers if _is_finite(numbers) else pc.if_else(pc.is_finite(numbers), numbers, None)


def _is_finite(numbers: Any) -> bool:
    return math.isfinite(pc.sum(numbers, min_count=0).as_py())


def _suspects(durations_ns: Any, counters: Mapping[str, Any]) -> Any:
    """For each task, its counters that are negative or beyond what their unit allows."""
    # Core time comes from cycles at a nominal clock, so it may exceed the duration a little.
    ceilings = _CEILINGS | {"_time_us": durations_ns.to_numpy() / 1000 * 1.5 + 1}
    lists, codes = [""], np.zeros(len(durations_ns), np.int32)
    for name, column in counters.items():
        for ceiling in (ceilings[suffix] for suffix in ceilings if name.endswith(suffix)):
            values = column.to_numpy()
            impossible = np.flatnonzero((values < 0) | (values > ceiling))
            before, places = np.unique(codes[impossible], return_inverse=True)
            codes[impossible] = len(lists) + places
            lists += [f"{lists[code]};{name}".lstrip(";") for code in before]
    return pa.DictionaryArray.from_arrays(codes, lists, mask=codes == 0)
