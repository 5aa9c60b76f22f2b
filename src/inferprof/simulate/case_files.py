"""A CSV file with a case in each row, and perhaps what was measured."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from inferprof.errors import InputError
from inferprof.limits.dtypes import BITS
from inferprof.limits.matmul.cases import MAX_FILE_BYTES, Cases
from inferprof.simulate import server_columns
from inferprof.simulate.case import Case
from inferprof.simulate.deployment import Catalogue
from inferprof.text.delimited import (
    BLANKS,
    Record,
    column_key,
    find_header,
    parse_number,
    read_records,
)

MEASURED = ("ttft_ms", "tpot_ms")
_TYPES = {each.name: each.type for each in fields(Case)}
_TEXTS = {name for name, kind in _TYPES.items() if kind == str | None} | {*server_columns.WORDS}
_WHOLE = {name for name, kind in _TYPES.items() if kind in (int, int | None)}
_WHOLE |= {*server_columns.COUNTS}
_SERVERS = (*server_columns.COUNTS, *server_columns.SHARES, *server_columns.WORDS)
_PARALLEL = {"tp": "tensor", "dp": "data", "ep": "expert", "pp": "pipeline"}
# Left unread, a column under a server's own name would silently give the default.
_ALIASES = {
    **{f"{name}_size": name for name in _PARALLEL},
    **{f"{kind}_parallel{end}": name for name, kind in _PARALLEL.items() for end in ("", "_size")},
    "max_num_seqs": "max_batch_size",
    "max_num_batched_tokens": "max_step_tokens",
    "kv_cache_dtype": "kv_dtype",
    "weight_dtype": "precision",
}
_BY_KEY = {
    column_key(name): _ALIASES.get(name, name)
    for name in (*_TYPES, *MEASURED, *_ALIASES, *_SERVERS)
}
_TELLING = {"model", "chip", "tp", "concurrency", "rate", "inputlen", "outputlen"}
_NEEDED = ("model", "chip", "input_len", "output_len")
_HEAD_CHARACTERS = 2**16


def _is_header(keys: set[str]) -> bool:
    return len(keys & _TELLING) >= 2


def is_runs_file(path: Path) -> bool:
    """As opposed to timed matmuls or a profile. Only the start of the file is read."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = find_header(file.read(_HEAD_CHARACTERS).splitlines(), _is_header)
    return header is not None and not {"inputlen", "concurrency"}.isdisjoint(header.keys)


def read_case_file(path: Path, given: Mapping[str, Any]) -> Cases:
    """`given` has the options that stand in for columns which the file lacks."""
    try:
        expected = "model, chip, input_len and output_len"
        header, records = read_records(path, _is_header, expected, MAX_FILE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    lines = (header.titles, *(record.cells for record in records))
    width = max(at for cells in lines for at, cell in enumerate(cells, start=1) if cell)
    columns = tuple(
        _BY_KEY.get(column_key(title), title or f"column_{number}")
        for number, title in enumerate(header.titles[:width], start=1)
    )
    known = {*columns, *given}
    wanted = (*_NEEDED, "rate" if "rate" in known else "concurrency")
    if missing := [name for name in wanted if name not in known]:
        raise InputError(f"{path}, line {header.line}: add the column {' and '.join(missing)}.")
    name, count = Counter(columns).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path}, line {header.line}: the column {name} is there twice.")
    if not records:
        raise InputError(f"{path} has no rows under its header.")
    return Cases(path, columns, [Record(each.line, each.cells[:width]) for each in records])


def parse_case(cells: Mapping[str, str], given: Mapping[str, Any], catalogue: Catalogue) -> Case:
    """Measured columns are not read."""
    own = {name: _value(name, cells.get(name, "")) for name in _TYPES}
    # Spreadsheets write 0 for a pool that is not there.
    absent = (name for name, value in own.items() if value == 0 and name.startswith("prefill_"))
    own |= dict.fromkeys(absent)
    theirs = {name: _value(name, cells.get(name, "")) for name in _SERVERS}
    values = server_columns.translated(_filled(theirs), _filled(own), given)
    if empty := [name for name in _NEEDED if name not in values]:
        raise InputError(f"{empty[0]} is empty.")
    case, method = Case(**values), theirs["quantization"] or ""
    if method.casefold() in server_columns.CHECKPOINT_FORMATS and not own["precision"]:
        stored = catalogue.own_precision(case.model or "")
        if stored and BITS[stored] <= 8:
            return replace(case, precision=None)
        if stored and not case.precision:
            raise InputError(
                f"quantization is {method}, but the model's configuration is of a {stored} "
                "checkpoint. Add the column precision."
            )
    return case


def _filled(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def parse_measured_ms(cells: Mapping[str, str], name: str) -> float | None:
    value: float | None = _value(name, cells.get(name, ""))
    if value is not None and not 1e-3 <= value <= 1e9:
        raise InputError(f"{name} is {value:g}; it must be from 0.001 to 1e9.")
    return value


def typed_cell(name: str, cell: str) -> Any:
    """A known column's value, or else the text as it is."""
    try:
        value = _value(name, cell)
    except InputError:
        return cell
    return cell if isinstance(value, float) and not abs(value) < 2**53 else value


def is_known(column: str) -> bool:
    return column in _BY_KEY.values()


def _value(name: str, cell: str) -> Any:
    if cell.casefold() in BLANKS:
        return None
    if name in _TEXTS:
        return cell
    try:
        percent = cell.endswith("%")
        number = parse_number(cell.removesuffix("%"), whole=name in _WHOLE) / (
            100 if percent else 1
        )
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None
    if name not in _WHOLE:
        return number
    if not number.is_integer() or abs(number) > 2**53:
        raise InputError(f"{name} is {cell[:40]}; it must be a whole number.")
    return int(number)
