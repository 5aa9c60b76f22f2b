"""Prometheus text: saved answers of a server's `/metrics`, or what `watch` and `record` leave."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from inferprof.readers.base import Source
from inferprof.readers.files import File

FACTS_MARK = "# inferprof_metrics "
"""Begins a recording. JSON follows, with `version` and what is known of the server."""
TIME_MARK = "# scraped_ns "
CALL_MARK = "# call_ns "
"""Follows `TIME_MARK`, with how long the answer took. Readers that lack it see a comment."""
FORMAT_VERSION = 1

_KNOWN_SERIES = re.compile(
    rb"^((vllm:|sglang[:_]|llamacpp:|inferprof_)\w+|npu_cache_usage_perc|num_requests_running)"
    rb"(\{.*\})? +[-+.\dN]",
    re.MULTILINE,
)
_HAS_GAUGES = re.compile(r"engine-.*\.json|ms_service_.*\.db")


def find(files: Sequence[File]) -> list[Source]:
    """The saved answers of one folder are one series. A recording is a series by itself."""
    # A server's own recording has the same gauges for every step, and they must not count twice.
    own_gauges = any(_HAS_GAUGES.match(file.name) for file in files)
    read = f"{__name__}.saved:{'read_summary' if own_gauges else 'read'}"
    series: dict[Path, list[File]] = defaultdict(list)
    for file in files:
        if file.head.startswith(FACTS_MARK.encode()):
            series[file.path].append(file)
        elif not file.head.lstrip().startswith((b"{", b"[")) and _KNOWN_SERIES.search(file.head):
            series[file.path.parent].append(file)
    return [Source(read, tuple(each)) for each in series.values()]
