"""The vendor's rules, common to every encoding, that turn tasks into kernels.

A reader stages its tasks as Parquet, with `recorded_step` and such columns of `kernels` as it has,
hardware counters included. It hands `write_kernels` those files, and a query over them with `id`,
their ROW_NUMBER, which may leave rows out and add `rank`, `launch_ns`, `launch_id` and
`operator_id`. Their order in the files gives the kernels' ids.
"""

from collections.abc import Sequence
from pathlib import Path

from inferprof.readers.ascend import collectives, metadata_of, steps, storing
from inferprof.readers.ascend.peers import note_peers_of_matrix
from inferprof.readers.ascend.transits import transit_bytes
from inferprof.readers.base import LONGEST_KERNEL_NS, Part, Source
from inferprof.readers.kernels.classes import class_of
from inferprof.readers.kernels.collectives import operation_of
from inferprof.text.durations import duration

NONE = 2**32 - 1
"""What the vendor writes for an id that does not apply."""

_LABEL_KEY = "hash(name, type, unit)"
_HELPS_A_COLLECTIVE = "(suffix(name, 'AivKernel') OR suffix(name, 'AicpuKernel'))"
_IS_COLLECTIVE = "(unit IN ('HCCL', 'COMMUNICATION') OR unit IS NULL AND prefix(name, 'hcom_'))"
# `hcom_allReduce__5_0_1`; `aclnnMm_MatMulCommon_MatMulV2`; `trans_TransData_3`; `Default/MatMul12`.
_TYPE_IN_NAME = r"""CASE
    WHEN prefix(name, 'hcom_') THEN regexp_replace(name, '__.*', '_')
    WHEN prefix(name, 'aclnn') THEN regexp_extract(name, '([^_]*)$', 1)
    WHEN regexp_matches(name, '^trans_[A-Za-z]') THEN regexp_extract(name, '^trans_([A-Za-z]+)', 1)
    WHEN regexp_matches(name, 'V\d$') THEN regexp_extract(name, '([^/]*)$', 1)
    ELSE regexp_replace(regexp_extract(name, '([^/]*)$', 1), '(V\d)?(_|-op)?\d*$', '\1') END"""


def write_kernels(
    source: Source,
    part: Part,
    tasks: str,
    staged: Sequence[Path],
    counters: Sequence[str] = (),
    *,
    messages: str,
    timed: bool = True,
) -> None:
    """The part's spans must be written already. Unless `timed`, start times are dropped.

    `messages` gives what the collectives moved, in the columns of `collectives.NO_MESSAGES`.
    """
    part.view("listed", tasks)
    absurd, has_helpers = part.rows(
        f"""SELECT count_if(duration_ns > {LONGEST_KERNEL_NS}), bool_or({_HELPS_A_COLLECTIVE})
        FROM listed"""
    )[0]
    part.warn_of_absurd_kernels(absurd)
    query = f"FROM listed WHERE duration_ns <= {LONGEST_KERNEL_NS}" if absurd else "FROM listed"
    if has_helpers:
        query = _without_twins(part, query)
    if "wait_ns" not in part.db.sql(query).columns:
        query = _with_waits(part, query)
    if not timed:
        query = f"SELECT * REPLACE (NULL::BIGINT AS start_ns) FROM ({query})"
    communicates = _label(part, query)
    part.view(
        "work",
        f"""FROM (SELECT * EXCLUDE (type), {_LABEL_KEY} AS label_key FROM ({query}))
        JOIN labels USING (label_key)""",
    )
    sized = "FROM work"
    if communicates:
        note_peers_of_matrix(source, part)
        groups = collectives.group_sizes(metadata_of(source, part))
        sized = collectives.with_sizes(part, sized, messages, groups, transit_bytes(source, part))
    labels = part.db.sql(
        "SELECT labels.*, name FROM labels JOIN typed USING (label_key) ORDER BY label"
    ).to_arrow_table()
    storing.store(part, steps.with_steps(part, sized, labels), labels, staged, counters)


