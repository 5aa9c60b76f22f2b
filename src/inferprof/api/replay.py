"""What starts from measurements: `whatif`, and fitting the constants of `predict`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferprof.api.profile import Profile
from inferprof.table import Table

if TYPE_CHECKING:
    from inferprof.limits.chips import Chip
    from inferprof.simulate.calibration import ServingCalibration


class Replayed(Table):
    """The rows of `whatif`. `assumptions` says in sentences what they rest on."""

    assumptions: Sequence[str] = ()


def whatif(profile: Profile, changes: Mapping[str, Any] | None = None, **more: Any) -> Replayed:
    """A capture's mean steps by module, as measured and with the changes of `inferprof whatif`.

    `whatif(profile, chip="h200", batch=64)`, or `whatif(profile, {"speedup.attention": 2})`.
    """
    from inferprof.analysis import whatif as analysis

    typed = {**(changes or {}), **more}
    paths = {key: os.fspath(n) for key, n in typed.items() if isinstance(n, os.PathLike)}
    rows, assumptions = analysis.whatif(profile._views, typed | paths)
    table = Replayed(rows.columns, rows.rows)
    table.assumptions = assumptions
    return table


def prepare_whatif(profile: Profile) -> None:
    from inferprof.analysis.whatif.starting_point import prepare

    prepare(profile._views)


def changed_sizes(changes: Mapping[str, Any]) -> dict[str, int] | None:
    """The new `batch` and `tp`, as far as they are set. None if a scheduler forms the batches."""
    from inferprof.analysis.whatif.changes import parse_changes

    parsed = parse_changes(changes)
    return (
        None if parsed.of_schedule else {n: getattr(parsed, n) for n in parsed.among("batch", "tp")}
    )


def calibrate_on_runs(
    paths: Sequence[Path], models: Path | None, given: Mapping[str, Any]
) -> "ServingCalibration":
    from inferprof.api.prediction import catalogue_of
    from inferprof.simulate.calibration import calibrate_runs, read_runs

    catalogue = catalogue_of(models, None)
    runs = [run for path in paths for run in read_runs(path, given, catalogue)]
    return calibrate_runs(runs, catalogue)


def calibrate_on_steps(profile: Profile, chip: "Chip | None") -> "ServingCalibration":
    from inferprof.analysis.whatif.calibration import calibrate_on_steps
    from inferprof.simulate.constants import SHARED

    return calibrate_on_steps(profile._views, chip, SHARED)
