"""Kernel to launch to operator to step."""

from typing import Any

from inferprof.readers.base import LONGEST_KERNEL_NS, Part
from inferprof.readers.gpu import gaps, graphs, operators
from inferprof.readers.gpu.collectives import with_collectives
from inferprof.readers.gpu.names import short_name
from inferprof.readers.gpu.synchronisations import write_waits
from inferprof.readers.kernels import steps
from inferprof.readers.kernels.classes import class_of

_MOST_CHARACTERS_READ = 2**16
"""Of a kernel's name, to find its short name."""
_LABEL_KEY = "hash(name, operator, is_copy)"
_labels_met: dict[int, dict[str, Any]] = {}
"""Compiling the classes' patterns is slow, and the ranks of a job run the same kernels."""


def link(part: Part, captures: graphs.CaptureTraces = ()) -> None:
    """Write `kernels`, `steps`, `edges` and `blind_spots`. Spans must be written already."""
    _find_launches(part)
    operators.describe(part, "launching_operators", "SELECT operator_id FROM launches")
    replays, absurd = part.rows(
        f"""SELECT EXISTS (FROM launches WHERE replayed), count(*)
        FROM device_work WHERE duration_ns > {LONGEST_KERNEL_NS}"""
    )[0]
    part.warn_of_absurd_kernels(absurd)
    _place_in_graphs(part, replays=replays)
    graphs.recover_operators(part, captures)
    part.stage(
        "linked",
        f"""
        WITH origins AS (
            SELECT device_work.*, launch_ns, launch_id, operator_id, graph, graph_position,
                coalesce(replayed, false) AS replayed, coalesce(node_call, operator_id) AS call,
                coalesce(node_operator_id, operator_id) AS description_id
            FROM device_work
            LEFT JOIN launches USING (rank, correlation)
            LEFT JOIN graph_places ON graph_places.id = device_work.id
            LEFT JOIN replayed_operators ON replayed_operators.id = device_work.id
            WHERE device_work.duration_ns <= {LONGEST_KERNEL_NS})
        SELECT origins.*, operator, {operators.ARGUMENT_COLUMNS}
        FROM origins
        LEFT JOIN (FROM launching_operators UNION ALL FROM captured_operators) AS described
            ON described.id = description_id""",
    )
    communicates = "communication" in _classify(part)
    placed = steps.marked_or_inferred(part)
    part.write("kernels", with_collectives(part, placed, communicates=communicates))
    write_waits(part)
    gaps.find_blind_spots(part)


def _find_launches(part: Part) -> None:
    """One row per correlation id that has device work. A graph's operator is not its kernels'."""
    part.execute(
        """
        CREATE TABLE launch_calls AS
        SELECT id, rank, thread, correlation, start_ns, duration_ns,
            contains(name, 'GraphLaunch') AS replayed
        FROM api_calls SEMI JOIN device_work USING (rank, correlation)
        -- An id of 0 that several calls share stands for none.
        WHERE correlation != 0 OR (SELECT count(*) FROM api_calls WHERE correlation = 0) = 1"""
    )
    part.view("eager_calls", "FROM launch_calls WHERE NOT replayed")
    operators.find_launchers(part, "eager_calls")
    _link_by_external_id(part)
    part.execute(
        """
        CREATE TABLE launches AS
        SELECT rank, correlation, min(start_ns) AS launch_ns, bool_or(replayed) AS replayed,
            arg_min(id, (start_ns, id)) AS launch_id, min(operator_id) AS operator_id
        FROM launch_calls LEFT JOIN launchers USING (id) GROUP BY ALL"""
    )


def _place_in_graphs(part: Part, *, replays: bool) -> None:
    """A graph is known by its kernels, in any order: those on different streams may swap places."""
    query = "SELECT 0 AS id, 0 AS graph, 0 AS graph_position WHERE false"
    if replays:
        query = """
            WITH nodes AS NOT MATERIALIZED (
                FROM device_work JOIN launches USING (rank, correlation) WHERE replayed),
            replays AS (
                SELECT launch_id, rank, sum(hash(name, blocks)) AS kernels FROM nodes GROUP BY ALL),
            graphs AS (
                SELECT rank, kernels, row_number() OVER (ORDER BY min(launch_id)) - 1 AS graph
                FROM replays GROUP BY rank, kernels)
            SELECT id, graph,
                row_number() OVER (PARTITION BY launch_id ORDER BY start_ns, id) - 1
                    AS graph_position
            FROM nodes JOIN (FROM replays JOIN graphs USING (rank, kernels)) USING (launch_id)"""
    part.execute(f"CREATE TABLE graph_places AS {query}")


def _link_by_external_id(part: Part) -> None:
    """Some versions number a launch's thread otherwise than its operator's."""
    threads = "SELECT DISTINCT rank, thread FROM operators"
    strays = f"FROM eager_calls ANTI JOIN ({threads}) USING (rank, thread)"
    if not part.value(f"SELECT true {strays} LIMIT 1"):
        return
    external_id = """TRY(coalesce(args->>'$."External id"', args->>'$."external id"'))"""
    part.execute(
        f"""
        INSERT INTO launchers
        SELECT launch.id, operator.id
        FROM (SELECT *, {external_id} AS link FROM api_calls SEMI JOIN ({strays}) USING (id)) launch
        JOIN (SELECT *, {external_id} AS link FROM operators) operator USING (rank, link)
        WHERE launch.start_ns - operator.start_ns BETWEEN 0 AND operator.duration_ns"""
    )


def _classify(part: Part) -> set[str]:
    """Make `work`, with each kernel's type, class and kind, and return the classes found."""
    distinct = f"SELECT DISTINCT {_LABEL_KEY} AS key, name, operator, is_copy FROM linked"
    keys = {key for (key,) in part.rows(f"SELECT DISTINCT {_LABEL_KEY} FROM linked")}
    if not keys <= _labels_met.keys():
        for key, name, kernel_class in part.rows(
            f"""SELECT key, left(name, {_MOST_CHARACTERS_READ}),
                CASE WHEN is_copy THEN 'copy' ELSE {class_of("name", "operator")} END
            FROM ({distinct})"""
        ):
            _labels_met[key] = {"key": key, "short_name": short_name(name), "class": kernel_class}
    labels = [_labels_met[key] for key in keys]
    part.load("labels", {"key": "UBIGINT", "short_name": "VARCHAR", "class": "VARCHAR"}, labels)
    part.view(
        "work",
        f"""SELECT linked.*, class, coalesce(operator, short_name) AS type,
            CASE WHEN is_copy THEN 'memory'
                WHEN class = 'communication' THEN 'communication' ELSE 'compute' END AS kind
        FROM linked JOIN labels ON key = {_LABEL_KEY}""",
    )
    return {label["class"] for label in labels}
