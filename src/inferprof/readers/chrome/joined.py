"""Finds where a second trace begins in a file. Its events have another rank, or another clock."""

import json
import re
from contextlib import suppress
from itertools import islice

import msgspec

from inferprof.readers.chrome.cutter import Cutter
from inferprof.readers.chrome.segments import EVENTS_KEY
from inferprof.readers.files import HEAD_BYTES

_END_BEFORE_ANOTHER = re.compile(rb'(?:\A\]|\})(?=\s*(?:\xef\xbb\xbf)?(?:\[|\{\s*"))')
_AFTER_A_KEY = re.compile(rb'"\s*:\s*\Z')
_KEYS_TRIED, _BRACES_TRIED, _INDENT_BYTES = 4, 1000, 256


def start_of_another(text: bytes, cutter: Cutter) -> int | None:
    """In `text`, which the cutter has been through."""
    after = cutter.after_array or b""
    events_end = len(text) - len(after)
    # If the first was cut short, the second lies among what was taken for its events.
    keys = EVENTS_KEY.finditer(text, 0 if cutter.lost or cutter.repaired else events_end)
    braces = (_opening_brace(text, key) for key in islice(keys, _KEYS_TRIED))
    starts = [brace for brace in braces if brace is not None and not _is_a_value(text, brace)]
    if (end := _END_BEFORE_ANOTHER.search(after)) and after.find(b'"ph"', end.end()) >= 0:
        starts.append(events_end + end.end())
    return min(starts, default=None)


def _opening_brace(text: bytes, key: re.Match[bytes]) -> int | None:
    """Of the object that has this key. Where that is damaged, its braces are counted."""
    brace, depth, unclosed = key.start(), 0, None
    for _ in range(_BRACES_TRIED):
        end = brace
        if (brace := text.rfind(b"{", max(key.start() - HEAD_BYTES, 0), end)) < 0:
            break
        with suppress(msgspec.DecodeError, RecursionError):
            msgspec.json.decode(text[brace : key.end()] + b"]}", type=msgspec.Raw)
            return brace
        depth += text.count(b"}", brace, end) - 1
        if depth < 0 and unclosed is None:
            unclosed = brace
    return unclosed


def _is_a_value(text: bytes, brace: int) -> bool:
    """A cut may also fall after a key, but then the object that has that key never goes on."""
    if _AFTER_A_KEY.search(text, max(brace - _INDENT_BYTES, 0), brace):
        with suppress(ValueError, RecursionError):
            rest = text[brace:].decode(errors="replace")
            _, end = json.JSONDecoder(strict=False).raw_decode(rest)
            return rest[end:].lstrip().startswith((",", "}"))
    return False
