"""Kernel to launch to operator to step."""

from collections.abc import Callable

import numpy as np

from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags, distinct
from inferprof.readers.base import LONGEST_KERNEL_NS, Part
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import Column, filled, name_columns
from inferprof.readers.columns.storing import write_columns
from inferprof.readers.gpu import gaps, graphs, replays
from inferprof.readers.gpu.activity import Activity, DeviceWork
from inferprof.readers.gpu.collectives import collective_columns
from inferprof.readers.gpu.launches import Launches, are_launches, launches_of
from inferprof.readers.gpu.names import short_name
from inferprof.readers.gpu.operators import Descriptions, describe
from inferprof.readers.gpu.synchronisations import write_waits
from inferprof.readers.kernels import steps
from inferprof.readers.kernels.classes import class_of
from inferprof.readers.kernels.mark import Marks
from inferprof.readers.kernels.marks import find_marks
from inferprof.readers.kernels.work import Work

_MOST_CHARACTERS_READ = 2**16
"""Of a kernel's name, to find its short name."""
_FULL = ("id", "rank", "name", "type", "class", "kind", "start_ns", "duration_ns", "replayed")
_labels_met: dict[tuple[str | None, str | None, bool], tuple[str, str, str]] = {}
"""Compiling the classes' patterns is slow, and the ranks of a job run the same kernels."""


def link(
    part: Part,
    activity: Activity,
    captures: graphs.CaptureTraces = (),
    await_spans: Callable[[], object] = lambda: None,
) -> None:
    """Write `kernels`, `steps`, `edges` and `blind_spots`. Spans are written, or being written."""
    is_launch = are_launches(activity)
    work, launches = activity.work, launches_of(part, activity, activity.calls[is_launch])
    plausible = work.duration_ns <= LONGEST_KERNEL_NS
    part.warn_of_absurd_kernels(int((~plausible).sum()))
    marks = find_marks(part, activity.ranges)
    described, calls = _operators(part, activity, launches, captures, marks)
    places = {"call": calls, **replays.places(work, launches)}
    # Only now, as a replay that lacked a kernel would be taken for another graph.
    if not plausible.all():
        work, launches, described = work[plausible], launches[plausible], described[plausible]
        places = {name: column[plausible] for name, column in places.items()}

    labels = _classify(part, work.name, described.operator, work.is_copy)
    columns: dict[str, Column] = vars(work) | vars(launches) | vars(described) | places | labels
    columns |= steps.place(part, _for_steps(work, launches, labels), marks, work.name)
    columns |= collective_columns(activity, work, launches, described, labels["kind"])
    write_columns(part, "kernels", columns, _FULL)

    gaps.find_blind_spots(part, activity.calls, is_launch, work, launches)
    await_spans()
    write_waits(part, activity)


def _operators(
    part: Part, activity: Activity, launches: Launches, captures: graphs.CaptureTraces, marks: Marks
) -> tuple[Descriptions, Integers]:
    """Each kernel's operator and `call`: those that a graph's capture lends, or its launch's."""
    own = describe(activity.operators, activity.span_args, launches.operator_id)
    if not (lent := graphs.recover_operators(part, captures, activity.work, launches, marks)):
        return own, launches.operator_id
    rows = np.arange(len(own))
    rows[lent.described.operator.known] += len(own)
    return Descriptions.joined([own, lent.described])[rows], filled(lent.call, launches.operator_id)


def _for_steps(work: DeviceWork, launches: Launches, labels: dict[str, Labels]) -> Work:
    return Work(
        id=work.id,
        rank=work.rank,
        device=work.device,
        start_ns=work.start_ns,
        duration_ns=work.duration_ns,
        launch_ns=launches.launch_ns,
        deciding_ns=launches.launch_ns,
        name=work.name,
        type=labels["type"],
        kernel_class=labels["class"],
        kind=labels["kind"],
    )


def _classify(part: Part, names: Labels, operators: Labels, is_copy: Flags) -> dict[str, Labels]:
    """Each kernel's type, class and kind."""
    firsts, numbers = distinct(names.codes, operators.codes, is_copy)
    names, operators, is_copy = names[firsts], operators[firsts], is_copy[firsts]
    keys = list(zip(names.tolist(), operators.tolist(), is_copy.tolist(), strict=True))
    if not _labels_met.keys() >= set(keys):
        cells: dict[str, Column] = {"name": names, "operator": operators, "is_copy": is_copy}
        name_columns(part, "labels", {**cells, "place": np.arange(len(keys))})
        classes = f"if(is_copy, 'copy', {class_of('name', 'operator')})"
        for place, kernel_class in part.rows(f"SELECT place, {classes} FROM labels"):
            name, operator, copies = key = keys[place]
            kind = kernel_class if kernel_class == "communication" else "compute"
            kernel_type = (
                short_name(str(name)[:_MOST_CHARACTERS_READ]) if operator is None else operator
            )
            _labels_met[key] = (kernel_type, kernel_class, "memory" if copies else kind)
    return {
        column: Labels.coded(numbers, [_labels_met[key][place] for key in keys])
        for place, column in enumerate(("type", "class", "kind"))
    }