def _without_twins(part: Part, tasks: str) -> str:
    """A collective that runs on vector or AI CPU cores is listed again as a kernel of theirs."""
    part.execute(
        f"""
        CREATE TABLE twins AS
        WITH helpers AS (
            SELECT id, device, start_ns + duration_ns // 2 AS middle_ns
            FROM ({tasks}) WHERE {_HELPS_A_COLLECTIVE}),
        collectives AS (
            SELECT device, start_ns,
                max(start_ns + duration_ns) OVER (PARTITION BY device ORDER BY start_ns) AS end_ns
            FROM ({tasks}) WHERE {_IS_COLLECTIVE} AND NOT {_HELPS_A_COLLECTIVE})
        SELECT id FROM helpers ASOF JOIN collectives
            ON helpers.device IS NOT DISTINCT FROM collectives.device AND middle_ns >= start_ns
        WHERE middle_ns <= end_ns"""
    )
    return f"FROM ({tasks}) ANTI JOIN twins USING (id)"


def _with_waits(part: Part, tasks: str) -> str:
    """The vendor's wait time, which only its CSV files record."""
    part.execute(
        f"""CREATE TABLE waits AS
        SELECT id, greatest(0, start_ns - lag(start_ns + duration_ns)
            OVER (PARTITION BY device ORDER BY start_ns, id)) AS wait_ns
        FROM ({tasks})"""
    )
    return f"FROM ({tasks}) JOIN waits USING (id)"


def _label(part: Part, tasks: str) -> bool:
    """Make `labels`: what follows from a name, a type and a unit, worked out once for each.

    Returns whether any task communicates.
    """
    part.execute(
        f"""
        CREATE TABLE typed AS
        SELECT {_LABEL_KEY} AS label_key, name, unit, type IS NULL AS guessed,
            coalesce(type, nullif({_TYPE_IN_NAME}, ''), name) AS type
        FROM (SELECT DISTINCT name, type, unit FROM ({tasks}));

        CREATE TABLE labels AS
        WITH classes AS (
            SELECT type, {class_of("type", "NULL")} AS class FROM (SELECT DISTINCT type FROM typed))
        SELECT row_number() OVER () - 1 AS label, label_key, type,
            CASE WHEN {_IS_COLLECTIVE} OR {_HELPS_A_COLLECTIVE} OR classes.class = 'communication'
                THEN 'communication' ELSE 'compute' END AS kind,
            CASE kind WHEN 'communication' THEN kind ELSE classes.class END AS class,
            CASE kind WHEN 'communication' THEN nullif(regexp_extract(name, '__([0-9]+)_', 1), '')
                END AS process_group,
            CASE kind WHEN 'communication' THEN {operation_of("type", "name")} END AS operation
        FROM typed JOIN classes USING (type)"""
    )
    guessed, communicates = part.rows(
        """SELECT bool_or(guessed AND NOT prefix(name, 'hcom_')), bool_or(kind = 'communication')
        FROM typed JOIN labels USING (label_key)"""
    )[0]
    if guessed:
        message = (
            "Some kernels' types are guessed from their names. Types, shapes and counters are in "
            "the CSV and database exports, from profiler Level1 up."
        )
        part.note("types_guessed", message)
    return bool(communicates)


def note_copies(part: Part, query: str) -> None:
    """`query` gives the duration of each memory copy."""
    count, total_ns = part.rows(f"SELECT count(*), sum(duration_ns) FROM ({query})")[0]
    if count:
        message = (
            f"Memory copies, {count:,} taking {duration(total_ns / 1000)}, are no kernels on "
            "Ascend: as in the vendor's figures, their time counts as idle."
        )
        part.note("copies_are_idle", message, count)


def level_of_tasks(part: Part) -> int:
    """For want of profiler_info.json. Levels 1 and 2 give the same kernels."""
    return 1 if part.value("SELECT count(input_shapes) + count(blocks) FROM listed") else 0


def add_devices(
    part: Part, level: int | None, chip: str | None = None, host: str | None = None
) -> None:
    for rank, device in part.rows("SELECT DISTINCT rank, device FROM listed"):
        described = {"platform": "ascend", "level": level, "chip": chip, "host": host}
        part.add("devices", rank=rank, device=device, **described)


def unquoted(text: str) -> str:
    """Lists of shapes keep a pair of quotes of their own in every encoding."""
    return f"""replace({text}, '"', '')"""
