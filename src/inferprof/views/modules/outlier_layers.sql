-- Projections that took over three times as long in one layer as in the others of their step, by
-- enough to add 1% to the step.
-- Cached: yes
WITH compared AS (
    SELECT *, (in_layers_ns - slowest_layer_ns) / nullif(layers - 1, 0) AS usual_ns,
        sum(duration_ns) OVER (PARTITION BY rank, step) AS step_ns
    FROM module_times)
SELECT
    rank,                                    -- The rank.
    step,                                    -- The step.
    module,                                  -- The projection.
    first_layer + slowest_own_layer AS layer,  -- The layer that stands out.
    slowest_layer_ns / 1000 AS duration_us,  -- The module's time in it.
    usual_ns / 1000 AS usual_us              -- Its mean time in the other layers.
FROM compared JOIN first_layers USING (rank)
WHERE layers > 3 AND module LIKE '%proj' AND module NOT LIKE 'experts%' AND step NOT NULL
    AND slowest_layer_ns > 3 * usual_ns AND slowest_layer_ns - usual_ns > 0.01 * step_ns
