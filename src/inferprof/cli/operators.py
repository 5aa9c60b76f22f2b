"""`inferprof ops` and `inferprof calls`, which share their options."""

from pathlib import Path
from typing import Annotated

import typer

from inferprof.cli.emit import emit
from inferprof.cli.opening import open_baseline, open_profile, tell_of_table
from inferprof.cli.options import (
    Baseline,
    Format,
    FormatOption,
    Output,
    Paths,
    Phase,
    Rank,
    Step,
    Top,
)
from inferprof.cli.target import NO_TARGET, with_target
from inferprof.limits.target import Target

_TERMINAL_ROWS = 15

By = Annotated[
    str,
    typer.Option("--by", parser=str.lower, metavar="KEY", help="type, name, shape, unit or class."),
]
Kind = Annotated[
    str,
    typer.Option(
        "--kind", parser=str.lower, metavar="KIND", help="compute, communication, memory or all."
    ),
]
Filters = Annotated[
    list[str] | None,
    typer.Option(
        "--filter",
        metavar="COLUMN=TEXT",
        help="Only kernels whose column contains the text, or with == equals it. Repeatable.",
    ),
]
Sort = Annotated[
    str | None, typer.Option("--sort", metavar="COLUMN", help="May end in :asc or :desc.")
]


@with_target
def ops(
    paths: Paths,
    by: By = "type",
    kind: Kind = "compute",
    rank: Rank = None,
    step: Step = None,
    phase: Phase = None,
    filters: Filters = None,
    sort: Sort = None,
    baseline: Baseline = None,
    target: Target = NO_TARGET,
    baseline_target: Target = NO_TARGET,
    format: FormatOption = Format.TABLE,
    output: Output = None,
    top: Top = None,
) -> None:
    """Kernel time by type, name, shape, unit or class.

    Example: inferprof ops traces/ --by shape --filter class=matmul --phase decode
    """
    profile = open_profile(paths, target)
    old = open_baseline(baseline, profile, baseline_target)
    table = profile.ops(
        by,
        kind=kind,
        rank=rank,
        step=step,
        phase=phase,
        filters=filters or (),
        sort=sort,
        top=_rows_needed(format, output, top),
        baseline=old,
    )
    emit(table, format, output, top, terminal_rows=_TERMINAL_ROWS)
    tell_of_table(profile, old, "kernels", rank=rank, step=step, phase=phase)


@with_target
def calls(
    paths: Paths,
    kind: Kind = "compute",
    rank: Rank = None,
    step: Step = None,
    phase: Phase = None,
    filters: Filters = None,
    sort: Sort = None,
    baseline: Baseline = None,
    target: Target = NO_TARGET,
    baseline_target: Target = NO_TARGET,
    format: FormatOption = Format.TABLE,
    output: Output = None,
    top: Top = None,
) -> None:
    """Every kernel execution, with its shapes and hardware counters.

    Example: inferprof calls traces/ --filter class=matmul --output matmuls.xlsx
    """
    profile = open_profile(paths, target)
    old = open_baseline(baseline, profile, baseline_target)
    table = profile.calls(
        kind=kind,
        rank=rank,
        step=step,
        phase=phase,
        filters=filters or (),
        sort=sort,
        top=_rows_needed(format, output, top),
        baseline=old,
    )
    emit(table, format, output, top, terminal_rows=_TERMINAL_ROWS)
    tell_of_table(profile, old, "kernels", rank=rank, step=step, phase=phase)


def _rows_needed(format: Format, output: Path | None, top: int | None) -> int | None:
    """Sorting millions of rows to show a few is slow. One more tells that the table was cut."""
    is_cut = top is None and format is Format.TABLE and output is None
    return _TERMINAL_ROWS + 1 if is_cut else top
