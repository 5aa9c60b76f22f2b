"""Gives each kernel its step: by its launch where steps are marked, or else by inference."""

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import NULL, distinct, groups, ordered
from inferprof.readers.base import Part
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.storing import write_records
from inferprof.readers.kernels.inference import infer_boundaries
from inferprof.readers.kernels.launches import by_launch
from inferprof.readers.kernels.mark import Marks
from inferprof.readers.kernels.sequence import Sequence
from inferprof.readers.kernels.work import Work

_BACKWARD = "(?i)backward|bwd|[a-z]grad($|v[0-9])|[dw]grad"
# A plain top-k also picks experts, in every layer. One that picks tokens is followed by a draw.
_MAY_ROUTE = "(?i)^aten::topk$|^TopK(V2)?$|topk::"


def place(part: Part, work: Work, marks: Marks, identity: Labels) -> dict[str, Integers]:
    """Write `steps`, and return the kernels' `step`, with `draft` if any step drafts.

    `identity` tells which kernel each one is.
    """
    return by_launch(part, work, marks) if marks else {"step": _by_inference(part, work, identity)}


def _by_inference(part: Part, work: Work, identity: Labels) -> Integers:
    # Launches keep the program's order, where starts on several streams do not.
    order_ns = work.start_ns if (work.launch_ns == NULL).any() else work.launch_ns
    timed = work.start_ns != NULL
    steps, counts = np.full(len(work), NULL), dict[int, int]()
    for _, rows in groups(distinct(work.rank, work.device)[1]):
        training = bool(identity[rows].match(_BACKWARD).any())
        rows = rows[timed[rows]]
        if len(rows) and (edges_ns := _edges(work, rows, order_ns, identity, training=training)):
            count, rank = len(edges_ns) - 1, int(work.rank[rows[0]])
            numbers = np.array([NULL, *range(count), NULL])
            steps[rows] = numbers[np.searchsorted(edges_ns, order_ns[rows], side="right")]
            counts[rank] = max(count, counts.get(rank, 0))
    records = (
        {"rank": rank, "step": step, "phase": "other", "inferred": True}
        for rank, count in counts.items()
        for step in range(count)
    )
    write_records(part, "steps", records)
    return steps


def _edges(
    work: Work, rows: Integers, order_ns: Integers, identity: Labels, *, training: bool
) -> list[int]:
    """When each of a device's steps starts, and when the last one is over."""
    first_ns, last_ns = order_ns[rows].min(), order_ns[rows].max()
    rows = rows[work.kind[rows].among("compute")]
    rows = rows[ordered(order_ns[rows], work.start_ns[rows], work.id[rows])]
    start_ns, classes = work.start_ns[rows], work.kernel_class[rows]
    busy_until_ns = np.maximum.accumulate(start_ns + work.duration_ns[rows])
    sequence = Sequence(
        kernel=distinct(identity.codes[rows])[1],
        gap_ns=start_ns - np.append(start_ns[:1], busy_until_ns[:-1]),
        attention=classes.among("attention"),
        softmax=classes.among("softmax"),
        matmul=classes.among("matmul"),
        sampling=classes.among("sampling") & ~work.type[rows].match(_MAY_ROUTE),
        embedding=classes.among("embedding"),
        convolution=classes.among("convolution"),
        training=training,
    )
    # Copies and collectives before the first kernel, or after the last, go with those steps.
    times = np.concatenate(([first_ns], order_ns[rows[1:]], [last_ns + 1]))
    return sorted(set(times[infer_boundaries(sequence)].tolist()))
