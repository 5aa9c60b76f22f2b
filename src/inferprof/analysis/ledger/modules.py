"""One device's compute time by module, against the modules' limits."""

import numpy as np

from inferprof.analysis.ledger.accounts import Account, Entries, Kind
from inferprof.analysis.ledger.steps import DeviceSteps
from inferprof.analysis.modules.table import has_layers
from inferprof.capture.database import on_device
from inferprof.capture.lookups import Flags
from inferprof.views import Views, cached_per_reading

_OTHER_MODELS = ("draft", "vision")


def steps_with_layers(views: Views, steps: DeviceSteps) -> Flags:
    if not has_layers(views):
        return np.zeros(len(steps.step), bool)
    return np.isin(steps.step, _layered_steps(views).get((steps.rank, steps.device), []))


@cached_per_reading
def _layered_steps(views: Views) -> dict[tuple[int, int | None], list[int]]:
    found = views.rows(
        "SELECT rank, device, list(step) AS steps FROM step_layers WHERE layers > 1 GROUP BY ALL"
    )
    return {(row["rank"], row["device"]): row["steps"] for row in found}


def module_entries(views: Views, steps: DeviceSteps, layered: Flags, modelled: Flags) -> Entries:
    """Where kernels overlap, every module's time is shortened by the same factor."""
    found = views.arrays(
        f"""SELECT module, list(step) AS steps, list(1000 * compute_us) AS own_ns,
            list(coalesce(1000 * limit_us, 'nan')) AS limit_ns,
            list(coalesce(1000 * skewed_limit_us, 1000 * limit_us, 'nan')) AS least_ns,
            bool_or(in_step_limit) AS in_step_limit
        FROM module_limits WHERE {on_device(steps.rank, steps.device)}
            AND step NOT NULL AND compute_us > 0 GROUP BY module"""
    )
    own_ns, limit_ns, least_ns = table = np.zeros((3, len(found["module"]), len(steps.step)))
    for row, own_steps in enumerate(found["steps"]):
        _, place, timed = np.intersect1d(steps.step, own_steps, True, return_indices=True)
        for at, name in enumerate(("own_ns", "limit_ns", "least_ns")):
            table[at, row, place] = found[name][row][timed]
    compute_ns = np.rint(1000 * steps.compute_us) * layered
    summed_ns = own_ns.sum(axis=0)
    shown_ns = own_ns * np.minimum(compute_ns / np.maximum(summed_ns, 1), 1)
    # Kernels of no step, or of the next one, may run during a step. Weighted sums are not exact.
    yield Account(Kind.NO_LIMIT, "other"), np.maximum(compute_ns - summed_ns, 0).round(3)
    for row, module in enumerate(found["module"]):
        # The model's limit allows no time for norms, casts and the like: all theirs is above it.
        free = modelled & (not found["in_step_limit"][row]) & (module not in _OTHER_MODELS)
        allowed_ns = np.where(free, 0, limit_ns[row])
        unknown, beaten = np.isnan(allowed_ns), ~free & (least_ns[row] > own_ns[row])
        credible = ~unknown & ~beaten
        within_ns = np.fmin(allowed_ns, shown_ns[row]) * credible
        yield Account(Kind.LIMIT), within_ns
        yield Account(Kind.ABOVE_LIMIT, module), shown_ns[row] * credible - within_ns
        yield Account(Kind.UNDER_LIMIT, module), shown_ns[row] * beaten
        yield Account(Kind.NO_LIMIT, module), shown_ns[row] * unknown
