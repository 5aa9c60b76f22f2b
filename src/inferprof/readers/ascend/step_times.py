"""Reads step_trace_time.csv, the vendor's totals, for a rank whose kernels are not at hand."""

from inferprof.errors import InputError
from inferprof.readers.ascend import describe_rank
from inferprof.readers.ascend.header import has_step_times
from inferprof.readers.base import Part, Source
from inferprof.readers.csv_files import has_figures, is_summary, whole_records
from inferprof.text.delimited import decimal_mark, parse_number

_MICROSECONDS = {
    "compute_ns": "computing",
    "communication_ns": "communication",
    "exposed_communication_ns": "communicationnotoverlapped",
    "idle_ns": "free",
    "bubble_ns": "bubble",
}


def read(source: Source, part: Part) -> None:
    part.format = "Ascend step times"
    rank, level = describe_rank(source, part)
    file, expected = source.files[0], "Computing, Communication and Free"
    path = file.plain_path(part.scratch)
    header, records = whole_records(file, path, part, has_step_times, expected)
    rows = (record.cells for record in records if not is_summary(record.cells[0]))
    cells = [dict(zip(header.keys, row, strict=True)) for row in rows if has_figures(row)]
    mark = decimal_mark(row.get(key, "") for row in cells for key in _MICROSECONDS.values())

    def number(cell: str, scale: int = 1) -> int | None:
        if cell.strip().lower() in ("", "n/a"):
            return None
        plain = cell.replace(".", "").replace(",", ".") if mark == "," else cell.replace(",", "")
        try:
            return round(parse_number(plain) * scale)
        except (ValueError, OverflowError):
            raise InputError(f"{source.path}: '{cell[:40]}' is no number.") from None

    devices = set()
    for row in cells:
        times = {name: number(row.get(key, ""), 1000) for name, key in _MICROSECONDS.items()}
        parts = [times[name] for name in ("compute_ns", "exposed_communication_ns", "idle_ns")]
        span_ns = None if None in parts else sum(filter(None, parts))
        device, step = number(row.get("deviceid", "")), number(row.get("step", ""))
        part.add("reported_times", rank=rank, device=device, step=step, span_ns=span_ns, **times)
        devices.add(device)
    if not devices:
        raise InputError(f"{source.path} holds no steps, or is cut short within its first.")
    for device in devices:
        part.add("devices", rank=rank, device=device, platform="ascend", level=level)
    message = "A rank has only step_trace_time.csv, so it has the vendor's totals and no kernels."
    part.note("reported_times_only", message, 1)
    part.advance(file.size)
