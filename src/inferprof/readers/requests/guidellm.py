"""guidellm's JSON report, which has a benchmark for each stage of its load."""

from statistics import fmean
from typing import Any

import msgspec

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.requests.documents import Count, Documents, Seconds, nanoseconds
from inferprof.readers.requests.periods import add_period
from inferprof.text.durations import duration

FORMAT = "guidellm result"
_STATUSES = {"successful": None, "errored": "error", "incomplete": "incomplete"}
"""A stage's time limit cuts the requests that are under way. They have not failed."""
_NEGLIGIBLE_S = 0.1


class _Timings(msgspec.Struct):
    request_start: Seconds | None = None
    first_token_iteration: Seconds | None = None
    last_token_iteration: Seconds | None = None
    request_end: Seconds | None = None


class _Info(msgspec.Struct):
    timings: _Timings = msgspec.field(default_factory=_Timings)
    error: str | None = None


class _Request(msgspec.Struct):
    request_id: str | None = None
    response_id: str | None = None
    prompt_tokens: Count | None = None
    cached_tokens: Count | None = None
    output_tokens: Count | None = None
    info: _Info = msgspec.field(default_factory=_Info)
    # Before 0.4 there was no `info`.
    start_time: Seconds | None = None
    first_token_time: Seconds | None = None
    last_token_time: Seconds | None = None
    end_time: Seconds | None = None
    error: str | None = None


class _Metrics(msgspec.Struct):
    request_totals: dict[str, Count | None] = {}


class _Stage(msgspec.Struct):
    requests: dict[str, list[Any] | None] = {}
    metrics: _Metrics = msgspec.field(default_factory=_Metrics)
    end_time: Seconds | None = None
    duration: Seconds | None = None
    """Both are without the next two, although their requests are listed."""
    warmup_duration: Seconds | None = None
    cooldown_duration: Seconds | None = None


class _Report(msgspec.Struct):
    benchmarks: list[_Stage]


def read(source: Source, part: Part) -> None:
    documents = Documents(source.files[0], part)
    stages: list[list[dict[str, Any]]] = []
    left_out, stranded, ends_s = 0, 0, 0.0
    for report in documents.read(_Report):
        for stage in report.benchmarks:
            stages.append(rows := _rows(stage, documents))
            totals = stage.metrics.request_totals
            left_out += max(sum(totals.get(status) or 0 for status in _STATUSES) - len(rows), 0)
            ends_s += (own_s := (stage.warmup_duration or 0) + (stage.cooldown_duration or 0))
            length_s = stage.duration and stage.duration + own_s
            ended_s = stage.end_time and stage.end_time + (stage.cooldown_duration or 0)
            stranded += _stranded(rows, 1e9 * add_period(part, rows, length_s, ended_s))
    if not any(stages):
        cause = (
            f"is damaged ({documents.first_loss})" if documents.first_loss else "lists no request"
        )
        raise InputError(f"{source.path} {cause}. Run guidellm again, with its JSON output.")
    part.format = FORMAT
    for row in (row for rows in stages for row in rows):
        part.add("requests", **row)
    if left_out:
        message = (
            f"{source.path.name} lists only a sample, without {left_out:,} of its requests. "
            "Percentiles are the sample's, and throughput is too low. Have guidellm keep them all."
        )
        part.warn("requests_sampled", message, left_out)
    if stranded:
        message = (
            f"When time ran out, {stranded:,} of the requests had waited longer for a first token "
            "than any complete one. The server may be overloaded, and the percentiles are too low."
        )
        part.warn("requests_stranded", message, stranded)
    if ends_s > _NEGLIGIBLE_S:
        message = (
            f"{source.path.name} has {duration(1e6 * ends_s)} of warm-up and cool-down. Their "
            "requests count here, which they do not in guidellm's own figures."
        )
        part.warn("warm_up_included", message)
    if len(stages) > 1:
        each = "; ".join(map(_in_brief, stages))
        message = f"{source.path.name} holds {len(stages)} stages. Percentiles are of all together."
        part.warn("several_runs", f"{message} In order: {each}.", len(stages))


def _rows(stage: _Stage, documents: Documents) -> list[dict[str, Any]]:
    return [
        _row(request, status)
        for listed, status in _STATUSES.items()
        for request in documents.convert(stage.requests.get(listed) or (), _Request)
    ]


def _row(request: _Request, status: str | None) -> dict[str, Any]:
    times = request.info.timings
    row = {
        "id": request.response_id or request.request_id,
        "arrival_ns": nanoseconds(times.request_start or request.start_time),
        "input_tokens": request.prompt_tokens,
        "cached_tokens": request.cached_tokens,
        "status": status,
    }
    if status == "error":
        return row | {"error": request.info.error or request.error}
    row["output_tokens"] = request.output_tokens
    row["first_token_ns"] = nanoseconds(times.first_token_iteration or request.first_token_time)
    if status:
        return row
    # guidellm's own latency runs on to the end of the stream, but its ITL ends at the last token.
    last_s = times.last_token_iteration or request.last_token_time
    return row | {"end_ns": nanoseconds(last_s or times.request_end or request.end_time)}


def _stranded(rows: list[dict[str, Any]], cut_ns: float) -> int:
    sent = [row for row in rows if row["arrival_ns"] and row["status"] != "error"]
    answered = (row for row in sent if row["first_token_ns"] and not row["status"])
    longest_ns = max((row["first_token_ns"] - row["arrival_ns"] for row in answered), default=0)
    waiting = (row for row in sent if row["status"] and not row["first_token_ns"])
    return sum(cut_ns - row["arrival_ns"] > longest_ns for row in waiting)


def _in_brief(rows: list[dict[str, Any]]) -> str:
    timed = [
        row for row in rows if row.get("end_ns") and row["first_token_ns"] and row["arrival_ns"]
    ]
    waits_us = [(row["first_token_ns"] - row["arrival_ns"]) / 1000 for row in timed]
    return f"{len(rows):,} requests, mean TTFT {duration(fmean(waits_us) if waits_us else None)}"
