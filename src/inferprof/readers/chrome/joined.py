"""Finds where a second trace begins in a file. Its events have another rank, or another clock."""

import codecs
import re

from inferprof.readers.chrome.cutter import Cutter

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_END_BEFORE_ANOTHER = re.compile(rb'(?:\A\]|\})(?=\s*(?:\xef\xbb\xbf)?(?:\[|\{\s*"))')


def start_of_another(text: bytes, cutter: Cutter, header: bytes) -> int | None:
    """In `text`, which the cutter has been through. `header` is the first trace's."""
    after = cutter.after_array or b""
    events_end = len(text) - len(after)
    if (end := _END_BEFORE_ANOTHER.search(after)) and after.find(b'"ph"', end.end()) >= 0:
        found = events_end + end.end()
    else:
        found = None
    # The first may have been cut short, and a profiler opens each trace with the same key.
    start = 0 if cutter.lost or cutter.repaired else events_end
    if key := _EVENTS_KEY.search(text, start, len(text) if found is None else found):
        opening = header.removeprefix(codecs.BOM_UTF8).lstrip().partition(b":")[0]
        opened = text.rfind(opening, start, key.end())
        return key.start() if opened < 0 else opened
    return found
