"""The dialect that `inferprof export` writes: an event's category is a table, its args the row."""

import json
from collections.abc import Sequence

import msgspec

from inferprof.capture.database import identifier, literal
from inferprof.capture.schema import TABLES
from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.chrome.scan import Trace

NEWEST_VERSION = 1

_HEADER_NAME = "inferprof_export"
_HEADER = f"FROM events WHERE ph = 'M' AND name = '{_HEADER_NAME}'"


class _Header(msgspec.Struct):
    version: int
    origin_ns: int = 0
    hardware_counters: list[str] = []


def wrote(trace: Trace) -> bool:
    return trace.has_metadata(_HEADER_NAME)


def read_events(trace: Trace, source: Source, part: Part) -> None:
    trace.move_to_sql(part)
    try:
        header = msgspec.json.decode(part.value(f"SELECT args {_HEADER} LIMIT 1"), type=_Header)
    except msgspec.ValidationError as error:
        raise InputError(f"{trace.path}: the export's header is damaged ({error}).") from None
    if header.version > NEWEST_VERSION:
        raise InputError(
            f"{trace.path} is an export of version {header.version}, and this inferprof reads up "
            f"to version {NEWEST_VERSION}. Upgrade inferprof."
        )
    part.format, part.ranks_recorded = "inferprof export", True
    start_ns = f"start_ns + {header.origin_ns}"
    # An export need not hold ids.
    timed = {"id": "n", "name": "name", "start_ns": start_ns, "duration_ns": "duration_ns"}
    in_the_event = {
        "kernels": timed,
        "spans": timed,
        "counters": {"name": "name", "time_ns": start_ns, "rank": "TRY_CAST(id AS BIGINT)"},
    }
    for (table,) in part.rows("SELECT DISTINCT cat FROM events"):
        if table in TABLES:
            counters = header.hardware_counters if table == "kernels" else ()
            _write_table(part, table, in_the_event.get(table, {}), counters)
    part.refuse_repeated_steps(trace.path)


def _write_table(
    part: Part, table: str, in_the_event: dict[str, str], counters: Sequence[str]
) -> None:
    types = {name: kind for name, kind, _ in TABLES[table]} | dict.fromkeys(counters, "DOUBLE")
    cells = (
        f"coalesce(found.{column}, {in_the_event.get(name, 'NULL')}) AS {column}"
        for name, column in zip(types, map(identifier, types), strict=True)
    )
    rows = f"""SELECT *, json_transform(args, {literal(json.dumps(types))}) AS found
        FROM events WHERE cat = '{table}'"""
    part.write(table, f"SELECT {', '.join(cells)} FROM ({rows})", counters)
