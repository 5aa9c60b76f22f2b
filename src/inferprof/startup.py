"""For processes that are wholly ours: the command line's, and its workers'."""

import atexit
import gc
import os
import sys
from importlib.abc import MetaPathFinder

_ALLOCATIONS_PER_COLLECTION = 200_000


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("inferprof's own processes do without pandas", name=name)


def start_quickly() -> None:
    # PyArrow imports pandas wherever it is installed, which takes a third of a second.
    sys.meta_path.insert(0, _NoPandas())
    # Loading NumPy would otherwise leave a thread spinning on every other core.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")
    # Imports make many objects and little garbage, and what is left at the end needs no sweeping.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
