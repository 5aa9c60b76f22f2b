"""Host spans as columns."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import duckdb

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import distinct
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import Rows, joined


@dataclass(frozen=True)
class Spans(Rows):
    id: Integers
    rank: Integers
    thread: Labels
    name: Labels
    category: Labels
    start_ns: Integers
    duration_ns: Integers

    @property
    def end_ns(self) -> Integers:
        return self.start_ns + self.duration_ns


def refuse_overflow(spans: Spans) -> None:
    """NumPy wraps around where SQL fails. The importer reports SQL's error with the file's name."""
    start_ns, end_ns = spans.start_ns, spans.end_ns
    reach_ns = int(end_ns.max()) - int(start_ns.min()) if len(spans) else 0
    if reach_ns >= 2**63 or (end_ns < start_ns).any():
        raise duckdb.DataError("a time overflows.")


def threads_of(*spans: Spans) -> list[Integers]:
    """For each of them, a number for each span's rank and thread together."""
    threads = Labels.joined([each.thread for each in spans])
    _, numbers = distinct(joined([each.rank for each in spans]), threads.codes)
    ends = list(accumulate(map(len, spans), initial=0))
    return [numbers[start:stop] for start, stop in pairwise(ends)]
