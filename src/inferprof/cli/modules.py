"""`inferprof modules`"""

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
from inferprof.output.modules import for_terminal


@with_target
def modules(
    paths: Paths,
    by: Annotated[
        str, typer.Option("--by", parser=str.lower, metavar="KEY", help="module or layer.")
    ] = "module",
    rank: Rank = None,
    step: Step = None,
    phase: Phase = None,
    baseline: Baseline = None,
    target: Target = NO_TARGET,
    baseline_target: Target = NO_TARGET,
    format: FormatOption = Format.TABLE,
    output: Output = None,
    top: Top = None,
) -> None:
    """Time in each part of the model, with its limit and what good kernels reach.

    Example: inferprof modules traces/ --phase decode --model Qwen/Qwen3-8B
    """
    profile = open_profile(paths, target)
    old = open_baseline(baseline, profile, baseline_target)
    table = profile.modules(by, rank=rank, step=step, phase=phase, baseline=old)
    on_screen = format is Format.TABLE and output is None
    emit(for_terminal(table) if on_screen else table, format, output, top)
    tell_of_table(profile, old, "modules", rank=rank, step=step, phase=phase)
