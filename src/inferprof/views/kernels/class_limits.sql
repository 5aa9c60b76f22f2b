-- Each step's matmuls, and its expert kernels, against the limit that the model gives that class.
-- It is there for a class whose kernels mostly have no limit of their own, as under graph replay.
-- Cached: yes
WITH modelled AS (
    SELECT rank, step, class, exact_sum(costs.limit_us) AS limit_us,
        arg_max(costs.bound, costs.limit_us) AS bound
    FROM step_costs AS costs
    SEMI JOIN (FROM step_limits WHERE limit_note IS NULL) USING (rank, step)
    WHERE class IN ('matmul', 'moe') AND costs.limit_us > 0 GROUP BY ALL),
measured AS (
    SELECT rank, step, class, count(*) AS count, sum(duration_ns)::BIGINT AS total_ns,
        sum(if(limit_us IS NULL, duration_ns, 0)) AS unlimited_ns, list(DISTINCT type) AS types,
        count(DISTINCT coalesce(device, 0)) AS devices
    FROM kernel_limits SEMI JOIN modelled USING (rank, step, class)
    WHERE kind = 'compute' GROUP BY ALL)
SELECT
    rank,      -- The rank.
    step,      -- The step.
    class,     -- `matmul` or `moe`.
    count,     -- How many kernels of the class the step ran.
    total_ns,  -- Their durations, summed.
    types,     -- Their types.
    devices * limit_us AS limit_us,  -- The limit of their work.
    bound      -- `compute` or `memory`.
FROM measured JOIN modelled USING (rank, step, class)
WINDOW whole AS (PARTITION BY class)
QUALIFY 2 * sum(unlimited_ns) OVER whole > sum(total_ns) OVER whole
    AND 1000 * sum(devices * modelled.limit_us) OVER whole < sum(total_ns) OVER whole
