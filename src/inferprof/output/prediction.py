"""Predictions as a person reads them."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferprof.output.prose import known_columns, wrapped
from inferprof.output.text import UNKNOWN
from inferprof.table import Table
from inferprof.text.durations import duration
from inferprof.text.escapes import printable

Fields = Mapping[str, Any]


def _time(milliseconds: float | None) -> str:
    return duration(None if milliseconds is None else 1e3 * milliseconds)


def summary(row: Fields) -> Iterator[str]:
    for name in ("ttft", "tpot"):
        spread = ", ".join(f"p{p} {_time(row[f'{name}_p{p}_ms'])}" for p in (50, 90, 99))
        yield f"{name.upper():<12}{_time(row[f'predicted_{name}_ms'])} on average ({spread})"
    if row["predicted_tpot_ms"] is not None:
        low, high = _time(row["tpot_low_ms"]), _time(row["tpot_high_ms"])
        yield f"{'':<12}80% interval for the mean: {low} to {high}"
    throughput = f"{'Throughput':<12}{row['output_tokens_per_s']:,.0f} output tokens/s"
    each = f"; {row['tokens_per_s_per_device']:,.0f} on each of {row['devices']:,} devices"
    yield throughput + (each if row["devices"] > 1 else " on 1 device")
    kind = f" in {row['served_kv_dtype']}" if row["served_kv_dtype"] else ""
    yield (
        f"{'Memory':<12}{'Fits' if row['fits'] else 'Does not fit'}: "
        f"{row['weight_bytes'] / 2**30:,.1f} GiB of weights and up to "
        f"{row['kv_bytes'] / 2**30:,.1f} GiB of KV cache{kind} on a device"
    )
    yield f"{'Bound by':<12}{row['bound']}"
    yield from wrapped(row["reason"] or "", shutil.get_terminal_size().columns, hanging=0)


def frontier(rows: Sequence[Fields], top: int | None) -> Iterator[str]:
    """With `top`, that many of all rows instead."""
    width = shutil.get_terminal_size().columns
    shown = [row for row in rows if row["frontier"]]
    if top is not None:
        shown = list(rows[: None if top < 0 else top])
    costs = (row["cost_per_million_tokens"] for row in shown)
    columns = {
        "#": [str(number) for number in range(1, len(shown) + 1)],
        "chip": [row["chip"] for row in shown],
        "weights": [row["precision"] or UNKNOWN for row in shown],
        "layout": [_layout(row) for row in shown],
        "devices": [f"{row['devices']:,}" for row in shown],
        "clients": [f"{row['concurrency']:,}" if row["concurrency"] else UNKNOWN for row in shown],
        "TTFT": [_time(row["predicted_ttft_ms"]) for row in shown],
        "TPOT": [_time(row["predicted_tpot_ms"]) for row in shown],
        "tokens/s/device": [f"{row['tokens_per_s_per_device']:,.0f}" for row in shown],
        "cost/M tokens": [UNKNOWN if cost is None else f"{cost:.3f}" for cost in costs],
    }
    yield from known_columns(columns, max(width, 140), left=4) if shown else ()
    yield "\nTo start one replica:"
    for number, row in enumerate(shown, start=1):
        yield f"  {number}  {printable(row['launch'])}"
    if len(shown) < len(rows):
        yield f"\n{len(rows) - len(shown)} more meet the target; --top -1 shows all."
    for reason in dict.fromkeys(row["reason"] for row in shown if row["reason"]):
        numbers = [str(at) for at, row in enumerate(shown, start=1) if row["reason"] == reason]
        which = "" if len(numbers) == len(shown) else f"For {', '.join(numbers)}: "
        yield from wrapped(which + reason, width, hanging=0)


def _layout(row: Fields) -> str:
    def pool(prefix: str) -> str:
        sizes = (f"{n.upper()}{row[prefix + n]}" for n in ("dp", "ep", "pp") if row[prefix + n] > 1)
        return " ".join((f"{row[prefix + 'replicas']} x TP{row[prefix + 'tp']}", *sizes))

    return f"prefill {pool('prefill_')}, decode {pool('')}" if row["prefill_tp"] else pool("")


def _change(old: float | None, new: float | None) -> str:
    return f"{new / old - 1:+.1%}" if old and new is not None else UNKNOWN


def changed_steps(rows: Table) -> Table:
    return Table.from_dicts(
        {
            "phase": row["phase"],
            "module": row["module"] or "(whole step)",
            "measured_us": row["measured_us"],
            "predicted_us": row["predicted_us"],
            "change": _change(row["measured_us"], row["predicted_us"]),
        }
        for row in rows
    )


def changed_requests(row: Fields) -> Iterator[str]:
    if row["measured_ttft_ms"] is None:
        return
    yield ""
    for title, name in (("Mean TTFT", "ttft_ms"), ("Mean TPOT", "tpot_ms")):
        old, new = row[f"measured_{name}"], row[f"predicted_{name}"]
        yield f"{title:<12}{_time(old)} -> {_time(new)} ({_change(old, new)})"
    old, new = row["measured_tokens_per_s"], row["predicted_tokens_per_s"]
    yield f"{'Throughput':<12}{old:,.1f} -> {new:,.1f} output tokens/s ({_change(old, new)})"
