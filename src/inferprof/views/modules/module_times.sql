-- The time that each module takes in each step of each rank. Where layers are misnamed, their time
-- is divided among the modules as that of the step's other layers is.
-- Cached: yes
WITH by_layer AS (
    SELECT rank, device, step, module, own_layer AS layer, count(*) AS count,
        count_if(weight = 0) AS misnamed,
        sum(duration_ns * weight) AS weighted_ns, sum(duration_ns) AS recorded_ns,
        sum(if(computes, duration_ns * weight, 0)) AS computing_ns
    FROM rank_modules GROUP BY ALL),
-- The planner would else go through all kernels once more for the window below.
by_module AS MATERIALIZED (
    SELECT rank, device, step, module, count(layer) FILTER (misnamed = 0) AS sound_layers,
        count(layer) FILTER (misnamed > 0) AS misnamed_layers,
        sum(count)::BIGINT AS count, sum(misnamed)::BIGINT AS misnamed,
        sum(weighted_ns) AS duration_ns, sum(computing_ns) AS compute_ns,
        sum(recorded_ns) FILTER (layer NOT NULL AND misnamed = 0)::BIGINT AS in_layers_ns,
        max(recorded_ns) FILTER (layer NOT NULL AND misnamed = 0)::BIGINT AS slowest_layer_ns,
        arg_max(layer, (recorded_ns, -layer)) FILTER (layer NOT NULL AND misnamed = 0)
            AS slowest_own_layer
    FROM by_layer GROUP BY rank, device, step, module)
SELECT
    rank,              -- The rank.
    device,            -- Its device.
    step,              -- The step; null on a device without steps.
    module,            -- The part of the model, such as `o_proj`.
    sound_layers,      -- The soundly named layers that it is in.
    sound_layers + if(sound_layers = 0, 0,
        sum(misnamed_layers) OVER (PARTITION BY rank, device, step))::BIGINT
        AS layers,     -- Those, and the misnamed ones that they stand for.
    count,             -- Its kernels and copies.
    misnamed,          -- Those of them in misnamed layers.
    duration_ns,       -- Summed, so overlapping kernels both count.
    compute_ns,        -- The part of that which is compute kernels.
    in_layers_ns,      -- The time in the sound layers, as recorded.
    slowest_layer_ns,  -- The most in any one of them.
    slowest_own_layer  -- Which one that is, as in `rank_modules`.
FROM by_module
