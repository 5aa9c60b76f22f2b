-- `module_limits`, layer by layer. Misnamed layers are there as the module `other`.
WITH timed AS (
    SELECT rank, device, step, module, layer, count(*) AS count, sum(duration_ns) / 1000 AS own_us
    FROM kernel_modules GROUP BY ALL),
shared AS (
    SELECT timed.*, whole.* EXCLUDE (rank, device, step, module, count, layers, sound_layers),
        -- What is outside the layers has a limit only if all of the module is, as the head is.
        if(timed.layer IS NULL, if(whole.layers = 0, 1, NULL), 1 / nullif(whole.layers, 0))
            AS even_share
    FROM timed JOIN module_limits AS whole ON (whole.rank, whole.module) = (timed.rank, timed.module)
        AND whole.step IS NOT DISTINCT FROM timed.step
        AND whole.device IS NOT DISTINCT FROM timed.device),
weighted AS (
    SELECT * EXCLUDE (in_layers_us), even_share * coalesce(limit_ratio, 1) AS limit_share,
        even_share * coalesce(reachable_ratio, 1) AS reachable_share
    FROM shared LEFT JOIN layer_ratios USING (rank, step, module, layer))
SELECT
    rank,                                             -- The rank.
    device,                                           -- Its device.
    step,                                             -- The step.
    phase,                                            -- The step's phase.
    module,                                           -- The part of the model.
    layer,                                            -- The layer; null outside the layers.
    (layer NOT NULL)::BIGINT AS layers,               -- 1, or 0 outside the layers.
    layers AS sound_layers,                           -- The same.
    count,                                            -- Its kernels and copies.
    own_us AS duration_us,                            -- Their durations, summed.
    if(layer IS NULL, NULL, own_us) AS in_layers_us,  -- The same, but null outside the layers.
    in_layers_us AS slowest_layer_us,                 -- The same.
    layer AS slowest_layer,                           -- The layer.
    limit_us * limit_share AS limit_us,               -- As in `module_limits`.
    skewed_limit_us * limit_share AS skewed_limit_us,  -- As in `module_limits`.
    reachable_us * reachable_share AS reachable_us,   -- As in `module_limits`.
    arithmetic_us * limit_share AS arithmetic_us,     -- As in `module_limits`.
    traffic_us * limit_share AS traffic_us,           -- As in `module_limits`.
    bound                                             -- As in `module_limits`.
FROM weighted
