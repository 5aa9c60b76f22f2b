-- `layer_limits`, summed over the steps in which a module is alike. Where its bound differs among
-- those, each bound has a row, and only one of them has the times.
-- Cached: yes
WITH even AS (
    SELECT likeness, bound, rank, phase, module, layers = 0 AS is_outside,
        step NOT NULL AS in_steps,
        exact_sum(COLUMNS('^(limit|skewed_limit|reachable|arithmetic|traffic)_us$')
            / greatest(layers, 1)),
        sum(count(*)) OVER alike AS all_steps,
        sum(count(placed.limit_us)) OVER alike NOT IN (0, all_steps)
            OR sum(count(placed.reachable_us)) OVER alike NOT IN (0, all_steps) AS is_mixed,
        (bound IS NOT DISTINCT FROM min(bound) OVER alike)::INT AS timed
    FROM module_limits AS placed GROUP BY likeness, bound, rank, phase, module, is_outside, in_steps
    WINDOW alike AS (PARTITION BY likeness)),
uneven AS (
    SELECT likeness, bound, layer,
        exact_sum(COLUMNS('^((?:limit|skewed_limit|arithmetic|traffic)_us)$')
            * (limit_ratio - 1) / layers) AS 'more_\1',
        exact_sum(reachable_us * (reachable_ratio - 1) / layers) AS more_reachable_us
    FROM module_limits JOIN layer_ratios USING (rank, step, module) WHERE layers > 0 GROUP BY ALL),
-- What is outside the layers has a limit only if all of the module is, as the head is.
shared AS (
    SELECT *, if(is_outside = (layer IS NULL), 1, NULL) AS share
    FROM (SELECT *, first_layer + own_layer AS layer
        FROM layer_times JOIN even USING (likeness) JOIN first_layers USING (rank))
    LEFT JOIN uneven USING (likeness, bound, layer))
SELECT
    rank,                                                  -- As in `layer_limits`.
    phase,                                                 -- As in `layer_limits`.
    in_steps,                                              -- False on a device without steps.
    module,                                                -- As in `layer_limits`.
    layer,                                                 -- As in `layer_limits`.
    (layer NOT NULL)::BIGINT AS layers,                    -- As in `layer_limits`.
    timed * layers * steps AS sound_layers,                -- Summed.
    timed * count AS count,                                -- Summed.
    timed * own_us AS duration_us,                         -- Summed.
    if(layer IS NULL, NULL, duration_us) AS in_layers_us,  -- Summed.
    if(layer IS NULL, NULL, longest_us) AS slowest_layer_us,  -- The most in any one step.
    layer AS slowest_layer,                                   -- As in `layer_limits`.
    share * (limit_us + coalesce(more_limit_us, 0)) AS limit_us,  -- Summed.
    share * (skewed_limit_us + coalesce(more_skewed_limit_us, 0)) AS skewed_limit_us,  -- Summed.
    share * (reachable_us + coalesce(more_reachable_us, 0)) AS reachable_us,           -- Summed.
    share * (arithmetic_us + coalesce(more_arithmetic_us, 0)) AS arithmetic_us,        -- Summed.
    share * (traffic_us + coalesce(more_traffic_us, 0)) AS traffic_us,                 -- Summed.
    bound,    -- As in `layer_limits`.
    is_mixed  -- Whether only some of the steps have a limit, which these times then do not match.
FROM shared
