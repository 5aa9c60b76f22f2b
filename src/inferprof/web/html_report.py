"""The report as HTML: the viewer's Overview, and one page that stands alone."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice, takewhile
from operator import eq
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from inferprof import __version__
from inferprof.api import Profile
from inferprof.api.explorer import Explorer
from inferprof.output import serving, text
from inferprof.output.ledger import of_recorded_time
from inferprof.output.modules import with_step_figures
from inferprof.output.report import counted, heading, setting_sentences, verdict_sentences
from inferprof.text.durations import duration

if TYPE_CHECKING:
    import jinja2

Report = Mapping[str, Any]

_ROWS = 30
_NARROWEST_CELL_CHARACTERS = 26
_KEPT = 10
"""Characters of a long name, at its start and before it parts from another."""
_SHARES = ("share", "efficiency", "mfu", "mbu")
_PAGE_BY_COMMAND = {
    **dict.fromkeys(("ops", "calls"), "operators"),
    **dict.fromkeys(("collectives", "critical-path"), "ranks"),
    "split": "steps",
    "modules": "model",
}


def overview(report: Report) -> str:
    """Markup for the viewer, with links to its other pages."""
    return _templates().get_template("overview.html").render(report=report, linked=True)


def page(title: str, profile: Profile, report: Report) -> str:
    """The overview and the main tables. It runs no script and loads nothing."""
    tables: dict[str, Any] = {}
    if report["requests"] and any(profile.sql("SELECT id FROM requests LIMIT 1")):
        tables["requests"] = list(islice(profile.requests(sort="e2e_ms"), _ROWS))
    if stages := Explorer.of(profile).stages():
        tables["stages"] = list(_with_gaps_summed(stages))
    if report["modules"]:
        cells = [row for row in profile.modules("layer") if row["layer"] is not None]
        phase = "decode" if any(row["phase"] == "decode" for row in cells) else cells[0]["phase"]
        tables["layers"] = [row for row in cells if row["phase"] == phase]
    if any(row["kernels"] and row["communication_us"] for row in report["ranks"]):
        tables["collectives"] = list(islice(profile.collectives(), _ROWS))
    ranks = (row for row in report["ranks"] if row["kernels"])
    tables["ranks"] = [row | {"exposed_copy_us": row["exposed_copy_us"] or None} for row in ranks]
    if report["operators"]:
        tables |= {by: list(profile.ops(by, kind="all", top=_ROWS)) for by in ("type", "shape")}
    style = (Path(__file__).with_name("static") / "report.css").read_text("utf-8")
    template = _templates().get_template("report.html")
    return template.render(
        title=title, report=report, tables=tables, style=style, version=__version__, linked=False
    )


def _with_gaps_summed(stages: Sequence[Report]) -> Iterator[Report]:
    for row in stages:
        if row["kind"] == "total":
            gaps = (
                each for each in stages if (each["kind"], each["phase"]) == ("gap", row["phase"])
            )
            share = sum(each["share"] or 0 for each in gaps)
            figures = {"share": share, "mean_ms": share * row["mean_ms"], "p99_ms": None}
            yield {**row, "name": "gaps between stages", **figures}
            yield {**row, "name": "whole step"}
        elif row["kind"] == "stage":
            yield row


@cache
def _templates() -> "jinja2.Environment":
    import jinja2  # A later start finds its Overview in the cache.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("inferprof.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": _duration, "percent": text.percent, "link": _link}
    environment.filters |= {"with_step_figures": with_step_figures, "micro": _with_micro_sign}
    environment.globals |= {
        "cell": _cell,
        "counted": counted,
        "heading": heading,
        "serving": serving,
        "of_recorded_time": of_recorded_time,
        "setting_sentences": setting_sentences,
        "told_apart": _told_apart,
        "verdict_sentences": verdict_sentences,
    }
    return environment


def _duration(microseconds: float | None) -> str:
    return _with_micro_sign(duration(microseconds))


def _with_micro_sign(sentence: str) -> str:
    return re.sub(r"(?<=\d) us\b", " \N{MICRO SIGN}s", sentence)


def _cell(column: str, value: Any) -> str:
    """The column's name says what kind of number it holds."""
    if value is None or isinstance(value, str) or column.endswith(_SHARES):
        return text.cell(column, value)
    if column.endswith(("_us", "_ms")):
        return _duration(value * (1000 if column.endswith("_ms") else 1))
    return f"{value:,.1f}".removesuffix(".0")


def _told_apart(name: str, others: Iterable[str | None]) -> str:
    """A cell shows only a name's start, so what it shares with the most alike other gives way."""
    alike = (takewhile(bool, map(eq, name, each)) for each in others if each and each != name)
    shared = max(map(sum, alike), default=0)
    if shared < _NARROWEST_CELL_CHARACTERS:
        return name
    return f"{name[:_KEPT]}\N{HORIZONTAL ELLIPSIS}{name[shared - _KEPT :]}"


def _link(view: Mapping[str, Any], finding: int) -> str:
    """The page that shows what a command with these flags would print, under the finding."""
    selectors = view["selectors"] | ({"by": "call"} if view["name"] == "calls" else {})
    selectors |= {"finding": finding} | ({"critical": 1} if view["name"] == "critical-path" else {})
    return f"/{_PAGE_BY_COMMAND.get(view['name'], view['name'])}?{urlencode(selectors, doseq=True)}"
