"""Single values as a person reads them."""

from typing import Any

from inferprof.text.escapes import printable

UNKNOWN = "-"


def percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"


def cell(column: str, value: Any) -> str:
    """A table cell. The column's name says what kind of number it holds."""
    if value is None:
        return UNKNOWN
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if column.endswith(("share", "efficiency", "mfu", "mbu")):
            return percent(value)
        return f"{value:,.1f}" if abs(value) >= 1000 else f"{value:.3f}"
    return printable(str(value))
