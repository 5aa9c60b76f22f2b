"""A trace with no device: each operator's self time stands for a kernel."""

import numpy as np
import pyarrow as pa

from inferprof.readers.base import Part
from inferprof.readers.gpu import operators
from inferprof.readers.kernels import steps
from inferprof.readers.kernels.classes import class_of
from inferprof.readers.kernels.collectives import operation_of

# Such a call only hands a collective to Gloo, whose own thread records it again.
_ENQUEUES = "prefix(name, 'c10d::') AND bool_or(prefix(name, 'gloo:')) OVER ()"


def write_self_times(part: Part) -> None:
    _lay_out_self_times(part)
    operators.describe(part, "described", "SELECT id FROM operators")
    part.execute(
        f"""
        CREATE TABLE classes AS
        SELECT name, if({_ENQUEUES}, 'other', {class_of("name", "NULL")}) AS class,
            CASE class WHEN 'communication' THEN {operation_of("name")} END AS operation
        FROM (SELECT DISTINCT name FROM operators);
        CREATE VIEW work AS
        SELECT id, rank, NULL::BIGINT AS device, TRY_CAST(thread AS BIGINT) AS stream, name,
            name AS type, operator, id AS call, id AS operator_id, class, operation,
            CASE class WHEN 'communication' THEN class ELSE 'compute' END AS kind,
            placed_ns AS start_ns, self_ns AS duration_ns, start_ns AS launch_ns,
            {operators.ARGUMENT_COLUMNS}
        FROM operators JOIN self_times USING (id) JOIN described USING (id)
        JOIN classes USING (name)"""
    )
    part.write("kernels", steps.marked_or_inferred(part))


def _lay_out_self_times(part: Part) -> None:
    """Within an outermost operator, lay self times end to end, so that they cover it exactly."""
    nested = operators.nest(part)
    parent, start_ns = nested["parent"], nested["start_ns"]
    total_ns = nested["end_ns"] - start_ns
    self_ns = total_ns.copy()
    np.subtract.at(self_ns, parent[parent >= 0], total_ns[parent >= 0])
    self_ns = np.maximum(self_ns, 0)
    outermost = np.maximum.accumulate(np.where(parent < 0, np.arange(len(parent)), 0))
    before_ns = np.cumsum(self_ns) - self_ns
    placed_ns = start_ns[outermost] + before_ns - before_ns[outermost]
    columns = {"id": nested["id"], "self_ns": self_ns, "placed_ns": placed_ns}
    part.db.from_arrow(pa.table(columns)).create("self_times")
