"""Modules as a person reads them: for one step, where the rows hold sums."""

from collections.abc import Mapping, Sequence
from typing import Any

from inferprof.output.text import percent
from inferprof.table import Table
from inferprof.text.durations import duration

Fields = Mapping[str, Any]

_PER_STEP = {"limit": "limit_us", "reachable": "reachable_us", "to gain": "gain_us"}


def per_step_us(row: Fields, column: str) -> float | None:
    """The steps that have a limit stand for all, if they have most of the time.

    Without steps, it is the whole capture's.
    """
    if row.get(column) is None or 2 * (row["limited_us"] or 0) <= row["total_us"]:
        return None
    return float(row[column] * (row["per_step_us"] or row["total_us"]) / row["limited_us"])


def with_step_figures(row: Fields) -> dict[str, Any]:
    return {**row, **{f"step_{column}": per_step_us(row, column) for column in _PER_STEP.values()}}


def module_columns(rows: Sequence[Fields]) -> dict[str, list[str]]:
    """Titles and cells."""
    has_steps = any(row["per_step_us"] for row in rows)
    has_phases = any(row["phase"] != "other" for row in rows)
    return {
        "phase": [row["phase"] if has_phases else "-" for row in rows],
        "module": [row["module"] for row in rows],
        "per step" if has_steps else "total": [
            duration(row["per_step_us" if has_steps else "total_us"]) for row in rows
        ],
        "share": [percent(row["share"]) for row in rows],
        **{
            title: [_amount(per_step_us(row, column)) for row in rows]
            for title, column in _PER_STEP.items()
        },
        "MFU": [percent(row["mfu"]) for row in rows],
        "MBU": [percent(row["mbu"]) for row in rows],
    }


def _amount(time_us: float | None) -> str:
    return "0" if time_us == 0 else duration(time_us)


def for_terminal(table: Table) -> Table:
    """The fields that fit a screen, with limits for one step, as the times beside them are."""
    keys = [name for name in ("phase", "module", "layer") if name in table.columns]
    if "diff_per_step_us" in table.columns:
        figures = ("per_step_us", "per_layer_us")
        sides = [f"{side}{name}" for name in figures for side in ("baseline_", "", "diff_")]
        return Table.from_dicts(table, (*keys, *sides))
    amounts = [f"step_{column}" for column in _PER_STEP.values()]
    rows = list(map(with_step_figures, table))
    time = "per_step_us" if any(row["per_step_us"] for row in rows) else "total_us"
    layers = () if "layer" in keys else ("layers", "per_layer_us", "slowest_layer_us")
    return Table.from_dicts(rows, (*keys, time, "share", *amounts, "bound", "mfu", "mbu", *layers))
