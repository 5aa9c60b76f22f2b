"""Sentences and small tables as lines of a given width."""

import textwrap
from collections.abc import Mapping, Sequence

from inferprof.output.terminal import aligned
from inferprof.output.text import UNKNOWN
from inferprof.text.escapes import printable


def wrapped(text: str, width: int, indent: str = "", hanging: int = 2) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=indent,
        subsequent_indent=indent + " " * hanging,
        break_on_hyphens=False,
    )


def indented(
    titles: Sequence[str], rows: Sequence[Sequence[str]], width: int, left: int = 1
) -> list[str]:
    return [f"  {line}" for line in aligned(titles, rows, width - 2, left) if line]


def known_columns(columns: Mapping[str, Sequence[str]], width: int, left: int = 1) -> list[str]:
    """A table without the columns in which nothing is known."""
    known = {title: cells for title, cells in columns.items() if set(cells) != {UNKNOWN}}
    left -= sum(title not in known for title in list(columns)[:left])
    return indented(list(known), list(zip(*known.values(), strict=True)), width, left)
