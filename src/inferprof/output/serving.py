"""The request section of the report."""

from collections.abc import Iterator, Mapping
from typing import Any

from inferprof.output.text import UNKNOWN, percent
from inferprof.text.durations import duration

Figures = Mapping[str, Any]

_METRICS = {
    "queue_ms": "queue ms",
    "ttft_ms": "TTFT ms",
    "tpot_ms": "TPOT ms",
    "e2e_ms": "end-to-end ms",
    "outside_ms": "outside ms",
    "input_tokens": "tokens in",
    "output_tokens": "tokens out",
}
_RATES = {
    "requests_per_s": "requests/s",
    "output_tokens_per_s": "output tokens/s",
    "input_tokens_per_s": "input tokens/s",
}
_PERCENTILES = ("p50", "p90", "p99")


def heading(serving: Figures) -> str:
    text = f"Requests: {serving['complete']:,} complete"
    if serving["failed"]:
        text += f", {serving['failed']:,} failed"
    if serving["partial"]:
        text += f", {serving['partial']:,} only partly recorded"
    return text


def percentiles(serving: Figures) -> tuple[list[str], list[list[str]]]:
    """Titles and rows: a column per metric that is known."""
    known = [metric for metric in _METRICS if serving[metric]["count"]]
    rows = [[name, *(_number(serving[metric][name]) for metric in known)] for name in _PERCENTILES]
    return ["", *map(_METRICS.__getitem__, known)], rows if known else []


def sentences(serving: Figures, *, batches: bool = True) -> Iterator[str]:
    if rates := [f"{_number(serving[key])} {unit}" for key, unit in _RATES.items() if serving[key]]:
        yield f"Throughput: {', '.join(rates)} over {duration(1e6 * serving['duration_s'])}"
    if goodput := serving["goodput"]:
        yield f"Goodput: {_goodput(goodput)}"
    if cache := serving["kv_cache"]:
        yield (
            f"KV cache: {percent(cache['mean_share'])} used on average, "
            f"{percent(cache['peak_share'])} at the peak, of {cache['blocks']:,} blocks"
            + (f"; preemptions: {cache['preemptions']:,}" if cache["preemptions"] else "")
        )
    if batches and (phases := serving["batch_sizes"]):
        sizes = (f"{row['phase']} {row['mean']:,.1f} (max {row['max']:,})" for row in phases)
        yield f"Mean batch size: {', '.join(sizes)}"


def _goodput(goodput: Figures) -> str:
    lacking = f"{goodput['unjudged']:,} requests lack a latency to judge by"
    if goodput["unjudged"] and goodput["share"] is None:
        return f"not known, as {lacking}"
    return (
        f"{_number(goodput['requests_per_s'])} requests/s; {goodput['good']:,} of "
        f"{goodput['judged']:,} ({percent(goodput['share'])}) meet {goodput['slo']}"
        + " at the client" * bool(goodput["at_client"])
        + f"; {lacking}" * bool(goodput["unjudged"])
    )


def _number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if value >= 1000 or value == int(value) else f"{value:.2f}"
