"""Operators by the time that could be won: what they took above their limit."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from inferprof.analysis.kernel_limits import limited_kernels, limited_tallies
from inferprof.analysis.operators import ops
from inferprof.analysis.selection import Selection, View
from inferprof.analysis.steps import step_rows
from inferprof.capture.store import Capture

# A class is taken as a whole once this much of its time has no limit from shapes.
_UNLIMITED_SHARE = 0.5
_MODELLED = "kind = 'compute' AND class IN ('matmul', 'moe')"


def top_operators(capture: Capture, top: int) -> list[dict[str, Any]]:
    """Rows of `ops`: those with the most to win, and then the longest whose limit is unknown.

    Time without a limit may all be there to win, so it competes for a place with its total.
    """
    types = list(ops(capture, "type", View(Selection(kind="all"))))
    whole_us = sum(row["total_us"] for row in types)
    classes = list(_classes_without_shapes(capture))
    covered = {name for row in classes for name in row.pop("types")}
    rows = [row for row in types if row["type"] not in covered]
    rows += (
        dict.fromkeys(types[0]) | row | {"share": row["total_us"] / whole_us} for row in classes
    )
    return sorted(sorted(rows, key=_at_stake_us)[-top:], key=_known_first, reverse=True)


def _at_stake_us(row: dict[str, Any]) -> float:
    return float((row["headroom_us"] or 0) + row["total_us"] - (row["limited_us"] or 0))


def _known_first(row: dict[str, Any]) -> tuple[float, float]:
    return row["headroom_us"] or 0, row["total_us"]


def _classes_without_shapes(capture: Capture) -> Iterator[dict[str, Any]]:
    """Under graph replay, and for experts, only the steps' limits say what the kernels could do."""
    limits = {
        (step["rank"], step["step"]): step["class_limits_us"]
        for step in capture.once(step_rows)
        if "class_limits_us" in step and "limit_note" not in step
    }
    unlimited = (
        f"SELECT true FROM ({limited_tallies(capture)}) WHERE {_MODELLED} AND limit_us IS NULL"
    )
    if not limits or not capture.value(unlimited):
        return
    by_class = defaultdict(list)
    for row in capture.rows(
        f"""SELECT rank, step, class, count(*) AS count, sum(duration_ns) / 1000 AS total_us,
            coalesce(sum(duration_ns) FILTER (limit_us IS NULL), 0) / 1000 AS unlimited_us,
            list(DISTINCT type) AS types
        FROM ({limited_kernels(capture)})
        WHERE {_MODELLED} GROUP BY ALL"""
    ):
        if limit_us := limits.get((row["rank"], row["step"]), {}).get(row["class"]):
            by_class[row["class"]].append(row | {"limit_us": limit_us})
    for name, rows in by_class.items():
        count, total_us, unlimited_us, limit_us = (
            sum(row[column] for row in rows)
            for column in ("count", "total_us", "unlimited_us", "limit_us")
        )
        if unlimited_us > _UNLIMITED_SHARE * total_us and limit_us < total_us:
            yield {
                "type": f"all {name} kernels",
                "types": {each for row in rows for each in row["types"]},
                "count": count,
                "total_us": total_us,
                "avg_us": total_us / count,
                "limit_us": limit_us,
                "efficiency": limit_us / total_us,
                "headroom_us": total_us - limit_us,
                "limited_us": total_us,
            }
