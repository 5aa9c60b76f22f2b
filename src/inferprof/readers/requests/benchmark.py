"""The result of `vllm bench serve` or of SGLang's serving benchmark."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.requests.documents import Count, Documents, Seconds, nanoseconds
from inferprof.readers.requests.periods import add_period
from inferprof.readers.requests.summaries import Distribution, Summary, store_summary_only

_SUMMARISED = {"ttft_ms": ("ttft",), "tpot_ms": ("tpot",), "e2e_ms": ("e2el", "e2e_latency")}
_STATISTICS = ("mean", "median", "p90", "p99")
_CLOSING_S = 0.001
_ADVICE = "For each request, run it with --save-detailed (vLLM) or --output-details (SGLang)."


class _Run(msgspec.Struct):
    """The lists have an entry per request, failed ones included."""

    duration: Seconds | None = None
    input_lens: list[Count | None] = []
    output_lens: list[Count | None] = []
    ttfts: list[Seconds | None] = []
    itls: list[list[Seconds] | None] = []
    latencies: list[Seconds | None] = []
    start_times: list[Seconds | None] = []
    errors: list[str | None] = []


def read(source: Source, part: Part) -> None:
    documents = Documents(source.files[0], part)
    runs: list[_Run] = []
    summaries: list[Summary] = []
    for fields in documents.read(dict[str, Any]):
        if fields.get("ttfts"):
            runs += documents.convert([fields], _Run)
        elif (summary := _summary(fields)).distributions:
            summaries.append(summary)
    if not runs and not summaries:
        cause = f"is damaged or cut short ({documents.first_loss})."
        raise InputError(
            f"{source.path} {cause if documents.first_loss else f'has no results. {_ADVICE}'}"
        )
    part.format = "serving benchmark result" if runs else "serving benchmark summary"
    if not runs:
        store_summary_only(part, summaries.pop(), source.path.name, _ADVICE)
    if summaries:
        shown = "those with per-request results are" if runs else "the last is"
        others = "; ".join(map(str, summaries))
        message = f"Of the runs in {source.path.name}, only {shown} shown. The others: {others}."
        part.warn("several_runs", message, len(summaries) + (len(runs) or 1))
    for number, run in enumerate(runs, start=1):
        requests = list(_requests(run, f"run{number}-" if len(runs) > 1 else ""))
        for request in requests:
            part.add("requests", **request)
        add_period(part, requests, run.duration)
    if len(runs) > 1:
        message = f"{source.path.name} holds {len(runs)} runs. Percentiles are of all together."
        part.warn("several_runs", message, len(runs))


def _requests(run: _Run, id_prefix: str) -> Iterator[dict[str, Any]]:
    columns = (run.input_lens, run.output_lens, run.ttfts, run.itls, run.latencies)
    rows: Any = zip_longest(*columns, run.start_times, run.errors)
    for number, (tokens_in, tokens_out, ttft, gaps, latency, start, error) in enumerate(rows):
        # A request that failed before it was sent has 0 for its start.
        request = {
            "id": f"{id_prefix}{number}",
            "arrival_ns": nanoseconds(start) if start or not error else None,
            "input_tokens": tokens_in,
        }
        if error or not ttft:
            yield request | {
                "status": "error",
                "error": (error or "").strip().rpartition("\n")[2] or None,
            }
            continue
        # After an answer's only chunk, just the stream's closing lines follow.
        if gaps is not None and (latency is None or (not gaps and latency < ttft + _CLOSING_S)):
            latency = ttft + sum(gaps)
        yield request | {
            "output_tokens": tokens_out,
            "ttft_ns": nanoseconds(ttft),
            "e2e_ns": nanoseconds(latency),
            "first_token_ns": None if start is None else nanoseconds(start + ttft),
            "end_ns": None if start is None or latency is None else nanoseconds(start + latency),
        }


def _summary(run: dict[str, Any]) -> Summary:
    def number(key: str) -> float | None:
        value = run.get(key)
        return value if isinstance(value, int | float) and 0 <= value < 2**62 else None

    complete = number("completed")
    distributions = {}
    for metric, spellings in _SUMMARISED.items():
        for name in (name for name in spellings if number(f"mean_{name}_ms") is not None):
            figures = (number(f"{statistic}_{name}_ms") for statistic in _STATISTICS)
            distributions[metric] = Distribution(round(complete or 1), *figures)
    return Summary(
        complete=None if complete is None else round(complete),
        failed=round(number("failed") or 0),
        duration_s=number("duration"),
        input_tokens=number("total_input_tokens"),
        output_tokens=number("total_output_tokens"),
        distributions=distributions,
    )
