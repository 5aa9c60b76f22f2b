"""Runs the same reading of each source here, on a pool of processes, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, as_completed
from contextlib import contextmanager
from typing import Any

from inferprof.capture import cache
from inferprof.errors import InputError
from inferprof.importer.parts import Job, read_part
from inferprof.readers.files import Advance
from inferprof.system import processes
from inferprof.system.resources import Allowance, Resources

# A pool takes about as long to start as this much input, or this many small files, to read.
_WORTH_A_POOL = (100 * 2**20, 8)
_CLUSTER_WAIT_SECONDS = 30


def read_all(
    jobs: Sequence[Job], resources: Resources, advance: Advance
) -> tuple[list[cache.Entry], list[str]]:
    """The parts, and why each source that gave none did not. Raises if there are no parts."""
    missing = [job for job in jobs if not cache.find(job.key)]
    advance(sum(job.size_bytes for job in jobs) - sum(job.size_bytes for job in missing))
    failures = _read(missing, resources, advance) if missing else {}
    for job in missing:
        if failures[job.key] == job.out_of_memory:  # as with an event of many megabytes
            failures[job.key] = read_part(job, resources.utmost())
    parts = [cache.find(job.key) for job in jobs if not failures.get(job.key)]
    messages = [message for job in jobs if (message := failures.get(job.key))]
    if None in parts:
        raise InputError(
            f"What was read is not in {cache.entries_folder()}. Workers must share that folder; "
            "or was the cache cleared meanwhile?"
        )
    if not parts:
        raise InputError(messages[0])
    return [part for part in parts if part], messages


def _read(jobs: Sequence[Job], resources: Resources, advance: Advance) -> dict[str, str | None]:
    if resources.scheduler:
        with _cluster(resources.scheduler) as submit:
            return _gather(submit, jobs, Allowance(resources.alone().database_mb), advance)
    largest_bytes = max(sum(file.likely_bytes for file in job.source.files) for job in jobs)
    workers = min(resources.pool_size(largest_bytes), len(jobs))
    enough_bytes, enough_files = _WORTH_A_POOL
    worthwhile = sum(job.size_bytes for job in jobs) >= enough_bytes or len(jobs) >= enough_files
    if workers > 1 and worthwhile:
        with processes.pool(workers) as submit:
            return _gather(submit, jobs, resources.shared(among=workers), advance)
    return {job.key: read_part(job, resources.alone(), advance) for job in jobs}


def _gather(
    submit: Callable[..., Any], jobs: Sequence[Job], allowance: Allowance, advance: Advance
) -> dict[str, str | None]:
    largest_first = sorted(jobs, key=lambda job: -job.size_bytes)
    futures = {submit(read_part, job, allowance): job for job in largest_first}
    failures = {}
    for future in as_completed(futures):
        failures[futures[future].key] = future.result()
        advance(futures[future].size_bytes)
    return failures


@contextmanager
def _cluster(address: str) -> Iterator[Callable[..., Any]]:
    """Dask gives a dead worker's tasks to another, which finds no manifest and starts afresh."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask: install inferprof with its extra [dask]."
        ) from None
    try:
        client = Client(address, timeout=_CLUSTER_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CLUSTER_WAIT_SECONDS)
        except TimeoutError:
            raise InputError(f"The Dask scheduler at {address} has no workers.") from None
        try:
            yield client.get_executor(pure=False).submit
        except CancelledError:
            raise InputError(
                f"The Dask scheduler at {address} went away, or cancelled the import. "
                "What was read so far is kept, so repeat the command."
            ) from None
