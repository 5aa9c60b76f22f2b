"""Worker processes."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from inferprof.startup import start_quickly

_SECONDS_BETWEEN_LOOKS = 0.2
# DuckDB's planner makes many small objects, and glibc keeps only 7 of each size at hand.
_MALLOC_FOR_PLANNING = "glibc.malloc.tcache_count=4000"


@contextmanager
def pool(workers: int) -> Iterator[Callable[..., Any]]:
    """Gives the function that submits a task."""
    # Unlike multiprocessing, loky does not run the user's script again in each worker.
    from loky import ProcessPoolExecutor

    tuned = {"GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", _MALLOC_FOR_PLANNING)}
    executor = ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(os.getpid(),), env=tuned
    )
    try:
        yield executor.submit
    finally:
        executor.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    start_quickly()
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers, which the system then gives to another."""
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)
