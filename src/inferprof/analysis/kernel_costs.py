"""Computes the tables behind `kernel_limits`: one cost for each distinct call on each chip."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from inferprof.analysis.chips import chip_notices, chips
from inferprof.analysis.kernel_limits import (
    AMOUNTS,
    CALL_FIELDS,
    CALL_KEY,
    over_costs,
    tallied_with_limits,
)
from inferprof.analysis.notices import Notice, note, warning
from inferprof.analysis.served_model import served_model
from inferprof.analysis.step_work import batch_of, has_lengths
from inferprof.analysis.tallies import tallies
from inferprof.capture.cache import Entry
from inferprof.capture.database import literal, read_parquet
from inferprof.capture.store import Capture
from inferprof.limits.chips import Chip
from inferprof.limits.model.architecture import Attention
from inferprof.limits.operators import Call, Cost, costs

_Row = dict[str, Any]
_KEY_TYPES = {"rank": "BIGINT", "key": "UBIGINT"}
_STEP_TYPES = _KEY_TYPES | {"step": "BIGINT", "class": "VARCHAR", "whole_ns": "BIGINT"}
_COST_TYPES = _KEY_TYPES | {
    name: "VARCHAR" if name in ("bound", "plan") else "DOUBLE" for name in Cost._fields
}


def store_costs(capture: Capture, folder: Path) -> Entry:
    by_shapes = list(_call_costs(capture))
    by_steps = list(_attention_costs(capture, {row["key"] for row in by_shapes if row["attends"]}))
    notices = chip_notices(capture)
    if by_steps and (served := capture.once(served_model)):
        notices += served.notices
    files: dict[str, list[Path]] = {}

    def store(name: str, query: str) -> str:
        files[name] = [folder / f"{name}.parquet"]
        capture.save(query, *files[name])
        return read_parquet(files[name])

    shared = "false"
    if by_shapes or by_steps:
        stored_costs = store("costs", _as_query(by_shapes + by_steps, _COST_TYPES))
        calls = store("calls", _calls_of_several_kernels(stored_costs))
        steps = store("steps", _as_query(by_steps, _STEP_TYPES))
        shared = f"EXISTS ({calls}) OR class IN (SELECT class {steps})"
    limited = store("tallies", _limited_tallies(capture, files, shared))
    return Entry(files, {"notices": [*notices, *_beaten(capture, limited)]})


def _limited_tallies(capture: Capture, files: Mapping[str, list[Path]], shared: str) -> str:
    """A tally's kernels each have the limit of its shortest.

    The kernels of a class are read again only if some beat their limit, or meet the condition for
    having it `shared` with others.
    """
    shortest = over_costs(
        files,
        f"""SELECT *, min_ns AS duration_ns, NULL::BIGINT AS call, NULL::BIGINT AS step
        {capture.once(tallies)}""",
    )
    uneven = capture.rows(
        f"SELECT DISTINCT class FROM ({shortest}) WHERE limit_note NOT NULL OR {shared}"
    )
    again = f"coalesce(class, '') IN [{', '.join(literal(row['class'] or '') for row in uneven)}]"
    even = f"""SELECT * EXCLUDE (duration_ns, call, step)
            REPLACE ({", ".join(f"count * {name} AS {name}" for name in AMOUNTS)})
        FROM ({shortest}) WHERE NOT {again}"""
    if not uneven:
        return even
    one_by_one = tallied_with_limits(over_costs(files, f"FROM kernels WHERE {again}"))
    return f"{even} UNION ALL BY NAME {one_by_one}"


def _calls_of_several_kernels(costs: str) -> str:
    """One kernel's name may show TF32 where the others' do not, so the lowest limit holds."""
    return f"""
        WITH several AS (
            SELECT rank, call FROM kernels WHERE kind = 'compute' AND call NOT NULL AND unit IS NULL
            GROUP BY ALL HAVING count(*) > 1),
        keyed AS (
            SELECT rank, call, duration_ns, {CALL_KEY} AS key
            FROM kernels SEMI JOIN several USING (rank, call) WHERE kind = 'compute')
        SELECT rank, call, arg_min(key, limit_us) AS key, sum(duration_ns)::BIGINT AS whole_ns
        FROM keyed LEFT JOIN ({costs}) USING (rank, key) GROUP BY ALL HAVING count(limit_us) > 0"""


def _as_query(rows: list[_Row], types: dict[str, str]) -> str:
    cells, structure = (literal(json.dumps(each)) for each in (rows, [types]))
    return f"SELECT unnest(from_json({cells}, {structure}), recursive := true)"


def _call_costs(capture: Capture) -> Iterator[_Row]:
    ranks_by_chip: dict[Chip, list[int]] = defaultdict(list)
    for rank, found in capture.once(chips).items():
        ranks_by_chip[found.chip].append(rank)
    fields = ", ".join(f"{cell} AS {name}" for name, cell in CALL_FIELDS.items())
    for chip, ranks in ranks_by_chip.items():
        distinct = capture.rows(
            f"""SELECT {CALL_KEY} AS key, {fields}, list(DISTINCT rank) AS ranks
            FROM ({capture.once(tallies)}) WHERE kind = 'compute' AND rank IN {ranks}
                AND type NOT NULL AND input_shapes NOT NULL AND input_dtypes NOT NULL
            GROUP BY ALL"""
        )
        calls = [Call(**{name: row[name] for name in CALL_FIELDS}) for row in distinct]
        known = costs(calls, chip)
        for row, call in zip(distinct, calls, strict=True):
            if cost := known.get(call):
                cells = {"key": row["key"], "attends": call.kernel_class == "attention"}
                yield from ({"rank": rank, **cells, **cost._asdict()} for rank in row["ranks"])


def _attention_costs(capture: Capture, keys_with_cost: set[int]) -> Iterator[_Row]:
    """Paged attention's shapes are those of the KV pool, but its step may know the lengths."""
    if (served := capture.once(served_model)) is None:
        return
    by_rank = capture.once(chips)
    for step in capture.rows(
        f"""WITH attention AS (
            SELECT rank, step, class, sum(duration_ns)::BIGINT AS whole_ns FROM kernels
            WHERE class = 'attention' AND kind = 'compute' GROUP BY ALL
            HAVING NOT bool_or(list_contains({sorted(keys_with_cost)}::UBIGINT[], {CALL_KEY})))
        SELECT *, hash(class, step) AS key FROM steps JOIN attention USING (rank, step)"""
    ):
        if step["rank"] in by_rank and has_lengths(step) and (batch := batch_of(step)):
            chip = by_rank[step["rank"]].chip
            layers = [
                (Cost.of(each.work(batch, chip), chip), count)
                for each, count in served.model.operators.items()
                if isinstance(each, Attention)
            ]
            yield {name: step[name] for name in _STEP_TYPES} | Cost.total(layers)._asdict()


def _beaten(capture: Capture, limited: str) -> Iterator[Notice]:
    for row in capture.rows(
        f"""SELECT limit_note, sum(count)::BIGINT AS count,
            arg_max(type, limit_us / count - min_ns / 1000) AS worst
        FROM ({limited}) WHERE limit_note NOT NULL GROUP BY ALL ORDER BY 1 DESC"""
    ):
        which = f"{row['count']:,} of the kernels, such as {row['worst'][:60]}, took less than"
        if row["limit_note"] == "exceeded":
            cause = "the chip, the model or an assumption is wrong. They show no efficiency."
            yield warning("limit_exceeded", f"{which} their limit: {cause}", row["count"])
        else:
            cause = "their data fits the chip's cache, or else the chip is wrong."
            yield note("limit_cached", f"{which} their limit from memory: {cause}", row["count"])
