"""The two outputs of msServiceProfiler's `parse` that keep every event."""

from inferprof.readers import sqlite
from inferprof.readers.base import Part, Source
from inferprof.readers.chrome.scan import scan
from inferprof.readers.service.attributes import Process
from inferprof.readers.service.frameworks import MODEL_CALLS, OPENERS, WRAPPERS, among
from inferprof.readers.service.tables import write_tables

_SLICE = {
    **dict.fromkeys(("timestamp", "duration", "track_id"), "INTEGER"),
    **dict.fromkeys(("name", "args"), "TEXT"),
}


def read_database(source: Source, part: Part) -> None:
    with sqlite.open_database(source.files[0], part) as database:
        database.copy("slice", _SLICE)
        database.copy("thread", {"track_id": "INTEGER", "pid": "TEXT", "tid": "TEXT"})
        database.copy("process", {"pid": "TEXT", "label": "TEXT"})
    part.advance(source.files[0].size)
    _read(
        part,
        """SELECT pid, tid, name, timestamp AS start_ns, duration AS duration_ns, args
        FROM slice JOIN thread USING (track_id)""",
        "SELECT pid, label FROM process",
        "msServiceProfiler's profiler.db",
    )


def read_trace(source: Source, part: Part) -> None:
    scan(source.files, part).warn_if_left_open(part).move_to_sql(part)
    # In 2024 a batch's ids were one text with commas.
    listed = "json_object('rid', string_split(args ->> 'rid', ','))"
    _read(
        part,
        f"""SELECT pid, tid, name, start_ns, duration_ns,
            CASE WHEN {among((*OPENERS, *WRAPPERS, *MODEL_CALLS))} AND contains(args, '"batchSize"')
                THEN json_merge_patch(args, {listed})::VARCHAR ELSE nullif(args, 'null') END AS args
        FROM events WHERE ph IN ('X', 'I', 'i')""",
        "SELECT pid, args ->> 'labels' FROM events WHERE name = 'process_labels'",
        "msServiceProfiler's Chrome trace",
    )


def _read(part: Part, events: str, labels: str, form: str) -> None:
    """A track is named after a domain; the real thread is among the attributes."""
    hosts = {pid: label and label.partition(",")[0] for pid, label in part.rows(labels)}
    pids = [pid for (pid,) in part.rows(f"SELECT DISTINCT pid FROM ({events}) ORDER BY 1")]
    numbers = ({"pid": pid, "process": number} for number, pid in enumerate(pids))
    part.load("numbered", {"pid": "VARCHAR", "process": "INTEGER"}, numbers)
    part.view(
        "recorded",
        f"""SELECT process, coalesce(TRY(args ->> 'tid'), tid) AS thread, name, start_ns,
            duration_ns, args
        FROM ({events}) JOIN numbered USING (pid)""",
    )
    write_tables(part, [Process(pid, hosts.get(pid)) for pid in pids], form)
