"""Input that is held in memory whole, and so has a limit on its size."""

import codecs
from pathlib import Path
from typing import BinaryIO

from inferprof.errors import InputError


def read_at_most(path: Path, most_bytes: int) -> bytes:
    with path.open("rb") as file:
        return read_stream(file, most_bytes, str(path))


def read_lines_at_most(path: Path, most_bytes: int) -> list[str]:
    """UTF-8, each line with the ending that it has in the file."""
    lines = read_at_most(path, most_bytes).removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    return [line.decode() for line in lines]


def read_stream(stream: BinaryIO, most_bytes: int, name: str) -> bytes:
    """It counts what it reads, since a pipe has no size to ask for."""
    content = stream.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InputError(f"{name} is too large: it is over the limit of {most_bytes:,} bytes.")
    return content
