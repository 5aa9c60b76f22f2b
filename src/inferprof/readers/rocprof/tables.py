"""Reads rocprofv3's kernel_trace.csv, and the tables of the same process beside it."""

import re
from collections.abc import Callable, Iterator

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.csv_files import whole_records
from inferprof.readers.files import File
from inferprof.readers.rocprof import has_kernel_columns, records
from inferprof.readers.rocprof.records import Event, Gpu

_Cells = dict[str, str]
_WHOLE = re.compile(
    r"(?i)(?:agent )?(\d{1,18}|\d{1,3}(?:[,. '\u00a0\u202f]\d{3}){1,5})(?:[.,]00?)?"
)
_GRID = ("grid", "workgroup")
_ROUNDED = re.compile(r"\d[.,]?\d*[eE]\+?\d+")


def read(source: Source, part: Part) -> None:
    part.format = "rocprofv3 tables"

    def beside(kind: str, column: str) -> Iterator[_Cells]:
        for file in source.companions:
            if kind in file.name and file.head.strip():
                yield from _rows(file, part, lambda keys: column in keys, f"a column {column}")

    agents = [row for row in beside("agent_info", "agenttype") if row["agenttype"] == "GPU"]
    devices = {
        _whole(row, "logicalnodeid" if "logicalnodeid" in row else "nodeid"): place
        for place, row in enumerate(agents)
    }
    gpus = {
        place: Gpu(chip=row.get("productname"), multiprocessors=_whole(row, "cucount"))
        for place, row in enumerate(agents)
    }

    def events() -> Iterator[Event]:
        for row in _rows(source.files[0], part, has_kernel_columns, "Kernel_Name and timestamps"):
            if row.get("kind", "KERNEL").upper()[:6] != "KERNEL":  # such as a row of totals
                continue
            if _ROUNDED.fullmatch(row["starttimestamp"]):
                raise InputError(
                    f"{source.path} has times that a spreadsheet rounded, such as "
                    f"{row['starttimestamp']}. Give the file as rocprofv3 wrote it."
                )
            agent = _whole(row, "agentid")
            sizes = ([_whole(row, f"{of}size{axis}") for axis in "xyz"] for of in _GRID)
            yield _event("kernel", row, "kernelname") | Event(
                device=devices.get(agent, agent),
                stream=_whole(row, "queueid"),
                blocks=records.blocks_of(*sizes),
            )
        for row in beside("memory_copy_trace", "direction"):
            ends = (_whole(row, "destinationagentid"), _whole(row, "sourceagentid"))
            agent = ends[row["direction"].endswith("TO_HOST")]
            yield _event("copy", row, "direction") | Event(device=devices.get(agent, agent))
        yield from (_event("api", row, "function") for row in beside("hip_api", "function"))
        yield from (_event("range", row, "function") for row in beside("marker_api", "function"))

    records.write(source, part, events(), gpus)


def _rows(
    file: File, part: Part, accepts: Callable[[set[str]], bool], expected: str
) -> Iterator[_Cells]:
    path = file.plain_path(part.scratch)
    records.check_size(file, path.stat().st_size)
    header, found = whole_records(file, path, part, accepts, expected)
    keys = header.keys
    part.advance(file.size)
    return (dict(zip(keys, record.cells, strict=True)) for record in found)


def _event(category: str, row: _Cells, name_key: str) -> Event:
    return Event(
        category=category,
        name=row[name_key] or None,
        start_ns=_whole(row, "starttimestamp"),
        end_ns=_whole(row, "endtimestamp"),
        correlation=_whole(row, "correlationid"),
        thread=_whole(row, "threadid"),
    )


def _whole(row: _Cells, key: str) -> int | None:
    found = _WHOLE.fullmatch(row.get(key, ""))
    return int(re.sub(r"\D", "", found[1])) if found else None
