"""Reads each source into a cache entry of its own, so that a rerun reads only what changed."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import duckdb

from inferprof.capture import cache
from inferprof.capture.database import SMALL_BYTES
from inferprof.capture.writer import storable
from inferprof.errors import InputError
from inferprof.importer.summary import summarise
from inferprof.readers.base import Part, Source
from inferprof.readers.files import Advance
from inferprof.system.resources import Allowance

# What absurd values in a file lead to; running out of memory or disk is not the file's fault.
_BAD_VALUES = (duckdb.DataError, duckdb.InvalidInputException)
# Any two of these can be subtracted in 64 bits. They reach from 1897 to 2116.
_POSSIBLE_TIMES_NS = range(-(2**61), 2**62)


@dataclass(frozen=True)
class Job:
    """A source to read, with all that another process needs to know."""

    source: Source
    key: str
    entries: Path
    code: str

    @classmethod
    def of(cls, source: Source) -> "Job":
        files = [file.identity() for file in (*source.files, *source.companions)]
        key = cache.key_of([cache.code_version(), source.read, len(source.files), *files])
        return cls(replace(source, covers=()), key, cache.entries_folder(), cache.code_version())

    @property
    def size_bytes(self) -> int:
        return sum(file.size for file in self.source.files)

    @property
    def out_of_memory(self) -> str:
        """What `read_part` returns if its allowance is too small."""
        return f"{self.source.path} needs more memory to import. Raise --memory-limit."


def read_part(job: Job, allowance: Allowance, advance: Advance = lambda _: None) -> str | None:
    """Put the part in the cache, or return why the source cannot be read."""
    if job.code != cache.code_version():
        raise InputError("A worker runs another version of inferprof. Install the same on all.")
    try:
        cache.obtain(job.key, partial(_read, job.source, allowance, advance), job.entries)
    except cache.UnwritableError:
        raise
    except InputError as error:
        return str(error)
    except duckdb.OutOfMemoryException:
        return job.out_of_memory
    return None


def _read(source: Source, allowance: Allowance, advance: Advance, folder: Path) -> cache.Entry:
    files = (*source.files, *source.companions)
    small = sum(file.likely_bytes for file in files) < SMALL_BYTES
    with Part(folder, advance, allowance.database_mb, allowance.threads, small=small) as part:
        try:
            resolve_name(source.read)(source, part)
            part.add("sources", path=storable(str(source.path)), format=part.format)
            part.flush()
            found = summarise(part)
        except _BAD_VALUES as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{source.path} has values that make no sense: {cause}") from error
    for time_ns in filter(
        None, (found["first_ns"], *(each["last_ns"] for each in found["devices"]))
    ):
        if time_ns not in _POSSIBLE_TIMES_NS:
            raise InputError(
                f"{source.path} has values that make no sense: a time of {time_ns} ns."
            )
    facts = {
        "path": storable(str(source.path)),
        "inputs": [str(file.path) for file in files],
        "ranks_recorded": part.ranks_recorded,
        "host_only": part.host_only,
        "layouts": {str(rank): shown for rank, shown in part.layouts.items()},
        **found,
    }
    return cache.Entry(part.files, facts)
