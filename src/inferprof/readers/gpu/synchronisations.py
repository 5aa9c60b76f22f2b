"""CUPTI's records of who waits for whom, as edges."""

from inferprof.capture.lookups import equal
from inferprof.readers.base import Part
from inferprof.readers.columns.rows import name_columns
from inferprof.readers.gpu.activity import Activity
from inferprof.readers.kernels.edges import WAITING_CALL, write_edges

_DESCRIBED = """
    SELECT waits.rank, kind, call.id AS span_id, waits.start_ns, waits.duration_ns, device,
        if(kind = 'stream_wait', stream, NULL) AS stream,
        if(kind = 'stream_sync', waits.stream, event_stream) AS awaited_stream,
        if(kind IN ('stream_sync', 'device_sync'), waits.start_ns, record.start_ns) AS awaited_ns
    FROM recorded_waits AS waits
    LEFT JOIN named_calls AS call USING (rank, correlation)
    LEFT JOIN named_calls AS record
        ON record.rank = waits.rank AND record.correlation = event_correlation
    WHERE kind NOT NULL"""


def write_waits(part: Part, activity: Activity) -> None:
    """Spans must be written already."""
    calls = activity.calls
    if waits := activity.waits:
        are_named = (
            equal((waits.rank, each), (calls.rank, calls.correlation)) >= 0
            for each in (waits.correlation, waits.event_correlation)
        )
        name_columns(part, "recorded_waits", vars(waits))
        name_columns(part, "named_calls", vars(calls[next(are_named) | next(are_named)]))
        write_edges(part, _DESCRIBED)
    elif calls.name.match(WAITING_CALL).any():
        write_edges(part)
