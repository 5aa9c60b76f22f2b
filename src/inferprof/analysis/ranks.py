"""Compute against communication against idle, for each rank and device."""

from inferprof.analysis.chips import chips
from inferprof.analysis.device_times import device_times
from inferprof.analysis.timeline import TIME_COLUMNS
from inferprof.capture.store import Capture
from inferprof.table import Table

COLUMNS = ("rank", "device", "chip", "kernels", "span_us", *TIME_COLUMNS, "kernel_sum_us", "level")


def ranks(capture: Capture) -> Table:
    rows = capture.rows("SELECT rank, device, chip, level, 0 AS kernels FROM devices ORDER BY 1, 2")
    for row in rows:
        if row["chip"] is None and (found := capture.once(chips).get(row["rank"])):
            row["chip"] = found.chip.name
        if times := capture.once(device_times).get((row["rank"], row["device"])):
            row |= times.whole
    return Table.from_dicts(rows, COLUMNS)
