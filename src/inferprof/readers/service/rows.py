"""A row of a parsed table. Its titles are not always true, so sizes settle the units."""

import math
import re
from collections.abc import Mapping

from inferprof.errors import InputError
from inferprof.readers.csv_files import has_figures
from inferprof.text import delimited

_EMPTY = ("", "none", "<na>", "n/a", "nan", "null")
_UNITS_NS = {"ms": 10**6, "microsecond": 10**3, "": 10**6}
_START_UNITS_NS = {
    f"starttime{event}{unit}": scale
    for event in ("", "httpreq")
    for unit, scale in _UNITS_NS.items()
}
_MICROSECONDS = re.compile(r"\d:\d\d:\d\d[:.](\d{6})$")
_SMALLEST_EPOCH = 10**9
# As a spreadsheet saves a long number. Up to ten digits do not even tell the second.
_ROUNDED_EPOCH = re.compile(r"\d([.,]\d{0,9})?e\+?(09|1\d)", re.IGNORECASE)


class Cells:
    """A row's cells by column key, and where it stands, for messages."""

    def __init__(self, place: str, cells: Mapping[str, str], mark: str | None = ".") -> None:
        self._place = place
        self._cells = {key: cell for key, cell in cells.items() if cell.lower() not in _EMPTY}
        self._mark = mark

    @property
    def has_figures(self) -> bool:
        return has_figures(self._cells.values())

    def text(self, key: str) -> str | None:
        return self._cells.get(key)

    def number(self, key: str, *, whole: bool = False) -> float | None:
        if (cell := self.text(key)) is None:
            return None
        if self._mark == "," and not whole:
            cell = cell.replace(".", "").replace(",", ".")
        try:
            number = delimited.parse_number(cell, whole=whole)
            if not 0 <= number < 2**62:
                raise ValueError(f"'{cell}' is no time or count")
        except ValueError as error:
            raise InputError(f"{self._place}: {error}. Correct it, or parse again.") from None
        return number

    def duration_ns(self, stem: str) -> int | None:
        for unit, scale in _UNITS_NS.items():
            if (number := self.number(stem + unit)) is not None:
                return round(number * scale)
        return None

    @property
    def start_is_rounded(self) -> bool:
        return any(_ROUNDED_EPOCH.fullmatch(self.text(key) or "") for key in _START_UNITS_NS)

    def start_ns(self) -> int | None:
        """The date-time's zone is unknown, but it has microseconds that the number may lack."""
        key = next((key for key in _START_UNITS_NS if self.text(key)), None)
        if key is None or self.start_is_rounded or (time := self.number(key)) is None:
            return None
        if time < _SMALLEST_EPOCH:
            return round(time * _START_UNITS_NS[key])
        scale: int = 1000 ** max(0, round((18.2 - math.log10(time)) / 3))
        time_ns = int(time) * scale + round(time % 1 * scale)
        if fraction := _MICROSECONDS.search(self.text("startdatetime") or ""):
            within_ns = int(fraction[1]) * 1000
            return (time_ns - within_ns + 10**9 // 2) // 10**9 * 10**9 + within_ns
        return time_ns
