"""Operators and shapes for replayed kernels, from a trace of their graph being captured.

A replay runs the kernels that were launched between the beginning and the end of its capture, in
the same order. It is matched to a captured graph by its kernels' names and by its step's size.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferprof.errors import InputError
from inferprof.readers.base import Part
from inferprof.readers.gpu import operators
from inferprof.readers.kernels.marks import find_marks

CaptureTraces = Sequence[Callable[[Part], None]]
"""Each fills a part's `api_calls`, `operators` and `ranges` from one trace."""

_CAPTURE_MARK = r"^capture_(\d{1,9})_"
_DESCRIPTION = ("operator", *re.split(", ", operators.ARGUMENT_COLUMNS))
_SIGNATURE = "count(*) AS nodes, bit_xor(hash(concat(position, ' ', name))) AS signature"
# Engines pad a batch up to the next captured size; sizes are at most this far apart, or a factor 2.
_SMALLEST_PADDING = 8


@dataclass(frozen=True)
class _Graph:
    size: int | None
    """The tokens that it was captured for."""
    signature: int | None
    """Of its kernels' names in order; CUDA's launches do not record names."""
    nodes: list[dict[str, Any]]


def recover_operators(part: Part, traces: CaptureTraces) -> None:
    """Make `replayed_operators` (id, node_operator_id, node_call) and `captured_operators`."""
    replays = _replays(part) if traces else []
    graphs: dict[int, list[_Graph]] = defaultdict(list)
    for graph in _captured_graphs(part, traces if replays else ()):
        graphs[len(graph.nodes)].append(graph)
    first_id: dict[int, int] = {}
    described: list[dict[str, Any]] = []
    matches, by_order_alone = [], 0
    for rank, correlation, nodes, signature, streams, tokens in replays:
        alike = [
            graph
            for graph in graphs[nodes]
            if graph.signature == signature or (graph.signature is None and streams == 1)
        ]
        if match := _of_size(alike, tokens):
            if id(match) not in first_id:
                # Negative ids cannot be those of the trace's own operators.
                first_id[id(match)] = first = -1 - len(described)
                described += [{**node, "id": first - at} for at, node in enumerate(match.nodes)]
            matches.append({"rank": rank, "correlation": correlation, "first": first_id[id(match)]})
            by_order_alone += match.signature is None
    _write_matches(part, matches, described)
    if by_order_alone:
        message = (
            f"Graph replays that took their shapes from a capture trace by kernel order alone, "
            f"as it records no kernel names to check: {by_order_alone:,}."
        )
        part.note("graph_shapes_by_order", message, by_order_alone)


def _replays(part: Part) -> list[tuple[Any, ...]]:
    find_marks(part)
    part.view(
        "replay_nodes",
        """SELECT id, rank, correlation, name, stream, launch_ns,
            row_number() OVER (PARTITION BY rank, correlation ORDER BY start_ns, id) - 1 AS position
        FROM device_work JOIN launches USING (rank, correlation) WHERE replayed AND NOT is_copy""",
    )
    return part.rows(
        f"""
        SELECT replays.rank, correlation, nodes, signature, streams,
            CASE WHEN launch_ns <= start_ns + host_ns THEN prefill_tokens + decode_tokens END
        FROM (SELECT rank, correlation, launch_ns, {_SIGNATURE}, count(DISTINCT stream) AS streams
            FROM replay_nodes GROUP BY ALL) AS replays
        ASOF LEFT JOIN marks ON replays.rank = marks.rank AND launch_ns >= start_ns"""
    )


def _of_size(graphs: list[_Graph], tokens: int | None) -> _Graph | None:
    """The graph that a step of this many tokens replays, if it is here and there is no doubt."""
    sizes = {graph.size for graph in graphs}
    if tokens is not None and None not in sizes:
        padded = max(tokens + _SMALLEST_PADDING, 2 * tokens)
        size = min((size for size in sizes if size and tokens <= size < padded), default=None)
        graphs = [graph for graph in graphs if graph.size == size]
    agree = all(graph.nodes == graphs[0].nodes for graph in graphs[1:])
    return graphs[0] if graphs and agree else None


def _captured_graphs(part: Part, traces: CaptureTraces) -> Iterator[_Graph]:
    for fill in traces:
        folder = Path(tempfile.mkdtemp(dir=part.scratch))
        with Part(folder, part.advance, part.memory_mb, part.threads) as capture:
            try:
                fill(capture)
            except InputError as error:
                part.warn("capture_trace_unreadable", str(error), 1)
            else:
                yield from _graphs_in(capture)


def _graphs_in(capture: Part) -> Iterator[_Graph]:
    capture.execute(
        f"""
        CREATE TABLE captured_calls AS
        WITH edges AS (
            SELECT thread, start_ns, id AS graph, contains(name, 'BeginCapture') AS begins
            FROM api_calls WHERE regexp_matches(name, 'Stream(Begin|End)Capture')),
        sizes AS (
            SELECT start_ns, start_ns + duration_ns AS end_ns,
                regexp_extract(name, '{_CAPTURE_MARK}', 1)::BIGINT AS size
            FROM ranges WHERE regexp_matches(name, '{_CAPTURE_MARK}'))
        SELECT calls.* REPLACE (kernel AS name), graph,
            CASE WHEN calls.start_ns <= sizes.end_ns THEN size END AS size,
            row_number() OVER (PARTITION BY graph ORDER BY calls.start_ns, id) - 1 AS position
        FROM api_calls AS calls
        ASOF JOIN edges ON calls.thread = edges.thread AND calls.start_ns > edges.start_ns
        ASOF LEFT JOIN sizes ON calls.start_ns >= sizes.start_ns
        WHERE begins AND regexp_matches(calls.name, 'Launch(Cooperative)?Kernel')"""
    )
    operators.find_launchers(capture, "captured_calls")
    operators.describe(capture, "described", "SELECT operator_id FROM launchers")
    cells = ", ".join(f"'{column}': {column}" for column in _DESCRIPTION)
    for size, _, signature, named, nodes in capture.rows(
        f"""
        SELECT min(size), {_SIGNATURE}, bool_and(name NOT NULL),
            list({{{cells}, 'call': first_of_call}} ORDER BY position)
        FROM (SELECT *, min(position) OVER (PARTITION BY graph, operator_id) AS first_of_call
            FROM captured_calls LEFT JOIN launchers USING (id))
        LEFT JOIN described ON described.id = operator_id GROUP BY graph"""
    ):
        yield _Graph(size, signature if named else None, nodes)


def _write_matches(
    part: Part, matches: list[dict[str, Any]], described: list[dict[str, Any]]
) -> None:
    texts = dict.fromkeys(_DESCRIPTION, "VARCHAR")
    part.load("graph_nodes", {"id": "BIGINT", "call": "BIGINT", **texts}, described)
    part.view("captured_operators", "SELECT * EXCLUDE (call) FROM graph_nodes")
    query = "SELECT 0 AS id, 0 AS node_operator_id, 0 AS node_call WHERE false"
    if matches:
        part.load("matches", dict.fromkeys(("rank", "correlation", "first"), "BIGINT"), matches)
        query = """
            SELECT kernel.id, node.id AS node_operator_id,
                min(kernel.id) OVER (PARTITION BY rank, correlation, call) AS node_call
            FROM replay_nodes AS kernel JOIN matches USING (rank, correlation)
            JOIN graph_nodes AS node ON node.id = first - position
            WHERE operator NOT NULL"""
    part.execute(f"CREATE TABLE replayed_operators AS {query}")
