-- Every step with its limit, as the `steps` command shows it. This is the one place that decides
-- a step's limit. Without a model, a chip or the step's token counts, these are null, as they are
-- for a step that the recording cuts.
SELECT
    step_times.*,  -- Every column of `step_times`.
    limit_us,      -- The time that the hardware cannot beat.
    measured_us - coalesce(apart_us, 0)
        AS model_us,    -- `measured_us` without a draft model's or a vision encoder's kernels.
    if(limit_us <= model_us, limit_us / model_us, NULL)
        AS efficiency,  -- The limit as a share of `model_us`.
    CASE WHEN 2 * compute_bound_us > limit_us THEN 'compute' WHEN limit_us NOT NULL THEN 'memory' END
        AS bound,       -- What sets most of the limit: `compute` or `memory`.
    CASE WHEN is_cut THEN 'cut' WHEN skewed_limit_us > model_us THEN 'exceeded'
        WHEN limit_us > model_us THEN 'skewed' END
        AS limit_note   -- `cut`, or why it beat its limit: `skewed` routing, or else `exceeded`.
FROM step_times
LEFT JOIN (FROM step_totals ANTI JOIN cut_steps USING (rank, step)) USING (rank, step)
LEFT JOIN (SELECT *, true AS is_cut FROM cut_steps) USING (rank, step)
LEFT JOIN time_apart AS apart ON (apart.rank, apart.step) = (step_times.rank, step_times.step)
    AND apart.device IS NOT DISTINCT FROM step_times.device
