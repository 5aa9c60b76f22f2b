"""The operation, size and group of each communication kernel, and the KV cache's transfers."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from inferprof.capture.intervals import Coverage, Integers
from inferprof.capture.lookups import NULL, Flags, distinct, groups, places_of
from inferprof.readers.chrome.arguments import ArgsOf, read_arguments, text, whole
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import Column, Rows, filled, listed, picked, whole_numbers
from inferprof.readers.gpu.activity import Activity, DeviceWork
from inferprof.readers.gpu.launches import Launches
from inferprof.readers.gpu.operators import Descriptions, find_launchers
from inferprof.readers.kernels.collectives import element_bytes, operation_named
from inferprof.readers.kernels.spans import threads_of

_RANKS_IN_NAME = re.compile(r"cross_device_reduce_\w{1,99}<[^,<>]{1,999}, ([0-9]{1,3})[,>]")
_DIMENSIONS = re.compile(r"[0-9]{1,18}(,[0-9]{1,18})*")


@dataclass(frozen=True)
class _Messages(Rows):
    """Kineto writes these on `record_param_comms`, and in newer releases on NCCL's kernel too."""

    collective: Labels
    dtype: Labels
    elements: Integers
    group_size: Integers


def collective_columns(
    activity: Activity, work: DeviceWork, launches: Launches, described: Descriptions, kind: Labels
) -> dict[str, Column]:
    """`operation`, `group_size` and `bytes`, if any kernel has them."""
    rows = np.flatnonzero(kind.among("communication"))
    moves_cache = _move_cache(activity, launches) & ~kind.among("compute")
    if not len(rows) and not moves_cache.any():
        return {}
    described = described[rows]
    hosts = np.where(
        described.operator.among("record_param_comms"), launches.operator_id[rows], NULL
    )
    messages = _messages(activity, work.id[rows], hosts)
    tensors = (described.input_shapes, described.input_dtypes)
    names = (
        work.name[rows],
        described.operator,
        _ranges_around(activity, launches.launch_id[rows]),
    )
    columns: list[Any] = [*names, *tensors, *vars(messages).values()]
    firsts, numbers = distinct(*(getattr(column, "codes", column) for column in columns))
    known = [
        _exchange(*each) for each in zip(*(listed(own[firsts]) for own in columns), strict=True)
    ]
    exchange = np.full(len(work), -1)
    exchange[rows] = numbers
    operations = [*(operation for operation, _, _ in known), "kv_transfer"]
    return {
        "operation": Labels.coded(np.where(moves_cache, len(known), exchange), operations),
        "group_size": picked(whole_numbers(ranks for _, ranks, _ in known), exchange),
        "bytes": filled(work.bytes, picked(whole_numbers(size for *_, size in known), exchange)),
    }


def _ranges_around(activity: Activity, launch_ids: Integers) -> Labels:
    """PyTorch names each call of NCCL in a range, such as `nccl:all_to_all`."""
    ranges = activity.ranges[activity.ranges.name.match("^nccl:")]
    if not len(ranges):
        return picked(ranges.name, np.full(len(launch_ids), -1))
    calls = activity.calls[np.isin(activity.calls.id, launch_ids)]
    ids = picked(find_launchers(ranges, calls), places_of(calls.id, launch_ids))
    return picked(ranges.name, places_of(ranges.id, ids))


def _messages(activity: Activity, kernel_ids: Integers, host_ids: Integers) -> _Messages:
    own, hosts = _read(activity.kernel_args, kernel_ids), _read(activity.span_args, host_ids)
    rows = np.arange(len(own))
    return _Messages.joined([own, hosts])[np.where(own.elements == NULL, rows + len(own), rows)]


def _read(args_of: ArgsOf, ids: Integers) -> _Messages:
    keys = {"Collective name": text, "dtype": text}
    counts = dict.fromkeys(("In msg nelems", "Out msg nelems", "Group size"), whole)
    collective, dtype, sent, received, ranks = read_arguments(args_of, ids, {**keys, **counts})
    return _Messages(collective, dtype, np.maximum(sent, received), ranks)


def _exchange(
    name: str,
    operator: str | None,
    around: str | None,
    shapes: str | None,
    dtypes: str | None,
    collective: str | None,
    dtype: str | None,
    elements: int | None,
    group_size: int | None,
) -> tuple[str, int | None, int | None]:
    """Its operation, its group's size and its bytes."""
    # NCCL's kernel named SendRecv may run any operation.
    asked = operator if (operator or "").startswith(("c10d::", "nccl:")) else None
    operation = operation_named(collective, around, asked, name, operator)
    named = _RANKS_IN_NAME.search(name)
    group_size = group_size or (int(named[1]) if named else None)
    if elements is not None and (each := element_bytes(dtype)):
        return operation, group_size, elements * each
    tensors = _tensor_bytes(shapes or "", dtypes or "")
    if tensors and operation in ("all_reduce", "broadcast"):
        return operation, group_size, tensors[0]
    # With one tensor, it is not known whether that is the piece or the whole.
    if len(set(tensors)) > 1 and operation in ("all_gather", "reduce_scatter"):
        return operation, group_size, max(tensors)
    return operation, group_size, None


def _tensor_bytes(shapes: str, dtypes: str) -> list[int]:
    sizes = (
        math.prod(map(float, shape.split(","))) * (element_bytes(dtype) or 0)
        for shape, dtype in zip(shapes.split(";"), dtypes.split(";"), strict=False)
        if _DIMENSIONS.fullmatch(shape)
    )
    return [int(size) for size in sizes if 0 < size < 2**63]


def _move_cache(activity: Activity, launches: Launches) -> Flags:
    """Which kernels a thread launched while it was moving a KV cache."""
    calls, moving = activity.calls, activity.ranges[activity.ranges.category.among("kv_transfer")]
    if not len(moving):
        return np.zeros(len(launches), bool)
    of_calls, of_moving = threads_of(calls, moving)
    calls_by_thread = dict(groups(of_calls))
    inside: Flags = np.zeros(len(calls), bool)
    for thread, own in groups(of_moving):
        if (rows := calls_by_thread.get(thread)) is not None:
            times = Coverage(moving.start_ns[own], moving.end_ns[own])
            last = np.searchsorted(times.start_ns, calls.start_ns[rows], side="right") - 1
            inside[rows] = calls.start_ns[rows] <= picked(times.end_ns, last)
    return picked(inside, places_of(calls.id, launches.launch_id))
