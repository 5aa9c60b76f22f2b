"""Sorting, grouping and joining by columns of whole numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers

NULL = -(2**63)
"""In a column of whole numbers. It is less than any other."""

Flags = NDArray[np.bool_]
Figures = NDArray[np.float64]
Narrow = NDArray[np.signedinteger[Any]]
"""Whole numbers in the least type that holds them, which is too small for arithmetic."""
Keyed = tuple[Integers, Integers]
"""For each row its group, such as a rank, and a value, such as a time."""


def ordered(*keys: NDArray[Any]) -> Integers:
    """The rows in order of these keys, the first foremost. It is quick if they nearly are."""
    first, *others = [key for key in keys if not _is_constant(key)] or keys[:1]
    order = np.argsort(first, kind="stable")
    if others and not (opens := opening(first[order])).all():
        tied = ~(opens & np.roll(opens, -1))
        rows = order[tied]
        order[tied] = rows[np.lexsort([key[rows] for key in (*reversed(others), first)])]
    return order


def opening(*keys: NDArray[Any]) -> Flags:
    """Which rows differ from the one before."""
    opens = np.ones(len(keys[0]), bool)
    opens[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return opens


def distinct(*keys: NDArray[Any]) -> tuple[Integers, Integers]:
    """The first row of each combination of keys, and each row's combination, counted from 0."""
    numbers, count = np.zeros(len(keys[0]), np.int64), min(len(keys[0]), 1)
    for key in (key for key in keys if not _is_constant(key)):
        own, kinds = _numbered(key.astype(np.int64, copy=False))
        numbers, count = _numbered(numbers * kinds + own) if count > 1 else (own, kinds)
    return np.searchsorted(np.maximum.accumulate(numbers), np.arange(count)), numbers


def groups(key: NDArray[Any]) -> Iterator[tuple[int, Integers]]:
    """Each value of a key, in order, with its rows."""
    order = ordered(key)
    for rows in np.split(order, np.flatnonzero(opening(key[order])))[1:]:
        yield int(key[rows[0]]), rows


def latest(among: Keyed, sought: Keyed) -> Integers:
    """For each one sought, the row of its group with the last value up to its own, or -1."""
    if len(among[0]) and _is_constant(among[0]) and (sought[0] == among[0][0]).all():
        return _latest_in_group(among[1], sought[1])
    found, candidates = np.full(len(sought[0]), -1), dict(groups(among[0]))
    for group, own in groups(sought[0]):
        if (rows := candidates.get(group)) is not None:
            found[own] = np.append(rows, -1)[_latest_in_group(among[1][rows], sought[1][own])]
    return found


def _latest_in_group(among: Integers, sought: Integers) -> Integers:
    rows = ordered(among)
    return np.append(-1, rows).take(np.searchsorted(among[rows], sought, side="right"))


def equal(among: Keyed, sought: Keyed) -> Integers:
    """For each one sought, a row of its group with its value, or -1. Null equals nothing."""
    if not len(among[0]):
        return np.full(len(sought[0]), -1)
    found = latest(among, sought)
    found[(among[1][found] != sought[1]) | (sought[1] == NULL)] = -1
    return found


def places_of(ids: Integers, sought: Integers) -> Integers:
    """For each one sought, its row among `ids`, or -1."""
    return equal(ungrouped(ids), ungrouped(sought))


def ungrouped(values: Integers) -> Keyed:
    return np.broadcast_to(np.int64(0), len(values)), values


def narrow(numbers: Integers) -> Narrow:
    least = min(numbers.min(initial=0), -1 - numbers.max(initial=0))
    return numbers.astype(np.min_scalar_type(least))


def nullable(values: NDArray[Any], known: Flags) -> Any:
    """An Arrow array of whole numbers, without a copy."""
    valid = None if known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))
    buffers = [valid, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _is_constant(key: NDArray[Any]) -> bool:
    return not len(key) or bool(key[0] == key[-1] and (key == key[0]).all())


def _numbered(key: Integers) -> tuple[Integers, int]:
    """In order of first appearance."""
    coded = pa.array(key).dictionary_encode()
    return coded.indices.to_numpy().astype(np.int64), len(coded.dictionary)
