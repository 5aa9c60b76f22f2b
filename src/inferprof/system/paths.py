"""Where inferprof keeps what it can build again, and how it writes the user's files."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import platformdirs

from inferprof.errors import InputError

# A name may have 255 bytes, and a character takes up to 4.
_NAME_KEPT = 56

inputs: ContextVar[frozenset[Path]] = ContextVar("inputs")
"""The files that the running command has read, which it must not replace."""


def cache_folder() -> Path:
    """`INFERPROF_CACHE`, or else the user's cache folder."""
    named = os.environ.get("INFERPROF_CACHE")
    return Path(named).expanduser() if named else platformdirs.user_cache_path("inferprof")


@contextmanager
def replacing(path: Path, may_be: str | None = None) -> Iterator[Path]:
    """A temporary name that becomes `path` if the block ends well. Errors name `path`.

    It is none of the `inputs`, unless that is the one it `may_be`.
    """
    target = path.resolve()
    if not (may_be and target == Path(may_be).resolve()):
        require_none_of(inputs.get(()), path)
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.exists() and not path.is_file():  # a pipe, or /dev/null, must stay what it is
        yield path
        return
    partial = target.with_name(f".{target.name[:_NAME_KEPT]}.{os.urandom(4).hex()}.partial")
    try:
        if existed := target.exists():
            partial.touch(mode=0o600)  # nobody else may read it before it has the old file's mode
        yield partial
        if existed:
            _copy_rights(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.strerror and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        if partial.exists():
            partial.unlink()


def require_none_of(resolved_inputs: Iterable[Path], output: Path) -> None:
    if output.resolve() in resolved_inputs:
        raise InputError(f"{output} is one of the inputs. Name another output file.")


def _copy_rights(old: Path, new: Path) -> None:
    found = old.stat()
    # A user may keep a group of theirs, and only root can keep another's file theirs.
    for owners in ((-1, found.st_gid), (found.st_uid, -1)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(new, *owners)
    shutil.copymode(old, new)


def protect(paths: Iterable[Path]) -> None:
    """Add to the running command's `inputs`."""
    inputs.set(inputs.get(frozenset()) | {path.resolve() for path in paths})
