"""What msServiceProfiler records: a database per process, in one of three layouts."""

import re
from collections.abc import Iterator
from fractions import Fraction

from inferprof.errors import InputError
from inferprof.readers import sqlite
from inferprof.readers.base import Part, Source
from inferprof.readers.files import File
from inferprof.readers.requests.periods import note_pauses
from inferprof.readers.service import CLOCK_FILES, clock_files
from inferprof.readers.service.attributes import Process
from inferprof.readers.service.tables import write_tables

_THREAD = {"pid": "INTEGER", "tid": "INTEGER"}
_SLICE = {"name": "TEXT", "timestamp": "INTEGER", "duration": "INTEGER", "args": "TEXT"}
_MSTX = {"message": "TEXT", "flag": "INTEGER", "timestamp": "INTEGER", "endTimestamp": "INTEGER"}
_MSPROFTX = {
    **dict.fromkeys(("event_type", "message"), "TEXT"),
    **dict.fromkeys(("start_time", "end_time", "mark_id"), "INTEGER"),
}
_INSTANT_FLAG = 1

# C++ writes bare members with ^ for quotes. New Python on an old library wraps its attributes;
# where those do not parse, a lone brace has the message counted as unreadable.
_MESSAGE_AS_JSON = r"""
    CREATE MACRO as_json(message) AS CASE
        WHEN NOT prefix(message, '{') THEN '{' || replace(rtrim(message, ','), '^', '"') || '}'
        WHEN prefix(message, '{^') THEN replace(message, '^', '"')
        WHEN contains(message, '"msg"') THEN coalesce(
            TRY(CASE WHEN prefix(message ->> 'msg', '{')
                THEN json_merge_patch(message, message ->> 'msg')::VARCHAR ELSE message END),
            '{')
        ELSE message END"""


def read(source: Source, part: Part) -> None:
    part.execute(_MESSAGE_AS_JSON)
    processes: list[Process] = []
    queries, failures = [], []
    for file in _without_copies(source.files):
        try:
            with sqlite.open_database(file, part) as database:
                queries += _load(file, database, part, processes)
        except InputError as error:
            failures.append(str(error))
        part.advance(file.size)
    if not queries:
        raise InputError(failures[0] if failures else f"{source.path} holds no events.")
    for failure in failures:
        part.warn("file_unreadable", f"Left out: {failure}", 1)
    names = (file.name for file in source.companions)
    if parsed := [name for name in names if not name.endswith(("-wal", *CLOCK_FILES))]:
        message = f"The raw files are read, so parsed ones such as {parsed[0]} are not."
        part.note("read_once", message, len(parsed))
    part.view("recorded", " UNION ALL ".join(queries))
    _add_pauses(part, [each.folder for each in processes])
    write_tables(part, processes, "msServiceProfiler capture")


def _add_pauses(part: Part, folders: list[str]) -> None:
    """Each profile has a folder, and the time between two is no part of a throughput."""
    numbers = {folder: number for number, folder in enumerate(folders)}
    if len(numbers) < 2:
        return
    extents = f"""SELECT min(start_ns) AS from_ns, max(start_ns) FROM recorded
        GROUP BY {[numbers[folder] for folder in folders]}[process + 1] HAVING from_ns NOT NULL"""
    note_pauses(part, [(from_ns, to_ns) for from_ns, to_ns in part.rows(extents)])


def _without_copies(files: tuple[File, ...]) -> list[File]:
    """A file is named after its host and process, so that its copies are easily told."""
    return list({(file.name, file.size, file.head): file for file in files}.values())


