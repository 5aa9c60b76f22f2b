"""The operator that loses the most time against what the hardware allows."""

from collections import defaultdict
from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding, short
from inferprof.analysis.findings.needless_kernels import is_needless
from inferprof.analysis.findings.run import OperatorGroup, Run, total
from inferprof.analysis.ledger.accounts import Kind
from inferprof.analysis.modules.table import has_layers
from inferprof.text.durations import duration

_TIMES_PREDICTION = 3
_TIMES_STEP_LIMIT = 2
_SHARE = 0.1


def slow_operator(run: Run) -> Iterator[Finding]:
    if not run.devices:
        return
    # Where layers are found, the modules' rule holds them against the model.
    by_model = () if has_layers(run.views) else _by_step_limits(run)
    if found := [*_by_own_limits(run), *by_model]:
        yield max(found, key=lambda finding: finding.saving_us)


def _by_own_limits(run: Run) -> Iterator[Finding]:
    """Matmuls, conversions and AI CPU operators have rules of their own."""
    by_type: dict[str, list[OperatorGroup]] = defaultdict(list)
    for group in run.operators:
        if group["kernel_class"] != "matmul" and not is_needless(group):
            by_type[group["type"]].append(group)
    for name, groups in by_type.items():
        measured_us, predicted_us = total(groups, "limited_us"), total(groups, "predicted_us")
        far = measured_us >= _TIMES_PREDICTION * predicted_us
        if far and measured_us - predicted_us >= _SHARE * run.whole_us:
            yield _finding("type", name, measured_us, total(groups, "limit_us"))


def _by_step_limits(run: Run) -> Iterator[Finding]:
    """Under graph replay, and for experts, only the model says what the kernels could do."""
    found = run.views.rows(
        """SELECT class, exact_sum(class_costs.limit_us) AS limit_us FROM class_costs
            JOIN (FROM step_limits WHERE efficiency > 0 AND busy_us NOT NULL) USING (rank, step)
            GROUP BY class"""
    )
    limits_us = {row["class"]: row["limit_us"] for row in found}
    for name in ("matmul", "moe"):
        groups = [group for group in run.operators if group["kernel_class"] == name]
        limit_us = limits_us.get(name, 0) / run.devices
        above_us = total([row for row in run.rows_of(Kind.ABOVE_LIMIT) if row["name"] == name])
        far = limit_us and above_us + limit_us >= _TIMES_STEP_LIMIT * limit_us
        shapeless = total(groups, "limited_us") < total(groups) / 2
        if far and shapeless and above_us >= _SHARE * run.whole_us:
            yield _finding("class", name, above_us + limit_us, limit_us)


def _finding(column: str, name: str, measured_us: float, limit_us: float) -> Finding:
    subject = f"The operator {short(name)} is" if column == "type" else f"The {name} kernels are"
    return Finding(
        "slow_operator",
        f"{subject} far above the hardware's limit",
        f"The calls take {duration(measured_us)}, and the hardware allows {duration(limit_us)}.",
        {column: name, "measured_us": measured_us, "limit_us": limit_us},
        measured_us - limit_us,
        Command(
            "ops", {"by": "shape" if column == "type" else column, "filter": [f"{column}=={name}"]}
        ),
    )
