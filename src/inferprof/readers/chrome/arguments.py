"""Picks the few wanted keys out of events' args."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, opening, places_of
from inferprof.readers.chrome import columns
from inferprof.readers.chrome.staging import compiled_automaton
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import from_arrow, joined, picked, whole_numbers

ArgsOf = Callable[[Integers], Iterable[tuple[Integers, Any]]]
"""For rising ids: some of them at a time, with the JSON text of each one's args."""
Kind = Callable[[Any], Any]
"""Makes a column from the JSON texts of a key's values."""

_ROWS_WORTH_THE_AUTOMATON = 500
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def no_args(_ids: Integers) -> Iterable[tuple[Integers, Any]]:
    return ()


def read_arguments(args_of: ArgsOf, ids: Integers, kinds: Mapping[str, Kind]) -> list[Any]:
    """For each key a column, which is null where the event, or its value, is not to be had."""
    wanted = np.sort(ids[ids != NULL], kind="stable")
    found, pieces = [], []
    for own, args in args_of(wanted[opening(wanted)]):
        if args.null_count:
            own, args = own[from_arrow(args.is_valid())], args.drop_null()
        texts = _texts(args, tuple(kinds))
        found.append(own)
        pieces.append([kind(each) for kind, each in zip(kinds.values(), texts, strict=True)])
    pieces = pieces or [[kind(pa.array([], pa.string())) for kind in kinds.values()]]
    rows = places_of(np.concatenate([wanted[:0], *found]), ids)
    return [picked(joined(parts), rows) for parts in zip(*pieces, strict=True)]


def whole(texts: Any) -> Integers:
    with suppress(pa.ArrowInvalid):
        numbers: Integers = from_arrow(texts.cast(pa.int64()))
        return numbers
    return numbers_by(whole_number)(texts)


def whole_number(value: Any) -> int | None:
    """As SQL would cast it."""
    with suppress(TypeError, ValueError, OverflowError):
        return value if type(value) is int else round(float(value))
    return None


def text(texts: Any) -> Labels:
    return labels_by(lambda value: value if isinstance(value, str) else as_json(value))(texts)


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def numbers_by(number_of: Callable[[Any], int | None]) -> Callable[[Any], Integers]:
    def column(texts: Any) -> Integers:
        codes, numbers = _each_once(number_of, texts)
        return picked(whole_numbers(numbers), codes)

    return column


def labels_by(label_of: Callable[[Any], str | None]) -> Callable[[Any], Labels]:
    return lambda texts: Labels.coded(*_each_once(label_of, texts))


def _each_once(meaning_of: Callable[[Any], Any], texts: Any) -> tuple[Any, list[Any]]:
    def meaning(text: str) -> Any:
        with suppress(*_UNREADABLE):
            return None if (value := msgspec.json.decode(text)) is None else meaning_of(value)
        return None

    distinct = Labels.of(texts)
    return distinct.codes, [meaning(text) for text in distinct.words.to_pylist()]


def _texts(args: Any, keys: tuple[str, ...]) -> Sequence[Any]:
    if len(args) >= _ROWS_WORTH_THE_AUTOMATON and (automaton := compiled_automaton()):
        from inferprof.readers.chrome.skimming import skim

        if texts := skim(automaton, args, keys):
            return texts
    decode, absent = _decoder(keys)

    def decoded(text: str) -> Any:
        with suppress(*_UNREADABLE):
            return decode(text)
        return absent

    objects = list(map(decoded, args.to_pylist()))
    return [columns.raw(list(map(attrgetter(name), objects))) for name in absent.__struct_fields__]


@cache
def _decoder(keys: tuple[str, ...]) -> tuple[Callable[[str], Any], Any]:
    """With what it gives for args that have none of the keys."""
    names = {f"key_{place}": key for place, key in enumerate(keys)}
    cells = [(name, msgspec.Raw, msgspec.Raw()) for name in names]
    wanted = msgspec.defstruct("Wanted", cells, rename=names, gc=False)
    return msgspec.json.Decoder(wanted).decode, wanted()
