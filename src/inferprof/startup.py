"""For processes that are wholly ours: the command line's, and its workers'."""

import atexit
import gc
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_ALLOCATIONS_PER_COLLECTION = 200_000
_KEPT_BLOCK_BYTES = 31 * 2**20


class _PathFinderWithoutPandas(PathFinder):
    """To everything in this process, pandas is not installed."""

    @classmethod
    def find_spec(cls, fullname: str, *others: Any, **options: Any) -> ModuleSpec | None:
        return None if fullname == "pandas" else super().find_spec(fullname, *others, **options)


def start_quickly() -> None:
    # PyArrow imports pandas wherever it is installed, which takes a third of a second.
    sys.meta_path[:] = [
        _PathFinderWithoutPandas if finder is PathFinder else finder for finder in sys.meta_path
    ]
    # Loading NumPy would otherwise leave a thread spinning on every other core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")
    # Arrow's own allocator takes fresh huge pages, where the system's uses what NumPy has freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # glibc learns from the largest block freed how much to keep, and fresh pages are slow to touch.
    bytes(_KEPT_BLOCK_BYTES)
    # Imports make many objects and little garbage, and what is left at the end needs no sweeping.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
