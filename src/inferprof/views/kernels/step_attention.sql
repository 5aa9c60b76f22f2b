-- The model's attention kernels in each step, summed.
-- Cached: yes
SELECT
    rank,                                             -- The rank.
    step,                                             -- The step.
    sum(duration_ns)::BIGINT AS step_ns,              -- Their durations, summed.
    count(DISTINCT coalesce(device, 0)) AS devices,   -- How many devices ran them.
    list(DISTINCT own_work) AS works                  -- Their `own_work`, as in `hashed_kernels`.
FROM hashed_kernels
WHERE class = 'attention' AND kind = 'compute' AND draft IS NOT true AND step NOT NULL
GROUP BY rank, step
