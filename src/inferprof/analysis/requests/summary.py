"""How well the server served: latency percentiles, throughput, goodput, batches and KV cache."""

import json
from typing import Any

from inferprof.analysis.requests.table import meets
from inferprof.text.slo import Slo
from inferprof.views import Views, cached_per_capture

METRICS = (
    "queue_ms",
    "ttft_ms",
    "tpot_ms",
    "e2e_ms",
    "outside_ms",
    "input_tokens",
    "output_tokens",
)
PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
Figures = dict[str, Any]


def serving(views: Views, slo: Slo | None = None) -> Figures | None:
    """The `requests` section of the report; None if the capture has no requests."""
    figures = _served(views) if views.capture.has_files("requests") else None
    if figures and slo:
        return figures | {"goodput": _goodput(views, slo, figures["duration_s"])}
    return figures


@cached_per_capture
def _served(views: Views) -> Figures | None:
    outcomes = ("complete", "partial", "failed")
    counts = views.rows(
        f"""SELECT count(*) AS count,
            {", ".join(f"count(*) FILTER (outcome = '{each}') AS {each}" for each in outcomes)}
        FROM request_latencies"""
    )[0]
    if not counts["count"]:
        return None
    duration_s = _duration_s(views)
    return counts | {
        **{metric: _distribution(views, metric) for metric in METRICS},
        "duration_s": duration_s,
        **_throughput(views, duration_s),
        "goodput": None,
        "batch_sizes": _batch_sizes(views),
        "kv_cache": _kv_cache(views),
    }


def summarised(views: Views) -> Figures | None:
    """The same figures, from a load generator's totals or else a server's metrics."""
    for key in ("request_summary", "metrics_summary"):
        # Percentiles of several runs cannot be joined; a notice gives the means of each.
        if len(rows := views.rows(f"SELECT value FROM metadata WHERE key = '{key}'")) == 1:
            figures: Figures = json.loads(rows[0]["value"])
            return figures if figures["count"] else None
    return None


def _distribution(views: Views, metric: str) -> Figures:
    cells = (f"quantile_cont({metric}, {level}) AS {name}" for name, level in PERCENTILES.items())
    return views.rows(
        f"""SELECT count({metric}) AS count, avg({metric}) AS mean, {", ".join(cells)},
            max({metric}) AS max
        FROM request_latencies WHERE outcome = 'complete'"""
    )[0]


def _duration_s(views: Views) -> float | None:
    """Load generators' own times, less their overlap, if they sent all of the requests.

    Or else the time in which requests are seen, less the pauses between separate runs.
    """
    duration_s: float | None = views.value(
        """
        WITH open AS (SELECT id FROM requests WHERE arrival_ns IS NULL OR end_ns IS NULL),
        seen AS (
            SELECT arrival_ns AS from_ns, coalesce(end_ns, first_token_ns) AS to_ns FROM requests
            UNION ALL
            SELECT start_ns, start_ns + host_ns FROM steps WHERE (rank, step) IN (
                SELECT rank, step FROM step_requests WHERE request IN (FROM open))),
        repeated AS (
            SELECT greatest(least(period[2], max(period[2]) OVER earlier) - period[1], 0)
                * (count(*) OVER earlier > 0)::INT AS seconds
            FROM (SELECT value::DOUBLE[] AS period FROM metadata WHERE key = 'period_s')
            WINDOW earlier AS (ORDER BY period ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)),
        -- A server may have had requests in a pause between its clients, such as a warm-up.
        quiet AS (
            SELECT max(to_ns) OVER earlier AS since_ns, from_ns AS until_ns FROM seen
            WINDOW earlier AS (ORDER BY from_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)),
        -- A server's record and its clients' may show the same pause.
        pauses AS (
            SELECT greatest(pause[1], max(pause[2]) OVER earlier) AS began_ns, pause[2] AS ended_ns
            FROM (SELECT value::BIGINT[] AS pause FROM metadata WHERE key = 'pause_ns')
            WINDOW earlier AS (ORDER BY pause ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)),
        paused AS (
            SELECT greatest(least(until_ns, ended_ns) - greatest(since_ns, began_ns), 0) AS ns
            FROM quiet, pauses WHERE since_ns < until_ns)
        SELECT nullif(coalesce(
            (SELECT sum(value::DOUBLE) FROM metadata WHERE key IN ('duration_s', 'span_s')
                AND NOT EXISTS (FROM notices WHERE code = 'server_requests_unpaired'))
                - (SELECT coalesce(sum(seconds), 0) FROM repeated),
            (max(to_ns) - min(from_ns) - (SELECT coalesce(sum(ns), 0) FROM paused)) / 1e9), 0)
        FROM seen HAVING NOT EXISTS (FROM notices WHERE code = 'throughput_unknown')"""
    )
    return duration_s


