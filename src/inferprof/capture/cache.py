"""Folders of Parquet files that appear whole or not at all. A damaged one is built again."""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache as memoised
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb

import inferprof
from inferprof.capture.checksums import checksums_of, damaged
from inferprof.errors import DamagedCacheError, InputError
from inferprof.system.paths import cache_folder

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
PACKAGE = Path(__file__).parents[1]
_CODE_SUFFIXES = (".py", ".sql", ".toml", ".html")
LARGE_BYTES = 2**24
"""Less than this is checked in a few milliseconds."""
REMEDY = "Open the capture again, or repeat the command, and it is imported anew."


class UnwritableError(InputError):
    """The cache is at fault, not an input."""


@dataclass(frozen=True)
class Entry:
    """Stored tables. Their files may belong to other entries."""

    files: Mapping[str, list[Path]]
    facts: Mapping[str, Any]
    """What the builder wanted to keep beside the tables; plain JSON."""
    checksums: Mapping[Path, int] = field(default_factory=dict)
    """The cache adds them when it stores the entry."""


def key_of(identity: Iterable[object]) -> str:
    return hashlib.sha256(ascii([FORMAT_VERSION, *identity]).encode()).hexdigest()[:32]


@memoised
def code_version() -> str:
    """Cached tables are stale after any change to the package, or to the store that wrote them."""
    digest = hashlib.sha256(f"{inferprof.__version__} {duckdb.__version__}".encode())
    for folder, subfolders, names in os.walk(PACKAGE):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(_CODE_SUFFIXES)):
            with io.FileIO(f"{folder}/{name}") as file:  # Every command does this; Path is slow.
                digest.update(file.readall())
    return digest.hexdigest()


def entries_folder() -> Path:
    return cache_folder().resolve() / "entries"


def folder_of(key: str) -> Path:
    return entries_folder() / key


def find(key: str) -> Entry | None:
    """The entry, if it is there and none of its files is missing or damaged."""
    return _find(folder_of(key))


def find_to_query(key: str) -> Entry | None:
    """As `find`, but large tables are left to `require_intact`, as many commands read none."""
    if entry := _listed(folder_of(key)):
        small = (each for each in entry.files.values() if _bytes_of(each) < LARGE_BYTES)
        return None if damaged(entry.checksums, [*chain(*small)]) else entry
    return None


def require_intact(entry: Entry, table: str) -> None:
    """Other queries may be reading the entry, so it is not built again here."""
    for path in damaged(entry.checksums, entry.files.get(table, [])):
        if not matches_manifest(path):
            path.unlink(missing_ok=True)
            raise DamagedCacheError(f"The cached table of {table} is damaged or gone. {REMEDY}")


def matches_manifest(path: Path) -> bool | None:
    """The one on disk now: another process may have built the same rows in other bytes.

    None if there is none.
    """
    entry = _listed(path.parent)
    return not damaged(entry.checksums, [path]) if entry and path in entry.checksums else None


def _find(folder: Path) -> Entry | None:
    entry = _listed(folder)
    return None if not entry or damaged(entry.checksums, [*entry.checksums]) else entry


def _bytes_of(paths: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def _listed(folder: Path) -> Entry | None:
    """What the manifest says, if it is sound and all its files are there."""
    base = folder.parent
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        listed = manifest["checksums"]
        checksums = {base / name: checksum for name, checksum in listed.items()}
        if manifest.pop("seal") != key_of([manifest]) or not all(map(Path.is_file, checksums)):
            return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    with suppress(OSError):  # dates of use decide what goes first when the cache is full
        for name in {folder.name, *(name.partition("/")[0] for name in listed)}:
            os.utime(base / name)
    files = {table: [base / name for name in names] for table, names in manifest["files"].items()}
    return Entry(files, manifest["facts"], checksums)


def obtain(key: str, build: Callable[[Path], Entry], entries: Path | None = None) -> Entry:
    """Find the entry or else build it in the empty folder given, while other processes wait."""
    folder = (entries or entries_folder()) / key
    if entry := _find(folder):
        return entry
    from filelock import FileLock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock")).acquire()
    except OSError as error:
        raise UnwritableError(
            f"Cannot write the cache in {folder.parent}: {error.strerror}. "
            "Name another folder in INFERPROF_CACHE."
        ) from error
    with lock:
        return _find(folder) or _build(folder, build)


def _build(folder: Path, build: Callable[[Path], Entry]) -> Entry:
    # Without a manifest a folder is nothing, so what a killed import left can simply go.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        entry = build(folder)
        paths = list(chain(*entry.files.values()))
        entry = replace(entry, checksums=dict(zip(paths, checksums_of(paths), strict=True)))
        _publish(folder, entry)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return entry


def _publish(folder: Path, entry: Entry) -> None:
    base = folder.parent
    files = {
        table: [path.relative_to(base).as_posix() for path in paths]
        for table, paths in entry.files.items()
    }
    checksums = {path.relative_to(base).as_posix(): each for path, each in entry.checksums.items()}
    # As it will be read back, so that the seal fits.
    manifest = json.loads(
        json.dumps({"files": files, "checksums": checksums, "facts": entry.facts})
    )
    draft = folder / f"{MANIFEST}.draft"
    draft.write_text(json.dumps(manifest | {"seal": key_of([manifest])}))
    draft.replace(folder / MANIFEST)
