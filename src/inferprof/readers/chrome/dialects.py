"""Decides from its events who wrote a Chrome trace."""

from pkgutil import resolve_name
from typing import Protocol

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.chrome import is_api_server
from inferprof.readers.chrome.scan import Trace, scan
from inferprof.readers.chrome.staging import expect


class Dialect(Protocol):
    """A module that knows one producer's events."""

    def wrote(self, trace: Trace) -> bool: ...

    def read_events(self, trace: Trace, source: Source, part: Part) -> None: ...


DIALECTS = ("chrome.recording", "chrome.exported", "ascend.trace", "gpu.kineto")


def read(source: Source, part: Part) -> None:
    expect(source.files)
    # They load while the scanner compiles.
    dialects: list[Dialect] = [resolve_name(f"inferprof.readers.{name}") for name in DIALECTS]
    trace = scan(source.files, part)
    for dialect in dialects:
        if dialect.wrote(trace):
            dialect.read_events(trace, source, part)
            return
    if is_api_server(source.path):
        part.format, part.host_only = "PyTorch trace", True
        return
    count = sum(map(len, trace.events.tables("ph")))
    raise InputError(
        f"{source.path} is a Chrome trace, but none of its {count:,} readable events is a kernel, "
        "an operator or a step. Record it again with CPU and device activities on."
    )
