-- The communication kernels whose counterparts on other ranks are recorded. All ranks leave a
-- collective together, so the last to enter spends the least time in it. That time is the transfer,
-- and whatever more the others spend, they wait. Only sends and receives are paired by their clocks.
-- Cached: yes
-- Only if: rows.has_several_ranks
WITH places AS (
    SELECT rank, instance, if(pp > 1, stage, named_stage) AS stage, dp_rank, tp_group,
        dp > 1 AS has_groups
    FROM rank_layouts
    JOIN (SELECT rank, min(stage) AS named_stage, min(dp_rank) AS dp_rank FROM devices GROUP BY rank)
        USING (rank)),
calls AS (
    SELECT id, rank, device, step + coalesce(shift, 0) AS step, type, operation, process_group,
        bytes, kernels.start_ns, duration_ns, kernels.start_ns + duration_ns AS end_ns, instance,
        stage, dp_rank, tp_group, has_groups, requests, prefill_tokens,
        operation IN ('send_recv', 'kv_transfer') AS is_send
    FROM kernels LEFT JOIN steps USING (rank, step) LEFT JOIN places USING (rank)
    LEFT JOIN step_shifts USING (rank)
    WHERE kind = 'communication' AND kernels.start_ns NOT NULL AND group_size IS DISTINCT FROM 1
        AND NOT EXISTS (FROM notices WHERE code = 'rank_clash')
        AND rank NOT IN (SELECT unnest(TRY_CAST(value AS BIGINT[])) FROM metadata
            WHERE key = 'unpaired_ranks')),
numbered AS (
    SELECT *,
        -- Data-parallel groups share their experts, each with a batch of its own.
        operation IN ('dispatch', 'combine', 'all_to_all')
            OR (has_groups AND operation IN ('all_gather', 'reduce_scatter')) AS joins_groups,
        hash(instance, step, process_group, type, if(process_group IS NULL, stage, NULL),
            CASE WHEN joins_groups THEN NULL WHEN process_group NOT NULL AND has_groups THEN NULL
                ELSE hash(dp_rank, if(process_group IS NULL, tp_group, NULL), requests,
                    prefill_tokens) END) AS series,
        row_number() OVER (PARTITION BY rank, device, series ORDER BY start_ns, id) AS place,
        count(*) OVER (PARTITION BY rank, device, series) AS length
    FROM calls
    WHERE is_send IS NOT true AND (step NOT NULL OR NOT EXISTS (FROM kernels WHERE step NOT NULL))),
-- A send and its receive overlap and end together, on the ranks of one place in their stages.
lanes AS (
    SELECT rank, if(stage IS NULL, 0, rank - min(rank) OVER (PARTITION BY instance, stage)) AS lane
    FROM places),
neighbours AS (
    SELECT *, lag(id) OVER by_end AS before_id,
        CASE WHEN lag(rank) OVER by_end != rank
            AND end_ns - lag(end_ns) OVER by_end
                <= least(duration_ns, lag(duration_ns) OVER by_end, 200000)
            THEN end_ns - lag(end_ns) OVER by_end END AS apart_ns
    FROM calls JOIN lanes USING (rank) WHERE operation = 'send_recv'
    WINDOW by_end AS (PARTITION BY instance, coalesce(process_group, lane::VARCHAR)
        ORDER BY end_ns, id)),
nearest AS (
    SELECT own.id, own.before_id FROM neighbours AS own
    JOIN neighbours AS earlier ON earlier.id = own.before_id
    LEFT JOIN neighbours AS later ON later.before_id = own.id
    WHERE own.apart_ns < coalesce(earlier.apart_ns, 1e18)
        AND own.apart_ns <= coalesce(later.apart_ns, 1e18)),
members AS (
    -- Only series of equal length can be paired: in a longer one, each place is another call.
    SELECT id, rank, stage, duration_ns, bytes, hash(series, length, place) AS shared FROM numbered
    UNION ALL
    SELECT id, rank, stage, duration_ns, bytes, shared FROM calls
    JOIN (SELECT hash(id) AS shared, unnest([nearest.id, before_id]) AS member FROM nearest)
        ON member = id),
paired AS (
    SELECT shared, count(DISTINCT rank) AS ranks, count(DISTINCT stage) > 1 AS joins_stages,
        min(duration_ns) AS transfer_ns, max(duration_ns) - transfer_ns AS late_ns,
        max(bytes) AS most_bytes, min((duration_ns, rank, id)) AS last
    FROM members GROUP BY shared HAVING ranks > 1)
SELECT
    id,                     -- The kernel.
    ranks,                  -- How many recorded ranks share its collective.
    joins_stages,           -- Whether those are of different pipeline stages.
    transfer_ns,            -- The shortest of their kernels.
    late_ns,                -- How long the first to enter waited for the last.
    most_bytes,             -- The largest size that any of them records.
    last[2] AS last_rank,   -- The rank that entered last.
    last[3] AS last_id      -- That rank's kernel.
FROM members JOIN paired USING (shared)
