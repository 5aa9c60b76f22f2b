"""Ranks that must keep pace with each other have unequal shares of the work."""

from collections.abc import Iterator
from typing import Any

from inferprof.analysis.findings.base import Command, Finding
from inferprof.analysis.findings.run import Run
from inferprof.text.durations import duration
from inferprof.views.ranks.rows import collective_times
from inferprof.views.target.layout import rank_layouts

_SHARE = 0.05
_MORE_TOKENS = 1.2


def uneven_experts(run: Run) -> Iterator[Finding]:
    if run.devices < 2 or not _divides(run, "ep"):
        return
    found = _spread(run, "class = 'moe'")
    if found and found["excess_us"] >= _SHARE * run.whole_us:
        yield Finding(
            "uneven_experts",
            "The experts' load is uneven",
            f"Step by step, the busiest rank's experts take {duration(found['excess_us'])} longer "
            f"than the mean rank's {duration(found['mean_us'])}. Most often it is rank "
            f"{found['rank']}.",
            found,
            found["excess_us"],
            Command("ops", {"rank": found["rank"]}),
        )


def uneven_groups(run: Run) -> Iterator[Finding]:
    """A data-parallel group waits for the others in every layer that has experts."""
    found = None
    if run.devices > 1 and _divides(run, "dp"):
        unequal = " OR ".join(
            f"max({n}) >= {_MORE_TOKENS} * nullif(avg({n}), 0)" for n in ("tokens", "work")
        )
        found = _spread(run, "class IS DISTINCT FROM 'moe'", unequal)
    if found and found["excess_us"] >= _SHARE * run.whole_us:
        detail = (
            f"In steps with unequal batches, the fullest group computes for "
            f"{duration(found['excess_us'])} longer than the mean group's "
            f"{duration(found['mean_us'])}. Most often it is that of rank {found['rank']}."
        )
    elif (found := _dummy_batches(run)) and found["excess_us"] >= _SHARE * run.whole_us:
        detail = (
            f"Rank {found['rank']} had no requests, and ran {found['steps']:,} dummy batches for "
            f"{duration(found['excess_us'])} to keep pace with the other groups."
        )
    else:
        return
    title = "The data-parallel groups' load is uneven"
    yield Finding(
        "uneven_data_parallel", title, detail, found, found["excess_us"], Command("steps")
    )


def _divides(run: Run, axis: str) -> bool:
    """Where the layout is not recorded, an exchange of tokens shows it."""
    return any(getattr(each.layout, axis) > 1 for each in rank_layouts(run.views).values()) or any(
        row["operation"] == "dispatch" for row in collective_times(run.views)
    )


def _spread(run: Run, kernels: str, steps: str = "true") -> dict[str, Any] | None:
    """How far the slowest rank of a stage is from the mean in these kernels, summed over steps."""
    in_steps = "step NOT NULL" if run.device_steps else "true"
    found = run.views.rows(
        f"""WITH own AS (
            SELECT rank, step, sum(duration_ns) / 1000 AS us FROM kernels
            WHERE kind = 'compute' AND {kernels} AND {in_steps} GROUP BY ALL),
        batches AS (
            SELECT rank, step, coalesce(prefill_tokens + coalesce(decode_kv_tokens, decode_tokens),
                if(is_dummy(name), 0, NULL)) AS work, prefill_tokens + decode_tokens AS tokens
            FROM steps),
        spread AS (
            SELECT instance, stage, max(us) - avg(us) AS excess_us, avg(us) AS mean_us,
                max((us, rank))[2] AS rank
            FROM own JOIN rank_layouts USING (rank) LEFT JOIN batches USING (rank, step)
            LEFT JOIN step_shifts USING (rank)
            GROUP BY instance, stage, step + coalesce(shift, 0) HAVING count(*) > 1 AND ({steps}))
        SELECT sum(excess_us) AS excess_us, sum(mean_us) AS mean_us,
            mode(rank ORDER BY rank) AS rank
        FROM spread GROUP BY instance, stage ORDER BY ALL DESC LIMIT 1"""
    )
    return found[0] if found else None


def _dummy_batches(run: Run) -> dict[str, Any] | None:
    found = run.views.rows(
        """SELECT sum(measured_us) AS excess_us, count(*) AS steps, rank FROM step_times
        WHERE is_dummy(name) AND measured_us NOT NULL
        GROUP BY rank ORDER BY ALL DESC LIMIT 1"""
    )
    return found[0] if found else None
