"""The report as text, cut to one screen."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from inferprof.output import ledger, serving
from inferprof.output.modules import module_columns
from inferprof.output.prose import indented, known_columns, wrapped
from inferprof.output.text import percent
from inferprof.text.durations import duration
from inferprof.text.escapes import printable

Report = Mapping[str, Any]

SCREEN_LINES = 40
_BAR_WIDTH = 30
_CLASSES_SHOWN = 5
_PLATFORMS = {"nvidia": "NVIDIA GPU", "amd": "AMD GPU", "ascend": "Ascend NPU", "cpu": "CPU"}
_PARTS = {
    "compute_us": "compute",
    "exposed_communication_us": "communication, not hidden",
    "exposed_copies_us": "copies, not hidden",
    "idle_us": "idle",
    "idle_or_unrecorded_us": "unknown (see warnings)",
}


@dataclass(frozen=True)
class _Room:
    """How much each section may show. None is all."""

    width: int
    findings: int | None = None
    """Those with their detail and advice. The others are only named."""
    parts: int | None = None
    operators: int | None = None
    modules: int | None = None
    notices: int | None = None
    notes: bool = True
    overlaps: bool = True
    batches: bool = True
    slowest_tenth: bool = True
    every_verdict: bool = True
    """Otherwise only decode, if there is any, has more than a sentence."""


# Made one after another until the report fits, so what matters least comes first.
_CUTS: tuple[dict[str, Any], ...] = (
    {"findings": 3, "parts": 7, "modules": 8},
    {"notices": 8, "batches": False},
    {"notes": False},
    {"findings": 2},
    {"parts": 5},
    {"operators": 4, "modules": 6},
    {"overlaps": False},
    {"findings": 1},
    {"slowest_tenth": False},
    {"every_verdict": False},
    {"parts": 4, "operators": 3, "modules": 4},
    *({"notices": count} for count in (6, 5, 4, 3, 2)),
    {"modules": 3, "parts": 3},
)


def render(report: Report, width: int, *, full: bool = False, warnings: bool = True) -> str:
    """Without `warnings` it only counts them, since they are printed elsewhere."""
    if not warnings and (count := sum(each["level"] == "warning" for each in report["notices"])):
        notes = [each for each in report["notices"] if each["level"] != "warning"]
        pointer = {
            "level": "warning",
            "code": "",
            "message": f"{counted(count, 'warning')} went to standard error.",
        }
        report = {**report, "notices": [pointer, *notes]}
    room = _Room(width)
    lines = _lines(report, room)
    for cut in () if full else _CUTS:
        # A command is never broken, so the terminal may wrap it.
        if sum(ceil(len(line) / width) or 1 for line in lines) <= SCREEN_LINES:
            break
        room = replace(room, **cut)
        lines = [*_lines(report, room), _where_the_rest_is(report, room)]
    return "\n".join(lines)


def _lines(report: Report, room: _Room) -> list[str]:
    sections = (_heading, _findings, _time, _steps, _modules, _requests, _operators, _notices)
    blocks = (list(section(report, room)) for section in sections)
    return [line for block in blocks if block for line in ("", *block)][1:]


def _where_the_rest_is(report: Report, room: _Room) -> str:
    levels = Counter(notice["level"] for notice in report["notices"])
    levels -= Counter(notice["level"] for notice in _chosen_notices(report, room))
    hidden = " and ".join(counted(count, f"more {level}") for level, count in levels.items())
    return f"(Cut to one screen. `report --full` has the rest{hidden and f', with {hidden}'}.)"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def heading(report: Report) -> str:
    """What was captured, and on what."""
    capture = report["capture"]
    formats = (name if n == 1 else f"{name} x {n}" for name, n in capture["formats"].items())
    facts = []
    if hardware := capture["chips"] or [_PLATFORMS[name] for name in capture["platforms"]]:
        facts.append(f"{counted(capture['ranks'], 'rank')} on {', '.join(hardware)}")
    if capture["kernels"]:
        facts.append(counted(capture["kernels"], "kernel"))
    facts += (f"profiling level {level}" for level in capture["levels"])
    return " + ".join(formats) + (f": {', '.join(facts)}" if facts else "")


def _heading(report: Report, room: _Room) -> Iterator[str]:
    yield from wrapped(heading(report), room.width)
    verdict = verdict_sentences(report, brief=not room.every_verdict)
    for sentence in (*setting_sentences(report), *verdict):
        yield from wrapped(sentence, room.width)


def setting_sentences(report: Report) -> list[str]:
    """How the model is deployed."""
    several = len(report["deployment"]["instances"]) > 1
    return list(filter(None, ["" if several else layout(report), *report["deployment"]["summary"]]))


def layout(report: Report) -> str:
    """Empty for one device that nothing was said about."""
    found = report["layout"]
    sizes = _sizes(found)
    is_plain = sizes == "TP 1" and found["assumed"]
    how = "guessed from" if found["assumed"] else "from"
    return f"Layout: {sizes}, {how} {found['source']}" if sizes and not is_plain else ""


def _sizes(layout: Report) -> str:
    names = (name for name in ("tp", "dp", "ep", "pp") if (layout[name] or 0) > (name != "tp"))
    return ", ".join(f"{name.upper()} {layout[name]}" for name in names)


def verdict_sentences(report: Report, *, brief: bool = False) -> Iterator[str]:
    """For each phase, what bounds it, and then its mean step against the limit."""
    phases = {row["phase"]: row for row in report["phases"]}
    for verdict in report["verdict"]:
        if brief and verdict["phase"] != "decode" and "decode" in phases:
            yield verdict["summary"].partition(". ")[0].removesuffix(".") + "."
            continue
        yield verdict["summary"]
        if (row := phases.get(verdict["phase"])) and row["limit_us"] is not None:
            yield (
                f"Mean {row['phase']} step: {duration(row['measured_us'])}, "
                f"limit {duration(row['limit_us'])}{_on_chips(report)} "
                f"({_judged(row, verdict['bound'])}){_beside_the_model(report, row)}"
            )


def _beside_the_model(report: Report, phase: Report) -> str:
    modules = {row["module"] for row in report["modules"] if row["phase"] == phase["phase"]}
    work = "the vision encoder" if "vision" in modules else "drafting"
    work += " and drafting" * ({"vision", "draft"} <= modules)
    return f", and {duration(phase['apart_us'])} of {work}" if phase["apart_us"] else ""


def _judged(phase: Report, bound_by: str | None) -> str:
    if phase["efficiency"]:
        bound = phase["bound"]
        how = f"{bound}-bound" if bound_by in (bound, None) else f"{bound} sets the limit"
        return f"efficiency {percent(phase['efficiency'])}, {how}"
    if phase["exceeds_limit"]:
        return "impossible: see the warnings"
    return "that is for uniform routing, and tokens here favour some experts"


def _on_chips(report: Report) -> str:
    return printable(f" on {', '.join(report['capture']['limit_chips'])}")


def _findings(report: Report, room: _Room) -> Iterator[str]:
    found = report["findings"]
    shown = found[: room.findings]
    for number, finding in enumerate(shown, start=1):
        yield from wrapped(f"{number}. {finding_title(finding)}.", room.width)
        yield from wrapped(f"{finding['detail']} {finding['action']}", room.width, "   ", hanging=0)
        yield f"   $ {printable(finding['command'])}"
    if more := found[len(shown) :]:
        titles = (f"{finding['title']} ({finding['saving_share']:.0%})" for finding in more)
        yield from wrapped(f"Also: {'; '.join(titles)}.", room.width)
    if not found:
        yield from wrapped(_no_findings(report), room.width)


def _no_findings(report: Report) -> str:
    only_totals = report["ranks"] and all(row["is_reported"] for row in report["ranks"])
    if not report["verdict"] or only_totals:
        return "No findings: they need a profile or requests, and this capture has only totals."
    unjudged_us = sum(row["total_us"] for row in report["ledger"] if row["kind"] == "no_limit")
    if 2 * unjudged_us > sum(row["total_us"] for row in report["ledger"]):
        return "No findings, but most of the time is in kernels whose limit is not known."
    return "No findings: in what is recorded, no single cause costs enough time to name."


def finding_title(finding: Report) -> str:
    saving = f"{duration(finding['saving_us'])}, {finding['saving_share']:.0%} of the time"
    return f"{finding['title']} (up to {saving})"


def time_rows(report: Report) -> list[tuple[str, str, str]]:
    shares = _time_shares(report).items()
    return [(_PARTS[key], duration(report["time"][key]), percent(share)) for key, share in shares]


def _time_shares(report: Report) -> dict[str, float]:
    time = report["time"]
    return {key: time[key] / time["span_us"] for key in _PARTS if time and time[key]}


def _time(report: Report, room: _Room) -> Iterator[str]:
    """For a capture without steps."""
    if report["phases"] or not (shares := _time_shares(report)):
        return
    time, several = report["time"], len(report["ranks"]) > 1
    yield f"Where the time went: {duration(time['span_us'])}" + ", mean of the ranks" * several
    rows = time_rows(report)
    for line, share in zip(indented(("", "", ""), rows, room.width), shares.values(), strict=True):
        yield f"{line}  {'#' * round(share * _BAR_WIDTH)}".rstrip()
    yield from _overlaps(report, room)


def _steps(report: Report, room: _Room) -> Iterator[str]:
    if not report["phases"]:
        return
    yield "Where a mean step's time goes"
    table = ledger.step_table(
        report["phases"],
        report["ledger"],
        room.parts,
        merge_modules=bool(report["modules"] and room.modules),
    )
    yield from indented(*table, room.width)
    if (shares := _time_shares(report)) and (room.overlaps or not report["modules"]):
        names = {key: key.removesuffix("_us").replace("_", " ") for key in shares}
        parts = (f"{names[key]} {share:.0%}" for key, share in shares.items() if round(share, 2))
        span = duration(report["time"]["span_us"])
        yield from wrapped(f"Whole capture, {span}: {', '.join(parts)}", room.width, "  ")
    yield from _overlaps(report, room)


def _overlaps(report: Report, room: _Room) -> Iterator[str]:
    if not (room.overlaps and (time := report["time"])):
        return
    if (hidden_us := time["communication_us"] - time["exposed_communication_us"]) > 0.01:
        yield f"  Compute hides another {duration(hidden_us)} of communication."
    if time["kernel_sum_us"] > 1.01 * time["busy_us"]:
        yield (
            f"  Kernels overlap: their durations add up to {duration(time['kernel_sum_us'])} "
            f"in {duration(time['busy_us'])}."
        )


def _requests(report: Report, room: _Room) -> Iterator[str]:
    if not (figures := report["requests"]):
        return
    yield serving.heading(figures)
    yield from indented(*serving.percentiles(figures), room.width)
    slowest = ledger.request_sentences(report["request_ledger"]) if room.slowest_tenth else ()
    for sentence in (*slowest, *serving.sentences(figures, batches=room.batches)):
        yield from wrapped(sentence, room.width, "  ")


def _modules(report: Report, room: _Room) -> Iterator[str]:
    """Those with the most time above their limit. Decode has at least half of the rows."""
    if not (rows := report["modules"]):
        return
    ranked = sorted(rows, key=lambda row: (row["limit_us"] or 0) - row["total_us"])
    decode = [row for row in ranked if row["phase"] == "decode"][: ceil((room.modules or 0) / 2)]
    kept = [*decode, *(row for row in ranked if row not in decode)][: room.modules]
    summed = ", summed over the ranks" * (len(report["ranks"]) > 1 and not report["phases"])
    yield f"Modules{_on_chips(report) * any(row['limit_us'] for row in kept)}{summed}"
    by_phase = sorted((row for row in rows if row in kept), key=lambda row: row["phase"])
    yield from known_columns(module_columns(by_phase), room.width, left=2)


def _operators(report: Report, room: _Room) -> Iterator[str]:
    if report["modules"] and room.modules:
        return
    kept = sorted(report["operators"], key=lambda row: -row["total_us"])[: room.operators]
    if not (shown := [row for row in report["operators"] if row in kept]):
        return
    summed = ", summed over the ranks" * (len(report["ranks"]) > 1)
    limited = any(row["headroom_us"] for row in shown)
    yield f"Top operators{f' by time to win{_on_chips(report)}' * limited}{summed}"
    yield from known_columns(operator_columns(shown), room.width)
    classes = [f"{row['class']} {percent(row['share'])}" for row in report["classes"]]
    yield from wrapped(f"By class: {', '.join(classes[:_CLASSES_SHOWN])}", room.width, "  ")


def operator_columns(shown: Sequence[Report]) -> dict[str, list[str]]:
    return {
        "type": [row["type"] + (f" ({row['unit']})" if row["unit"] else "") for row in shown],
        "calls": [f"{row['count']:,}" for row in shown],
        "total": [duration(row["total_us"]) for row in shown],
        "mean": [duration(row["avg_us"]) for row in shown],
        "share": [percent(row["share"]) for row in shown],
        "limit": [duration(row["limit_us"]) for row in shown],
        "efficiency": [percent(row["efficiency"]) for row in shown],
        "to win": [duration(row["headroom_us"]) for row in shown],
    }


def _notices(report: Report, room: _Room) -> Iterator[str]:
    for notice in _chosen_notices(report, room):
        yield from wrapped(f"{notice['level']}: {notice['message']}", room.width)


def _chosen_notices(report: Report, room: _Room) -> list[Mapping[str, Any]]:
    """Where some must go, those that repeat a kind go first, and then the notes."""
    notices = [each for each in report["notices"] if room.notes or each["level"] == "warning"]
    codes = [notice["code"] for notice in notices]
    ranked = sorted(range(len(codes)), key=lambda at: codes.index(codes[at]) < at)
    return [notices[at] for at in sorted(ranked[: room.notices])]