def _load(file: File, database: sqlite.Database, part: Part, processes: list[Process]) -> list[str]:
    """Adds the file's processes, and gives a query over the events of each."""
    if not sqlite.is_sqlite(file):
        raise InputError(f"{file.path} is {'no database' if file.size else 'empty'}.")
    view = f"file_{id(file)}"
    if "MsprofTxEx" in database.tables:
        meta = _clock_facts(file)
        layouts = [_msproftx(database, view, _epoch_ns(file, meta))]
    else:
        pairs = "SELECT name, CAST(value AS TEXT) FROM Meta"
        meta = dict(database.connection.execute(pairs)) if "Meta" in database.tables else {}
        layouts = list(_slices_and_messages(database, view))
    if not layouts:
        return []
    events = " UNION ALL ".join(layouts)
    queries = []
    for (pid,) in part.rows(f"SELECT DISTINCT pid FROM ({events}) WHERE pid NOT NULL ORDER BY 1"):
        queries.append(
            f"""SELECT {len(processes)} AS process, coalesce(tid, pid)::VARCHAR AS thread, name,
                start_ns, duration_ns, args
            FROM ({events}) WHERE pid = {pid}"""
        )
        folder = str(file.path.parent)
        processes.append(Process(str(pid), meta.get("hostname"), meta.get("ppid"), folder))
    return queries


def _slices_and_messages(database: sqlite.Database, view: str) -> Iterator[str]:
    if "slice" in database.tables:
        database.copy("slice", _THREAD | _SLICE, f"{view}_slices")
        yield f"""SELECT pid, tid, nullif(name, '') AS name, timestamp AS start_ns,
            duration AS duration_ns, args FROM {view}_slices"""
    if "Mstx" in database.tables:
        database.copy("Mstx", _THREAD | _MSTX, f"{view}_messages")
        yield f"""SELECT pid, tid, NULL::VARCHAR AS name, timestamp AS start_ns,
            CASE flag WHEN {_INSTANT_FLAG} THEN 0 ELSE endTimestamp - timestamp END AS duration_ns,
            as_json(message) AS args FROM {view}_messages"""


def _msproftx(database: sqlite.Database, view: str, epoch_ns: str) -> str:
    """A long message is split over markers `span=<mark id>*<fragment>`."""
    database.copy("MsprofTxEx", _THREAD | _MSPROFTX, view)
    return rf"""(
        WITH marks AS (
            SELECT DISTINCT *,
                TRY_CAST(regexp_extract(message, '^span=(\d+)\*', 1) AS BIGINT) AS owner
            FROM {view}),
        joined AS (
            SELECT pid, owner AS mark_id,
                string_agg(message[strpos(message, '*') + 1:], '' ORDER BY start_time) AS fragments
            FROM marks WHERE owner NOT NULL GROUP BY ALL)
        SELECT pid, tid, NULL::VARCHAR AS name, {epoch_ns.format("start_time")} AS start_ns,
            CASE WHEN end_time > 0 THEN {epoch_ns.format("end_time")} - start_ns END AS duration_ns,
            as_json(CASE WHEN event_type = 'start/end' AND fragments NOT NULL THEN fragments
                ELSE concat(message, fragments) END) AS args
        FROM marks LEFT JOIN joined USING (pid, mark_id) WHERE owner IS NULL)"""


def _clock_facts(file: File) -> dict[str, str]:
    """The keys and plain values of the three small files beside the database."""
    text = "\n".join(path.read_text(errors="replace") for path in clock_files(file).values())
    return dict(re.findall(r'(\w+)"?\s*:\s*"?([\w.-]+)', text))


def _epoch_ns(file: File, facts: dict[str, str]) -> str:
    """SQL with a place for a column of counter ticks or, with no frequency, of monotonic ns."""
    try:
        offset_ns = int(facts["collectionTimeBegin"]) * 1000 - int(facts["clockMonotonicRaw"])
        if not (megahertz := Fraction(facts.get("Frequency", 0))):
            return f"({{}} + {offset_ns})"
        offset_ns += int(facts["clock_monotonic_raw"])
        ticks = f"({{}} - {int(facts['cntvct'])})"
        return f"(({ticks} * {float(1000 / megahertz)}::DOUBLE)::BIGINT + {offset_ns})"
    except (KeyError, ValueError):
        raise InputError(
            f"{file.path} has no clock. Keep it in its PROF_ folder, with {', '.join(CLOCK_FILES)}."
        ) from None
