"""A running server's figures: as a screen that is drawn again, or as a line of a log."""

import time
from collections.abc import Mapping
from typing import Any

from inferprof.output.terminal import aligned
from inferprof.output.text import percent
from inferprof.text.durations import duration
from inferprof.text.escapes import printable

Fields = Mapping[str, Any]

_WIDTH = 80
_GROUPS = {
    "Requests": {
        "running": "{:,} running",
        "waiting": "{:,} waiting",
        "requests_per_s": "{:,.2f} ended/s",
    },
    "Tokens": {
        "input_tokens_per_s": "{:,.0f} tokens/s in",
        "output_tokens_per_s": "{:,.0f} tokens/s out",
        "accepted_share": "{:.1%} of drafts accepted",
    },
    "KV cache": {
        "kv_used_share": "{:.1%} of KV used",
        "prefix_hit_share": "{:.1%} prefix hits",
        "preemptions": "{:,.0f} preempted",
    },
}
_LATENCIES = ("ttft", "tpot")
_STATISTICS = {"mean": "ms", "p50": "p50_ms", "p90": "p90_ms", "p99": "p99_ms"}


def screen(figures: Fields) -> str:
    """What the server does not report is left out."""
    if figures["error"]:
        return line(figures)
    title = ", ".join(filter(None, (figures["server"], figures["model"])))
    window = f"the last {duration(1e6 * figures['window_s'])}, " if figures["window_s"] else ""
    lines = [f"{title}: {window}at {_clock(figures)}", ""]
    for group, forms in _GROUPS.items():
        if facts := _facts(figures, forms):
            lines.append(f"{group:10}{', '.join(facts)}")
    latencies = [
        [name.upper(), *(_milliseconds(figures[f"{name}_{each}"]) for each in _STATISTICS.values())]
        for name in _LATENCIES
    ]
    lines += ["", *aligned(["", *_STATISTICS], latencies, _WIDTH), ""]
    if figures["efficiency"]:
        lines.append(f"Decode runs at {percent(figures['efficiency'])} of its limit.")
    return "\n".join(map(printable, [*lines, figures["verdict"]]))


def line(figures: Fields) -> str:
    facts = [fact for forms in _GROUPS.values() for fact in _facts(figures, forms)]
    for name in _LATENCIES:
        if (mean_ms := figures[f"{name}_ms"]) is not None:
            p99_ms = figures[f"{name}_p99_ms"]
            tail = "" if p99_ms is None else f" (p99 {_milliseconds(p99_ms)})"
            facts.append(f"{name.upper()} {_milliseconds(mean_ms)}{tail}")
    told = figures["error"] or f"{', '.join(facts)}."
    return printable(f"{_clock(figures)}  {told} {figures['verdict']}")


def _facts(figures: Fields, forms: Mapping[str, str]) -> list[str]:
    return [form.format(figures[key]) for key, form in forms.items() if figures[key] is not None]


def _milliseconds(value: float | None) -> str:
    return duration(None if value is None else 1000 * value)


def _clock(figures: Fields) -> str:
    return time.strftime("%H:%M:%S", time.localtime(figures["time_s"]))
