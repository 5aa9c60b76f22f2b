"""The tables of msServiceProfiler's `parse` and `analyze`: request, batch and forward."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import median
from typing import Any

import msgspec

from inferprof.errors import InputError
from inferprof.readers import sqlite
from inferprof.readers.base import Part, Source
from inferprof.readers.csv_files import is_summary, whole_records
from inferprof.readers.service import table_kind
from inferprof.readers.service.attributes import Process
from inferprof.readers.service.identities import plain_id
from inferprof.readers.service.requests import FASTEST_TOKEN_NS, follow_steps
from inferprof.readers.service.rows import Cells
from inferprof.readers.service.tables import write_steps
from inferprof.text import delimited

_COUNTS = {"input_tokens": "recvtokensize", "output_tokens": "replytokensize"}
_LATENCIES = {
    "e2e_ns": "executiontime",
    "queue_ns": "queuewaittime",
    "ttft_ns": "firsttokenlatency",
}
_REQUEST_TYPES = {"id": "VARCHAR", **dict.fromkeys(("arrival_ns", *_COUNTS, *_LATENCIES), "BIGINT")}
_EVENT_TYPES = {
    **dict.fromkeys(("process", "start_ns", "duration_ns"), "BIGINT"),
    **dict.fromkeys(("thread", "name", "args"), "VARCHAR"),
}
_ROUNDED = "Start times are rounded, as a spreadsheet does on saving."


_Tables = Mapping[str, list[Cells]]


def read_csv_files(source: Source, part: Part) -> None:
    tables: dict[str, list[Cells]] = defaultdict(list)
    for file in source.files:
        path = file.plain_path(part.scratch)
        header, records = whole_records(
            file, path, part, lambda keys: bool(table_kind(keys)), "ids"
        )
        timed = [
            at for at, key in enumerate(header.keys) if re.search("(?<!date)time|latency", key)
        ]
        mark = delimited.decimal_mark(record.cells[at] for record in records for at in timed)
        tables[str(table_kind(set(header.keys)))] += [
            Cells(f"{file.path}, line {line}", dict(zip(header.keys, cells, strict=True)), mark)
            for line, cells in ((record.line, record.cells) for record in records)
        ]
        part.advance(file.size)
    _write(tables, source, part, "msServiceProfiler's CSV files")


def read_database(source: Source, part: Part) -> None:
    tables = defaultdict(list)
    with sqlite.open_database(source.files[0], part) as database:
        for table in database.tables & {"request", "batch", "forward"}:
            rows = database.connection.execute(f"SELECT * FROM {table}")
            keys = [delimited.column_key(column[0]) for column in rows.description]
            tables[table] = [
                Cells(f"{source.path}, table {table}", dict(zip(keys, map(str, row), strict=True)))
                for row in rows
            ]
    _write(tables, source, part, "msServiceProfiler's profiler.db")


def _write(tables: _Tables, source: Source, part: Part, form: str) -> None:
    timeless: list[Cells] = []
    requests = list(_requests(tables["request"], timeless))
    _mend_latencies(requests, source, part)
    part.load("listed", _REQUEST_TYPES, requests)
    processes: dict[str, int] = {}
    events = list(_events([*tables["batch"], *tables["forward"]], processes, timeless))
    rounded = sum(row.start_is_rounded for rows in tables.values() for row in rows)
    if not requests and not events:
        cause = f" {_ROUNDED} Use the original file." if rounded else ""
        raise InputError(f"{source.path} has no row with a request or a timed batch.{cause}")
    if rounded:
        message = (
            f"{_ROUNDED} Latencies are right, but such requests have no arrival and such batches "
            "are left out. Use the original files for steps and throughput."
        )
        part.warn("starts_rounded", message, rounded)
    if lost := sum(row.has_figures and not row.start_is_rounded for row in timeless):
        part.warn("rows_lost", f"Rows left out for want of a time: {lost:,}.", lost)
    part.format = form
    query = "SELECT *, arrival_ns + e2e_ns AS end_ns, arrival_ns + ttft_ns AS first_token_ns"
    if not events:
        part.write("requests", f"{query} FROM listed")
        return
    part.load("batched", _EVENT_TYPES, events)
    # As arrivals, the requests give the batches' ids something to be resolved to.
    part.view(
        "recorded",
        """FROM batched UNION ALL BY NAME
        SELECT 0 AS process, '' AS thread, 'httpReq' AS name, arrival_ns AS start_ns,
            0 AS duration_ns, json_object('rid', id)::VARCHAR AS args
        FROM listed WHERE arrival_ns NOT NULL""",
    )
    write_steps(part, [Process(name.rpartition("-")[2]) for name in processes], form)
    follow_steps(part)
    part.write(
        "requests",
        f"""{query}, CASE WHEN arrival_ns NOT NULL THEN first_step_ns END AS scheduled_ns
        FROM listed
        FULL JOIN (SELECT request AS id, first_step_ns FROM request_steps) USING (id)""",
    )


def _is_named(row: Cells, key: str) -> bool:
    """Not a total that a spreadsheet's user put below the rows."""
    return not is_summary(row.text(key) or "total")


