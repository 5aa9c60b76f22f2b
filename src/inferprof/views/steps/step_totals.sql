-- `step_costs`, summed over the operators that a step's limit counts.
-- Filled by: costs.step_totals
-- Needs: target
-- Cached: yes
CREATE TABLE step_totals (
    rank BIGINT,              -- The rank.
    step BIGINT,              -- The step.
    limit_us DOUBLE,          -- The time that the hardware cannot beat.
    skewed_limit_us DOUBLE,   -- As in `step_costs`.
    compute_bound_us DOUBLE,  -- The part of the limit that is of compute-bound operators.
    has_lengths BOOLEAN       -- Whether the step records its contexts' lengths.
)
