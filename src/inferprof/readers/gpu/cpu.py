"""A trace with no device: each operator's self time stands for a kernel."""

import re

import numpy as np

from inferprof.capture.intervals import Integers, parents
from inferprof.capture.lookups import NULL
from inferprof.readers.base import Part
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import name_columns, picked, whole_numbers
from inferprof.readers.columns.storing import write_columns
from inferprof.readers.gpu.activity import Activity
from inferprof.readers.gpu.operators import describe, nesting_order
from inferprof.readers.kernels import steps
from inferprof.readers.kernels.classes import class_of
from inferprof.readers.kernels.collectives import operation_of
from inferprof.readers.kernels.marks import find_marks
from inferprof.readers.kernels.spans import Spans, threads_of
from inferprof.readers.kernels.work import Work

# Such a call only hands a collective to Gloo, whose own thread records it again.
_ENQUEUES = "prefix(name, 'c10d::') AND bool_or(prefix(name, 'gloo:')) OVER ()"


def write_self_times(part: Part, activity: Activity) -> None:
    # With no device, Gloo's ranges are all there is of communication.
    gloo = activity.ranges[activity.ranges.name.match("^gloo:")]
    operators = Spans.joined([activity.operators, gloo])
    ids, names = operators.id, operators.name.used()
    placed_ns, self_ns = _self_times(operators)
    classes, kinds, operations = _classify(part, names)
    times = (placed_ns, self_ns, operators.start_ns, operators.start_ns)
    work = Work(ids, operators.rank, np.full(len(ids), NULL), *times, names, names, classes, kinds)
    threads = operators.thread.words.to_pylist()
    streams = whole_numbers(int(each) if _is_whole(each) else None for each in threads)
    columns = vars(work) | vars(describe(operators, activity.span_args, ids))
    columns |= {"class": classes, "operation": operations, "call": ids, "operator_id": ids}
    columns["stream"] = picked(streams, operators.thread.codes)
    columns |= steps.place(part, work, find_marks(part, activity.ranges), names)
    write_columns(part, "kernels", columns)


def _is_whole(label: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,19}", label))


def _classify(part: Part, names: Labels) -> list[Labels]:
    """Each one's class, kind and operation."""
    places = np.arange(len(names.words))
    name_columns(part, "names", {"name": Labels.coded(places, names.words), "place": places})
    found = part.db.sql(
        f"""SELECT if({_ENQUEUES}, 'other', {class_of("name", "NULL")}) AS class,
            CASE class WHEN 'communication' THEN class ELSE 'compute' END AS kind,
            CASE class WHEN 'communication' THEN {operation_of("name")} END AS operation
        FROM names ORDER BY place"""
    ).to_arrow_table()
    return [Labels.of(column)[names.codes] for column in found.columns]


def _self_times(operators: Spans) -> tuple[Integers, Integers]:
    """Within an outermost operator, lay self times end to end, so that they cover it exactly."""
    (threads,) = threads_of(operators)
    order = nesting_order(threads, operators.start_ns, operators.end_ns, operators.id)
    start_ns, total_ns = operators.start_ns[order], operators.duration_ns[order]
    parent = parents(threads[order], start_ns + total_ns)
    self_ns = total_ns.copy()
    np.subtract.at(self_ns, parent[parent >= 0], total_ns[parent >= 0])
    self_ns = np.maximum(self_ns, 0)
    outermost = np.maximum.accumulate(np.where(parent < 0, np.arange(len(parent)), 0))
    before_ns = np.cumsum(self_ns) - self_ns
    found = np.empty((2, len(order)), np.int64)
    found[:, order] = start_ns[outermost] + before_ns - before_ns[outermost], self_ns
    return found[0], found[1]
