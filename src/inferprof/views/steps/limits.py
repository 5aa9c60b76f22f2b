"""The steps' limits, summed up by phase."""

from typing import TypedDict

from inferprof.views import Views, per_target
from inferprof.views.steps.rows import has_step_limits

_HELD = "FILTER (steps.limit_us NOT NULL AND model_us NOT NULL)"


class PhaseLimits(TypedDict):
    phase: str
    limited: int
    """Steps with a limit. The next two counts are among them."""
    without_lengths: int
    exceeded: int
    cut: int
    measured_us: float | None
    """This and what follows are of the steps that have both a time and a limit."""
    apart_us: float | None
    """What `measured_us` leaves out: a draft model's and a vision encoder's kernels."""
    limit_us: float | None
    bound: str | None
    """That of most steps, or else of the first."""


@per_target
def phase_limits(views: Views) -> dict[str, PhaseLimits]:
    if not has_step_limits(views):
        return {}
    found = views.select(
        PhaseLimits,
        f"""FROM (SELECT phase, count(steps.limit_us) AS limited,
            count(steps.limit_us) FILTER (NOT has_lengths) AS without_lengths,
            count(*) FILTER (limit_note = 'exceeded') AS exceeded,
            count(*) FILTER (limit_note = 'cut') AS cut,
            favg(steps.measured_us - model_us) {_HELD} AS apart_us,
            favg(model_us) {_HELD} AS measured_us, favg(steps.limit_us) {_HELD} AS limit_us,
            CASE sign(sum(if(bound = 'compute', 1, -1)) {_HELD})
                WHEN 1 THEN 'compute' WHEN -1 THEN 'memory'
                ELSE arg_min(bound, (rank, start_ns, step)) {_HELD} END AS bound
        FROM step_limits AS steps LEFT JOIN step_totals USING (rank, step) GROUP BY phase)""",
    )
    return {row["phase"]: row for row in found}
