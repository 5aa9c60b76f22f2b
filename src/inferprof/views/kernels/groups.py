"""Limits summed over groups of kernels, where possible without going through every kernel."""

from inferprof.capture.notices import Notice, note, warning
from inferprof.views import Views, known_views

LIMIT_AMOUNTS = ("limit_us", "predicted_us", "flops", "moved_bytes")
"""The columns of `kernel_limits` that add up over kernels."""
LIMIT_TEXTS = ("bound", "plan", "limit_note")
_TIMES = ("count", "total_ns", "min_ns", "max_ns")
GROUP_KEYS = tuple(
    name
    for name in known_views()["kernel_groups"].columns
    if name not in ("phase", *_TIMES, "blocks")
)
_SUMS = f"""count(*) AS count, sum(duration_ns)::BIGINT AS total_ns, min(duration_ns) AS min_ns,
    max(duration_ns) AS max_ns, {", ".join(f"sum({name}) AS {name}" for name in LIMIT_AMOUNTS)}"""
HASHED_GROUPS = """SELECT *, hash(call_of(kernel_groups)) AS own_work,
        hash(own_work, rank, device, phase, kind, name, unit, input_values) AS kernel_group
    FROM kernel_groups"""
SHARED_CALLS = """SELECT rank, call FROM kernels
    WHERE kind = 'compute' AND call NOT NULL AND unit IS NULL GROUP BY ALL HAVING count(*) > 1"""
"""The operator calls that launched several kernels."""


def has_shapes(views: Views) -> bool:
    return bool(views.value("SELECT true FROM kernel_groups WHERE input_shapes NOT NULL LIMIT 1"))


def grouped(kernels: str) -> str:
    """Some rows of `kernel_limits`, as rows of `kernel_group_limits`."""
    return f"""
        SELECT {", ".join((*GROUP_KEYS, *LIMIT_TEXTS))}, phase, {_SUMS}
        FROM ({kernels}) LEFT JOIN (SELECT rank, step, phase FROM steps) USING (rank, step)
        GROUP BY ALL"""


def regrouped(durations: str) -> str:
    """Some rows of `kernel_durations`, as rows of `kernel_group_limits`."""
    return _with_keys(
        f"""SELECT kernel_group, {", ".join(LIMIT_TEXTS)}, {_SUMS}
        FROM ({with_limits(durations)}) GROUP BY ALL"""
    )


def with_limits(rows: str) -> str:
    """`kernel_limits` of rows that have the columns of `kernel_durations`, and maybe more."""
    return known_views()["kernel_limits"].over(hashed_kernels=rows)


def kernel_group_limits(views: Views) -> str:
    """Where possible, only the limit of a group's shortest kernel is looked up."""
    if not views.value("SELECT true FROM kernel_costs LIMIT 1"):
        unknown = ", ".join(f"NULL AS {name}" for name in (*LIMIT_TEXTS, *LIMIT_AMOUNTS))
        return f"SELECT *, {unknown} FROM kernel_groups"
    if views.value("SELECT true FROM split_calls LIMIT 1"):
        return regrouped("FROM kernel_durations")
    if not views.value("SELECT true FROM kernel_costs WHERE step NOT NULL LIMIT 1"):
        return _by_own_work(views, HASHED_GROUPS)
    paged = """kind = 'compute' AND class IS NOT DISTINCT FROM 'attention'
        AND (rank, own_work) NOT IN (SELECT (rank, work) FROM kernel_costs WHERE step IS NULL)"""
    others = _by_own_work(views, f"FROM ({HASHED_GROUPS}) WHERE NOT ({paged})")
    return f"{others} UNION ALL BY NAME {_by_steps(f'FROM step_groups WHERE {paged}')}"


def _by_own_work(views: Views, groups: str) -> str:
    """Every kernel of such a group has the same limit."""
    shortest = with_limits(
        f"""SELECT *, min_ns AS duration_ns, NULL::BIGINT AS call, NULL::BIGINT AS step,
            false AS draft
        FROM ({_divided_by_note(views, groups)})"""
    )
    return f"""SELECT * REPLACE ({", ".join(f"count * {n} AS {n}" for n in LIMIT_AMOUNTS)})
        FROM ({shortest})"""


def _by_steps(step_groups: str) -> str:
    """These kernels share their step's limit in proportion to their times."""
    sums = (f"sum({n} * if(min_ns = 0, 1, total_ns / min_ns)) AS {n}" for n in LIMIT_AMOUNTS)
    return _with_keys(
        f"""SELECT kernel_group, {", ".join((*LIMIT_TEXTS, *sums))}, sum(count) AS count,
            sum(total_ns) AS total_ns, min(min_ns) AS min_ns, max(max_ns) AS max_ns
        FROM ({with_limits(f"SELECT *, min_ns AS duration_ns {step_groups}")}) GROUP BY ALL"""
    )


def _with_keys(summed: str) -> str:
    return f"""SELECT {", ".join(GROUP_KEYS)}, phase, summed.*
        FROM ({HASHED_GROUPS}) JOIN ({summed}) AS summed USING (kernel_group)"""


def beaten(groups: str) -> str:
    """Those of several kernels whose shortest beats its limit, with their `kernel_costs`."""
    return f"""FROM ({groups}) AS groups JOIN kernel_costs AS costs
            ON (costs.rank, costs.work) = (groups.rank, own_work)
        WHERE kind = 'compute' AND count > 1
            AND limit_note_of(min_ns, limit_us, cached_limit_us) NOT NULL"""


def _divided_by_note(views: Views, groups: str) -> str:
    if not views.value(f"SELECT true {beaten(groups)} LIMIT 1"):
        return groups
    times = (f"if(parts.count IS NULL, groups.{n}, parts.{n}) AS {n}" for n in _TIMES)
    return f"""SELECT groups.* REPLACE ({", ".join(times)}) FROM ({groups}) AS groups LEFT JOIN (
        SELECT kernel_group, sum(count) AS count, sum(total_ns) AS total_ns,
            min(min_ns) AS min_ns, max(max_ns) AS max_ns
        FROM duration_bands AS bands
        GROUP BY kernel_group, limit_note_of(bands.min_ns, limit_us, cached_limit_us)
    ) AS parts USING (kernel_group)"""


def kernel_limit_notices(views: Views) -> list[Notice]:
    from inferprof.views.target.chips import chip_notices
    from inferprof.views.target.model import served_models

    notices = chip_notices(views)
    by_model = views.value("SELECT true FROM kernel_costs WHERE step NOT NULL LIMIT 1")
    served = served_models(views)
    notices += served.notices if by_model or not served.by_rank else []
    for row in views.rows(
        """SELECT limit_note, sum(count)::BIGINT AS count,
            arg_max(type, limit_us / count - min_ns / 1000) AS worst
        FROM kernel_group_limits WHERE limit_note NOT NULL GROUP BY ALL ORDER BY 1 DESC"""
    ):
        which = f"{row['count']:,} of the kernels, such as {row['worst'][:60]}, took less than"
        if row["limit_note"] == "exceeded":
            cause = "the chip, the model or an assumption is wrong. They show no efficiency."
            notices.append(warning("limit_exceeded", f"{which} their limit: {cause}", row["count"]))
        else:
            cause = "from memory: their data fits the chip's cache, or else the chip is wrong."
            notices.append(note("limit_cached", f"{which} their limit {cause}", row["count"]))
    return notices
