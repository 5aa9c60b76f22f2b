-- Every request with its latencies, as the `requests` command shows it.
SELECT
    requests.*,                                    -- Every column of `requests`.
    (arrival_ns - origin_ns()) / 1e6 AS start_ms,  -- Its arrival, from the capture's start.
    coalesce(queue_ns, scheduled_ns - coalesce(queued_ns, arrival_ns)) / 1e6
        AS queue_ms,                               -- Its wait for a first step.
    coalesce(ttft_ns, first_token_ns - arrival_ns) / 1e6
        AS ttft_ms,                                -- The time to its first token.
    coalesce(e2e_ns, end_ns - arrival_ns) / 1e6
        AS e2e_ms,                                 -- The time from its arrival to its end.
    -- An answer that came in one piece says nothing of the time between its tokens.
    if(output_tokens > 1 AND e2e_ms != ttft_ms, (e2e_ms - ttft_ms) / (output_tokens - 1), NULL)
        AS tpot_ms,                                -- The mean time for each token after the first.
    client_ttft_ns / 1e6 AS client_ttft_ms,        -- The time to its first token, at the client.
    client_e2e_ns / 1e6 AS client_e2e_ms,          -- The time to its end, at the client.
    client_e2e_ms - e2e_ms AS outside_ms,          -- The time that it spent outside the engine.
    CASE WHEN status IN ('error', 'cancelled') THEN 'failed'
        WHEN e2e_ms IS NULL THEN 'partial' ELSE 'complete' END
        AS outcome  -- `complete`, `failed` or `partial`. Only the first counts in percentiles.
FROM requests
