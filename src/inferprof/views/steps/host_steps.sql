-- Steps as the host sees them, from one's start to the next's. Inferred steps have no row.
WITH timed AS (
    SELECT *, CASE WHEN lead(step) OVER by_time = step + 1
        THEN lead(start_ns) OVER by_time END AS following_ns
    FROM steps WHERE start_ns NOT NULL WINDOW by_time AS (PARTITION BY rank ORDER BY start_ns)),
bounded AS (
    SELECT timed.*, CASE WHEN pauses.start_ns < following_ns THEN NULL ELSE following_ns END
            AS next_ns,
        coalesce(next_ns, timed.start_ns + host_ns) AS end_ns
    FROM timed ASOF LEFT JOIN (FROM blind_spots WHERE cause = 'paused') AS pauses
        ON timed.rank = pauses.rank AND timed.start_ns <= pauses.start_ns)
SELECT
    rank,      -- The rank.
    step,      -- The step's number on that rank.
    phase,     -- As in `steps`.
    requests,  -- As in `steps`.
    name,      -- As in `steps`.
    start_ns,  -- When the host began it.
    host_ns,   -- How long the host's range lasted.
    next_ns,   -- When the next step began; null if that is not recorded.
    end_ns,    -- `next_ns`, or else the end of its own range.
    -- Where no scheduler is named, ranks share a step if they run its batch at the same time.
    CASE WHEN start_ns <= first(end_ns) OVER alike AND end_ns >= first(start_ns) OVER alike
        THEN first(rank) OVER alike ELSE rank END
        AS leader  -- The first of the ranks that share it, under which `step_requests` lists it.
FROM bounded LEFT JOIN (SELECT rank, min(instance) AS instance FROM devices GROUP BY rank) USING (rank)
WINDOW alike AS (PARTITION BY instance, scheduler, step, name, requests, prefill_tokens ORDER BY rank)
