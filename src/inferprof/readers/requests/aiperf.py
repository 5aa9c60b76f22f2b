"""aiperf's `profile_export.jsonl`, or without it the totals in `profile_export_aiperf.json`."""

from typing import Annotated, Any

import msgspec

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.requests.documents import Count, Documents
from inferprof.readers.requests.periods import add_period
from inferprof.readers.requests.summaries import Distribution, Summary, store_summary_only

_Amount = Annotated[float, msgspec.Meta(ge=0, le=4e18)]
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "sec": 10**9}


class _Value(msgspec.Struct):
    value: _Amount | None
    unit: str = ""

    def __post_init__(self) -> None:
        if (self.value or 0) * _NANOSECONDS.get(self.unit, 1) > 4e18:
            raise ValueError("the value is too large")


class _Metrics(msgspec.Struct):
    time_to_first_token: _Value | None = None
    request_latency: _Value | None = None
    input_sequence_length: _Value | None = None
    output_sequence_length: _Value | None = None


class _Metadata(msgspec.Struct):
    request_start_ns: Count | _Amount
    x_request_id: str | None = None
    benchmark_phase: str | None = None
    was_cancelled: bool | None = None


class _Error(msgspec.Struct):
    message: str | None = None


class _Record(msgspec.Struct):
    metadata: _Metadata
    metrics: _Metrics = msgspec.field(default_factory=_Metrics)
    error: _Error | None = None


class _Statistics(msgspec.Struct):
    unit: str = ""
    avg: _Amount | None = None
    p50: _Amount | None = None
    p90: _Amount | None = None
    p99: _Amount | None = None
    max: _Amount | None = None


class _Totals(msgspec.Struct):
    request_count: _Statistics
    error_request_count: _Statistics | None = None
    request_throughput: _Statistics | None = None
    benchmark_duration: _Statistics | None = None
    time_to_first_token: _Statistics | None = None
    inter_token_latency: _Statistics | None = None
    request_latency: _Statistics | None = None
    input_sequence_length: _Statistics | None = None
    output_sequence_length: _Statistics | None = None

    @property
    def duration_s(self) -> float | None:
        """That of aiperf's own rates: the whole phase, a little longer than its requests."""
        if self.request_count.avg and self.request_throughput and self.request_throughput.avg:
            return self.request_count.avg / self.request_throughput.avg
        return self.benchmark_duration.avg if self.benchmark_duration else None


def read(source: Source, part: Part) -> None:
    documents = Documents(source.files[0], part)
    requests: list[dict[str, Any]] = []
    answered, duration_s = 0, None
    for record in documents.read(_Record):
        if record.metadata.benchmark_phase != "warmup":
            requests.append(_row(record, len(requests)))
            part.add("requests", **requests[-1])
            answered += record.error is None
    if not requests:
        raise InputError(f"{source.path} has no measured request. {documents.first_loss}".strip())
    part.format = "aiperf result"
    for file in source.companions[:1]:
        for totals in Documents(file, part).read(_Totals):
            duration_s = totals.duration_s if totals.request_count.avg == answered else None
    add_period(part, requests, duration_s)


def _row(record: _Record, number: int) -> dict[str, Any]:
    start_ns, metrics = round(record.metadata.request_start_ns), record.metrics
    row = {
        "id": record.metadata.x_request_id or str(number),
        "arrival_ns": start_ns,
        "input_tokens": _tokens(metrics.input_sequence_length),
    }
    if record.error or record.metadata.was_cancelled:
        status = "cancelled" if record.metadata.was_cancelled else "error"
        return row | {"status": status, "error": record.error and record.error.message}
    return row | {
        "output_tokens": _tokens(metrics.output_sequence_length),
        "first_token_ns": _after(start_ns, metrics.time_to_first_token),
        "end_ns": _after(start_ns, metrics.request_latency),
    }


def _tokens(metric: _Value | None) -> int | None:
    return None if metric is None or metric.value is None else round(metric.value)


def _after(start_ns: int, metric: _Value | None) -> int | None:
    if metric is None or metric.value is None or metric.unit not in _NANOSECONDS:
        return None
    return start_ns + round(metric.value * _NANOSECONDS[metric.unit])


def read_totals(source: Source, part: Part) -> None:
    documents = Documents(source.files[0], part)
    if not (found := list(documents.read(_Totals))):
        raise InputError(f"{source.path} has no totals of aiperf's ({documents.first_loss}).")
    totals = found[-1]
    complete = round(totals.request_count.avg or 0)

    def spread(figures: _Statistics | None) -> Distribution:
        if figures is None:
            return Distribution()
        scale = _NANOSECONDS.get(figures.unit, 10**6) / 10**6  # times into ms; counts as they are
        values = msgspec.structs.astuple(figures)[1:]
        return Distribution(complete, *(None if each is None else each * scale for each in values))

    distributions = {
        "ttft_ms": spread(totals.time_to_first_token),
        "tpot_ms": spread(totals.inter_token_latency),
        "e2e_ms": spread(totals.request_latency),
        "input_tokens": spread(totals.input_sequence_length),
        "output_tokens": spread(totals.output_sequence_length),
    }
    tokens_in, tokens_out = (distributions[f"{side}_tokens"].mean for side in ("input", "output"))
    summary = Summary(
        complete=complete,
        failed=round(spread(totals.error_request_count).mean or 0),
        duration_s=totals.duration_s,
        input_tokens=tokens_in and tokens_in * complete,
        output_tokens=tokens_out and tokens_out * complete,
        distributions=distributions,
    )
    part.format = "aiperf summary"
    store_summary_only(part, summary, source.path.name, "profile_export.jsonl has the requests.")
