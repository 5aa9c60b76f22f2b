-- `step_costs`, summed over the operators of each class of kernels.
-- Filled by: costs.class_costs
-- Needs: target
-- Cached: yes
CREATE TABLE class_costs (
    rank BIGINT,      -- The rank.
    step BIGINT,      -- The step.
    class VARCHAR,    -- The class.
    limit_us DOUBLE,  -- The time that the hardware cannot beat.
    bound VARCHAR     -- That of the operator with the longest limit.
)
