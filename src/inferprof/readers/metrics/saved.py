"""Saved answers of `/metrics` as a capture: gauges over time, and a summary of the requests."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.files import File
from inferprof.readers.metrics import FACTS_MARK, FORMAT_VERSION, TIME_MARK
from inferprof.readers.metrics.period import Period, is_partial, sum_of
from inferprof.readers.metrics.scrape import SEVERAL_MODELS, Scrape, is_wanted, parse
from inferprof.readers.requests.summaries import Distribution, Summary

MAX_SCRAPE_BYTES = 2**25
_TAIL_BYTES = 2**16
_CUT = "\n"
"""No line can be this."""


def read(source: Source, part: Part, *, gauges: bool = True) -> None:
    facts = _facts(source.files[0])
    for key, value in facts.items():
        part.add("metadata", key=key, value=value if isinstance(value, str) else json.dumps(value))
    saved = _scrapes(source.files[0], part) if facts else _in_order(source.files, part)
    scrapes = _whole(saved, part)
    if (first := next(scrapes, None)) is None:
        if not facts:
            raise InputError(f"{source.path} is Prometheus text, but has no series that is known.")
        part.format = "the server's settings"
        return
    part.format = f"{first.server} metrics"
    whole, before, lost, engines = None, None, 0, 1
    for scrape in chain([first], scrapes):
        period = before and Period.between(before, scrape)
        whole = whole.then(period) if whole and period else period
        if gauges:
            engines = max(engines, len(scrape.gauges.get("kv_used_share", ())))
            _add_gauges(part, scrape, period)
            _add_kv_caches(part, scrape, engines)
        before, lost = period.last if period else scrape, lost + scrape.unreadable_lines
    if lost:
        part.warn("events_lost", f"Unreadable lines left out of the metrics: {lost:,}.", lost)
    if first.has_other_models:
        part.warn("several_models", SEVERAL_MODELS, 1)
    _summarise(part, whole or Period.between(Scrape(), first), since_start=whole is None)


def read_summary(source: Source, part: Part) -> None:
    read(source, part, gauges=False)


def _facts(file: File) -> dict[str, Any]:
    if not file.head.startswith(FACTS_MARK.encode()):
        return {}
    facts = None
    with suppress(ValueError, RecursionError):
        facts = json.loads(next(_lines(file), "").removeprefix(FACTS_MARK))
    if not isinstance(facts, dict) or facts.pop("version", None) != FORMAT_VERSION:
        raise InputError(f"{file.path} is damaged, or from a later inferprof. Upgrade inferprof.")
    return facts


def _lines(file: File, *, ends_whole: bool = False) -> Iterator[str]:
    """An unfinished last line may hold part of a number, so `_CUT` stands in for it."""
    rest = b""
    for block in file.blocks():
        *whole, rest = (rest + block).removeprefix(codecs.BOM_UTF8).split(b"\n")
        _check_size(file, len(rest))
        yield from (line.decode(errors="replace").strip() for line in whole)
    if rest.strip() not in (b"", b"# EOF"):
        yield rest.decode(errors="replace").strip() if ends_whole else _CUT


def _last_series(file: File) -> bytes:
    tail = b""
    for block in file.blocks():
        tail = (tail + block)[-_TAIL_BYTES:]
    return tail.rstrip().rpartition(b"\n")[2].rpartition(b" ")[0]


def _scrapes(file: File, part: Part, *, ends_whole: bool = False) -> Iterator[Scrape]:
    for lines, time_ns in _answers(file, ends_whole=ends_whole):
        if may_be_cut := _CUT in lines:
            message = (
                f"{file.name} ends within a line, which is left out. If it is cut short, "
                "totals may be missing or too low."
            )
            part.warn("metrics_cut", message, 1)
        if (scrape := parse(lines, time_ns)).server:
            yield replace(scrape, may_be_cut=may_be_cut)
    part.advance(file.size)
    if file.damaged:
        part.warn("events_lost", f"{file.name} is cut short; what precedes the cut is read.", 1)


def _answers(file: File, *, ends_whole: bool) -> Iterator[tuple[list[str], int | None]]:
    """Where answers were appended to one file, the next begins when a series comes again."""
    lines: dict[str, str] = {}
    time_ns, size_bytes = None, 0
    for line in _lines(file, ends_whole=ends_whole):
        if line == _CUT:
            lines[line] = line
        marked = re.fullmatch(rf"{TIME_MARK}(\d{{1,19}})", line)
        if not marked and not is_wanted(line):
            continue
        series = line.rpartition("}")[0] or line.split()[0]
        if marked or series in lines:
            yield list(lines.values()), time_ns
            lines, time_ns, size_bytes = {}, int(marked[1]) if marked else None, 0
        lines[series] = line
        _check_size(file, size_bytes := size_bytes + len(line))
    if not file.damaged:
        yield list(lines.values()), time_ns


def _check_size(file: File, size_bytes: int) -> None:
    if size_bytes > MAX_SCRAPE_BYTES:
        raise InputError(
            f"{file.path} has an answer of over {MAX_SCRAPE_BYTES:,} bytes, the limit."
        )


def _in_order(files: Sequence[File], part: Part) -> list[Scrape]:
    """By what tells it best: their own times, how far the server had got, or the files' names."""

    def named(file: File) -> tuple[int, str]:
        numbered = re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name)
        return ("after" in file.name.lower()) - ("before" in file.name.lower()), numbered

    # A shell may drop the last line break. A cut hardly falls in the line that ends another file.
    endings = [(file, _last_series(file)) for file in sorted(files, key=named)]
    counts = Counter(series for _, series in endings if series)
    scrapes = [
        scrape
        for file, series in endings
        for scrape in _scrapes(file, part, ends_whole=counts[series] > 1)
    ]
    if len({(scrape.server, scrape.model) for scrape in scrapes if scrape.model}) > 1:
        raise InputError(f"{files[0].path.parent} has several servers' metrics. Name one's files.")
    if all(scrape.time_ns for scrape in scrapes):
        return sorted(scrapes, key=lambda scrape: scrape.time_ns or 0)
    is_numbered = len(files) > 2 and all(re.search(r"\d", file.name) for file in files)
    is_pair = sorted(named(file)[0] for file in files) == [-1, 1]
    # An answer that is cut short has fewer counters, and is not the earlier for that.
    shared = set.intersection(*(set(scrape.counters) for scrape in scrapes))

    def progress(scrape: Scrape) -> tuple[float, float]:
        in_all = 0 if is_numbered or is_pair else sum(scrape.counters.values())
        return sum(scrape.counters[series] for series in shared), in_all

    if all(scrape.started_s for scrape in scrapes):
        return sorted(scrapes, key=lambda scrape: (scrape.started_s, progress(scrape)))
    # Falling counters mean a restart only if the names are known to be in order.
    if len(scrapes) == len(files) and not (is_numbered or is_pair):
        return sorted(scrapes, key=progress)
    return scrapes


def _whole(scrapes: Iterable[Scrape], part: Part) -> Iterator[Scrape]:
    """Without those that lack counters. One that the next answer lacks too is gone for good."""
    previous, held, left_out = Scrape(), None, 0
    for scrape in scrapes:
        if is_partial(scrape, previous):
            left_out += 1
        else:
            # Counters may appear with their first use, so an earlier answer is doubted only if cut.
            if held and held.may_be_cut and scrape.counters.keys() - held.counters.keys():
                left_out += 1
            elif held:
                yield held
            held = scrape
        previous = scrape
    if held:
        yield held
    if left_out:
        message = f"Answers left out for lacking counters, as when cut short: {left_out:,}."
        part.warn("answers_left_out", message, left_out)


def _add_gauges(part: Part, scrape: Scrape, period: Period | None) -> None:
    values = {
        "running_requests": sum_of(scrape, "running"),
        "waiting_requests": sum_of(scrape, "waiting"),
        "preemptions": period.grew("preemptions") if period else None,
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
        duration_s=period.duration_s,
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
    if period.restarts:
        message = (
            f"The server's counters restarted {period.restarts:,} times. What it did between the "
            "last answer and each restart is not counted."
        )
        part.warn("server_restarted", message, period.restarts)
