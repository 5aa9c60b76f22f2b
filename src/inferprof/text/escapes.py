"""Keeps text from acting on a terminal."""

import re
from functools import partial

# Control characters and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of show."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_json(text: str) -> str:
    """The same JSON, with those characters as its escapes. Its line breaks lie between values."""
    escape = partial(_UNPRINTABLE.sub, lambda match: f"\\u{ord(match[0]):04x}")
    return "\n".join(map(escape, text.split("\n")))
