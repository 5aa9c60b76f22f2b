"""Joins parts into one capture. A part's files are used as they are unless its numbers change."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from inferprof.capture import database
from inferprof.capture.cache import Entry
from inferprof.capture.database import literal, on_device
from inferprof.capture.schema import ID_COLUMNS, column_names
from inferprof.capture.writer import TableWriter
from inferprof.importer import checks, services
from inferprof.importer.clients import join_clients
from inferprof.importer.instances import place_instances
from inferprof.importer.layouts import write_layouts
from inferprof.importer.ranks import Placed, Placement, without_bystanders
from inferprof.importer.runs import (
    note_copy,
    warn_of_ranks_apart,
    warn_of_several_runs,
    without_copies,
)

# Every query opens all of a table's files, so with a file per rank, a query per rank is quadratic.
_MANY_FILES = 16


def assemble(
    parts: Sequence[Entry], unreadable: Sequence[str], folder: Path, memory_mb: int
) -> Entry:
    inputs = [path for part in parts for path in part.facts["inputs"]]
    parts, bystanders = without_bystanders(parts)
    size_bytes = sum(
        path.stat().st_size for part in parts for paths in part.files.values() for path in paths
    )
    with TableWriter(folder, memory_mb, small=size_bytes < database.SMALL_BYTES) as capture:
        parts = without_copies(capture, parts)
        service = services.joinable_service(capture, parts)
        placement = place_instances(
            [part for part in parts if not service or part is not service.part]
        )
        placement.parts += [service] if service else []
        first_id = 0
        for placed in placement.parts:
            for table, files in placed.part.files.items():
                _include(capture, placed, table, files, first_id)
            first_id += placed.part.facts["ids"]
        for table in [table for table, files in capture.files.items() if len(files) > _MANY_FILES]:
            capture.rewrite(table, capture.scan(table))
        for message in unreadable:
            capture.warn("file_unreadable", f"Left out: {message}", 1)
        for part in bystanders:
            message = (
                f"{Path(part.facts['path']).name} has only host work, as an API server's trace "
                "does, so it is no rank and is left out."
            )
            capture.note("host_only_trace", message, 1)
        _explain(capture, placement)
        if service:
            services.join_kernels(capture)
        services.warn_of_double_counting(capture, parts)
        warn_of_several_runs(capture, parts)
        warn_of_ranks_apart(capture, placement.parts)
        join_clients(capture, [placed.part for placed in placement.parts])
        write_layouts(capture, placement.parts)
        checks.check(capture)
    starts = (placed.part.facts["first_ns"] for placed in placement.parts)
    origin_ns = min((start for start in starts if start is not None), default=0)
    offsets = {table: capture.offsets_of(table) for table in ID_COLUMNS}
    return Entry(capture.files, {"origin_ns": origin_ns, "inputs": inputs, "id_offsets": offsets})


def _include(
    capture: TableWriter, placed: Placed, table: str, files: list[Path], first_id: int
) -> None:
    columns = column_names(table)
    changes = []
    moved = {old: new for old, new in placed.ranks.items() if old != new}
    if moved and "rank" in columns:
        changes.append(f"{_by_rank(moved, 'rank')} AS rank")
    if moved and placed.instance and table == "metadata":
        ranks = f"[{_by_rank(moved, 'rank')} FOR rank IN TRY_CAST(value AS BIGINT[])]"
        changes.append(f"if(key = 'unpaired_ranks', {ranks}::VARCHAR, value) AS value")
    step = f"step + {_by_rank(placed.step_offsets, '0')}" if placed.step_offsets else "step"
    if table == "kernels" and placed.strays:
        # They would count as one more device that runs the step, and so halve every mean.
        strays = " OR ".join(on_device(each.rank, each.device) for each in placed.strays)
        step = f"if({strays}, NULL, {step})"
    if "step" in columns and step != "step":
        changes.append(f"{step} AS step")
    if table == "notices":
        changes.append(f"{literal(placed.path)} AS source")
    if changes:
        query = f"SELECT * REPLACE ({', '.join(changes)}) {database.read_parquet(files)}"
        files = [capture.write(table, query, capture.counters_in(table, query))]
    else:
        capture.files[table] += files
    capture.id_offsets |= dict.fromkeys(files, first_id)


def _by_rank(values: dict[int, int], otherwise: str) -> str:
    cases = " ".join(f"WHEN {rank} THEN {value}" for rank, value in values.items())
    return f"CASE rank {cases} ELSE {otherwise} END"


def _stepping_devices(placement: Placement) -> set[tuple[int, int | None]]:
    return {
        (placed.ranks[each.rank], each.device)
        for placed in placement.parts
        for each in placed.devices
        if each.kernels and each.first_step is not None and each not in placed.strays
    }


def _explain(capture: TableWriter, placement: Placement) -> None:
    for copy, original in placement.copies:
        note_copy(capture, copy.path, original.path)
    for placed, rank in placement.clashes:
        message = (
            f"{placed.path} calls itself rank {rank}, as another worker or run here does. "
            f"It is shown as rank {placed.ranks[rank]}."
        )
        capture.warn("rank_clash", message, 1)
    if instances := list(dict.fromkeys(filter(None, (p.instance for p in placement.parts)))):
        message = (
            f"The capture holds several servers: {', '.join(instances)}. "
            "Each one's ranks are numbered on from those of the one before."
        )
        capture.note("several_instances", message, len(instances))
    unnumbered = [
        placed for placed in placement.parts if placed.devices and not placed.ranks_recorded
    ]
    if unnumbered and len({rank for each in placement.parts for rank in each.ranks.values()}) > 1:
        message = "Ranks are not recorded, so they are numbered in the order of files and devices."
        capture.note("ranks_numbered", message, len(unnumbered))
    working = Counter(rank for rank, _ in _stepping_devices(placement))
    if several := [rank for rank, devices in working.items() if devices > 1]:
        message = (
            f"Rank {min(several)} runs on {working[min(several)]} devices. Modules' times per "
            "step, savings and what-ifs are those of the mean device. If the devices take turns, "
            "as with device_map, the process's are that many times as large."
        )
        capture.warn("several_devices", message, len(several))
    for rank, start_ns, end_ns in placement.pauses:
        capture.add("blind_spots", rank=rank, start_ns=start_ns, end_ns=end_ns, cause="paused")
    if placement.pauses:
        message = "Some ranks were recorded in several files; the time between them is not known."
        capture.note("paused", message, len(placement.pauses))
