"""From a service's events to the capture's tables."""

from collections.abc import Collection, Sequence

from inferprof.capture.database import literal
from inferprof.errors import InputError
from inferprof.readers.base import Part
from inferprof.readers.kernels.collectives import is_kv_transfer
from inferprof.readers.service import attributes, batches, frameworks, gauges, placing, requests
from inferprof.readers.service.attributes import Process
from inferprof.readers.service.frameworks import (
    MARKERS,
    NODE_ROLES,
    REQUEST_EVENTS,
    WRAPPERS,
    Framework,
    among,
)
from inferprof.readers.service.identities import resolve_ids
from inferprof.readers.service.workers import find_model_call

_PROCESS_TYPES = {"process": "INTEGER", "pid": "VARCHAR", "host": "VARCHAR"}
# Spans that fill less of the time between steps than this only hand the batch over.
_DISPATCH_SHARE = 0.2


def write_tables(part: Part, processes: Sequence[Process], form: str) -> None:
    """Everything, from the scratch view `recorded` (see `attributes`)."""
    write_steps(part, processes, form)
    requests.write_requests(part)
    gauges.write_counters(part)


def write_steps(part: Part, processes: Sequence[Process], form: str) -> None:
    """`devices`, `spans`, `steps` and `step_requests`."""
    attributes.decode(part)
    names = {name for (name,) in part.rows("SELECT DISTINCT name FROM log")}
    if not names:
        raise InputError(f"The {form} holds no readable events. Record it again under traffic.")
    framework = frameworks.recognise(names)
    part.format = f"{form} ({framework.name})"
    opener = batches.find_opener(part, names)
    _load_processes(part, processes)
    batches.read_batches(part, opener, framework)
    used = f"""SELECT process, rid FROM members UNION ALL
        SELECT process, unnest(ids_of(rid)) FROM (SELECT DISTINCT process, rid FROM log
            WHERE NOT is_list(rid) OR {among((*REQUEST_EVENTS, *MARKERS))})"""
    resolve_ids(part, processes, used, one_service=not names.isdisjoint(NODE_ROLES))
    model_call = find_model_call(part, names)
    placing.place(part, processes, framework, model_call)
    _write_spans(part, framework, _stage_names(framework, names, opener))
    _write_steps(part, opener or "", has_model_call=model_call in names)
    _describe(part, framework, opener)


def _load_processes(part: Part, processes: Sequence[Process]) -> None:
    rows = ({"process": n, "pid": each.pid, "host": each.host} for n, each in enumerate(processes))
    part.load("processes", _PROCESS_TYPES, rows)
    part.execute(
        """CREATE TABLE lanes AS
        SELECT *, row_number() OVER (ORDER BY process, thread) AS lane
        FROM (SELECT DISTINCT process, thread FROM log)"""
    )


def _stage_names(framework: Framework, names: Collection[str], opener: str | None) -> set[str]:
    listed = set(names if framework is frameworks.UNKNOWN else framework.order()) | {opener or ""}
    return listed - set(WRAPPERS) if "forward" in names else listed


def _write_spans(part: Part, framework: Framework, stages: Collection[str]) -> None:
    """A scheduler's spans go to its first rank."""
    of_step = f"duration_ns > 0 AND NOT {among(('unnamed', *MARKERS, *REQUEST_EVENTS))}"
    part.execute(
        """CREATE TABLE placed_batches AS
        SELECT batches.*, rank FROM batches JOIN ranks ON leads AND scheduler = lane"""
    )
    part.write_unnumbered_spans(
        f"""
        WITH claimed AS (
            SELECT work.* EXCLUDE (lane), batch
            FROM (SELECT lane, process, thread, name, start_ns, duration_ns,
                    {among(framework.after)} AS late,
                    {among(frameworks.OPENERS)} AND rid = '[]' AS polls
                FROM log JOIN lanes USING (process, thread) WHERE {of_step}) AS work
            ASOF LEFT JOIN claims ON work.lane = claims.lane AND work.late = claims.late
                AND start_ns >= from_ns)
        SELECT coalesce(ranks.rank, placed.rank) AS rank, pid AS process, thread, name,
            claimed.start_ns, duration_ns, step,
            CASE WHEN step NOT NULL AND {among(stages)} AND polls IS NOT true THEN 'stage'
                WHEN {is_kv_transfer("name")} THEN 'kv_transfer'
                ELSE 'range' END AS category
        FROM claimed JOIN processes USING (process)
        LEFT JOIN placed_batches AS placed USING (batch)
        LEFT JOIN ranks ON ranks.scheduler = placed.lane AND ranks.process = claimed.process""",
    )
    part.write_unnumbered_spans(
        f"""SELECT pid AS process, thread, name, start_ns, request,
            {is_kv_transfer("name")} AS moves_cache,
            CASE WHEN {among(REQUEST_EVENTS)} OR moves_cache THEN duration_ns ELSE 0 END
                AS length_ns,
            length_ns AS duration_ns,
            CASE WHEN moves_cache THEN 'kv_transfer' WHEN length_ns > 0 THEN 'range'
                ELSE 'instant' END AS category
        FROM (SELECT * REPLACE (CASE WHEN NOT is_list(rid) THEN rid END AS rid)
            FROM log WHERE NOT ({of_step}))
        JOIN processes USING (process) LEFT JOIN identities USING (process, rid)""",
    )


