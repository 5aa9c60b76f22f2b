"""Saved answers of `/metrics` as a capture: gauges over time, and a summary of the requests."""

import json
from collections import Counter
from dataclasses import replace
from itertools import chain

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.metrics.answers import recorded_facts, whole_scrapes
from inferprof.readers.metrics.continuity import NEWCOMER, SEVERAL_SERVERS, Continuity
from inferprof.readers.metrics.period import Period, sum_of
from inferprof.readers.metrics.scrape import SEVERAL_MODELS, Scrape
from inferprof.readers.requests.summaries import Distribution, Summary
from inferprof.text.durations import duration


def read(source: Source, part: Part, *, gauges: bool = True) -> None:
    facts = recorded_facts(source.files[0])
    for key, value in facts.items():
        part.add("metadata", key=key, value=value if isinstance(value, str) else json.dumps(value))
    scrapes = whole_scrapes(source.files, part, are_in_order=bool(facts))
    if (first := next(scrapes, None)) is None:
        if not facts:
            raise InputError(f"{source.path} is Prometheus text, but has no series that is known.")
        part.format = "the server's settings"
        return
    part.format = f"{first.server} metrics"
    whole, before, lost = None, None, 0
    caches: list[Scrape] = []
    continuity, doubts = Continuity(), Counter[str]()
    preemptions: list[tuple[int, float]] = []
    for scrape in chain([first], scrapes):
        period = before and Period.between(before, scrape)
        if before and (doubt := continuity.doubt(before, scrape)):
            doubts[doubt] += 1
        elif period:
            whole = whole.then(period) if whole else period
            if scrape.time_ns is not None and (count := period.grew("preemptions")) is not None:
                preemptions.append((scrape.time_ns, count))
        if gauges:
            _add_gauges(part, scrape)
            caches.append(replace(scrape, counters={}))
        before, lost = period.last if period else scrape, lost + scrape.unreadable_lines
    # The first answer may come before every engine has reported.
    engines = max((len(each.gauges.get("kv_used_share", ())) for each in caches), default=0)
    for scrape in caches:
        _add_kv_caches(part, scrape, max(engines, 1))
    if lost:
        part.warn("events_lost", f"Unreadable lines left out of the metrics: {lost:,}.", lost)
    if first.has_other_models:
        part.warn("several_models", SEVERAL_MODELS, 1)
    # What passed for growth before the first sign of a second server may have been a switch too.
    if intervals := doubts[SEVERAL_SERVERS]:
        part.warn("several_servers", f"{SEVERAL_SERVERS} There are no totals or rates.", intervals)
        return
    for time_ns, count in preemptions if gauges else ():
        part.add("counters", name="preemptions", time_ns=time_ns, value=count)
    if intervals := doubts[NEWCOMER]:
        message = f"{NEWCOMER} Intervals left out of the totals and the duration: {intervals:,}."
        part.warn("intervals_left_out", message, intervals)
    if whole or not doubts:
        _summarise(part, whole or Period.between(Scrape(), first), since_start=whole is None)


def read_summary(source: Source, part: Part) -> None:
    read(source, part, gauges=False)


def _add_gauges(part: Part, scrape: Scrape) -> None:
    values = {
        "running_requests": sum_of(scrape, "running"),
        "waiting_requests": sum_of(scrape, "waiting"),
    }
    for name, value in values.items():
        if value is not None and scrape.time_ns is not None:
            part.add("counters", name=name, time_ns=scrape.time_ns, value=value)


def _add_kv_caches(part: Part, scrape: Scrape, engines: int) -> None:
    """Each engine is a rank, so that the fullest shows. Only the sum of their sizes is known."""
    if scrape.time_ns is None or not (all_blocks := sum_of(scrape, "kv_blocks")):
        return
    blocks = all_blocks / engines
    for engine, share in enumerate(scrape.gauges.get("kv_used_share", ())):
        where = {"rank": engine if engines > 1 else None, "time_ns": scrape.time_ns}
        part.add("counters", name="kv_blocks_total", value=blocks, **where)
        part.add(
            "counters", name="kv_blocks_used", value=min(round(blocks * share), blocks), **where
        )


def _summarise(part: Part, period: Period, *, since_start: bool) -> None:
    latencies = {f"{name}_ms": period.latency(name) for name in ("queue", "ttft", "e2e")}
    failed = round(period.grew("failed_requests") or 0)
    summary = Summary(
        complete=None if period.requests is None else round(period.requests) - failed,
        failed=failed + round(period.grew("failures_not_in_requests") or 0),
        duration_s=None if period.slow_call_s else period.duration_s,
        input_tokens=period.grew("input_tokens"),
        output_tokens=period.grew("output_tokens"),
        distributions={
            name: Distribution(*each)
            for name, each in (latencies | {"tpot_ms": period.tpot}).items()
        },
    )
    summary.store(part, "metrics_summary")
    span = "since the server started" if since_start else "from the first answer to the last"
    message = f"The server's own metrics, {span}: {summary}."
    part.note("server_metrics", f"{message} Their percentiles are estimates from buckets.")
    if call_s := period.slow_call_s:
        message = (
            f"The first or last answer of /metrics took {duration(1e6 * call_s)}, so the time "
            "between them is not known well enough for rates. Record for longer."
        )
        part.warn("slow_answer", message, 1)
    if period.restarts:
        message = (
            f"The server's counters restarted {period.restarts:,} times. What it did between the "
            "last answer and each restart is not counted."
        )
        part.warn("server_restarted", message, period.restarts)
