"""Gives each kernel its step: by the numbers recorded, by its launch, or by inference.

A reader leaves its kernels in the scratch view `work`, which has columns of `kernels` and `id`,
unique to each row. Each function here writes `steps` and returns `work` with `step` added.
"""

from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from inferprof.capture.database import on_device
from inferprof.capture.intervals import Integers
from inferprof.readers.base import Part
from inferprof.readers.kernels.inference import Sequence, infer_boundaries
from inferprof.readers.kernels.launches import by_launch
from inferprof.readers.kernels.marks import find_marks

_BACKWARD = "(?i)backward|bwd|[a-z]grad($|v[0-9])|[dw]grad"
# A plain top-k also picks experts, in every layer. One that picks tokens is followed by a draw.
_MAY_ROUTE = "regexp_matches(coalesce(type, ''), '(?i)^aten::topk$|^TopK(V2)?$|topk::')"


def marked_or_inferred(part: Part, *, launch: str = "launch_ns", identity: str = "name") -> str:
    """`launch` is SQL for the time that decides the step; `identity` for which kernel it is."""
    marks = find_marks(part)
    return by_launch(part, marks, launch) if marks else _by_inference(part, identity)


def numbered_or_marked(part: Part, *, launch: str, identity: str) -> str:
    """For `work` whose `recorded_step` may hold the profiler's step numbers."""
    # An engine's marks tell phases and tokens, which those numbers do not.
    marks = find_marks(part)
    engine_marks = any(mark.batch.phase != "other" for steps in marks.values() for mark in steps)
    if engine_marks or not part.value("SELECT true FROM work WHERE recorded_step NOT NULL LIMIT 1"):
        return by_launch(part, marks, launch) if marks else _by_inference(part, identity)
    part.write(
        "steps",
        """SELECT rank, step, 'other' AS phase, false AS inferred, name, start_ns, host_ns
        FROM (SELECT DISTINCT rank, recorded_step AS step FROM work WHERE recorded_step NOT NULL)
        LEFT JOIN (FROM marks WHERE name LIKE 'ProfilerStep%') USING (rank, step)""",
    )
    return "SELECT *, recorded_step AS step FROM work"


def _by_inference(part: Part, identity: str) -> str:
    # Launches keep the program's order, where starts on several streams do not.
    all_launched = not part.value("SELECT true FROM work WHERE launch_ns IS NULL LIMIT 1")
    order = "launch_ns" if all_launched else "start_ns"
    part.view(
        "sequence",
        f"""SELECT *, CASE WHEN start_ns NOT NULL THEN {order} END AS at_ns, {identity} AS identity
        FROM work""",
    )
    edges, placed = [], ["SELECT *, NULL::BIGINT AS step FROM sequence WHERE false"]
    for rank, device, first_ns, last_ns, training in part.rows(
        f"""SELECT rank, device, min(first_ns), max(last_ns),
            bool_or(regexp_matches(identity, '{_BACKWARD}'))
        FROM (SELECT rank, device, identity, min(at_ns) AS first_ns, max(at_ns) AS last_ns
            FROM sequence GROUP BY ALL) GROUP BY ALL"""
    ):
        where = on_device(rank, device)
        times = [] if first_ns is None else _edges(part, where, first_ns, last_ns, training)
        edges += [
            {"rank": rank, "device": device, "from_ns": time_ns, "step": step}
            for time_ns, step in zip_longest(times, range(len(times) - 1))
        ]
        # One join per device, as one that also matches devices is several times slower.
        placed.append(
            f"""SELECT kernels.*, step FROM (FROM sequence WHERE {where}) AS kernels
            ASOF LEFT JOIN (FROM edges WHERE {where}) ON at_ns >= from_ns"""
        )
    part.load("edges", dict.fromkeys(("rank", "device", "from_ns", "step"), "BIGINT"), edges)
    part.write(
        "steps",
        """SELECT DISTINCT rank, step, 'other' AS phase, true AS inferred
        FROM edges WHERE step NOT NULL""",
    )
    return " UNION ALL ".join(placed)


def _edges(part: Part, where: str, first_ns: int, last_ns: int, training: bool) -> list[int]:
    """When each of a device's steps starts, and when the last one is over."""
    at_ns, sequence = _sequence(part, where, training=training)
    # Copies and collectives before the first kernel, or after the last, go with those steps.
    times = np.concatenate(([first_ns], at_ns[1:], [last_ns + 1]))
    return sorted(set(times[infer_boundaries(sequence)].tolist()))


def _sequence(part: Part, where: str, *, training: bool) -> tuple[Integers, Sequence]:
    """One device's compute kernels, and the time that puts each in its place."""
    columns: Any = part.execute(
        f"""SELECT at_ns, start_ns, start_ns + duration_ns AS end_ns, hash(identity) AS kernel,
            class = 'attention' AS attention, class = 'sampling' AND NOT {_MAY_ROUTE} AS sampling,
            class = 'embedding' AS embedding, class = 'convolution' AS convolution
        FROM sequence WHERE {where} AND kind = 'compute' AND at_ns NOT NULL
        ORDER BY at_ns, start_ns, id"""
    ).fetchnumpy()
    start_ns, kernel = columns["start_ns"], columns["kernel"]
    busy_until_ns = np.maximum.accumulate(columns["end_ns"])
    return columns["at_ns"], Sequence(
        kernel=pa.array(kernel).dictionary_encode().indices.to_numpy().astype(np.int64),
        gap_ns=start_ns - np.append(start_ns[:1], busy_until_ns[:-1]),
        attention=columns["attention"],
        sampling=columns["sampling"],
        embedding=columns["embedding"],
        convolution=columns["convolution"],
        training=training,
    )
