"""One device's compute time by class, against its limits, where no layers are found."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from inferprof.analysis.ledger.accounts import Account, Entries, Kind, Times
from inferprof.analysis.ledger.breakdown import Breakdown
from inferprof.analysis.ledger.steps import DeviceSteps
from inferprof.capture.database import on_device
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags
from inferprof.capture.schema import PHASES
from inferprof.views import Views

_KINDS = (Kind.LIMIT, Kind.ABOVE_LIMIT, Kind.UNDER_LIMIT, Kind.NO_LIMIT)
_ALL_UNKNOWN = [0.0, 0.0, 0.0, 1.0]
_HIDDEN_COLUMNS = ("place", "from_ns", "to_ns", "hidden_ns")


def class_entries(views: Views, steps: DeviceSteps, filled: Breakdown, limited: Flags) -> Entries:
    """A step's own limit counts if it has one, and else those of its phase's kernels."""
    if limited.any():
        of_limited = {name: times_ns * limited for name, times_ns in filled.compute_ns.items()}
        yield from _against_step_limits(of_limited, _class_limits_ns(views, steps))
    if limited.all():
        return
    known = _shares(views, on_device(steps.rank, steps.device), filled.hidden)
    for name, times_ns in filled.compute_ns.items():
        shares = np.array([known.get((each, name), _ALL_UNKNOWN) for each in PHASES])
        for kind, share in zip(_KINDS, shares[steps.phase].T, strict=True):
            yield Account(kind, None if kind == Kind.LIMIT else name), times_ns * share * ~limited


def _shares(views: Views, device: str, hidden: Integers) -> dict[tuple[str, str], list[float]]:
    """By phase and class: the share of the kernels' time that is each of _KINDS.

    A kernel that another hides in part counts with the same part of its limit.
    """
    visible = f"FROM kernel_group_limits WHERE {device} AND kind = 'compute'"
    if hidden.size:
        visible += f""" UNION ALL BY NAME
            SELECT DISTINCT ON (place) phase, class, limit_note, -hidden_ns AS total_ns,
                -limit_us * hidden_ns / duration_ns AS limit_us
            FROM (FROM kernel_limits WHERE {device} AND kind = 'compute')
            JOIN hidden ON (start_ns, duration_ns) = (from_ns, to_ns - from_ns)
            JOIN (SELECT rank, step, phase FROM steps) USING (rank, step)"""
    credible = "limit_us NOT NULL AND limit_note IS NULL"
    found = views.rows(
        f"""SELECT phase, coalesce(class, 'other') AS name, sum(total_ns) AS whole_ns,
            sum(if({credible}, total_ns, 0)) AS credible_ns,
            if(credible_ns > 0, 1000 * exact_sum(if({credible}, limit_us, 0)), 0) AS limit_ns,
            [limit_ns, credible_ns - limit_ns, sum(if(limit_note NOT NULL, total_ns, 0)),
                sum(if(limit_us IS NULL, total_ns, 0))] AS times_ns
        FROM ({visible}) GROUP BY 1, 2 HAVING whole_ns > 0""",
        hidden=pa.table([np.arange(hidden.shape[1]), *hidden], _HIDDEN_COLUMNS),
    )
    return {
        (row["phase"], row["name"]): [time_ns / row["whole_ns"] for time_ns in row["times_ns"]]
        for row in found
    }


def _class_limits_ns(views: Views, steps: DeviceSteps) -> dict[str, Times]:
    place = {step: at for at, step in enumerate(steps.step.tolist())}
    limits_ns: dict[str, Times] = defaultdict(lambda: np.zeros(len(steps.step)))
    costs = f"SELECT step, class, limit_us FROM class_costs WHERE rank = {steps.rank}"
    for step, name, limit_us in views.table(costs).rows():
        if step in place:
            limits_ns[name][place[step]] = 1000 * limit_us
    return limits_ns


def _against_step_limits(times_ns: Mapping[str, Times], limits_ns: Mapping[str, Times]) -> Entries:
    """The model's limit allows no time for norms, casts and the like: all theirs is above it."""
    excess_ns = {
        name: np.subtract(times_ns.get(name, 0), limits_ns.get(name, 0))
        for name in {*times_ns, *limits_ns}
    }
    compute_ns, above_ns = (np.sum([*each.values()], axis=0) for each in (times_ns, excess_ns))
    possible = above_ns >= 0
    # A class that beats its own limit had its work done by another, so no class's excess is true.
    by_class = np.min([*excess_ns.values()], axis=0) >= 0
    yield Account(Kind.LIMIT), (compute_ns - above_ns) * possible
    yield Account(Kind.UNDER_LIMIT), compute_ns * ~possible
    yield Account(Kind.ABOVE_LIMIT), above_ns * (possible & ~by_class)
    for name, own_ns in excess_ns.items():
        yield Account(Kind.ABOVE_LIMIT, name), own_ns * by_class
