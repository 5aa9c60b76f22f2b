"""`inferprof compare`"""

import math
import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from inferprof.cli.emit import emit, note, warn
from inferprof.cli.opening import open_profile
from inferprof.cli.options import Format, Paths, Top
from inferprof.cli.target import NO_TARGET, with_target
from inferprof.errors import InputError
from inferprof.limits.target import Target
from inferprof.output.compare import change, doubts, markdown, render
from inferprof.output.files import suffix_of
from inferprof.system.paths import replacing

_WIDEST = 120
_NO_VERDICT = 3


class CompareFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    MARKDOWN = "markdown"


@with_target
def compare(
    baseline: Annotated[
        Path, typer.Argument(metavar="BASELINE", help="The file or folder of the run before.")
    ],
    paths: Paths,
    fail_over: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit 1 on a larger slowdown that is not noise."),
    ] = None,
    require_verdict: Annotated[
        bool,
        typer.Option("--require-verdict", help="Exit 3 if --fail-over has too little to judge by."),
    ] = False,
    by: Annotated[
        str | None,
        typer.Option(
            "--by",
            parser=str.lower,
            metavar="KEY",
            help="Operators by type, name or class. Else by type, or across chips by class.",
        ),
    ] = None,
    format: Annotated[
        CompareFormat, typer.Option(case_sensitive=False, help="How to print the comparison.")
    ] = CompareFormat.TABLE,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write .csv, .json, .xlsx or .md."),
    ] = None,
    top: Top = None,
    target: Target = NO_TARGET,
    baseline_target: Target = NO_TARGET,
) -> None:
    """What changed between two runs, and which stage or operator caused it.

    Example: inferprof compare baseline/ run/ --fail-over 5
    """
    percent = None if fail_over is None else _percent(fail_over)
    if require_verdict and percent is None:
        raise InputError("--require-verdict needs --fail-over PERCENT.")
    as_markdown = format is CompareFormat.MARKDOWN or bool(
        output and output.suffix.lower() == ".md"
    )
    if output and not as_markdown:
        suffix_of(output)
    old = open_profile([baseline], is_baseline=True)
    profile = open_profile(paths, target)
    table = profile.compare(old.as_baseline_of(profile, **baseline_target.given), by=by)
    if as_markdown and output:
        with replacing(output) as partial:
            partial.write_text(markdown(list(table), top) + "\n", encoding="utf-8")
    elif as_markdown:
        print(markdown(list(table), top), flush=True)
    elif format is CompareFormat.TABLE and output is None:
        width = min(shutil.get_terminal_size((_WIDEST, 24)).columns, _WIDEST)
        print(render(list(table), width, top), flush=True)
    else:
        emit(table, Format(format), output, top)
    if percent is not None:
        _apply_gate(list(table), percent, require_verdict=require_verdict)


def _percent(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise InputError(f"--fail-over takes a percentage of 0 or more, such as 5, not '{text}'.")
    return percent


def _apply_gate(rows: list[dict[str, Any]], percent: float, *, require_verdict: bool) -> None:
    from inferprof.api.commands import gate

    outcome = gate(rows, percent)
    if outcome.refusal and not require_verdict:
        raise InputError(outcome.refusal)
    for row in outcome.regressions:
        note(f"Over {percent:g}%: {change(row)}.")
    if outcome.regressions:
        raise typer.Exit(1)
    for row in outcome.doubts:
        warn(" ".join([f"The gate leaves this open: {change(row)}.", *doubts(row)]))
    if not outcome.undecided:
        note(f"Passed: no slowdown over {percent:g}% is shown.")
        return
    cause = f"a slowdown over {percent:g}% is not ruled out."
    if not all(any(doubts(row)) for row in outcome.undecided):
        cause = (
            f"too few comparable samples to rule out a slowdown over {percent:g}%. "
            "Record longer runs of the same work."
        )
    cause = outcome.refusal or cause
    if require_verdict:
        note(f"NO VERDICT: {cause}")
        raise typer.Exit(_NO_VERDICT)
    warn(f"NO VERDICT: {cause} The exit status is 0; --require-verdict makes it {_NO_VERDICT}.")
