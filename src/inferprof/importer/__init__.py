"""From paths to a capture. Each source becomes a cached part; the parts are then joined."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import duckdb

from inferprof.capture import cache
from inferprof.capture.store import Capture
from inferprof.errors import InputError
from inferprof.importer.parts import Job
from inferprof.readers.discovery import discover
from inferprof.readers.files import Advance
from inferprof.system.databases import start_ahead
from inferprof.system.resources import Resources

__all__ = ["Advance", "Progress", "open_capture"]

Progress = Callable[[int], AbstractContextManager[Advance]]
"""Given the bytes to be read, shows progress for as long as its context lasts."""

_WORTH_STARTING_AHEAD_BYTES = 16 * 2**20
_NO_ROOM = re.compile("No space left|Disk quota exceeded|File too large|not enough space")


@contextmanager
def _silently(_total_bytes: int) -> Iterator[Advance]:
    yield lambda _: None


def open_capture(
    paths: Sequence[Path],
    progress: Progress = _silently,
    resources: Resources | None = None,
) -> Capture:
    found = discover(paths)
    jobs = [Job.of(source) for source in found.sources]
    key = cache.key_of(["capture", *(job.key for job in jobs), *found.problems])
    entry = cache.find_to_query(key) or _import(
        key, jobs, found.problems, resources or Resources(), progress
    )
    capture = Capture(entry, paths)
    capture.inputs += [file.path for source in found.sources for file in source.covers]
    capture.inputs += [archive.path for archive in found.archives]
    return capture


def _import(
    key: str, jobs: Sequence[Job], problems: Sequence[str], resources: Resources, progress: Progress
) -> cache.Entry:
    from inferprof.capture import upkeep
    from inferprof.importer.assembly import assemble
    from inferprof.importer.scheduling import read_all

    cap_bytes = upkeep.cap_bytes()

    def build(folder: Path) -> cache.Entry:
        if (size_bytes := sum(job.size_bytes for job in jobs)) >= _WORTH_STARTING_AHEAD_BYTES:
            start_ahead(3)  # to read, to assemble and to query, while the reader's libraries load
        with progress(size_bytes) as advance:
            parts, failures = read_all(jobs, resources, advance)
            return assemble(parts, [*failures, *problems], folder, resources.alone().database_mb)

    with _naming_the_cause():
        entry = cache.obtain(key, build)
    # The sources themselves are in the cache if they came out of an archive.
    in_use = {folder for job in jobs for folder in job.source.path.parents}
    upkeep.shrink(cap_bytes, in_use | set(map(cache.folder_of, (key, *(job.key for job in jobs)))))
    return entry


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    """For failures that are the machine's and no input's."""
    try:
        yield
    except BrokenExecutor:
        raise InputError(
            "A reading process was killed, perhaps for want of memory. Run the command again, "
            "with a lower --memory-limit; the files already read are kept."
        ) from None
    except (OSError, duckdb.IOException) as error:
        if not (cause := _NO_ROOM.search(str(error))):
            raise
        raise InputError(
            f"Cannot write the cache in {cache.entries_folder()}: {cause[0]}. "
            "Free some room, or name another folder in INFERPROF_CACHE."
        ) from error
