"""The size and the group of each HCCL collective."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from inferprof.readers.base import Part
from inferprof.readers.kernels.collectives import bytes_of_type

NO_MESSAGES = """SELECT '' AS name, 0 AS start_ns, 0 AS elements, '' AS dtype, 0 AS ranks
    WHERE false"""
# The links carry a fixed share of the buffer, except in a small all-reduce, which HCCL sends whole.
_FROM_TRANSIT = """(transit * CASE WHEN operation = 'send_recv' THEN 1
    WHEN operation IN ('all_gather', 'reduce_scatter') THEN group_size / nullif(group_size - 1, 0)
    WHEN operation = 'all_reduce' AND transit >= group_size * 2 ** 20
        THEN group_size / nullif(group_size - 1, 0) / 2 END)::BIGINT"""


def group_sizes(metadata: Mapping[str, Any]) -> dict[str, int]:
    """From profiler_metadata.json, by the number that a group has in its collectives' names."""
    groups = metadata.get("parallel_group_info")
    sizes = defaultdict(set)
    for name, group in groups.items() if isinstance(groups, dict) else ():
        if isinstance(group, dict) and isinstance(ranks := group.get("global_ranks"), list):
            sizes[_number_of(name)].add(len(ranks))
    return {number: found.pop() for number, found in sizes.items() if len(found) == 1}


def _number_of(group_name: str) -> str:
    """The last three digits of the profiler's hash of the name, which has two halves of 32 bits."""
    high = low = 0
    for character in map(ord, group_name):
        high, low = (high * 29 + character) % 2**32, (low * 131 + character) % 2**32
    return f"{(high << 32 | low) % 1000:03}"


def with_sizes(
    part: Part, placed: str, messages: str, groups: Mapping[str, int], transits: Mapping[str, int]
) -> str:
    """`placed` with `bytes` and `group_size`. `messages` has the columns of NO_MESSAGES."""
    if messages == NO_MESSAGES and not groups and not transits:
        return placed
    rows = ({"name": name, "transit": size} for name, size in transits.items())
    part.load("transits", {"name": "VARCHAR", "transit": "BIGINT"}, rows)
    cases = "".join(f" WHEN '{number}' THEN {size}" for number, size in groups.items())
    by_group = f"CASE lpad(process_group, 3, '0'){cases} END" if groups else "NULL"
    part.execute(
        f"""CREATE TABLE sizes AS
        SELECT DISTINCT ON (id) id, coalesce(nullif(ranks, 0), {by_group}) AS group_size,
            -- HCCL counts one rank's piece of what is gathered or scattered.
            coalesce(TRY(nullif(elements, 0) * {bytes_of_type("dtype")} * CASE
                WHEN operation IN ('all_gather', 'reduce_scatter') THEN group_size
                WHEN operation != 'all_to_all' THEN 1 END), {_FROM_TRANSIT}) AS bytes
        FROM (SELECT id, name, start_ns, operation, process_group FROM work
            WHERE kind = 'communication')
        LEFT JOIN ({messages}) USING (name, start_ns) LEFT JOIN transits USING (name)"""
    )
    return f"FROM ({placed}) LEFT JOIN sizes USING (id)"
