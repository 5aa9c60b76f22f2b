"""Requests as bars on one axis."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from inferprof.analysis.requests.activity import Activity, activities
from inferprof.views import Views

_SLICES = 150


def waterfall(views: Views, request_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    """By id: exact `totals_ms` per activity, and `bars` of activity, start and length in ms.

    The bars count from the request's arrival. Of intervals too short to draw, the longest
    activity stands for its neighbours.
    """
    found = activities(views, request_ids).items()
    return {
        request_id: {"totals_ms": _totals_ms(rows), "bars": list(_bars(rows))}
        for request_id, whole in found
        if (rows := list(_cut_at_first_token(whole)))
    }


def _cut_at_first_token(rows: Sequence[Activity]) -> Iterator[Activity]:
    """A step goes on after it has given its tokens, and that time is no part of TTFT."""
    for row in rows:
        if row["activity"] != "prefill" or not (rest_ms := row["after_first_token_ms"]):
            yield row
            continue
        prefill_ms = row["duration_ms"] - rest_ms
        yield row | {"duration_ms": prefill_ms}
        start_ms = row["start_ms"] + prefill_ms
        yield row | {"activity": "rest of the step", "start_ms": start_ms, "duration_ms": rest_ms}


def _totals_ms(rows: Sequence[Activity]) -> dict[str, float]:
    totals_ms: dict[str, float] = defaultdict(float)
    for row in rows:
        # A token that shares its step with a prompt takes as long as that prompt.
        held_up = row["activity"] == "decode" and dict(row).get("phase") == "mixed"
        totals_ms["decode beside a prefill" if held_up else row["activity"]] += row["duration_ms"]
    return totals_ms


def _bars(rows: Sequence[Activity]) -> Iterator[tuple[str, float, float]]:
    slice_ms = sum(row["duration_ms"] for row in rows) / _SLICES
    slices = groupby(
        rows,
        lambda row: row["start_ms"] // slice_ms if row["duration_ms"] < slice_ms else id(row),
    )
    totals = (_totals_ms(list(members)) for _, members in slices)
    start_ms = 0.0
    for activity, alike in groupby(totals, lambda total: max(total, key=total.__getitem__)):
        length_ms = sum(sum(total.values()) for total in alike)
        yield activity, start_ms, length_ms
        start_ms += length_ms
