"""Each step, with the requests that it served and those that it left waiting."""

from inferprof.analysis.findings.run import Row
from inferprof.analysis.steps import measured_steps
from inferprof.capture.store import Capture, setup_free

_CROWDS = """
    WITH served AS (
        SELECT rank, step, request, members.phase, tokens, start_ns,
            min(start_ns) FILTER (members.phase = 'decode') OVER (PARTITION BY rank, request)
                AS decoding_ns
        FROM step_requests AS members JOIN steps USING (rank, step)),
    -- A request that moves to another scheduler has not been waiting for that one all along.
    stays AS (
        SELECT rank, min(start_ns) AS first_ns, max(start_ns) AS last_ns,
            if(first_ns = min(first_ns) OVER (PARTITION BY request),
                least(first_ns, min(coalesce(queued_ns, arrival_ns))), first_ns) AS from_ns,
            CASE WHEN min(decoding_ns) NOT NULL THEN
                greatest(first_ns, least(min(decoding_ns), min(first_token_ns))) END AS answering_ns
        FROM served LEFT JOIN requests ON id = request
            AND start_ns BETWEEN coalesce(arrival_ns, start_ns) AND coalesce(end_ns, start_ns)
        GROUP BY rank, request, arrival_ns),
    changes AS (
        SELECT rank, from_ns AS start_ns, 1 AS more, 0 AS more_answering FROM stays
        UNION ALL SELECT rank, answering_ns, 0, 1 FROM stays WHERE answering_ns NOT NULL
        UNION ALL SELECT rank, last_ns + 1, -1, -(answering_ns NOT NULL)::INT FROM stays
        UNION ALL BY NAME
        SELECT rank, step, start_ns, count(DISTINCT request) AS served,
            coalesce(sum(coalesce(tokens, 1)) FILTER (phase = 'prefill' AND start_ns > decoding_ns),
                0) / greatest(sum(coalesce(tokens, 1)), 1) AS recomputed_share
        FROM served GROUP BY rank, step, start_ns),
    counted AS (
        SELECT *, sum(more) OVER so_far AS present, sum(more_answering) OVER so_far AS answering
        FROM changes WINDOW so_far AS (PARTITION BY rank ORDER BY start_ns) QUALIFY step NOT NULL),
    gauges AS (SELECT coalesce(rank, 0) AS rank, name, time_ns, value FROM counters),
    pools AS (
        SELECT rank, max(value) AS blocks FROM gauges WHERE name = 'kv_blocks_total' GROUP BY rank)
    SELECT counted.rank, step, served, present, answering, recomputed_share, blocks,
        used.value AS used_blocks
    FROM counted LEFT JOIN pools USING (rank)
    ASOF LEFT JOIN (FROM gauges WHERE name = 'kv_blocks_used') AS used
        ON used.rank = counted.rank AND counted.start_ns >= used.time_ns"""


@setup_free
def crowds(capture: Capture) -> list[Row]:
    """A row per step of each scheduler, where the steps' members are recorded.

    `answering` requests have had their first token. `held_us` is the part of the step that would
    go if the `waiting` requests joined it at no cost. `cache_full` means that one more request of
    the usual size would not fit.
    """
    rows = capture.rows(_CROWDS)
    steps = (
        {(step["rank"], step["step"]): step for step in capture.once(measured_steps)}
        if rows
        else {}
    )
    return [
        _crowd(row, step)
        for row in rows
        if (step := steps[row["rank"], row["step"]]).get("duration_us")
    ]


def _crowd(row: Row, step: Row) -> Row:
    # Some schedulers pause the decoding requests for a prefill step. Those are not kept out.
    running = row["served"] + row["answering"] * (step["phase"] == "prefill")
    waiting = max(row["present"] - running, 0)
    used, blocks = row["used_blocks"], row["blocks"]
    return row | {
        **{column: step[column] for column in ("phase", "requests", "duration_us")},
        "waiting": waiting,
        "held_us": step["duration_us"] * waiting / (waiting + running),
        "cache_full": bool(used and blocks and blocks - used < used / running),
    }
