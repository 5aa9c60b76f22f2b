"""The batches that schedulers formed, and the requests in them.

A thread that opens steps is a scheduler. The scratch table `batches` has a row per step, numbered
by `batch` through all schedulers; the view `members` has a row per request in a batch.
"""

from collections.abc import Collection

from inferprof.capture.database import literal
from inferprof.readers.base import Part
from inferprof.readers.service.frameworks import (
    NODE_ROLES,
    OPENERS,
    REQUEST_EVENTS,
    Framework,
    among,
)

_MEMBERS = """'[{"rid": "VARCHAR", "iter": "INTEGER", "type": "INTEGER",
    "num_scheduled_tokens": "INTEGER", "num_scheduled_tokens=": "INTEGER",
    "num_computed_tokens": "INTEGER", "num_prompt_tokens": "INTEGER"}]'"""
# MindIE numbers the types; the others name them, each in its own spelling.
_DECLARED_PHASE = r"""CASE regexp_replace(lower(batch_type), '\s|\.0$', '', 'g')
    WHEN '0' THEN 'prefill' WHEN '2' THEN 'prefill' WHEN 'prefill' THEN 'prefill'
    WHEN 'extend' THEN 'prefill' WHEN '1' THEN 'decode' WHEN 'decode' THEN 'decode'
    WHEN '3' THEN 'mixed' WHEN 'mixed' THEN 'mixed' WHEN 'prefill,decode' THEN 'mixed'
    ELSE CASE WHEN batch_type NOT NULL THEN 'other' END END"""


def find_opener(part: Part, names: Collection[str]) -> str | None:
    """The span that opens a step: a known one, or else the first that names a batch."""
    known = next((name for name in OPENERS if name in names), None)
    opener: str | None = known or part.value(
        f"""SELECT name FROM log
        WHERE is_list(rid) AND duration_ns > 0 AND NOT {among(REQUEST_EVENTS)}
        GROUP BY name ORDER BY count_if(contains(rid, '"iter"')) = 0, min(start_ns)"""
    )
    return opener


def read_batches(part: Part, opener: str | None, framework: Framework) -> None:
    opens = f"name = {literal(opener or '')}"
    # A scheduler that polls also records the times that it found nothing to run.
    lists_requests = part.value(f"SELECT true FROM log WHERE {opens} AND rid NOT NULL LIMIT 1")
    has_work = "rid NOT NULL OR NOT readable OR declared != 'other'" if lists_requests else "true"
    part.stage(
        "openers",
        f"""SELECT lane, process, start_ns, {_DECLARED_PHASE} AS declared,
            TRY_CAST(batch_type AS DOUBLE) NOT NULL AS numbered,
            CASE WHEN prefix(rid, '[{{') THEN TRY(json_transform(rid, {_MEMBERS})) END AS details,
            CASE WHEN details IS NULL THEN ids_of(rid)
                ELSE list_transform(details, lambda member: member.rid) END AS ids
        FROM log JOIN lanes USING (process, thread)
        WHERE {opens} AND rid IS DISTINCT FROM '[]' AND ({has_work})""",
    )
    part.execute(
        """CREATE TABLE formed AS
        SELECT lane, start_ns, any_value(process) AS process, any_value(declared) AS declared,
            any_value(key_of(ids)) FILTER (ids NOT NULL) AS key
        FROM openers GROUP BY ALL"""
    )
    if framework.replicates_scheduler:
        _drop_replicas(part)
    part.execute(
        """CREATE TABLE batches AS
        SELECT *, row_number() OVER (ORDER BY lane, start_ns) - 1 AS batch,
            row_number() OVER (PARTITION BY lane ORDER BY start_ns) - 1 AS step
        FROM formed"""
    )
    _read_members(part)
    if part.value(f"SELECT true FROM log WHERE {among(NODE_ROLES)} LIMIT 1"):
        _correct_for_node_roles(part)


def _drop_replicas(part: Part) -> None:
    """Of schedulers that mostly form the same batches, the first stands for all."""
    part.execute(
        """DELETE FROM formed WHERE lane IN (
            SELECT lane FROM (
                SELECT lane, lane > min(lane) OVER (PARTITION BY key, declared) AS repeats
                FROM formed WHERE key NOT NULL)
            GROUP BY lane HAVING avg(repeats::INTEGER) > 0.5)"""
    )


def _read_members(part: Part) -> None:
    part.stage(
        "members",
        """
        WITH listed AS (
            SELECT batch, batches.process, batches.declared, numbered, unnest(ids) AS rid,
                unnest(details) AS member
            FROM openers JOIN batches USING (lane, start_ns))
        SELECT batch, process, rid, numbered, member.num_prompt_tokens AS prompt_tokens,
            coalesce(member.num_scheduled_tokens, member."num_scheduled_tokens=")::BIGINT AS tokens,
            member.num_computed_tokens + tokens AS kv_tokens,
            CASE WHEN declared = 'other' THEN NULL
                WHEN member.type = 0 THEN 'prefill' WHEN member.type = 1 THEN 'decode'
                WHEN declared != 'mixed' THEN declared
                WHEN member.iter = 0 THEN 'prefill' WHEN member.iter > 0 THEN 'decode' END AS phase
        FROM listed""",
    )


def _correct_for_node_roles(part: Part) -> None:
    """Only MindIE's numbered types know of disaggregation.

    The others call a request's first steps on a decode node prefills. Of those, the last decodes,
    and the earlier ones wait for its KV cache. What a prefill node calls decoding makes no token.
    """
    roles = " ".join(f"WHEN '{name}' THEN '{role}'" for name, role in NODE_ROLES.items())
    part.execute(
        f"""
        CREATE TABLE corrected AS
        WITH nodes AS (
            SELECT process, CASE min(name) {roles} END AS role FROM log WHERE {among(NODE_ROLES)}
            GROUP BY process HAVING count(DISTINCT name) = 1)
        SELECT members.* REPLACE (CASE
            WHEN numbered OR (role != phase) IS NOT true THEN phase
            WHEN role = 'decode' AND batch = max(batch) OVER (PARTITION BY process, rid, phase)
                THEN 'decode' ELSE 'other' END AS phase)
        FROM members LEFT JOIN nodes USING (process)"""
    )
    part.define("members", "FROM corrected")
