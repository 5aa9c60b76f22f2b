-- Each complete request's TTFT and TPOT, in parts that add up to them.
WITH members AS (
    SELECT rank, step, request, sum(coalesce(tokens, 1)) AS tokens FROM step_requests GROUP BY ALL),
batches AS (SELECT rank, step, sum(tokens) AS batch_tokens FROM members GROUP BY ALL),
-- A request's share of a step is its share of the tokens, or else of the batch.
stays AS (
    SELECT request AS id, coalesce(tokens / nullif(batch_tokens, 0), 0) AS share,
        start_ns AS from_ns, lead(start_ns) OVER in_turn AS again_ns,
        CASE WHEN again_ns NOT NULL THEN least(end_ns, again_ns)
            ELSE coalesce(start_ns + host_ns, end_ns, start_ns) END AS to_ns,
        -- Between steps of different schedulers, a request is being handed over.
        CASE WHEN lead(rank) OVER in_turn = rank THEN again_ns ELSE to_ns END AS stalled_until_ns
    FROM members JOIN batches USING (rank, step) JOIN host_steps USING (rank, step)
    WINDOW in_turn AS (PARTITION BY request ORDER BY start_ns)),
complete AS (FROM request_latencies WHERE outcome = 'complete'),
waits AS (
    SELECT 'ttft' AS metric, id, greatest(arrival_ns, scheduled_ns) AS first_ns,
        first_token_ns AS last_ns, 1 AS tokens, 1e6 * ttft_ms AS whole_ns,
        least(1e6 * coalesce(queue_ms, 0), whole_ns) AS queue_ns,
        -- Tokens that the engine did not stream delay a client's first, but not outside the engine.
        1e6 * greatest(least(coalesce(client_ttft_ms - ttft_ms, 0), outside_ms), 0) AS client_ns
    FROM complete WHERE ttft_ms >= 0
    UNION ALL
    SELECT 'tpot', id, first_token_ns, end_ns, output_tokens - 1, 1e6 * (e2e_ms - ttft_ms), 0, 0
    FROM complete WHERE tpot_ms >= 0),
summed AS (
    SELECT waits.*, 1000 * tokens AS per,
        bool_or(from_ns NOT NULL AND first_ns NOT NULL AND last_ns NOT NULL) AS has_steps,
        sum(share * greatest(least(to_ns, last_ns) - greatest(from_ns, first_ns), 0)) AS own_ns,
        sum(greatest(least(to_ns, last_ns) - greatest(from_ns, first_ns), 0)) AS inside_ns,
        sum(greatest(least(stalled_until_ns, last_ns) - greatest(to_ns, first_ns), 0)) AS stalled_ns
    FROM waits LEFT JOIN stays USING (id) GROUP BY ALL)
SELECT
    metric,                                    -- `ttft` or `tpot`.
    id,                                        -- The request.
    (whole_ns + client_ns) / per AS total_us,  -- Its TTFT or TPOT.
    queue_ns / per AS queueing_us,             -- Waiting for its first step.
    if(has_steps, own_ns, 0) / per
        AS own_steps_us,                       -- Its own share of the steps that served it.
    if(has_steps, inside_ns - own_ns, 0) / per
        AS batch_mates_us,                     -- The other requests' share of those steps.
    if(has_steps, stalled_ns, 0) / per
        AS other_steps_us,                     -- Steps that ran without it.
    (if(has_steps, round(whole_ns - queue_ns) - inside_ns - stalled_ns, 0) + client_ns) / per
        AS outside_engine_us,                  -- Tokenizing, the network and other time in no step.
    if(has_steps, 0, whole_ns - queue_ns) / per
        AS not_split_us                        -- All but queueing, where steps are not recorded.
FROM summed
