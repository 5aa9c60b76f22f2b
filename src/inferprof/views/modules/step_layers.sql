-- How many layers each step of each device is found to have.
-- Cached: yes
SELECT
    rank,                           -- The rank.
    device,                         -- Its device.
    step,                           -- The step.
    sum(count)::BIGINT AS kernels,  -- Its kernels and copies.
    max(layers) AS layers,          -- The most that any module is in.
    coalesce(sum(layers) FILTER (module IN ('attention', 'linear_attention')), 0)::BIGINT
        AS mixers                   -- Those with attention or linear attention.
FROM module_times WHERE step NOT NULL GROUP BY rank, device, step
