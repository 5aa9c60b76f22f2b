"""`inferprof calibrate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from inferprof.cli.case import Models
from inferprof.cli.emit import emit, note, warn
from inferprof.cli.opening import open_profile
from inferprof.cli.options import Format, FormatOption
from inferprof.cli.target import NO_TARGET, with_target
from inferprof.errors import InputError
from inferprof.limits.target import Target
from inferprof.system.paths import protect, replacing
from inferprof.table import Table

if TYPE_CHECKING:
    from inferprof.limits.calibration import Calibration
    from inferprof.simulate.calibration import ServingCalibration


class _Result(NamedTuple):
    errors: Table
    warnings: list[str]
    toml: str
    use: str = "any command as --chip"


@with_target
def calibrate(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH", help="A CSV file of timed matmuls or of serving runs, or a capture."
        ),
    ],
    models: Models = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.toml", help="Write what was fitted."),
    ] = None,
    format: FormatOption = Format.TABLE,
    target: Target = NO_TARGET,
) -> None:
    """Fit the cost model to measured matmuls, steps or runs, and print its held-out error.

    Example: inferprof calibrate times.csv --chip h100 --output my-h100.toml
    """
    from inferprof.api.replay import calibrate_on_runs
    from inferprof.limits.matmul.cases import is_cases_file
    from inferprof.simulate.case_files import is_runs_file

    if output is not None and output.suffix.lower() != ".toml":
        raise InputError(f"--output is the chip file to write: end {output} in .toml.")
    protect(paths)
    if all(map(is_cases_file, paths)):
        result = _of_matmuls(_on_matmuls(paths, target.chip))
    elif all(map(is_runs_file, paths)):
        given = {"precision" if k == "weight_dtype" else k: v for k, v in target.given.items()}
        result = _of_serving(calibrate_on_runs(paths, models, given))
    else:
        result = _on_capture(paths, target)
    for warning in result.warnings:
        warn(warning)
    emit(result.errors, format)
    if output is None:
        note("Nothing was saved; --output FILE.toml writes the fitted chip.")
        return
    # A chip file may be brought up to date in place.
    with replacing(output, may_be=target.chip) as partial:
        partial.write_text(result.toml, "utf-8")
    note(f"Wrote {output}. Give it to {result.use}.")


def _of_matmuls(fitted: "Calibration") -> _Result:
    from inferprof.limits.chips.files import chip_to_toml

    return _Result(fitted.errors, fitted.warnings, chip_to_toml(fitted.chip))


def _of_serving(fitted: "ServingCalibration") -> _Result:
    result = _Result(fitted.errors, fitted.warnings, fitted.toml())
    return result if fitted.chip else result._replace(use="predict and size as --constants")


def _on_matmuls(paths: list[Path], name: str | None) -> "Calibration":
    from inferprof.limits import calibration
    from inferprof.limits.chips import load_chip

    if name is None:
        raise InputError(f"{paths[0]} does not say which chip was measured. Give --chip.")
    chip = load_chip(name)
    measurements = [row for path in paths for row in calibration.read_measurements(path, chip)]
    return calibration.calibrate(measurements, chip, ", ".join(path.name for path in paths))


def _on_capture(paths: list[Path], target: Target) -> _Result:
    """Its matmuls where their shapes are recorded, and then its steps where the model is known."""
    from inferprof.api.replay import calibrate_on_steps

    profile = open_profile(paths, target)
    try:
        matmuls = profile.calibrate(target.chip)
    except InputError:
        if target.model is None:
            raise
        return _of_serving(calibrate_on_steps(profile, None))
    try:
        steps = calibrate_on_steps(profile, matmuls.chip)
    except InputError as error:
        if target.model:
            warn(f"Only the matmuls are fitted. {error}")
        return _of_matmuls(matmuls)
    errors = Table.from_dicts([*matmuls.errors, *steps.errors])
    return _Result(errors, matmuls.warnings, steps.toml())