def _write_steps(part: Part, opener: str, *, has_model_call: bool) -> None:
    _time_batches(part, has_model_call)
    part.stage(
        "served",
        """SELECT rank, step, batch, request, phase, tokens, kv_tokens, prompt_tokens
        FROM members JOIN identities USING (process, rid) JOIN placed_batches USING (batch)""",
    )
    part.write("step_requests", "FROM served")
    part.write(
        "steps",
        f"""
        WITH totals AS (
            SELECT batch, count(*) AS requests, count(phase) = count(*) AS phased,
                count_if(phase = 'prefill') AS reading, count_if(phase = 'decode') AS decoding,
                {_total("tokens", "prefill")} AS prefill_tokens,
                {_total("coalesce(tokens, 1)", "decode")} AS decode_tokens,
                {_total("kv_tokens", "prefill")} AS prefill_kv_tokens,
                {_total("kv_tokens", "decode")} AS decode_kv_tokens,
                {_total("tokens * tokens")} AS new_by_new,
                {_total("tokens * kv_tokens")} AS new_by_kv
            FROM served GROUP BY batch)
        SELECT ranks.rank, step, start_ns, host_ns, totals.*, false AS inferred,
            {literal(opener)} AS name, concat_ws('/', host, pid, thread) AS scheduler,
            CASE WHEN phased THEN reading END AS prefill_requests,
            CASE WHEN phased IS NOT true THEN coalesce(declared, 'other')
                WHEN reading + decoding = 0 THEN 'other'
                WHEN decoding = 0 THEN 'prefill' WHEN reading = 0 THEN 'decode'
                ELSE 'mixed' END AS phase
        FROM timed_batches JOIN lanes USING (lane, process) JOIN processes USING (process)
        JOIN ranks ON scheduler = lane LEFT JOIN totals USING (batch)""",
    )
    part.write("devices", "SELECT rank, host FROM ranks JOIN processes USING (process)")


def _total(value: str, phase: str | None = None) -> str:
    """A sum over a batch's requests, which is unknown if any of its terms is."""
    term = f"CASE WHEN phase != '{phase}' THEN 0 WHEN phase NOT NULL THEN {value} END"
    term = term if phase else value
    return f"CASE WHEN count({term}) = count(*) THEN sum({term}) END"


def _time_batches(part: Part, has_model_call: bool) -> None:
    """`host_ns` runs to the end of the last stage, and is null if the step's end is not seen."""
    part.execute(
        f"""
        CREATE TABLE timed_batches AS
        WITH staged AS (
            SELECT scheduler AS lane, step, max(start_ns + duration_ns) AS end_ns,
                arg_max(name, start_ns + duration_ns) AS last_stage
            FROM ({part.scan("spans")}) JOIN ranks USING (rank)
            WHERE category = 'stage' GROUP BY ALL)
        SELECT placed_batches.*, last_stage, end_ns - start_ns AS host_ns,
            lead(start_ns) OVER (PARTITION BY lane ORDER BY step) AS next_ns
        FROM placed_batches LEFT JOIN staged USING (lane, step);

        -- A step that the end of the recording cut short stops at another stage than the rest.
        UPDATE timed_batches SET host_ns = NULL
        FROM (SELECT lane, mode(last_stage) AS usual, max(step) AS last_step
            FROM timed_batches GROUP BY lane) AS typical
        WHERE typical.lane = timed_batches.lane AND step >= last_step - 1 AND last_stage != usual"""
    )
    filled = part.value("SELECT median(host_ns / (next_ns - start_ns)) FROM timed_batches")
    if not has_model_call and filled is not None and filled < _DISPATCH_SHARE:
        part.execute("UPDATE timed_batches SET host_ns = NULL")
        part.note(
            "no_worker_stages",
            "The workers' stages are not recorded, so the model's time is in the gap that ends "
            "each step.",
        )


def _describe(part: Part, framework: Framework, opener: str | None) -> None:
    if framework is not frameworks.UNKNOWN:
        part.add("metadata", key="framework", value=framework.name)
        part.add("metadata", key="platform", value="ascend")  # only there does this profiler run
    else:
        part.note("unknown_framework", "The serving framework is not recognised by its spans.")
    if opener and opener not in frameworks.OPENERS:
        message = f"No scheduler's spans are recorded, so a step is taken to begin at {opener}."
        part.note("opener_guessed", message)
    if part.value("SELECT count(DISTINCT host) FROM processes") > 1:
        message = "Several hosts were recorded. A time between two is off by their clocks' offset."
        part.warn("several_clocks", message)
