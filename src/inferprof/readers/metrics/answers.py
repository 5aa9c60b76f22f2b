"""The answers of `/metrics` that files hold, in order and without those that are cut short."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from inferprof.errors import InputError
from inferprof.readers.base import Part
from inferprof.readers.files import File
from inferprof.readers.metrics import CALL_MARK, FACTS_MARK, FORMAT_VERSION, TIME_MARK
from inferprof.readers.metrics.period import is_partial, restarted_engines
from inferprof.readers.metrics.scrape import Scrape, is_wanted, parse

MAX_SCRAPE_BYTES = 2**25
_TAIL_BYTES = 2**16
_TIME_LINE = re.compile(rf"{TIME_MARK}(\d{{1,19}})")
_CALL_LINE = re.compile(rf"{CALL_MARK}(\d{{1,19}})")
_CUT = "\n"
"""No line can be this."""


def whole_scrapes(files: Sequence[File], part: Part, *, are_in_order: bool) -> Iterator[Scrape]:
    return _whole(_scrapes(files[0], part) if are_in_order else _in_order(files, part), part)


def recorded_facts(file: File) -> dict[str, Any]:
    """What `record` wrote of the server before its answers."""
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
    for lines, time_ns, call_s in _answers(file, ends_whole=ends_whole):
        if may_be_cut := _CUT in lines:
            message = (
                f"{file.name} ends within a line, which is left out. If it is cut short, "
                "totals may be missing or too low."
            )
            part.warn("metrics_cut", message, 1)
        if (scrape := parse(lines, time_ns)).server:
            yield replace(scrape, call_s=call_s, may_be_cut=may_be_cut)
    part.advance(file.size)
    if file.damaged:
        part.warn("events_lost", f"{file.name} is cut short; what precedes the cut is read.", 1)


def _answers(file: File, *, ends_whole: bool) -> Iterator[tuple[list[str], int | None, float]]:
    """Where answers were appended to one file, the next begins when a series comes again."""
    lines: dict[str, str] = {}
    time_ns, call_s, size_bytes = None, 0.0, 0
    for line in _lines(file, ends_whole=ends_whole):
        if line == _CUT:
            lines[line] = line
        if called := _CALL_LINE.fullmatch(line):
            call_s = int(called[1]) / 1e9
        marked = _TIME_LINE.fullmatch(line)
        if not marked and not is_wanted(line):
            continue
        series = line.rpartition("}")[0] or line.split()[0]
        if marked or series in lines:
            yield list(lines.values()), time_ns, call_s
            lines, time_ns, call_s, size_bytes = {}, int(marked[1]) if marked else None, 0, 0
        lines[series] = line
        _check_size(file, size_bytes := size_bytes + len(line))
    if not file.damaged:
        yield list(lines.values()), time_ns, call_s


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
        # No later answer can show that a restarted server has fewer engines than it had.
        if previous is not held and not previous.may_be_cut and restarted_engines(held, previous):
            left_out -= 1
            yield previous
    if left_out:
        message = f"Answers left out for lacking counters, as when cut short: {left_out:,}."
        part.warn("answers_left_out", message, left_out)
