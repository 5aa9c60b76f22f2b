-- Each step's matmuls, and its expert kernels, against the limit that the model gives that class.
-- It is there for a class whose kernels mostly have no limit of their own, as under graph replay.
-- Filled by: classes.class_limits
-- Needs: target
-- Cached: yes
CREATE TABLE class_limits (
    rank BIGINT,      -- The rank.
    step BIGINT,      -- The step.
    class VARCHAR,    -- `matmul` or `moe`.
    count BIGINT,     -- How many kernels of the class the step ran, without a draft model's.
    total_ns BIGINT,  -- Their durations, summed.
    types VARCHAR[],  -- Their types.
    limit_us DOUBLE,  -- The limit of their work.
    bound VARCHAR     -- `compute` or `memory`.
)
