"""Input files: what they start with, and their bytes, inflated if need be."""

import codecs
import hashlib
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from inferprof.errors import InputError

HEAD_BYTES = 128 * 2**10
BLOCK_BYTES = 2**20
MAX_EXPANSION = 400
"""Real traces shrink 10 to 40 times; a file of one repeated byte, 1,000 times."""
_LEAST_FILL_BYTES = BLOCK_BYTES // 4
"""A gzip file may have a member for each event, and one event shows no place to cut."""
_ALWAYS_ALLOWED_BYTES = 256 * 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 16 + isal_zlib.MAX_WBITS

_USUAL_GZIP_RATIO = 15

Advance = Callable[[int], None]
"""Told how many more bytes of input have been read."""
Fill = Callable[[bytearray, int], int]
"""Puts the next block at a place in a buffer, and gives its size: 0 when there is none."""


class File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = False
        """Whether the gzip stream was cut or corrupt; known once `blocks` has ended."""

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def gzipped(self) -> bool:
        with self.path.open("rb") as raw:
            return raw.read(2) == _GZIP_MAGIC

    @cached_property
    def head(self) -> bytes:
        """The start of the content, by which formats are recognised."""
        start = bytearray()
        with closing(self.blocks(size=HEAD_BYTES)) as blocks:
            for block in blocks:  # A gzip file of several members has a block for each.
                start += block
                if len(start) >= HEAD_BYTES:
                    break
        return bytes(start[:HEAD_BYTES]).removeprefix(codecs.BOM_UTF8)

    @property
    def likely_bytes(self) -> int:
        """Its size once it is unpacked, as far as that can be told without reading it."""
        return self.size * (_USUAL_GZIP_RATIO if self.gzipped else 1)

    def identity(self) -> tuple[object, ...]:
        """Changes whenever the content may have."""
        status = self.path.stat()
        times = (status.st_mtime_ns, status.st_ctime_ns)
        return (str(self.path), status.st_size, *times, hashlib.sha256(self.head).hexdigest())

    def blocks(
        self, advance: Advance = lambda _: None, size: int = BLOCK_BYTES
    ) -> Generator[bytes, None, None]:
        """The content in blocks of at most `size`, up to any damage in its gzip stream."""
        with self.path.open("rb") as raw:
            chunks = _chunks(raw, size, advance)
            total_bytes = 0
            for block in self._inflate(chunks, size) if self.gzipped else chunks:
                check_expansion(self, total_bytes := total_bytes + len(block), raw.tell())
                yield block

    @contextmanager
    def filling(self, advance: Advance) -> Iterator[Fill]:
        """The same content. A plain file's goes straight to where it is wanted, without a copy."""

        def copy(buffer: bytearray, at: int) -> int:
            end = at
            for block in blocks:
                buffer[end : end + len(block)] = block
                if (end := end + len(block)) - at >= _LEAST_FILL_BYTES:
                    break
            return end - at

        def read(buffer: bytearray, at: int) -> int:
            buffer += bytes(max(at + BLOCK_BYTES - len(buffer), 0))
            advance(size := raw.readinto(memoryview(buffer)[at : at + BLOCK_BYTES]))
            return size

        with closing(self.blocks(advance)) as blocks, self.path.open("rb") as raw:
            yield copy if self.gzipped else read

    def _inflate(self, chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
        # Unlike the gzip module, a decompress object gives up all that precedes a cut.
        inflater = isal_zlib.decompressobj(_GZIP_WINDOW)
        try:
            for chunk in chunks:
                # Zeros may pad a member, as on a tape.
                while chunk := chunk.lstrip(b"\0") if inflater.eof else chunk:
                    if inflater.eof:
                        inflater = isal_zlib.decompressobj(_GZIP_WINDOW)
                    if block := inflater.decompress(chunk, size):
                        yield block
                    chunk = inflater.unconsumed_tail or inflater.unused_data
            yield inflater.flush()
            self.damaged = not inflater.eof
        except isal_zlib.error:  # type: ignore[misc]  # its stubs call the class an instance
            self.damaged = True

    def plain_path(self, scratch: Path) -> Path:
        """The content as a file that is not gzipped, for libraries that need a path in UTF-8."""
        if not self.gzipped and str(self.path).isprintable():
            return self.path
        copy = scratch / f"inflated-{id(self)}"
        with copy.open("wb") as out:
            out.writelines(self.blocks())
        return copy


def check_expansion(file: File, unpacked_bytes: int, packed_bytes: int | None = None) -> None:
    if unpacked_bytes > max(MAX_EXPANSION * (packed_bytes or file.size), _ALWAYS_ALLOWED_BYTES):
        raise InputError(
            f"{file.path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it really is a profile, unpack it yourself."
        )


def _chunks(raw: BinaryIO, size: int, advance: Advance) -> Iterator[bytes]:
    while chunk := raw.read(size):
        advance(len(chunk))
        yield chunk


def files_under(paths: Sequence[Path]) -> list[File]:
    """Every regular file in or under `paths`, once, in a fixed order."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        absolute = Path(os.path.normpath(path.absolute()))
        for file in _walk(absolute, set()) if path.is_dir() else [absolute]:
            if file.is_file():
                found.setdefault(file.resolve(), file)
    return [File(path) for path in sorted(found.values())]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for child in folder.iterdir():
        if not child.name.startswith("."):
            yield from _walk(child, seen) if child.is_dir() else [child]
