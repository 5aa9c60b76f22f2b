"""Waits of one stream for another, and of the host for a device."""

from inferprof.readers.base import Part

WAITING_CALL = "StreamWaitEvent|Synchronize"
"""A call whose name does not match is no wait."""
_NONE_DESCRIBED = "SELECT NULL::BIGINT AS span_id WHERE false"

_KIND_OF_CALL = """CASE WHEN contains(name, 'StreamWaitEvent') THEN 'stream_wait'
    WHEN NOT contains(name, 'Synchronize') THEN NULL
    WHEN contains(name, 'Stream') THEN 'stream_sync'
    WHEN contains(name, 'Event') THEN 'event_sync'
    WHEN regexp_matches(name, 'Device|Ctx|Thread') THEN 'device_sync' END"""


def write_edges(part: Part, described: str | None = None) -> None:
    """An edge for each waiting API call among the part's spans, which must be written already.

    Such a call does not say which streams it concerns. Where a profiler records that apart,
    `described` gives those waits, as columns of `edges`, and they replace their calls.
    """
    part.write(
        "edges",
        f"""
        WITH described AS ({described or _NONE_DESCRIBED}),
        calls AS (
            SELECT rank, id AS span_id, {_KIND_OF_CALL} AS kind, start_ns, duration_ns
            FROM ({part.scan("spans")}) WHERE category = 'api' AND kind NOT NULL)
        SELECT *, if(kind IN ('stream_sync', 'device_sync'), start_ns, NULL) AS awaited_ns
        FROM calls ANTI JOIN described USING (span_id)
        UNION ALL BY NAME FROM described""",
    )
