"""What the commands need beside a `Profile`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from inferprof.analysis.kernels.selection import Selection
from inferprof.analysis.tables import sql
from inferprof.api.profile import Profile
from inferprof.capture.notices import Notice
from inferprof.importer import Advance, Progress, open_capture
from inferprof.limits.target import Target
from inferprof.system.paths import protect
from inferprof.system.resources import Resources
from inferprof.table import Table
from inferprof.views import Views

if TYPE_CHECKING:
    from inferprof.analysis.compare.gate import Outcome
    from inferprof.analysis.compare.rows import Comparison

__all__ = [
    "Advance",
    "cache_contents",
    "clear_cache",
    "gate",
    "read",
    "table_notices",
    "table_reference",
]

OF_BASELINE = "Baseline: "


def read(
    paths: Sequence[Path], target: Target, progress: Progress, resources: Resources | None
) -> Profile:
    """As `open`, with progress. The running command may no longer write over the files read."""
    capture = open_capture(paths, progress, resources)
    protect(capture.inputs)
    return Profile(Views(capture, target))


def table_reference(profile: Profile | None = None) -> Table:
    """The tables and views with their columns, and a profile's hardware counters among those."""
    return sql.table_reference(profile._views.counter_names if profile else ())


def gate(comparison: Iterable[dict[str, Any]], percent: float) -> "Outcome":
    """Whether the rows of `Profile.compare` show a slowdown beyond a percentage."""
    from inferprof.analysis.compare.gate import gate

    return gate(cast("list[Comparison]", list(comparison)), percent)


def table_notices(
    profile: Profile,
    baseline: Profile | None,
    about: Literal["kernels", "modules"],
    **selected: Any,
) -> Table:
    """The `limit_notices` of both runs, and what makes a table's differences no true ones."""
    notices = list(profile.limit_notices(about))
    if baseline is not None:
        from inferprof.analysis.tables.baseline import baseline_notices

        notices += (
            each | {"message": OF_BASELINE + each["message"]}
            for each in baseline.limit_notices(about)
        )
        sides = profile._views, baseline._views
        notices += map(
            dict, baseline_notices(*sides, Selection(**selected), of_totals=about == "kernels")
        )
    return Table.of(Notice, notices)


def clear_cache() -> int:
    """Returns the bytes freed."""
    from inferprof.capture import upkeep

    return upkeep.shrink(0)


def cache_contents() -> tuple[Path, int, Table]:
    """The cache's folder, its cap in bytes, and its entries."""
    from inferprof.capture import cache, upkeep

    rows = (
        {
            "source": each.source or "(joined or derived tables)",
            "size_mb": each.size_bytes / 1e6,
            "last_used": datetime.fromtimestamp(each.used_at).isoformat(" ", "seconds"),
        }
        for each in upkeep.stored()
    )
    table = Table.from_dicts(rows, ("source", "size_mb", "last_used"))
    return cache.entries_folder(), upkeep.cap_bytes(), table
