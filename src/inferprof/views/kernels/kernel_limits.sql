-- Every kernel with its limit. This is the one place that decides it. Kernels that do one piece of
-- work together share its cost in proportion to their times. Without a limit, all these are null.
-- Extends: kernels
WITH keyed AS (
    SELECT hashed_kernels.* EXCLUDE (own_work),
        CASE kind WHEN 'compute'
            THEN coalesce(attention.work, split_calls.work, own_work) END AS work,
        coalesce(step_ns, call_ns) AS shared_ns,
        if(shared_ns IS NULL, 1, duration_ns / nullif(shared_ns, 0)) AS share
    FROM hashed_kernels
    LEFT JOIN split_calls USING (rank, call)
    -- The class is tested within a key, so that this stays a hash join.
    LEFT JOIN (FROM kernel_costs WHERE step NOT NULL) AS attention
        ON attention.rank = hashed_kernels.rank
            AND attention.step
                = if(class = 'attention' AND draft IS NOT true, hashed_kernels.step, NULL))
SELECT
    keyed.* EXCLUDE (work, shared_ns, share),    -- Every column of `kernels`.
    share * costs.limit_us AS limit_us,          -- The time that the hardware cannot beat.
    share * costs.predicted_us AS predicted_us,  -- What a good kernel takes.
    share * costs.flops AS flops,                -- Operations in matrix products.
    share * costs.moved_bytes AS moved_bytes,    -- The least that it reads and writes.
    bound,                                      -- What sets the limit: `compute` or `memory`.
    plan,                                       -- For a matmul on Ascend, the planner's branch.
    limit_note_of(duration_ns, share * costs.limit_us, share * cached_limit_us)
        AS limit_note,  -- If it beat its limit: `cached` if the cache explains it, else `exceeded`.
    if(limit_note IS NULL, share * costs.limit_us / nullif(duration_ns / 1000, 0), NULL)
        AS efficiency,  -- The limit as a share of its duration.
    if(limit_note IS NULL, duration_ns / 1000 - share * costs.limit_us, NULL)
        AS headroom_us  -- Its duration less its limit.
FROM keyed LEFT JOIN kernel_costs AS costs USING (rank, work)