def _throughput(views: Views, duration_s: float | None) -> Figures:
    """Of a partial request, the tokens count that its recorded steps made, or its client got."""
    totals = views.rows(
        """
        WITH decoded AS (
            SELECT request AS id, count(*) AS steps FROM step_requests
            WHERE phase = 'decode' GROUP BY ALL)
        SELECT count(*) FILTER (outcome = 'complete' OR end_ns NOT NULL) AS requests,
            sum(CASE WHEN outcome = 'complete' OR status = 'incomplete' THEN output_tokens
                ELSE coalesce(steps, 0) + (first_token_ns NOT NULL)::INTEGER END) AS output_tokens,
            sum(input_tokens) FILTER (outcome = 'complete' OR first_token_ns NOT NULL)
                AS input_tokens
        FROM request_latencies LEFT JOIN decoded USING (id) WHERE outcome != 'failed'"""
    )[0]
    return {f"{name}_per_s": _rate(total, duration_s) for name, total in totals.items()}


def _goodput(views: Views, slo: Slo, duration_s: float | None) -> Figures:
    """A failed request misses the objectives; one with a bounded latency unknown is not judged."""
    good, judged, finished, unjudged, at_client = views.rows(
        f"""SELECT count(*) FILTER (met) AS good, count(met) AS judged,
            count(*) FILTER (met AND outcome = 'complete') AS finished,
            count(*) FILTER (met IS NULL AND outcome != 'partial') AS unjudged,
            count(client_e2e_ms) > 0 AS at_client
        FROM (SELECT *, {meets(slo)} AS met FROM request_latencies)"""
    )[0].values()
    # Failed and cut requests alone say nothing of the complete ones.
    is_known = judged and (finished or not unjudged)
    return {
        "slo": str(slo),
        "good": good,
        "judged": judged,
        "share": _rate(good, judged) if is_known else None,
        # As in the throughput, a request that a time limit cut was not served.
        "requests_per_s": _rate(finished, duration_s) if is_known else None,
        "unjudged": unjudged,
        "at_client": at_client,
    }


def _rate(amount: float | None, per: float | None) -> float | None:
    return amount / per if amount is not None and per else None


def _batch_sizes(views: Views) -> list[Figures]:
    return views.rows(
        """SELECT phase, count(*) AS steps, avg(requests) AS mean, median(requests) AS p50,
            max(requests) AS max
        FROM host_steps WHERE rank = leader AND requests NOT NULL
        GROUP BY phase ORDER BY phase = 'prefill' DESC, phase"""
    )


def _kv_cache(views: Views) -> Figures | None:
    """The mean is over time and schedulers; the peak is the fullest scheduler's."""
    figures = views.rows(
        """
        WITH pools AS (
            SELECT rank, max(value) AS total FROM counters
            WHERE name = 'kv_blocks_total' AND value > 0 GROUP BY rank),
        samples AS (
            SELECT value / total AS share,
                lead(time_ns) OVER (PARTITION BY pools.rank ORDER BY time_ns) - time_ns AS held_ns
            FROM counters JOIN pools ON counters.rank IS NOT DISTINCT FROM pools.rank
            WHERE name = 'kv_blocks_used')
        SELECT (SELECT sum(total)::BIGINT FROM pools) AS blocks, max(share) AS peak_share,
            sum(share * held_ns) / nullif(sum(held_ns), 0) AS mean_share,
            (SELECT coalesce(sum(value), 0)::BIGINT FROM counters WHERE name = 'preemptions')
                AS preemptions
        FROM samples"""
    )[0]
    return figures if figures["blocks"] else None