def _requests(rows: Iterable[Cells], timeless: list[Cells]) -> Iterator[dict[str, Any]]:
    """Adds the rows that it leaves out for want of a time to `timeless`."""
    for row in (row for row in rows if _is_named(row, "httprid")):
        if (row.start_ns(), row.duration_ns("executiontime")) == (None, None):
            timeless.append(row)
        else:
            yield _request(row)


def _request(row: Cells) -> dict[str, Any]:
    """A latency that was not found is written as 0."""
    return {
        "id": plain_id(row.text("httprid") or ""),
        "arrival_ns": row.start_ns(),
        **{name: row.number(key, whole=True) or None for name, key in _COUNTS.items()},
        **{name: row.duration_ns(stem) or None for name, stem in _LATENCIES.items()},
    }


def _mend_latencies(requests: list[dict[str, Any]], source: Source, part: Part) -> None:
    whole = [each for each in requests if each["ttft_ns"] and each["e2e_ns"]]
    if whole and _shrunk_by_analyze(whole, source):
        for request in requests:
            for name in ("ttft_ns", "queue_ns"):
                request[name] = request[name] and request[name] * 1000
        part.warn(
            "latencies_rescaled",
            "TTFT and queue wait are 1,000 times too small, as msServiceProfiler's analyze writes "
            "them, and were scaled back. The raw files give them exactly.",
        )
    unstreamed = [
        each
        for each in whole
        if (later := (each["output_tokens"] or 1) - 1)
        and each["e2e_ns"] - each["ttft_ns"] < later * FASTEST_TOKEN_NS
    ]
    for request in unstreamed:
        request["ttft_ns"] = None
    if unstreamed:
        message = f"Requests whose TTFT is that of the whole answer, left out: {len(unstreamed):,}."
        part.warn("ttft_unstreamed", message, len(unstreamed))
    if requests:
        part.note(
            "whole_milliseconds",
            "The latencies are msServiceProfiler's own; its end-to-end times may be off by 1 ms.",
        )


def _shrunk_by_analyze(requests: list[dict[str, Any]], source: Source) -> bool:
    """No first token comes in a tenth of the time that the mean token takes."""
    fits = all(each["ttft_ns"] * 1000 <= each["e2e_ns"] + 10**6 for each in requests)
    tokens = median(
        each["ttft_ns"] * (each["output_tokens"] or 1) / each["e2e_ns"] for each in requests
    )
    return fits and (tokens < 0.1 or source.path.with_name("request_summary.csv").exists())


def _events(
    rows: Iterable[Cells], processes: dict[str, int], timeless: list[Cells]
) -> Iterator[dict[str, Any]]:
    """The spans that the rows were made from. Adds to `processes` and to `timeless`."""
    for row in rows:
        if (start_ns := row.start_ns()) is None:
            if _is_named(row, "name"):
                timeless.append(row)
            continue
        yield {
            "process": processes.setdefault(row.text("profid") or "", len(processes)),
            "thread": "",
            "name": row.text("name"),
            "start_ns": start_ns,
            "duration_ns": row.duration_ns("duringtime"),
            "args": _arguments(row),
        }


def _arguments(row: Cells) -> str:
    """`res_list` is a Python literal. One that is not is passed on, to be counted as unreadable."""
    listed = row.text("reslist") or "None"
    try:
        args = {"rid": ast.literal_eval(listed), "batch_type": row.text("batchtype")}
        return msgspec.json.encode(args).decode()
    except (ValueError, TypeError, SyntaxError, RecursionError):
        return "{" + listed
