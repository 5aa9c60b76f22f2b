-- Each module of each step with its limit. This is the one place that decides a module's limit. It
-- is the model's where that is known, and else that of the kernels' shapes.
-- Cached: yes
WITH present AS (
    SELECT rank, step, list(module) AS modules
    FROM module_times SEMI JOIN step_costs USING (rank, step) GROUP BY ALL),
-- A module that has no kernel of its own was fused into another, which then takes over its work.
hosted AS (
    SELECT costs.*, list_filter([module] || CASE
            WHEN module IN ('q_b_proj', 'kv_a_proj_with_mqa', 'kv_b_proj') THEN ['q_a_proj', 'qkv_proj']
            WHEN module = 'q_a_proj' THEN ['qkv_proj']
            WHEN module = 'qkv_proj' THEN ['q_a_proj']
            WHEN module LIKE 'shared_%' OR module LIKE 'experts_%'
                THEN [replace(module, 'shared', 'experts'), 'experts_gate_up_proj']
            ELSE [] END, lambda name: list_contains(modules, name))[1] AS host
    FROM step_costs AS costs JOIN present USING (rank, step)),
modelled AS (
    SELECT rank, step, host AS module, sum(layers) FILTER (host = hosted.module) AS model_layers,
        exact_sum(limit_us) AS limit_us, exact_sum(skewed_limit_us) AS skewed_limit_us,
        exact_sum(reachable_us) AS reachable_us, exact_sum(arithmetic_us) AS arithmetic_us,
        exact_sum(traffic_us) AS traffic_us, arg_max(bound, limit_us) AS bound,
        bool_or(class NOT NULL) AS in_step_limit
    FROM hosted GROUP BY rank, step, host),
-- A step that the recording cuts has the work of the layers that are there.
timed AS (
    SELECT *, if(layers > 0, least(layers / nullif(model_layers, 0), 1), 1) AS share
    FROM module_times LEFT JOIN modelled USING (rank, step, module))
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
    slowest_layer,                                -- As in `module_times`.
    coalesce(share * timed.limit_us, shapes.limit_us)
        AS limit_us,                              -- The time that the hardware cannot beat.
    share * skewed_limit_us AS skewed_limit_us,    -- The same if all tokens pick the same experts.
    if(timed.limit_us IS NULL, shapes.reachable_us, share * timed.reachable_us)
        AS reachable_us,                          -- What good kernels take on this chip.
    share * arithmetic_us AS arithmetic_us,        -- The model's arithmetic at the peak rate.
    share * traffic_us AS traffic_us,              -- Its memory traffic at the full bandwidth.
    coalesce(timed.bound, shapes.bound) AS bound,  -- What sets the limit.
    coalesce(in_step_limit, false) AS in_step_limit  -- Whether the step's own limit counts it.
FROM timed
LEFT JOIN steps USING (rank, step)
LEFT JOIN shape_limits AS shapes ON place = hash(timed.rank, device, timed.step, timed.module)
