"""Steps of the engine's recording whose operators are left out, as their times are the host's."""

from collections.abc import Iterable, Mapping
from typing import Any

from inferprof.views import Views, per_capture


@per_capture
def host_bound_starts(views: Views) -> dict[tuple[int, int], int]:
    """By rank and step, when the host began it."""
    if not views.capture.has_files("blind_spots"):
        return {}
    found = views.rows(
        """SELECT rank, step, start_ns FROM steps JOIN blind_spots USING (rank, start_ns)
        WHERE cause = 'host_bound'"""
    )
    return {(row["rank"], row["step"]): row["start_ns"] for row in found}


def host_bound_among(views: Views, steps: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    marked = host_bound_starts(views)
    return [step for step in steps if (step["rank"], step["step"]) in marked]
