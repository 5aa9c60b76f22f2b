"""What could not be placed in the model, and which layers are not to be believed."""

from collections.abc import Sequence

from inferprof.analysis.modules.table import ModuleRow, has_layers, module_rows
from inferprof.capture.notices import Notice, note, warning
from inferprof.text.durations import duration
from inferprof.views import Views, cached_per_model, cached_per_reading
from inferprof.views.modules.names import EXPERTS, MIXERS, PROJECTIONS
from inferprof.views.modules.unusual import has_unusual_layers, may_have_double_layers
from inferprof.views.target.model import served_models

_WORTH_A_WARNING = 0.05


def misnamed_notices(views: Views) -> list[Notice]:
    return _misnamed_notices(views) if _has_misnamed(views) else []


@cached_per_reading
def _has_misnamed(views: Views) -> bool:
    return has_layers(views) and bool(views.value("SELECT sum(misnamed) FROM module_times"))


@cached_per_model
def _misnamed_notices(views: Views) -> list[Notice]:
    [found] = views.rows(
        """SELECT count(*) AS count, count(DISTINCT layer) AS layers, min(layer) AS first,
            max(layer) AS last
        FROM kernel_modules WHERE weight = 0"""
    )
    message = (
        f"In {found['layers']} layers, from {found['first']} to {found['last']}, the profiler put "
        "durations under the wrong kernels' names: norms take as long as matmuls do in the other "
        "layers. Modules and comparisons go by the sound layers; `ops` and `calls` are as recorded."
    )
    return [warning("misnamed_kernels", message, found["count"])]


def module_notices(views: Views) -> list[Notice]:
    if not views.value("SELECT true FROM kernel_groups LIMIT 1"):
        return []
    if not has_layers(views):
        message = (
            "No repeating layers with attention are found, so matmuls are not named by module."
        )
        return [note("no_layers", message)]
    rows, notices = module_rows(views), list(misnamed_notices(views))
    unplaced = [row for row in rows if row["module"] == "other" and row["total_us"]]
    if unplaced:
        worst = max(unplaced, key=lambda row: row["share"] or 0)
        steps = "step" if worst["phase"] == "other" else f"{worst['phase']} step"
        message = (
            f"{max(worst['share'] or 0, 0.001):.1%} of a {steps}'s kernel time has no place in "
            "the model, and is the module `other`. `calls --filter module==other` lists it."
        )
        level = warning if (worst["share"] or 0) >= _WORTH_A_WARNING else note
        notices.append(level("unplaced_kernels", message, sum(row["count"] for row in unplaced)))
        if has_unusual_layers(views):
            message = (
                "In most steps a matmul has no place, so the layers may be of an unknown form, and "
                "other matmuls may be under the wrong module. `ops` is not affected."
            )
            notices.append(warning("unusual_layers", message))
    # A model that fits has settled how many layers there are.
    if may_have_double_layers(views) and not served_models(views).by_rank:
        message = (
            "Only every second layer has experts. If the model's layers have two attentions each, "
            "as LongCat's do, each counts as two layers here, and `shared_gate_up_proj` and "
            "`shared_down_proj` are its first dense MLP."
        )
        notices.append(warning("unusual_layers", message))
    return notices + _beaten_notices(rows) + _outlier_notices(views)


def _beaten_notices(rows: Sequence[ModuleRow]) -> list[Notice]:
    """Small modules may find their data in the cache, and collectives have notices of their own."""
    beaten = [
        row
        for row in rows
        if row["module"] in (*PROJECTIONS, *EXPERTS, *MIXERS) and row["limited_us"]
        if (row["skewed_limit_us"] or row["limit_us"] or 0) > row["limited_us"]
    ]
    names = ", ".join(dict.fromkeys(row["module"] for row in beaten))
    message = (
        f"Modules that took less than their limit: {names}. Their data may have been in the "
        "cache, or else the chip, the model or its layout is wrong."
    )
    return [note("module_limit_exceeded", message, len(beaten))] * bool(beaten)


def _outlier_notices(views: Views) -> list[Notice]:
    found = views.rows(
        """SELECT *, count(*) OVER () AS outliers FROM outlier_layers
        ORDER BY duration_us - usual_us DESC, rank, step LIMIT 1"""
    )
    return [
        note(
            "outlier_layer",
            f"{row['module']} took {duration(row['duration_us'])} in layer "
            f"{row['layer']} of step {row['step']} on rank {row['rank']}, and "
            f"{duration(row['usual_us'])} in the other layers.",
            row["outliers"],
        )
        for row in found
    ]
