-- The time that each module takes in each step of each rank. Where layers are misnamed, their time
-- is divided among the modules as that of the step's other layers is.
-- Cached: yes
WITH by_layer AS (
    SELECT rank, device, step, module, layer, count(*) AS count, count_if(weight = 0) AS misnamed,
        sum(duration_ns * weight) AS weighted_ns, sum(duration_ns) AS recorded_ns,
        sum(if(computes, duration_ns * weight, 0)) AS computing_ns
    FROM kernel_modules GROUP BY ALL)
SELECT
    rank,                                       -- The rank.
    device,                                     -- Its device.
    step,                                       -- The step; null on a device without steps.
    module,                                     -- The part of the model, such as `o_proj`.
    count(layer) FILTER (misnamed = 0) AS sound_layers,  -- The soundly named layers that it is in.
    sound_layers + if(sound_layers = 0, 0,
        sum(count(layer) FILTER (misnamed > 0)) OVER (PARTITION BY rank, device, step))::BIGINT
        AS layers,                              -- Those, and the misnamed ones that they stand for.
    sum(count)::BIGINT AS count,                -- Its kernels and copies.
    sum(misnamed)::BIGINT AS misnamed,          -- Those of them in misnamed layers.
    sum(weighted_ns) AS duration_ns,            -- Summed, so overlapping kernels both count.
    sum(computing_ns) AS compute_ns,            -- The part of that which is compute kernels.
    sum(recorded_ns) FILTER (layer NOT NULL AND misnamed = 0)::BIGINT
        AS in_layers_ns,                        -- The time in the sound layers, as recorded.
    max(recorded_ns) FILTER (layer NOT NULL AND misnamed = 0)::BIGINT
        AS slowest_layer_ns,                    -- The most in any one of them.
    arg_max(layer, (recorded_ns, -layer)) FILTER (layer NOT NULL AND misnamed = 0)
        AS slowest_layer                        -- Which one that is.
FROM by_layer GROUP BY rank, device, step, module
