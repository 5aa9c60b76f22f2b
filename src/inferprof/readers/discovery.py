"""Which of the files under some paths are profiles, and of what format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inferprof.errors import InputError
from inferprof.readers import ascend, chrome, metrics, nsight, requests, rocprof, service
from inferprof.readers.archives import is_archive, is_workbook, unpack
from inferprof.readers.base import Find, Source
from inferprof.readers.files import File, files_under

# The more particular formats come first: `chrome` takes every trace that is left.
READERS: tuple[Find, ...] = (
    metrics.find,
    ascend.find,
    nsight.find,
    rocprof.find,
    service.find,
    requests.find,
    chrome.find,
)

_NAMED_LIKE_A_PROFILE = re.compile(
    r"trace\.json|trace_view|kernel_details|op_summary|_profiler(_\d+)?\.db$|\.sqlite$", re.I
)
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Discovery:
    sources: list[Source]
    problems: list[str]
    """For each file or folder that should have been a profile, why it is not."""
    archives: list[File]
    """Those that were unpacked."""


def discover(paths: Sequence[Path]) -> Discovery:
    """Raises InputError if there is nothing to read.

    An archive is opened if it is named, or if it lies in a folder that has no other profile.
    """
    files, problems = _readable(files_under(paths))
    named = {path.resolve() for path in paths}
    sources, rest = _recognise(files)
    if packed := [f for f in rest if is_archive(f) and (not sources or f.path.resolve() in named)]:
        files = [file for file in files if file not in packed] + _unpacked(packed, problems)
        sources, rest = _recognise(files)
    problems += [f"{folder} {why}" for folder, why in ascend.still_raw(rest, sources)]
    problems += [
        f"{file.path} {_why_unusable(file)}"
        for file in rest
        if file.path.resolve() in named
        or _NAMED_LIKE_A_PROFILE.search(file.name)
        or nsight.is_report(file)
        or is_archive(file)
    ]
    if sources:
        return Discovery(sources, problems, packed)
    if not problems:
        problems = [f"{file.path} {why}" for file in rest if (why := _wrong_encoding(file))]
    nothing = f"No profile in {', '.join(map(str, paths))}, {_contents(files)}."
    raise InputError(problems[0] if problems else nothing)


def _recognise(files: list[File]) -> tuple[list[Source], list[File]]:
    """The sources, and the files that belong to none."""
    sources: list[Source] = []
    for find in READERS:
        found = find(files)
        sources += found
        taken = {f.path for each in found for f in (*each.files, *each.companions, *each.covers)}
        files = [file for file in files if file.path not in taken]
    return sources, files


def _unpacked(packed: Sequence[File], problems: list[str]) -> list[File]:
    files = []
    for archive in packed:
        folder, damage = unpack(archive)
        files += files_under([folder])
        problems += [f"{archive.path} {damage}"] if damage else []
    return files


def _readable(files: Sequence[File]) -> tuple[list[File], list[str]]:
    readable, problems = [], []
    for file in files:
        try:
            _ = file.head
            readable.append(file)
        except OSError as error:
            problems.append(f"{file.path} cannot be read: {error.strerror}.")
    return readable, problems


def _wrong_encoding(file: File) -> str | None:
    if is_workbook(file):
        return "is an Excel workbook (xlsx). Save its sheet as 'CSV UTF-8'."
    if re.match(rb"\xff\xfe|\xfe\xff|([ -~]\0){8}|(\0[ -~]){8}", file.head):
        return "is UTF-16 text. Save it as UTF-8."
    return None


def _why_unusable(file: File) -> str:
    if nsight.is_report(file):
        return "is a raw Nsight report. Export it: nsys export --type sqlite FILE"
    if not file.head:
        return "is a damaged gzip file." if file.size else "is empty."
    if is_archive(file):
        return "is an archive within an archive, or beside other profiles. Name it to have it read."
    return _wrong_encoding(file) or (
        "is not a profile that inferprof knows: it is no Chrome trace, no table with kernel names, "
        "start times and durations, no profiler's export, no benchmark's result and no metrics."
    )


def _contents(files: Sequence[File]) -> str:
    if not files:
        return "which holds no files"
    names = ", ".join(shown := list(dict.fromkeys(file.name for file in files))[:_NAMES_SHOWN])
    more = len(files) - len(shown)
    return f"which holds {names}" + (f" and {more:,} more files" if more > 0 else "")
