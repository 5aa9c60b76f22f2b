-- The time of each module in each layer, summed over the steps in which the module is alike.
-- Filled by: sums.layer_times
-- Needs: reuse.reading
-- Cached: yes
CREATE TABLE layer_times (
    likeness UBIGINT,  -- As in `module_times`.
    own_layer BIGINT,  -- As in `rank_modules`.
    steps BIGINT,      -- How many steps they are.
    count BIGINT,      -- Its kernels and copies.
    own_us DOUBLE,     -- Their durations, summed.
    longest_us DOUBLE  -- The most in any one step.
)
