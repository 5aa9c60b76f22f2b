"""Python values in the cache. Their large arrays are mapped, as fresh memory is slow to fill."""

import mmap
import pickle
from pathlib import Path
from typing import Any

_LEAST_MAPPED_BYTES = 2**16
_ALIGNMENT = 64


def write_pickle(path: Path, value: object) -> None:
    arrays: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if not (is_small := buffer.raw().nbytes < _LEAST_MAPPED_BYTES):
            arrays.append(buffer.raw())
        return is_small

    rest = pickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffer_callback=stays_inside)
    parts = [*arrays, memoryview(rest)]
    with path.open("wb") as file:
        pickle.dump([part.nbytes for part in parts], file)
        for part in parts:
            file.seek(_aligned(file.tell()))
            file.write(part)


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        sizes, end = pickle.load(file), file.tell()
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    parts = []
    for size in sizes:
        start = _aligned(end)
        parts.append(whole[start : (end := start + size)])
    return pickle.loads(parts.pop(), buffers=parts)


def _aligned(place: int) -> int:
    return place + -place % _ALIGNMENT
