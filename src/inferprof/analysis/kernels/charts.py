"""Selected kernels as the slices of a pie and as points under a roofline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from inferprof.analysis.kernels.executions import stored_groups
from inferprof.analysis.kernels.selection import KernelQuery
from inferprof.limits.chips import Chip
from inferprof.views import Views
from inferprof.views.target.chips import chips

_SLICES = 9
_POINTS = 300
_ROOF_DTYPES = ("fp32", "tf32", "bf16", "fp16", "int8", "fp8", "fp4")


def operator_charts(views: Views, wanted: KernelQuery) -> dict[str, Any]:
    """`slices` by type, unit and class; the `points` that took longest; and each chip's `roofs`."""
    groups = views.rows(
        f"""SELECT type, unit, class, CASE WHEN placed THEN input_shapes END AS input_shapes,
            sum(count)::BIGINT AS count, sum(total_ns) / 1000 AS total_us,
            sum(limit_us) AS limit_us,
            CASE WHEN placed THEN sum(flops) / sum(moved_bytes) END AS flops_per_byte,
            CASE WHEN placed THEN sum(flops) / total_us * 1e6 END AS flops_per_s
        FROM (SELECT *, flops > 0 AND moved_bytes > 0 AND total_ns > 0 AS placed
            FROM ({stored_groups(views, wanted)}))
        GROUP BY 1, 2, 3, 4, placed ORDER BY total_us DESC, 1, 4"""
    )
    distinct_chips = dict.fromkeys(each.chip for each in chips(views).values())
    return {
        "slices": {key: _slices(groups, key) for key in ("type", "unit", "class")},
        "points": [group for group in groups if group["flops_per_s"]][:_POINTS],
        "all_have_limits": all(group["limit_us"] is not None for group in groups),
        "roofs": [roof for chip in distinct_chips for roof in _roofs(chip)],
    }


def _slices(groups: Sequence[dict[str, Any]], key: str) -> list[dict[str, Any]]:
    """The largest first. One without a `name` holds all the rest; none if no kernel has `key`."""
    totals_us: dict[str | None, float] = defaultdict(float)
    for group in groups:
        totals_us[group[key]] += group["total_us"]
    whole_us, rest_us = sum(totals_us.values()), totals_us.pop(None, 0)
    if not (totals_us and whole_us):
        return []
    ranked = sorted(totals_us.items(), key=lambda item: -item[1])
    rest_us += sum(total_us for _, total_us in ranked[_SLICES:])
    return [
        {"name": name, "total_us": total_us, "share": total_us / whole_us}
        for name, total_us in (*ranked[:_SLICES], (None, rest_us))
        if total_us
    ]


def _roofs(chip: Chip) -> list[dict[str, Any]]:
    """One for each distinct peak. It meets the memory's slope at `ridge_flops_per_byte`."""
    by_peak = defaultdict(list)
    for dtype in _ROOF_DTYPES:
        if dtype in chip.dtypes:
            by_peak[chip.peak_flops(dtype)].append(dtype)
    return [
        {
            "chip": chip.name,
            "dtypes": dtypes,
            "flops_per_s": peak,
            "bytes_per_s": chip.memory_bytes_per_s,
            "ridge_flops_per_byte": peak / chip.memory_bytes_per_s,
        }
        for peak, dtypes in by_peak.items()
    ]
