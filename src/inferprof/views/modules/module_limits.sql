-- Each module of each step with its limit. This is the one place that decides a module's limit. It
-- is the model's where that is known, and else that of the kernels' shapes.
-- Cached: yes
WITH timed AS (
    -- A step that the recording cuts has the work of the layers that are there.
    SELECT *, if(layers > 0, least(layers / nullif(model_layers, 0), 1), 1) AS share
    FROM module_times LEFT JOIN module_costs USING (rank, step, module))
SELECT
    timed.rank,                           -- The rank.
    device,                               -- Its device.
    timed.step,                           -- The step; null on a device without steps.
    coalesce(phase, 'other') AS phase,    -- The step's phase.
    timed.module,                         -- The part of the model.
    layers,                               -- As in `module_times`.
    sound_layers,                         -- As in `module_times`.
    count,                                -- As in `module_times`.
    duration_ns / 1000 AS duration_us,    -- Its kernels' and copies' durations, summed.
    compute_ns / 1000 AS compute_us,      -- Those of its compute kernels alone.
    in_layers_ns / 1000 AS in_layers_us,  -- As in `module_times`.
    slowest_layer_ns / 1000 AS slowest_layer_us,  -- As in `module_times`.
    first_layer + slowest_own_layer AS slowest_layer,  -- Which layer that is.
    coalesce(share * timed.limit_us, shapes.limit_us)
        AS limit_us,                              -- The time that the hardware cannot beat.
    share * skewed_limit_us AS skewed_limit_us,    -- The same if all tokens pick the same experts.
    if(timed.limit_us IS NULL, shapes.reachable_us, share * timed.reachable_us)
        AS reachable_us,                          -- What good kernels take on this chip.
    share * arithmetic_us AS arithmetic_us,        -- The model's arithmetic at the peak rate.
    share * traffic_us AS traffic_us,              -- Its memory traffic at the full bandwidth.
    coalesce(timed.bound, shapes.bound) AS bound,  -- What sets the limit.
    coalesce(in_step_limit, false) AS in_step_limit,  -- Whether the step's own limit counts it.
    likeness                                       -- As in `module_times`.
FROM timed
JOIN first_layers USING (rank)
LEFT JOIN steps USING (rank, step)
LEFT JOIN shape_limits AS shapes USING (place)
