"""Recorded events, in whichever form they were stored, as the scratch view `log`.

A reader leaves the view `recorded`: `process`, `thread`, `name` (null if it is an attribute),
`start_ns`, `duration_ns` and `args`, a JSON object or the empty text.
"""

import json
from dataclasses import dataclass

from inferprof.readers.base import Part

# Each column of `log`, with its type and its spellings as an attribute. What does not fit is null.
_ATTRIBUTES = {
    "rid": ("VARCHAR", "res_list", "rid"),
    "link_from": ("VARCHAR", "from"),
    "link_to": ("VARCHAR", "to"),
    "batch_type": ("VARCHAR", "batchType", "batch_type"),
    "input_tokens": ("INTEGER", "recvTokenSize=", "=recvTokenSize"),
    "output_tokens": ("INTEGER", "replyTokenSize=", "=replyTokenSize"),
    "last_response": ("INTEGER", "endFlag"),
    "streamed": ("BOOLEAN", "stream"),
    "queue": ("VARCHAR", "scope#QueueName", "status"),
    "queue_size": ("INTEGER", "QueueSize="),
    "free_blocks": ("INTEGER", "FreeBlocks=", "deviceBlock=", "deviceKvCache=", "=deviceKvCache"),
    "evictable_blocks": ("INTEGER", "fullEvictableSize="),
    "used_blocks": ("INTEGER", "UsedBlocks="),
    "total_blocks": ("INTEGER", "TotalBlocks="),
    "dp_rank": ("INTEGER", "dp_rank", "scope#dp"),
    "simulated": ("DOUBLE", "logical_start_time="),
}
# The recorder loses the start of a span that ends on another thread or outlives 64 later ones.
_LONGEST_SPAN_NS = 24 * 3600 * 10**9
# `rid` is one id, a list of ids, or a list of objects with an id each.
_MACROS = """
    CREATE MACRO is_list(rid) AS prefix(rid, '[');
    CREATE MACRO ids_of(rid) AS CASE WHEN NOT is_list(rid) THEN [rid]
        WHEN prefix(rid, '[{') THEN TRY(json_extract_string(rid, '$[*].rid'))
        ELSE TRY(json_extract_string(rid, '$[*]')) END;
    CREATE MACRO key_of(ids) AS (hash(list_sort(ids)) >> 1)::BIGINT"""


@dataclass(frozen=True)
class Process:
    """Its place in a list of these is the `process` of its events."""

    pid: str
    host: str | None = None
    parent_pid: str | None = None
    folder: str = ""
    """Tells apart processes of two runs that had the same pids."""


def decode(part: Part) -> None:
    types = {key: kind for kind, *keys in _ATTRIBUTES.values() for key in keys}
    structure = json.dumps({"name": "VARCHAR", **types})
    cells = (
        f"""coalesce({", ".join(f'found."{key}"' for key in keys)}) AS {column}"""
        for column, (_, *keys) in _ATTRIBUTES.items()
    )
    part.execute(_MACROS)
    part.stage(
        "decoded",
        f"""SELECT process, thread, coalesce(name, found.name, 'unnamed') AS name, mistimed,
            start_ns + if(mistimed, greatest(duration_ns, 0), 0) AS start_ns,
            if(mistimed, 0, coalesce(duration_ns, 0)) AS duration_ns, {", ".join(cells)},
            found NOT NULL AND start_ns NOT NULL AS readable
        FROM (SELECT *, duration_ns NOT BETWEEN 0 AND {_LONGEST_SPAN_NS} AS mistimed,
                TRY(json_transform(coalesce(nullif(args, ''), '{{}}'), '{structure}')) AS found
            FROM recorded)""",
    )
    # Where the name is kept apart from the attributes, the span is still of use without them.
    part.view(
        "log",
        """SELECT *, start_ns + duration_ns AS end_ns FROM decoded
        WHERE readable OR name != 'unnamed' AND start_ns NOT NULL""",
    )
    _warn(part)


def _warn(part: Part) -> None:
    unreadable, mistimed, simulated = part.rows(
        "SELECT count_if(NOT readable), count_if(mistimed), count(simulated) FROM decoded"
    )[0]
    if unreadable:
        message = f"Unreadable messages: {unreadable:,}. Requests and steps may lack their events."
        part.warn("events_lost", message, unreadable)
    if mistimed:
        message = f"Spans whose start the recorder lost, read as instants: {mistimed:,}."
        part.warn("spans_mistimed", message, mistimed)
    if simulated:
        message = "This is a simulation. Times are those of the simulator, not the simulated ones."
        part.warn("simulation", message, simulated)
