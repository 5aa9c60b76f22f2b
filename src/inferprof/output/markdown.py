"""Text and tables for a pull request or a bug report."""

import re
from collections.abc import Mapping, Sequence

from inferprof.output.text import UNKNOWN
from inferprof.text.escapes import printable

# An underscore within a word is no emphasis, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#@$]|(?<![^\W_])_|_(?![^\W_])")


def escaped(text: str) -> str:
    """Shown as it is written, whatever markup it holds."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def pipe_table(columns: Mapping[str, Sequence[str]], left: int = 1) -> str:
    """Without the columns in which nothing is known. The first `left` are aligned to the left."""
    known = {title: cells for title, cells in columns.items() if set(cells) != {UNKNOWN}}
    rule = ["---" if position < left else "---:" for position in range(len(known))]
    titles, *rows = (map(escaped, row) for row in (known, *zip(*known.values(), strict=True)))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, rule, *rows))
