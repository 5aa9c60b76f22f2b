"""The rows of a comparison, and the word that each is given."""

from typing import TypedDict

from inferprof.analysis.compare.statistics import Change

LEVELS = ("request", "step", "stage", "module", "operator")
COLUMNS = (
    *("level", "phase", "name", "baseline_us", "compare_us", "diff_us", "diff_share"),
    *("low_us", "high_us", "verdict", "change_share", "baseline_samples", "compare_samples"),
    *("note", "baseline_limit_us", "limit_us", "doubt", "context_us"),
)
SLOWER, FASTER, WITHIN_NOISE = "slower", "faster", "within noise"
NEW, VANISHED = "new", "vanished"
TOO_FEW_SAMPLES, NOT_COMPARABLE = "too few samples", "not comparable"
SIZES_UNKNOWN = "Batch sizes are not recorded, so the steps may differ in their work."
CONTEXTS_DIFFER = "Batch sizes match, but context lengths do not."

# Among hundreds of rows, some tiny changes pass any test by chance.
_NEGLIGIBLE_SHARE = 0.002


class Comparison(TypedDict, total=False):
    """A row of `compare`. What it lacks is not known."""

    level: str
    phase: str
    name: str
    baseline_us: float | None
    compare_us: float | None
    diff_us: float
    diff_share: float | None
    low_us: float | None
    high_us: float | None
    verdict: str
    change_share: float | None
    baseline_samples: int
    compare_samples: int
    note: str | None
    baseline_limit_us: float | None
    limit_us: float | None
    doubt: str | None
    """Why the row cannot show that nothing got slower."""
    context_us: float
    """The most of `diff_us` that other context lengths account for; below 0 for shorter ones."""


def figures(change: Change) -> Comparison:
    margin = change.margin
    return {
        "baseline_us": change.old,
        "compare_us": change.new,
        "diff_us": change.diff,
        "diff_share": change.diff / change.old if change.old > 0 else None,
        "low_us": None if margin is None else change.diff - margin,
        "high_us": None if margin is None else change.diff + margin,
        "verdict": _verdict(change, change),
    }


def part_figures(change: Change, whole: Change, *, in_old: bool, in_new: bool) -> Comparison:
    """For a stage or an operator, of which `whole` is the step."""
    verdict = _verdict(change, whole) if in_old and in_new else NEW if in_new else VANISHED
    explains = _verdict(whole, whole) != WITHIN_NOISE and whole.diff != 0
    share = change.diff / whole.diff if explains else None
    return figures(change) | {"verdict": verdict, "change_share": share}


def sample_counts(old: int, new: int) -> Comparison:
    return {"baseline_samples": old, "compare_samples": new}


def _verdict(change: Change, whole: Change) -> str:
    if change.margin is None:
        return TOO_FEW_SAMPLES
    if abs(change.diff) <= max(change.margin, _NEGLIGIBLE_SHARE * whole.old):
        return WITHIN_NOISE
    return SLOWER if change.diff > 0 else FASTER
