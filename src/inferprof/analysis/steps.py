"""Each step's batch, its length on the device, and what filled that length."""

from collections import defaultdict
from typing import Any

from inferprof.analysis.device_times import device_times
from inferprof.analysis.iterations import host_durations_ns
from inferprof.analysis.step_limits import LIMIT_COLUMNS, add_limits
from inferprof.analysis.timeline import TIME_COLUMNS
from inferprof.capture.store import Capture, setup_free
from inferprof.errors import InputError
from inferprof.table import Table

COLUMNS = (
    *("rank", "step", "phase", "inferred", "requests", "prefill_tokens", "decode_tokens"),
    *("kernels", "duration_us", "host_us", *TIME_COLUMNS, *LIMIT_COLUMNS, "device", "start_us"),
)


def steps(capture: Capture, rank: int | None = None, phase: str | None = None) -> Table:
    rows = capture.once(step_rows)
    for column, wanted in (("rank", rank), ("phase", phase)):
        if wanted is not None:
            present = sorted({row[column] for row in rows})
            if wanted not in present:
                there = ", ".join(map(str, present)) or "none"
                raise InputError(f"No step has {column} {wanted}. There is {column}: {there}.")
            rows = [row for row in rows if row[column] == wanted]
    return Table.from_dicts(rows, COLUMNS)


def step_rows(capture: Capture) -> list[dict[str, Any]]:
    """COLUMNS and those of the `steps` table and of `add_limits`, by rank and then by time."""
    rows = [row.copy() for row in capture.once(measured_steps)]
    add_limits(capture, rows)
    return rows


@setup_free
def measured_steps(capture: Capture) -> list[dict[str, Any]]:
    """As `step_rows`, without the limits."""
    devices = defaultdict(list)
    for (rank, device), times in capture.once(device_times).items():
        devices[rank].append((device, times.steps))
    rows = []
    for step in capture.rows(
        f"""SELECT *, host_ns / 1000 AS host_us, (start_ns - {capture.origin_ns}) / 1000 AS start_us
        FROM steps ORDER BY rank, start_ns, step"""
    ):
        own, number = devices[step["rank"]], step["step"]
        ran = [
            step | {"device": device} | times[number] for device, times in own if number in times
        ]
        # A service's step may lie outside the time in which its kernels were recorded.
        kernels = 0 if own and step["scheduler"] is None else None
        rows += ran or [step | {"device": None, "kernels": kernels}]
    _time_on_host(capture, [row for row in rows if row["kernels"] is None])
    return rows


def _time_on_host(capture: Capture, rows: list[dict[str, Any]]) -> None:
    """For steps whose device work was not recorded."""
    lengths_ns = host_durations_ns(capture) if rows else {}
    for row in rows:
        length_ns = lengths_ns.get((row["rank"], row["step"]))
        row["duration_us"] = None if length_ns is None else length_ns / 1000
