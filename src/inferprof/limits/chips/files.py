"""Chip files: the built-in ones, users' own, and the one that holds this CPU's measurement."""

import difflib
import hashlib
import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from inferprof.errors import InputError
from inferprof.limits.chips.chip import Chip
from inferprof.limits.chips.host import (
    HOST,
    cpu_model,
    measure_host,
    uncached_bytes,
    with_cached_reads,
)
from inferprof.system.paths import cache_folder, protect, replacing
from inferprof.system.resources import usable_cores
from inferprof.text.bounded import read_at_most

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20
# Less is read too soon to be timed.
_SMALLEST_READ_BYTES = 2**22
_DATA = Path(__file__).parent / "data"
FITTED_FILE = _DATA / "fitted" / "reach.toml"

_Document = dict[str, Any]
# These say which chip a file describes, so a chip that extends it does not take them over.
_IDENTITY = ("name", "description", "aliases", "device_names")
_NO_FIGURES = (*_IDENTITY, "sources")


def name_key(name: str) -> str:
    """`Ascend910B2`, `ascend-910b2` and `910B2` are one name."""
    return re.sub(r"[\W_]", "", name.casefold()).removeprefix("ascend")


@cache
def known_chips() -> tuple[Chip, ...]:
    """The built-in chips, without `host`."""
    documents: dict[str, _Document] = {}
    fitted = tomllib.loads(FITTED_FILE.read_text("utf-8"))
    for path in sorted(_DATA.glob("*.toml")):
        for name, document in tomllib.loads(path.read_text("utf-8")).items():
            base = documents[document.pop("extends")] if "extends" in document else {}
            documents[name] = _merge(_extend(base, document | {"name": name}), fitted.get(name, {}))
    return tuple(msgspec.convert(document, Chip) for document in documents.values())


def load_chip(name: str | Path) -> Chip:
    """A built-in chip by name, this CPU as `host`, or the chip in a TOML file."""
    if isinstance(name, str) and (chip := _named(name)):
        return chip
    path = Path(name)
    if path.suffix.lower() == ".toml" or path.is_file():
        protect([path])
        return read_chip(path)
    raise InputError(_unknown(str(name)))


def _named(name: str) -> Chip | None:
    key = name_key(name)
    if key == HOST:
        return host_chip()
    named = (chip for chip in known_chips() if key in map(name_key, (chip.name, *chip.aliases)))
    return next(named, None)


def host_chip(*, measure_again: bool = False) -> Chip:
    """This CPU: measured on first use, then read from the cache."""
    if measure_again:
        for path in _host_file().parent.glob("*.toml"):
            path.unlink(missing_ok=True)
    return _measured_once(_host_file(), measure_host)


def host_chip_for(weight_bytes: int) -> Chip:
    """This CPU, for a model whose weights may stay in its cache from one step to the next."""
    host = host_chip()
    total_bytes = max(2 ** (weight_bytes.bit_length() - 1), _SMALLEST_READ_BYTES)
    if total_bytes >= uncached_bytes(host.cache_mib):
        return host
    return _measured_once(
        _host_file(f"{total_bytes}"), lambda: with_cached_reads(host, total_bytes)
    )


def _measured_once(path: Path, measure: Callable[[], Chip]) -> Chip:
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    # Two measurements at once would each see half the machine.
    with FileLock(path.with_name("lock")):
        if not _is_current(path):
            text = chip_to_toml(measure()).encode()
            with replacing(path) as partial:
                partial.write_bytes(_seal_of(text) + b"\n" + text)
        return read_chip(path)


def host_is_measured() -> bool:
    return _is_current(_host_file())


def _is_current(path: Path) -> bool:
    """Not if it is damaged, or if it was measured in another way."""
    seal, _, text = (path.read_bytes() if path.exists() else b"").partition(b"\n")
    return seal == _seal_of(text)


def _seal_of(text: bytes) -> bytes:
    method = (Path(__file__).with_name(name).read_bytes() for name in ("host.py", "probes.py"))
    return b"# " + hashlib.sha256(b"".join((*method, text))).hexdigest().encode()


def _host_file(reading: str = "memory") -> Path:
    cpu = f"{name_key(cpu_model())[:100]}-{usable_cores()}"
    return cache_folder() / "chips" / cpu / f"{reading}.toml"


def _unknown(name: str) -> str:
    names = {name_key(chip.name): chip.name for chip in known_chips()}
    close = [names[key] for key in difflib.get_close_matches(name_key(name), names, n=4)]
    hint = f" Did you mean {' or '.join(sorted(close))}?" if close else ""
    return f"chip '{name}' is unknown.{hint} `inferprof chips` lists them; or give a TOML file."


def read_chip(path: Path) -> Chip:
    try:
        text = read_at_most(path, MAX_FILE_BYTES).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the chip file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return chip_from_toml(text, path)


def chip_from_toml(text: str, origin: str | Path) -> Chip:
    """`origin` says in messages where the text is from, and names a chip that has no name."""
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not TOML: {error}.") from None
    version = document.pop("version", None)
    if str(version) != str(FORMAT_VERSION):
        raise InputError(
            f"{origin} must start with `version = {FORMAT_VERSION}`, the chip format that this "
            f"inferprof reads{'' if version is None else f', not {version}'}."
        )
    base: _Document = {}
    if "extends" in document:
        parent = str(document.pop("extends"))
        if (chip := _named(parent)) is None:
            raise InputError(f"{origin}, extends: {_unknown(parent)}")
        base = to_document(chip)
        # A figure that the file changes no longer comes from the parent's source.
        changed = (key for key, _ in _values(document) if not key.startswith(_NO_FIGURES))
        base["sources"] |= dict.fromkeys(changed, Path(origin).name)
    document = _extend(base, {"name": Path(origin).stem} | document)
    try:
        return msgspec.convert(document, Chip, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {str(error).replace('$.', '')}.") from None


def numbers(table: _Document) -> Iterator[tuple[str, float]]:
    """Each figure under the name that `sources` may use for it: `cores`, `peak_tflops.fp8`."""
    return ((key, value) for key, value in _values(table) if isinstance(value, int | float))


def _values(table: _Document, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _values(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _extend(base: _Document, document: _Document) -> _Document:
    return _merge({key: value for key, value in base.items() if key not in _IDENTITY}, document)


def _merge(base: _Document, changes: _Document) -> _Document:
    tables = {
        key: _merge(base[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | changes | tables


def to_document(chip: Chip) -> _Document:
    document: _Document = msgspec.to_builtins(chip)
    return document


def chip_to_toml(chip: Chip) -> str:
    """A chip file that stands alone."""
    return tomli_w.dumps({"version": FORMAT_VERSION} | _without_blanks(to_document(chip)))


def _without_blanks(table: _Document) -> _Document:
    return {
        key: _without_blanks(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value not in (None, "", (), [], {})
    }
