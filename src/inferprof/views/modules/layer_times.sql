-- The time of each module in each layer, summed over the steps in which the module is alike.
-- Cached: yes
SELECT
    likeness,                     -- As in `module_kinds`.
    own_layer,                    -- As in `rank_modules`.
    count(*) AS steps,            -- How many steps they are.
    sum(count)::BIGINT AS count,  -- Its kernels and copies.
    sum(own_ns) / 1000 AS own_us,      -- Their durations, summed.
    max(own_ns) / 1000 AS longest_us   -- The most in any one step.
FROM (SELECT hash(rank, device, step, module) AS place, own_layer, count(*) AS count,
        sum(duration_ns)::BIGINT AS own_ns
    FROM rank_modules GROUP BY ALL)
JOIN module_kinds USING (place) GROUP BY likeness, own_layer
