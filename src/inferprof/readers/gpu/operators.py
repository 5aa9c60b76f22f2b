"""PyTorch operators: which one made a launch, and what its arguments were."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from inferprof.capture.intervals import Integers, parents
from inferprof.capture.lookups import Flags, ordered, places_of
from inferprof.readers.chrome.arguments import ArgsOf, as_json, labels_by, read_arguments
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import Rows, picked
from inferprof.readers.kernels.spans import Spans, threads_of

_NO_BRACKETS = str.maketrans("", "", "[]")


@dataclass(frozen=True)
class Descriptions(Rows):
    """Columns of `kernels`."""

    operator: Labels
    input_shapes: Labels
    input_dtypes: Labels
    input_strides: Labels
    input_values: Labels


def describe(operators: Spans, args_of: ArgsOf, ids: Integers) -> Descriptions:
    tensors, words = labels_by(_tensors), labels_by(_words)
    keys = {"Input Dims": tensors, "Input dims": tensors, "Input type": words}
    keys |= {"Input Strides": tensors, "Concrete Inputs": words}
    shapes, shapes_of_2021, *others = read_arguments(args_of, ids, keys)
    names = picked(operators.name, places_of(operators.id, ids))
    return Descriptions(names, shapes.filled(shapes_of_2021), *others)


def _tensors(listed: Any) -> str | None:
    """`[[2,3],[]]` is `2,3;`, and `[[[2,3],[4]]]`, a list of tensors, is `2,3|4`."""
    if not isinstance(listed, list):
        return None
    return ";".join(as_json(each).replace("],[", "|").translate(_NO_BRACKETS) for each in listed)


def _words(listed: Any) -> str | None:
    return as_json(listed)[2:-2].replace('","', ";") if isinstance(listed, list) else None


def around_any(operators: Spans, calls: Spans) -> Flags:
    """Which operators were running, on whatever thread, when one of the calls began."""
    starts_ns = np.append(np.sort(calls.start_ns, kind="stable"), np.iinfo(np.int64).max)
    return starts_ns[np.searchsorted(starts_ns, operators.start_ns)] <= operators.end_ns


def find_launchers(operators: Spans, calls: Spans) -> Integers:
    """For each call, the id of the innermost operator around it."""
    operators = operators[around_any(operators, calls)]
    ids, start_ns, end_ns = (
        np.concatenate([getattr(each, name) for each in (operators, calls)])
        for name in ("id", "start_ns", "end_ns")
    )
    threads = np.concatenate(threads_of(operators, calls))
    is_call = np.arange(len(ids)) >= len(operators)
    order = nesting_order(threads, start_ns, end_ns, is_call, ids)
    parent, is_call = parents(threads[order], end_ns[order]), is_call[order]
    around = parent[is_call]
    # A runtime call holds the driver call that it makes.
    while (climbing := (around >= 0) & is_call[around]).any():
        around[climbing] = parent[around[climbing]]
    launchers = np.empty(len(calls), np.int64)
    launchers[order[is_call] - len(operators)] = picked(ids[order], around)
    return launchers


def nesting_order(threads: Integers, start_ns: Integers, end_ns: Integers, *ties: Any) -> Integers:
    """The order that `parents` needs."""
    order = ordered(start_ns, -end_ns, *ties)
    return order[ordered(threads[order])]
