"""Mean latencies of complete requests, and whether the two runs were asked the same."""

from collections.abc import Iterator

import numpy as np

from inferprof.analysis.compare.rows import NOT_COMPARABLE, Comparison, figures, sample_counts
from inferprof.analysis.compare.statistics import Change, Pairing, Run
from inferprof.views import Views

# Each metric, with the lengths that it grows with.
_METRICS = {
    "queue": ("input",),
    "ttft": ("input",),
    "tpot": ("input",),
    "e2e": ("input", "output"),
}
_TOLERATED_LENGTH_CHANGE = 0.05
_TOLERATED_FAILURE_RISE = 0.01
# Requests whose first tokens come within a tenth of the shortest TTFT shared a step and its luck.
_BATCH = """coalesce(
    floor((first_token_ns - min(first_token_ns) OVER ()) / nullif(min(ttft_ms) OVER () * 1e5, 0)),
    place)"""


def request_rows(baseline: Views, views: Views) -> list[Comparison]:
    if not all(side.capture.has_files("requests") for side in (baseline, views)):
        return []
    rows = []
    lengths = dict(_changed_lengths(baseline, views))
    failures, doubt = _failures(baseline, views)
    for metric, grows_with in _METRICS.items():
        if not (found := _mean_change(baseline, views, f"{metric}_ms * 1000", _BATCH)):
            continue
        change, counts = found
        row: Comparison = {"level": "request", "name": metric, **figures(change), **counts}
        if notes := [lengths[each] for each in grows_with if each in lengths]:
            row["verdict"] = NOT_COMPARABLE
        rows.append(row | {"note": " ".join(notes + failures) or None, "doubt": doubt})
    return rows


def _mean_change(
    baseline: Views, views: Views, figure: str, moment: str
) -> tuple[Change, Comparison] | None:
    """With the counts of requests. None unless both captures record the figure."""
    query = f"""
        WITH complete AS (
            SELECT *, row_number() OVER (ORDER BY arrival_ns, length(id), id) AS place
            FROM request_latencies WHERE outcome = 'complete')
        SELECT ({figure})::DOUBLE AS figure, ({moment})::BIGINT AS moment
        FROM complete WHERE figure NOT NULL"""
    old, new = sides = baseline.arrays(query), views.arrays(query)
    if not len(old["figure"]) or not len(new["figure"]):
        return None
    runs = (Run(np.zeros_like(side["moment"]), side["moment"]) for side in sides)
    change = Pairing(*runs).change(old["figure"], new["figure"])
    return change, sample_counts(len(old["figure"]), len(new["figure"]))


def _changed_lengths(baseline: Views, views: Views) -> Iterator[tuple[str, str]]:
    """Those that differ by more than two draws from one workload would."""
    for length in ("input", "output"):
        if not (found := _mean_change(baseline, views, f"{length}_tokens", "place")):
            continue
        tokens, _ = found
        if abs(tokens.diff) > max(tokens.margin or 0, _TOLERATED_LENGTH_CHANGE * tokens.old):
            change = f"from {tokens.old:,.0f} to {tokens.new:,.0f} tokens"
            yield length, f"The mean {length} length went {change}."


def _failures(baseline: Views, views: Views) -> tuple[list[str], str | None]:
    """A note and a doubt: the slowest requests are the first to fail."""
    query = """SELECT count_if(outcome = 'failed') AS count, avg((outcome = 'failed')::INT) AS share
        FROM request_latencies WHERE outcome IN ('complete', 'failed')"""
    [old], [new] = baseline.rows(query), views.rows(query)
    if not old["count"] and not new["count"]:
        return [], None
    counts = f"{old['count'] or 0:,} in the baseline, {new['count'] or 0:,} in the capture"
    old_share, new_share = old["share"] or 0, new["share"] or 0
    doubt = f"Failed requests rose from {old_share:.1%} to {new_share:.1%}."
    rose = new_share > old_share + _TOLERATED_FAILURE_RISE
    return [f"Failed requests are left out: {counts}."], doubt if rose else None
