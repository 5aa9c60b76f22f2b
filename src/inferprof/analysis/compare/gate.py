"""Whether a comparison shows a slowdown beyond a percentage."""

from collections.abc import Sequence
from typing import NamedTuple

from inferprof.analysis.compare.rows import (
    CONTEXTS_DIFFER,
    NOT_COMPARABLE,
    SIZES_UNKNOWN,
    SLOWER,
    TOO_FEW_SAMPLES,
    Comparison,
)

# Without an interval, only a slowdown this large is taken to be more than noise.
_UNMISTAKABLE_SHARE = 0.5
_GATED_METRICS = ("ttft", "tpot", "e2e")


class Outcome(NamedTuple):
    regressions: list[Comparison]
    doubts: list[Comparison]
    """What did not fail the gate, though it is over the limit or could not be judged."""
    undecided: list[Comparison]
    """The judged rows that had too little to judge by."""
    refusal: str | None = None
    """Why not even a pass with doubts can be given."""


def _may_differ_in_work(row: Comparison) -> bool:
    return any(caveat in (row["note"] or "") for caveat in (SIZES_UNKNOWN, CONTEXTS_DIFFER))


def gate(rows: Sequence[Comparison], percent: float) -> Outcome:
    """Judges steps, or without them requests, whose latencies also move with the load."""
    steps = [row for row in rows if row["level"] == "step"]
    requests = [row for row in rows if row["level"] == "request" and row["name"] in _GATED_METRICS]
    has_steps = any(row["phase"] for row in steps)
    judged = steps if has_steps else steps + requests
    if all(row["verdict"] == NOT_COMPARABLE for row in judged):
        refusal = (
            "--fail-over has nothing to judge: the two runs did different work. "
            "Record both with the same requests and batch sizes."
        )
        return Outcome([], [], judged, refusal)

    def is_over(row: Comparison) -> bool:
        return row["verdict"] != NOT_COMPARABLE and 100 * (row["diff_share"] or 0) > percent

    def turns_on_contexts(row: Comparison) -> bool:
        """Whether the row would be on the other side of the limit with equal contexts."""
        rise_us = (row["diff_us"] or 0) - (row.get("context_us") or 0)
        rise_is_over = 100 * rise_us > percent * (row["baseline_us"] or 0)
        return bool(row.get("context_us")) and rise_is_over != is_over(row)

    sampled = [row for row in judged if row["verdict"] not in (TOO_FEW_SAMPLES, NOT_COMPARABLE)]
    slower = [row for row in sampled if is_over(row) and row["verdict"] == SLOWER]
    lone = [row for row in judged if row not in sampled and is_over(row)]
    large = [row for row in lone if (row["diff_share"] or 0) >= _UNMISTAKABLE_SHARE]
    # Beside better evidence, a lone step must be known to have done the same work.
    large = [row for row in large if not (sampled and _may_differ_in_work(row))]
    regressions = [row for row in slower + large if not turns_on_contexts(row)]
    if lone and not sampled and not regressions:
        refusal = (
            f"--fail-over cannot tell a slowdown of {lone[0]['diff_share']:.1%} from noise "
            "with a single sample. Record several steps or requests in both runs."
        )
        return Outcome([], [], judged, refusal)

    def hides_a_slowdown(row: Comparison) -> bool:
        """Whether the interval is so wide that "within noise" says little."""
        widest_us = max(percent / 100, _UNMISTAKABLE_SHARE) * (row["baseline_us"] or 0)
        return row not in regressions and (is_over(row) or (row["high_us"] or 0) > widest_us)

    def is_open(row: Comparison) -> bool:
        return row not in sampled or hides_a_slowdown(row) or turns_on_contexts(row)

    undecided = [row for row in judged if is_open(row) or row.get("doubt")]
    # Steps may be as quick as ever while requests fail.
    undecided += [row for row in requests if row.get("doubt") and row not in judged][:1]
    doubts = [row for row in steps + requests if is_over(row) or row in undecided]
    return Outcome(regressions, [row for row in doubts if row not in regressions], undecided)
