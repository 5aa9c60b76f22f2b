"""What joining parts needs to know of each, so that it does not open their tables."""

from collections.abc import Mapping
from typing import Any

from inferprof.readers.base import Part

# Enough to tell one rank's device from another's, and a run from a copy of it.
_OF_KERNELS = {
    "kernels": "count(*)",
    "first_ns": "min(start_ns)",
    "last_ns": "max(start_ns + duration_ns)",
    "total_ns": "sum(duration_ns)::BIGINT",
    "operations": "list(DISTINCT operation) FILTER (operation NOT NULL)",
    "all_reduce_ranks": """mode(group_size ORDER BY group_size DESC)
        FILTER (operation = 'all_reduce')""",
}
_OF_STEPS = {
    "first_step": "min(step)",
    "last_step": "max(step)",
    "serves": "bool_or(phase != 'other')",
    "decodes": "bool_or(phase = 'decode')",
}
_FIRST = {"first_ns": "min(start_ns)"}
_LAST_ID = {"last_id": "max(id)"}


def summarise(part: Part) -> dict[str, Any]:
    """Its `devices`, its `first_ns`, and how many `ids` its kernels and spans take up."""
    kernels = _grouped(part, "kernels", _OF_KERNELS | _LAST_ID, "rank", "device")
    steps = _grouped(part, "steps", _OF_STEPS | _FIRST, "rank")
    spans = _grouped(part, "spans", _FIRST | _LAST_ID)
    requests = _grouped(part, "requests", {"first_ns": "min(arrival_ns)"})
    rows = [row for table in (kernels, steps, spans, requests) for row in table.values()]

    def known(name: str) -> list[int]:
        return [row[name] for row in rows if row.get(name) is not None]

    devices = [
        {"rank": rank, "device": device, "host": host, "chip": chip}
        | {name: kernels.get((rank, device), {}).get(name) for name in _OF_KERNELS}
        | {name: steps.get((rank,), {}).get(name) for name in _OF_STEPS}
        for rank, device, host, chip in part.rows(
            f"SELECT rank, device, host, chip FROM ({part.scan('devices')}) ORDER BY 1, 2"
        )
    ]
    return {
        "devices": devices,
        "first_ns": min(known("first_ns"), default=None),
        "ids": max([-1, *known("last_id")]) + 1,
    }


def _grouped(
    part: Part, table: str, cells: Mapping[str, str], *keys: str
) -> dict[tuple[Any, ...], dict[str, Any]]:
    if not part.files.get(table):
        return {}
    selected = ", ".join([*keys, *cells.values()])
    rows = part.rows(f"SELECT {selected} FROM ({part.scan(table)}) GROUP BY ALL")
    return {row[: len(keys)]: dict(zip(cells, row[len(keys) :], strict=True)) for row in rows}
