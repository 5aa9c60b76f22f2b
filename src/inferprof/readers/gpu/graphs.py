"""Operators and shapes for replayed kernels, from a trace of their graph being captured.

A replay runs the kernels that were launched between the beginning and the end of its capture, in
the same order. It is matched to a captured graph by its kernels' names and by its step's size.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, distinct, latest, ordered, ungrouped
from inferprof.errors import InputError
from inferprof.readers.base import Part
from inferprof.readers.chrome.arguments import read_arguments, text
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import picked
from inferprof.readers.gpu import replays
from inferprof.readers.gpu.activity import Activity, DeviceWork
from inferprof.readers.gpu.launches import Launches
from inferprof.readers.gpu.operators import Descriptions, describe, find_launchers
from inferprof.readers.kernels.mark import Marks
from inferprof.readers.kernels.marks import Placing
from inferprof.readers.kernels.spans import threads_of

CaptureTraces = Sequence[Callable[[Part], Activity]]
"""Each reads one trace."""

# Engines pad a batch up to the next captured size; sizes are at most this far apart, or a factor 2.
_SMALLEST_PADDING = 8


@dataclass(frozen=True)
class Lent:
    """For each kernel of the run."""

    described: Descriptions
    call: Integers


@dataclass(frozen=True)
class _Nodes(Descriptions):
    """The launches that were captured, graph after graph."""

    name: Labels
    """The kernel's. CUDA's launches do not record it."""
    position: Integers
    first_of_call: Integers
    """The first position of its operator's call."""
    size: Integers
    """The tokens that it was captured for."""


@dataclass(frozen=True)
class _Graph:
    first_node: int
    size: int | None
    signature: bytes | None
    """Its kernels' names in order."""
    content: bytes


def recover_operators(
    part: Part, traces: CaptureTraces, work: DeviceWork, launches: Launches, marks: Marks
) -> Lent | None:
    is_node = launches.replayed & ~work.is_copy
    if not is_node.any() or not (captured := list(_captured(part, traces))):
        return None
    nodes = _Nodes.joined(captured)
    names = Labels.joined([nodes.name, work.name]).codes
    graphs, names = _by_length(nodes, names[: len(nodes)]), names[len(nodes) :]
    rows, firsts = replays.in_order(work, launches, np.flatnonzero(is_node))
    placing = Placing(marks, work.rank[rows[firsts]], launches.launch_ns[rows[firsts]])
    node, call = np.full(len(work), -1), np.full(len(work), NULL)
    by_order_alone = 0
    for at, own in enumerate(np.split(rows, firsts[1:])):
        signature, on_one_stream = names[own].tobytes(), _is_one_stream(work.stream[own])
        alike = [
            graph
            for graph in graphs[len(own)]
            if graph.signature == signature or (graph.signature is None and on_one_stream)
        ]
        if match := _of_size(alike, _tokens(placing, at)):
            node[own] = match.first_node + np.arange(len(own))
            least = np.full(len(own), np.iinfo(np.int64).max)
            np.minimum.at(least, calls := nodes.first_of_call[node[own]], work.id[own])
            call[own] = least[calls]
            by_order_alone += match.signature is None
    if by_order_alone:
        message = (
            f"Graph replays that took their shapes from a capture trace by kernel order alone, "
            f"as it records no kernel names to check: {by_order_alone:,}."
        )
        part.note("graph_shapes_by_order", message, by_order_alone)
    described = Descriptions.among(nodes).picked(node)
    return Lent(described, np.where(described.operator.known, call, NULL))


def _is_one_stream(streams: Integers) -> bool:
    streams = streams[streams != NULL]
    return bool(len(streams) and (streams == streams[0]).all())


def _tokens(placing: Placing, launch: int) -> int | None:
    if not placing.inside[launch]:
        return None
    batch = placing.marks[int(placing.mark[launch])].batch
    if batch.prefill_tokens is None or batch.decode_tokens is None:
        return None
    return batch.prefill_tokens + batch.decode_tokens


def _of_size(graphs: list[_Graph], tokens: int | None) -> _Graph | None:
    """The graph that a step of this many tokens replays, if it is here and there is no doubt."""
    sizes = {graph.size for graph in graphs}
    if tokens is not None and None not in sizes:
        padded = max(tokens + _SMALLEST_PADDING, 2 * tokens)
        size = min((size for size in sizes if size and tokens <= size < padded), default=None)
        graphs = [graph for graph in graphs if graph.size == size]
    agree = all(graph.content == graphs[0].content for graph in graphs[1:])
    return graphs[0] if graphs and agree else None


def _by_length(nodes: _Nodes, names: NDArray[np.int32]) -> dict[int, list[_Graph]]:
    described = (column.codes for column in vars(Descriptions.among(nodes)).values())
    _, contents = distinct(*described, nodes.first_of_call)
    graphs = defaultdict(list)
    for own in np.split(np.arange(len(nodes)), np.flatnonzero(nodes.position == 0))[1:]:
        size = min((size for size in nodes.size[own].tolist() if size != NULL), default=None)
        signature = names[own].tobytes() if (names[own] >= 0).all() else None
        graphs[len(own)].append(_Graph(int(own[0]), size, signature, contents[own].tobytes()))
    return graphs


def _captured(part: Part, traces: CaptureTraces) -> Iterator[_Nodes]:
    for read in traces:
        folder = Path(tempfile.mkdtemp(dir=part.scratch))
        with Part(folder, part.advance, part.memory_mb, part.threads) as capture:
            try:
                activity = read(capture)
            except InputError as error:
                part.warn("capture_trace_unreadable", str(error), 1)
            else:
                yield _nodes_in(activity)


def _nodes_in(activity: Activity) -> _Nodes:
    calls = activity.calls
    (threads,), is_edge = threads_of(calls), calls.name.match("Stream(Begin|End)Capture")
    graph = latest((threads[is_edge], calls.start_ns[is_edge]), (threads, calls.start_ns - 1))
    captured = picked(calls.name[is_edge].match("BeginCapture"), graph)
    rows = np.flatnonzero(captured & calls.name.match("Launch(Cooperative)?Kernel"))
    rows = rows[ordered(graph[rows], calls.start_ns[rows], calls.id[rows])]
    calls, graph = calls[rows], graph[rows]
    position = np.arange(len(calls)) - np.searchsorted(graph, graph)
    launchers = find_launchers(activity.operators, calls)
    firsts, call = distinct(graph, launchers)
    (names,) = read_arguments(activity.span_args, calls.id, {"kernel": text})
    return _Nodes(
        **vars(describe(activity.operators, activity.span_args, launchers)),
        name=names,
        position=position,
        first_of_call=position[firsts][call],
        size=_sizes_at(activity, calls.start_ns),
    )


def _sizes_at(activity: Activity, times_ns: Integers) -> Integers:
    ranges = activity.ranges
    ranges = ranges[ranges.category.among("range") & ranges.name.match(r"^capture_\d{1,9}_")]
    sizes = np.array([int(str(name).split("_")[1]) for name in ranges.name.tolist()], np.int64)
    last = latest(ungrouped(ranges.start_ns), ungrouped(times_ns))
    return picked(sizes, np.where(times_ns <= picked(ranges.end_ns, last), last, -1))
