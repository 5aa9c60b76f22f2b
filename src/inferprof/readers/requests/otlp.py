"""OpenTelemetry spans as a collector's file exporter writes them.

vLLM sends one span per request. SGLang sends one too, with its stages two levels below it.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from inferprof.errors import InputError
from inferprof.readers.base import Part, Source
from inferprof.readers.requests.documents import Count, Documents, Seconds
from inferprof.readers.requests.periods import gaps_ns, note_pauses

_ERROR = (2, "STATUS_CODE_ERROR")
# The attributes that may hold each column.
_ATTRIBUTES = {
    "id": ("gen_ai.request.id", "rid"),
    "input_tokens": ("gen_ai.usage.prompt_tokens", "gen_ai.usage.input_tokens"),
    "output_tokens": ("gen_ai.usage.completion_tokens", "gen_ai.usage.output_tokens"),
    "cached_tokens": ("gen_ai.usage.cached_tokens",),
    "queue_s": ("gen_ai.latency.time_in_queue",),
    "prefill_s": ("gen_ai.latency.time_in_model_prefill",),
    "ttft_s": ("gen_ai.latency.time_to_first_token",),
    "e2e_s": ("gen_ai.latency.e2e",),
}
_TYPES = {
    **dict.fromkeys(("trace", "span", "parent", "name", "id"), "VARCHAR"),
    **dict.fromkeys(("start_ns", "end_ns"), "BIGINT"),
    **dict.fromkeys(("input_tokens", "output_tokens", "cached_tokens"), "BIGINT"),
    **dict.fromkeys(("queue_s", "prefill_s", "ttft_s", "e2e_s"), "DOUBLE"),
    "failed": "BOOLEAN",
}
_LEAST_PAUSE_NS = 60 * 10**9


class _Figures(msgspec.Struct):
    id: str | int | None
    input_tokens: Count | None
    output_tokens: Count | None
    cached_tokens: Count | None
    queue_s: Seconds | None
    prefill_s: Seconds | None
    ttft_s: Seconds | None
    e2e_s: Seconds | None


class _Attribute(msgspec.Struct):
    key: str
    value: dict[str, Any] = {}


class _Span(msgspec.Struct, rename="camel"):
    start_time_unix_nano: Count
    end_time_unix_nano: Count
    name: str = ""
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    attributes: list[_Attribute] = []
    status: dict[str, Any] = {}


class _Scope(msgspec.Struct):
    spans: list[Any] = []
    """Converted one by one, so that a bad span does not take its neighbours along."""


class _Resource(msgspec.Struct, rename="camel"):
    scope_spans: list[_Scope] = []


class _Document(msgspec.Struct, rename="camel"):
    resource_spans: list[_Resource] = []


def read(source: Source, part: Part) -> None:
    part.load("sent", _TYPES, _spans(source, part))
    # An exporter that retries sends a span twice.
    part.execute(
        """
        CREATE TABLE otlp AS SELECT DISTINCT * FROM sent;
        CREATE TABLE roots AS
        SELECT * REPLACE (coalesce(id, span) AS id) FROM otlp
        WHERE name = 'llm_request' OR e2e_s NOT NULL OR regexp_matches(name, '(^| )Req ');

        -- A client may send many requests in one trace; then only ancestry tells whose a span is.
        CREATE TABLE stages AS
        WITH RECURSIVE family AS (
            SELECT trace, span, id AS request FROM roots WHERE span != ''
            UNION SELECT otlp.trace, otlp.span, request
            FROM otlp JOIN family ON (otlp.trace, otlp.parent) = (family.trace, family.span)),
        alone AS (SELECT trace, min(id) AS request FROM roots GROUP BY trace HAVING count(*) = 1)
        SELECT coalesce(family.request, alone.request) AS request, name, start_ns, end_ns, failed
        FROM otlp ANTI JOIN roots USING (trace, span, name)
        LEFT JOIN family USING (trace, span) LEFT JOIN alone USING (trace)"""
    )
    if not part.value("SELECT count(*) FROM roots"):
        raise InputError(
            f"{source.path} has no request span of vLLM or SGLang among its "
            f"{part.value('SELECT count(*) FROM otlp'):,} readable spans."
        )
    _write_requests(part)
    part.write_unnumbered_spans(
        """SELECT *, end_ns - start_ns AS duration_ns, 'range' AS category, 'OTLP' AS process,
            request AS thread FROM stages WHERE request NOT NULL""",
    )
    signs = {"vLLM": "name = 'llm_request'", "SGLang": "contains(name, 'Req ')"}
    part.format = "OTLP spans"
    for framework, sign in signs.items():
        if part.value(f"SELECT bool_or({sign}) FROM roots"):
            part.format += f" ({framework})"
            part.add("metadata", key="framework", value=framework)


def _spans(source: Source, part: Part) -> Iterator[dict[str, Any]]:
    by_file, usual_ns = [], _LEAST_PAUSE_NS
    for file in source.files:
        documents, own = Documents(file, part), []
        for document in documents.read(_Document):
            scopes = (scope for each in document.resource_spans for scope in each.scope_spans)
            for span in documents.convert((s for scope in scopes for s in scope.spans), _Span):
                for figures in documents.convert([_attributes(span)], _Figures):
                    own.append((span.start_time_unix_nano, span.end_time_unix_nano))
                    yield _identity(span) | msgspec.structs.asdict(figures)
        if own:
            by_file.append((min(own)[0], max(end_ns for _, end_ns in own)))
            # A collector rotates its file between any two spans. Separate runs lie further apart.
            usual_ns = max([usual_ns, *(2 * (until - since) for since, until in gaps_ns(own))])
    note_pauses(part, by_file, usual_ns)


def _attributes(span: _Span) -> dict[str, Any]:
    values = {each.key: next(iter(each.value.values()), None) for each in span.attributes}
    return {
        column: next((values[key] for key in keys if key in values), None)
        for column, keys in _ATTRIBUTES.items()
    }


def _identity(span: _Span) -> dict[str, Any]:
    return {
        "trace": span.trace_id,
        "span": span.span_id,
        "parent": span.parent_span_id,
        "name": span.name,
        "start_ns": span.start_time_unix_nano,
        "end_ns": span.end_time_unix_nano,
        "failed": span.status.get("code") in _ERROR,
    }


def _write_requests(part: Part) -> None:
    """SGLang's `time_in_model_prefill` includes the wait, so its stages come first."""
    part.write(
        "requests",
        """
        WITH staged AS (
            SELECT request AS id, min(start_ns) FILTER (name = 'prefill_waiting') AS waits_ns,
                min(end_ns) FILTER (name = 'prefill_waiting') AS waited_ns,
                min(end_ns) FILTER (name = 'prefill_forward') AS prefilled_ns,
                bool_or(failed) AS stage_failed
            FROM stages GROUP BY ALL)
        SELECT * EXCLUDE (end_ns), start_ns AS arrival_ns, (queue_s * 1e9)::BIGINT AS queue_ns,
            coalesce(start_ns + (ttft_s * 1e9)::BIGINT, prefilled_ns) AS first_token_ns,
            coalesce(start_ns + (e2e_s * 1e9)::BIGINT, roots.end_ns) AS end_ns,
            coalesce(waited_ns, CASE WHEN queue_s NOT NULL
                THEN first_token_ns - (prefill_s * 1e9)::BIGINT END) AS scheduled_ns,
            coalesce(waits_ns, scheduled_ns - queue_ns) AS queued_ns,
            CASE WHEN failed OR stage_failed THEN 'error' END AS status
        FROM roots LEFT JOIN staged USING (id)""",
    )
