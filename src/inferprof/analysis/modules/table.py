"""Each module's time and limit, by phase or also by layer."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict

from inferprof.analysis.kernels.selection import Selection
from inferprof.capture.schema import PHASES
from inferprof.errors import InputError, one_of
from inferprof.table import Table
from inferprof.views import Views, cached_per_reading, per_target
from inferprof.views.modules.names import OTHER

_GROUPINGS = ("module", "layer")
_COMPARED = (
    "count",
    "total_us",
    "per_step_us",
    "per_layer_us",
    "share",
    "limit_us",
    "reachable_us",
)
_ZERO_WHEN_ABSENT = ("count", "total_us", "per_step_us", "share")


class ModuleRow(TypedDict):
    """Totals are sums over the selected ranks and steps."""

    phase: str
    module: str
    layers: int
    count: int
    total_us: float
    per_step_us: float | None
    per_layer_us: float | None
    share: float | None
    limit_us: float | None
    reachable_us: float | None
    bound: str | None
    gain_us: float | None
    """The time above what is reachable."""
    efficiency: float | None
    mfu: float | None
    mbu: float | None
    skewed_limit_us: float | None
    limited_us: float | None
    """The time in the steps that have a limit, which the figures before this refer to."""
    slowest_layer: int | None
    slowest_layer_us: float | None
    steps: int
    """Over all ranks, or those that hold the layer; 0 in a capture without steps."""


def modules(views: Views, by: str, selection: Selection, baseline: Views | None = None) -> Table:
    one_of("grouping", by, _GROUPINGS)
    keys = ("phase", "module", *["layer"] * (by == "layer"))
    columns = (*keys, *(name for name in ModuleRow.__annotations__ if name not in keys))
    if baseline is None:
        return Table.from_dicts(_selected(views, by, selection, "The capture"), columns)
    with ThreadPoolExecutor(1) as beside:
        old = beside.submit(_selected, baseline, by, selection, "The baseline")
        rows = _beside(_selected(views, by, selection, "The capture"), old.result(), keys)
    added = (f"{prefix}_{name}" for name in _COMPARED for prefix in ("baseline", "diff"))
    return Table.from_dicts(rows, (*columns, *added))


@per_target
def module_rows(views: Views) -> list[ModuleRow]:
    """Of the whole capture; none if no layers are found."""
    if not has_layers(views):
        return []
    return views.select(ModuleRow, f"FROM ({_query(views, 'module', Selection('all'))})")


@cached_per_reading
def has_layers(views: Views) -> bool:
    return views.capture.has_files("kernels") and bool(
        views.value("SELECT max(layers) > 1 FROM module_times")
    )


def _selected(views: Views, by: str, selection: Selection, what: str) -> list[dict[str, Any]]:
    has_kernels = views.capture.has_files("kernels")
    if not (rows := views.rows(_query(views, by, selection)) if has_kernels else []):
        selection.require_kernels(views, what)
        raise InputError(f"{what} has none of the selected kernels in a step.")
    return rows


def _chosen(views: Views, by: str, selection: Selection) -> str:
    """Going through each layer of each step takes seconds in a large capture."""
    if by == "module":
        return f"FROM module_limits WHERE {selection.where}"
    totals = selection.of_groups(f"FROM layer_totals WHERE in_steps OR {selection.phase is None}")
    if selection.step is None and not views.value(f"SELECT bool_or(is_mixed) {totals}"):
        return totals
    return f"FROM layer_limits WHERE {selection.where}"


def _query(views: Views, by: str, selection: Selection) -> str:
    keys = "phase, module, layer" if by == "layer" else "phase, module"
    held = "sum(duration_us) FILTER (limit_us NOT NULL)"
    place = "layer" if by == "layer" else "NULL::BIGINT"
    return f"""
        WITH chosen AS NOT MATERIALIZED ({_chosen(views, by, selection)}),
        ranks AS (
            FROM (SELECT phase, rank, sum(duration_us) AS rank_us,
                    list(DISTINCT {place}) AS own_layers
                FROM chosen GROUP BY ALL)
            JOIN (SELECT phase, rank, count(DISTINCT (device, step)) FILTER (step NOT NULL) AS steps
                FROM module_limits WHERE {selection.where} GROUP BY ALL) USING (phase, rank)),
        summed AS (
            SELECT {keys}, max(layers) AS layers, sum(count)::BIGINT AS count,
                exact_sum(duration_us) AS total_us,
                exact_sum(in_layers_us) / nullif(sum(sound_layers), 0) AS per_layer_us,
                exact_sum(limit_us) AS limit_us, exact_sum(reachable_us) AS reachable_us,
                greatest(exact_sum(duration_us - reachable_us), 0 * sum(reachable_us)) AS gain_us,
                if(sum(skewed_limit_us) < 0.999 * sum(limit_us), exact_sum(skewed_limit_us), NULL)
                    AS skewed_limit_us,
                {held} AS limited_us, sum(arithmetic_us) AS arithmetic_us,
                sum(traffic_us) AS traffic_us,
                CASE WHEN 2 * sum(limit_us) FILTER (bound = 'memory') > sum(limit_us) THEN 'memory'
                    WHEN 2 * sum(limit_us) FILTER (bound = 'compute') > sum(limit_us) THEN 'compute'
                    ELSE arg_max(bound, limit_us) END AS bound,
                arg_max(slowest_layer, (slowest_layer_us, -slowest_layer)) AS slowest_layer,
                max(slowest_layer_us) AS slowest_layer_us
            FROM chosen GROUP BY {keys})
        SELECT *, total_us / nullif(steps, 0) AS per_step_us,
            total_us / nullif(phase_us, 0) AS share,
            if(limit_us <= limited_us, limit_us / nullif(limited_us, 0), NULL) AS efficiency,
            efficiency NOT NULL AND bound != 'communication' AS on_chip,
            if(on_chip, arithmetic_us / limited_us, NULL) AS mfu,
            if(on_chip, traffic_us / limited_us, NULL) AS mbu
        FROM summed, LATERAL (
            -- In a pipeline, a layer runs only in the steps of the ranks that hold it.
            SELECT sum(rank_us) AS phase_us,
                sum(steps) FILTER ({place} IS NULL OR {place} IN own_layers)::BIGINT AS steps
            FROM ranks WHERE ranks.phase = summed.phase)
        ORDER BY total_us DESC, list_position({list(PHASES)}, phase), {keys}"""


def _beside(
    new: Sequence[dict[str, Any]], old: Sequence[dict[str, Any]], keys: Sequence[str]
) -> list[dict[str, Any]]:
    """The largest change in a step's time comes first."""
    news, olds = ({tuple(map(row.get, keys)): row for row in side} for side in (new, old))
    unknown = dict.fromkeys(_COMPARED)
    shared = {row["phase"] for row in new} & {row["phase"] for row in old}
    rows, misnamed = [], _misnamed_layers(new) | _misnamed_layers(old)
    for key in news | olds:
        absent = unknown | dict.fromkeys(_ZERO_WHEN_ABSENT, 0) if key[0] in shared else unknown
        row, before = (
            news.get(key, absent) | dict(zip(keys, key, strict=True)),
            olds.get(key, absent),
        )
        is_sound = (row["phase"], row.get("layer")) not in misnamed
        for name in _COMPARED:
            known = is_sound and row[name] is not None and before[name] is not None
            row[f"baseline_{name}"] = before[name]
            row[f"diff_{name}"] = row[name] - before[name] if known else None
        rows.append(row)
    by = "diff_per_step_us" if any(row.get("per_step_us") for row in rows) else "diff_total_us"
    return sorted(rows, key=lambda row: (row[by] is None, -abs(row[by] or 0)))


def _misnamed_layers(rows: Sequence[dict[str, Any]]) -> set[tuple[str, int]]:
    """Such a layer is all one module, `other`, so its rows have nothing to be compared with."""
    in_layers = [row for row in rows if row.get("layer") is not None]
    sound = {(row["phase"], row["layer"]) for row in in_layers if row["module"] != OTHER}
    return {(row["phase"], row["layer"]) for row in in_layers} - sound
