"""PyTorch operators: which one made a launch, and what its arguments were."""

from typing import Any

import numpy as np
import pyarrow as pa

from inferprof.capture.intervals import parents
from inferprof.readers.base import Part

ARGUMENT_COLUMNS = "input_shapes, input_dtypes, input_strides, input_values"


def describe(part: Part, table: str, ids: str) -> None:
    """Make a table of id, operator and ARGUMENT_COLUMNS for the ids that a query lists."""

    def tensors(key: str) -> str:
        """`[[2,3],[]]` is `2,3;`. Only a list of tensors makes it worth parsing the JSON."""
        each = f"json_extract({key}, '$[*]')"
        flat = "regexp_replace(replace(dims, '],[', '|'), '[][]', '', 'g')"
        return f"""CASE WHEN {key} LIKE '_%[[%'
            THEN array_to_string(list_transform({each}, lambda dims: {flat}), ';')
            ELSE replace(({key}::VARCHAR)[3:-3], '],[', ';') END"""

    def words(key: str) -> str:
        return f"""replace(({key}::VARCHAR)[3:-3], '","', ';')"""

    keys = ("Input Dims", "Input dims", "Input type", "Input Strides", "Concrete Inputs")
    paths = ", ".join(f"""'$."{key}"'""" for key in keys)
    # The planner takes `operators` for small, and would hold all their arguments in memory.
    part.execute_as_written(
        f"""
        CREATE TABLE {table} AS
        WITH wanted AS (
            SELECT id, name, TRY(json_extract(args, [{paths}])) AS found
            FROM operators SEMI JOIN ({ids}) AS ids(id) USING (id))
        SELECT id, name AS operator,
            {tensors("coalesce(found[1], found[2])")} AS input_shapes,
            {words("found[3]")} AS input_dtypes,
            {tensors("found[4]")} AS input_strides,
            {words("found[5]")} AS input_values
        FROM wanted"""
    )


def nest(part: Part, leaves: str | None = None) -> dict[str, Any]:
    """Operators in order of thread and time, with `parent`, the position of the one around each.

    `leaves` names a view of calls to place among them; those have `is_leaf` set.
    """
    cells = "id, hash(rank, thread) AS thread, start_ns, start_ns + duration_ns AS end_ns"
    query = f"SELECT {cells}, false AS is_leaf FROM operators"
    if leaves:
        query += f" UNION ALL SELECT {cells}, true FROM {leaves}"
    nested: dict[str, Any] = part.execute(
        f"FROM ({query}) ORDER BY thread, start_ns, end_ns DESC, is_leaf, id"
    ).fetchnumpy()
    nested["parent"] = parents(nested["thread"], nested["end_ns"])
    return nested


def find_launchers(part: Part, launches: str) -> None:
    """Make the scratch table `launchers`: for a call's id, the innermost operator around it."""
    nested = nest(part, launches)
    is_leaf, parent = nested["is_leaf"], nested["parent"]
    leaves = np.flatnonzero(is_leaf)
    around = parent[leaves]
    # A runtime call holds the driver call that it makes.
    while (climbing := (around >= 0) & is_leaf[around]).any():
        around[climbing] = parent[around[climbing]]
    found = around >= 0
    pairs = {"id": nested["id"][leaves[found]], "operator_id": nested["id"][around[found]]}
    part.db.from_arrow(pa.table(pairs)).create("launchers")
