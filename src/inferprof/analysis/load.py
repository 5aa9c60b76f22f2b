"""How latencies are distributed, and how load and KV use went over time."""

from typing import Any

from inferprof.analysis.requests import LATENCIES
from inferprof.capture.store import Capture, setup_free

_METRICS = ("queue_ms", "ttft_ms", "tpot_ms", "e2e_ms")
_BINS = 24
_SAMPLES = 600

# Rows of name, time and change, whose running sum is the gauge over all schedulers.
_CHANGES = """
    WITH lives AS (
        SELECT coalesce(arrival_ns, {origin_ns}) AS from_ns,
            coalesce(end_ns, arrival_ns + e2e_ns) AS to_ns
        FROM requests WHERE coalesce(arrival_ns, end_ns) NOT NULL),
    pool AS (
        SELECT sum(total) AS blocks FROM (
            SELECT max(value) AS total FROM counters WHERE name = 'kv_blocks_total' GROUP BY rank)),
    gauges AS (
        SELECT name, time_ns,
            value - lag(value, 1, 0) OVER (PARTITION BY name, rank ORDER BY time_ns) AS change
        FROM counters)
    SELECT 'open_requests' AS name, from_ns AS time_ns, 1 AS change FROM lives
    UNION ALL SELECT 'open_requests', to_ns, -1 FROM lives WHERE to_ns NOT NULL
    UNION ALL FROM gauges WHERE name IN ('waiting_requests', 'running_requests')
    UNION ALL SELECT 'kv_share', time_ns, change / blocks FROM gauges, pool
        WHERE name = 'kv_blocks_used' AND blocks > 0"""


@setup_free
def histograms(capture: Capture) -> dict[str, list[dict[str, Any]]]:
    """For each latency that complete requests have, its bins that are not empty."""
    found = {metric: _histogram(capture, metric) for metric in _METRICS}
    return {metric: bins for metric, bins in found.items() if bins}


def _histogram(capture: Capture, metric: str) -> list[dict[str, Any]]:
    return capture.rows(
        f"""
        WITH known AS (
            SELECT {metric} AS ms, min(ms) OVER () AS least_ms,
                greatest((max(ms) OVER () - least_ms) / {_BINS}, 1e-6) AS width_ms
            FROM ({LATENCIES}) WHERE outcome = 'complete' AND {metric} NOT NULL)
        SELECT least_ms + width_ms * least(floor((ms - least_ms) / width_ms), {_BINS - 1})
                AS from_ms,
            from_ms + width_ms AS to_ms, count(*) AS count
        FROM known GROUP BY 1, width_ms ORDER BY 1"""
    )


@setup_free
def gauges(capture: Capture) -> dict[str, dict[str, list[float]]]:
    """`time_ms` and `value` by gauge. Where samples crowd, the highest and the last are kept."""
    rows = capture.rows(
        f"""
        WITH levels AS (
            SELECT name, (time_ns - {capture.origin_ns}) / 1e6 AS time_ms,
                sum(sum(change)) OVER (PARTITION BY name ORDER BY time_ns) AS value
            FROM ({_CHANGES.format(origin_ns=capture.origin_ns)}) GROUP BY name, time_ns),
        binned AS (
            SELECT *, floor(time_ms / greatest(max(time_ms) OVER (), 1e-6) * {_SAMPLES}) AS bin
            FROM levels),
        kept AS (
            FROM binned WINDOW alike AS (PARTITION BY name, bin)
            QUALIFY time_ms IN (arg_max(time_ms, value) OVER alike, max(time_ms) OVER alike))
        SELECT name, list(time_ms ORDER BY time_ms) AS time_ms,
            list(value ORDER BY time_ms) AS value
        FROM kept GROUP BY name ORDER BY name"""
    )
    return {row.pop("name"): row for row in rows}
