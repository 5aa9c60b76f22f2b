"""Kernels that are alike, summed. Most questions about operators need no more than these rows."""

from pathlib import Path

import duckdb

from inferprof.capture import cache
from inferprof.capture.database import read_parquet
from inferprof.capture.store import Capture, setup_free

KEYS = (
    *("rank", "device", "kind", "name", "type", "class", "unit", "hf32"),
    *("input_shapes", "input_dtypes", "input_formats", "input_strides", "input_values"),
    *("output_shapes", "output_dtypes"),
)


def tallied(kernels: str, *cells: str) -> str:
    """A query for KEYS, `phase` (null outside steps), the count and times, and further cells."""
    return f"""
        SELECT {", ".join((*KEYS, "phase", *cells))}, count(*) AS count,
            sum(duration_ns)::BIGINT AS total_ns, min(duration_ns) AS min_ns,
            max(duration_ns) AS max_ns, max(blocks) AS blocks
        FROM ({kernels}) LEFT JOIN (SELECT rank, step, phase FROM steps) USING (rank, step)
        GROUP BY ALL"""


@setup_free
def tallies(capture: Capture) -> str:
    """A query for all kernels, `tallied` once and kept in the cache. Use it through `once`."""

    def build(folder: Path) -> cache.Entry:
        capture.save(tallied("FROM kernels"), path := folder / "tallies.parquet")
        return cache.Entry({"tallies": [path]}, {})

    entry = capture.derive([cache.code_version("analysis"), duckdb.__version__], build)
    return read_parquet(entry.files["tallies"])


def exact_sum(microseconds: str) -> str:
    """SQL. Whole femtoseconds add up to the same in whatever order the threads take the rows."""
    return f"(sum(round(({microseconds}) * 1e9)) / 1e9)"
