"""The detailed result of `vllm bench serve` or of SGLang's serving benchmark."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.requests.documents import Count, Documents, Seconds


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
    runs = [run for run in documents.read(_Run) if run.ttfts]
    if not runs and documents.first_loss:
        raise InputError(f"{source.path} is damaged or cut short ({documents.first_loss}).")
    if not runs:
        raise InputError(
            f"{source.path} has no per-request results. Run the benchmark with "
            "--save-detailed (vLLM) or --output-details (SGLang)."
        )
    part.format = "serving benchmark result"
    for number, run in enumerate(runs, start=1):
        for request in _requests(run, f"run{number}-" if len(runs) > 1 else ""):
            part.add("requests", **request)
        if run.duration:
            part.add("metadata", key="duration_s", value=repr(run.duration))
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
            "arrival_ns": _ns(start) if start or not error else None,
            "input_tokens": tokens_in,
        }
        if error or not ttft:
            yield request | {
                "status": "error",
                "error": (error or "").strip().rpartition("\n")[2] or None,
            }
            continue
        if latency is None and gaps is not None:
            latency = ttft + sum(gaps)
        yield request | {
            "output_tokens": tokens_out,
            "ttft_ns": _ns(ttft),
            "e2e_ns": _ns(latency),
            "first_token_ns": None if start is None else _ns(start + ttft),
            "end_ns": None if start is None or latency is None else _ns(start + latency),
        }


def _ns(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1e9)
