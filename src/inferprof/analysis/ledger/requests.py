"""The request ledger: TTFT and TPOT in parts, for the typical and for the slowest requests."""

from typing import Any

from inferprof.analysis.iterations import HOST_STEPS
from inferprof.analysis.requests import LATENCIES
from inferprof.capture.store import Capture, setup_free

COLUMNS = ("metric", "part", "mean_us", "median_us", "slowest_us")
_PARTS = ("queueing", "own steps", "batch mates", "other steps", "outside engine", "not split")

_STAYS = f"""
    -- A request's share of a step is its share of the tokens, or else of the batch.
    WITH members AS (
        SELECT rank, step, request, sum(coalesce(tokens, 1)) AS tokens
        FROM step_requests GROUP BY ALL),
    batches AS (SELECT rank, step, sum(tokens) AS batch_tokens FROM members GROUP BY ALL)
    SELECT request AS id, coalesce(tokens / nullif(batch_tokens, 0), 0) AS share,
        start_ns AS from_ns, lead(start_ns) OVER life AS again_ns,
        CASE WHEN again_ns NOT NULL THEN least(end_ns, again_ns)
            ELSE coalesce(start_ns + host_ns, end_ns, start_ns) END AS to_ns,
        -- Between steps of different schedulers, a request is being handed over.
        CASE WHEN lead(rank) OVER life = rank THEN again_ns ELSE to_ns END AS stalled_until_ns
    FROM members JOIN batches USING (rank, step) JOIN ({HOST_STEPS}) USING (rank, step)
    WINDOW life AS (PARTITION BY request ORDER BY start_ns)"""
_WAITS = f"""
    WITH complete AS (FROM ({LATENCIES}) WHERE outcome = 'complete')
    SELECT 'ttft' AS metric, id, greatest(arrival_ns, scheduled_ns) AS first_ns,
        first_token_ns AS last_ns, 1 AS tokens, 1e6 * ttft_ms AS whole_ns,
        least(1e6 * coalesce(queue_ms, 0), whole_ns) AS queue_ns,
        1e6 * greatest(client_ttft_ms - ttft_ms, 0) AS client_ns
    FROM complete WHERE ttft_ms >= 0
    UNION ALL
    SELECT 'tpot', id, first_token_ns, end_ns, output_tokens - 1, 1e6 * (e2e_ms - ttft_ms), 0, 0
    FROM complete WHERE tpot_ms >= 0"""


def _within_wait(start: str, end: str) -> str:
    return f"greatest(least({end}, last_ns) - greatest({start}, first_ns), 0)"


_SPLITS = f"""
    WITH summed AS (
        SELECT waits.*,
            bool_or(from_ns NOT NULL AND first_ns NOT NULL AND last_ns NOT NULL) AS has_steps,
            sum(share * {_within_wait("from_ns", "to_ns")}) AS own_ns,
            sum({_within_wait("from_ns", "to_ns")}) AS inside_ns,
            sum({_within_wait("to_ns", "stalled_until_ns")}) AS stalled_ns
        FROM ({_WAITS}) AS waits LEFT JOIN ({_STAYS}) USING (id) GROUP BY ALL)
    SELECT metric, 1000 * tokens AS per, (whole_ns + client_ns) / per AS total_us,
        row_number() OVER (PARTITION BY metric ORDER BY total_us, id) AS place,
        count(*) OVER (PARTITION BY metric) AS requests,
        queue_ns / per AS "queueing",
        if(has_steps, own_ns, 0) / per AS "own steps",
        if(has_steps, inside_ns - own_ns, 0) / per AS "batch mates",
        if(has_steps, stalled_ns, 0) / per AS "other steps",
        (if(has_steps, round(whole_ns - queue_ns) - inside_ns - stalled_ns, 0) + client_ns) / per
            AS "outside engine",
        if(has_steps, 0, whole_ns - queue_ns) / per AS "not split"
    FROM summed"""


@setup_free
def request_ledger(capture: Capture) -> list[dict[str, Any]]:
    """Rows of COLUMNS: means over all complete requests, their middle tenth and slowest tenth."""
    parts = ", ".join(f'"{part}"' for part in _PARTS)
    return capture.rows(
        f"""SELECT metric, part, avg(us) AS mean_us,
            avg(us) FILTER (abs(place - (requests + 1) / 2) <= greatest(requests / 20, 0.5))
                AS median_us,
            avg(us) FILTER (10 * place > 9 * requests) AS slowest_us
        FROM (UNPIVOT ({_SPLITS}) ON {parts} INTO NAME part VALUE us)
        GROUP BY metric, part HAVING mean_us != 0
        ORDER BY metric DESC, list_position({list(_PARTS)}, part)"""
    )
