"""The modules that take longest beyond what good kernels reach on this chip."""

from collections.abc import Iterator

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run
from inferprof.analysis.findings.tiny_kernels import TINY_US
from inferprof.analysis.modules.table import ModuleRow, module_rows
from inferprof.capture.database import literal
from inferprof.text.durations import duration
from inferprof.views.modules.names import COLLECTIVES, EXPERTS, OTHER, PROJECTIONS, SMALL_MODULES

_TIMES_REACHABLE = 1.2
_SHARE = 0.02
_MOST = 4


def worth_tuning(row: ModuleRow) -> bool:
    """Tiny kernels cannot be made faster, only fewer, and collectives have rules of their own."""
    return _is_far(row) and not _is_tiny(row) and row["module"] not in (*COLLECTIVES, OTHER)


def worth_fusing(row: ModuleRow) -> bool:
    return _is_far(row) and _is_tiny(row)


def _is_far(row: ModuleRow) -> bool:
    return (row["gain_us"] or 0) >= (_TIMES_REACHABLE - 1) * (row["reachable_us"] or 0) > 0


def _is_tiny(row: ModuleRow) -> bool:
    return row["module"] in SMALL_MODULES and row["total_us"] <= TINY_US * row["count"]


def slow_modules(run: Run) -> Iterator[Finding]:
    rows = sorted(
        filter(worth_tuning, module_rows(run.views)), key=lambda row: -(row["gain_us"] or 0)
    )
    for row in (row for row in rows[:_MOST] if (row["gain_us"] or 0) >= _SHARE * run.whole_us):
        # In a pipeline, only some stages may hold a module.
        holders, steps = run.views.rows(
            f"""SELECT count(DISTINCT (rank, device)) AS devices, count(step) AS steps
            FROM module_limits
            WHERE phase = {literal(row["phase"])} AND module = {literal(row["module"])}"""
        )[0].values()
        if (gain_us := (row["gain_us"] or 0) / holders) >= _SHARE * run.whole_us:
            yield _finding(row, gain_us, steps or 1)


def _finding(row: ModuleRow, gain_us: float, steps: int) -> Finding:
    reachable_us, limit_us = row["reachable_us"] or 0, row["limit_us"] or 0
    measured_us = reachable_us + (row["gain_us"] or 0)
    detail = (
        f"It takes {duration(measured_us / steps)}{' a step' * bool(row['steps'])}. Good kernels "
        f"reach {duration(reachable_us / steps)}, and the limit is {duration(limit_us / steps)}"
    )
    if row["module"] in SMALL_MODULES and row["mbu"] is not None:
        detail += " for the least traffic that the model needs"
    if row["skewed_limit_us"]:
        detail += f", or {duration(row['skewed_limit_us'] / steps)} if routing is fully skewed"
    if used := row["mfu"] if row["bound"] == "compute" else row["mbu"]:
        detail += f" ({'MFU' if row['bound'] == 'compute' else 'MBU'} {used:.0%})"
    in_phase = "" if row["phase"] == "other" else f" in {row['phase']} steps"
    return Finding(
        "slow_module",
        f"{row['module']} takes {measured_us / limit_us:.1f} times its limit{in_phase}",
        f"{detail}.",
        {name: dict(row)[name] for name in ("phase", "module", "bound", "limit_us", "reachable_us")}
        | {"measured_us": measured_us},
        gain_us,
        Command("modules", {"phase": row["phase"]} if row["steps"] else {}),
        advice=_advice_for(row),
    )


def _advice_for(row: ModuleRow) -> str:
    module, bound = row["module"], row["bound"]
    if module in EXPERTS:
        return "slow_experts"
    if module in (*PROJECTIONS, "router"):
        return "slow_large_matmul" if bound == "compute" else "slow_thin_matmul"
    if module == "attention":
        # Short prompts are memory-bound, and latent attention's decode may be compute-bound.
        if row["phase"] == "decode" or (row["phase"], bound) == ("mixed", "memory"):
            return "slow_decode_attention"
        if row["phase"] == "prefill" or bound == "compute":
            return "slow_prefill_attention"
    return "slow_small_module" if module in SMALL_MODULES else "slow_operator"
