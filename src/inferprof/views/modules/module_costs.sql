-- `step_costs`, summed for each module that the step has kernels of. A module with no kernel of its
-- own was fused into another, which then takes over its work.
-- Filled by: costs.module_costs
-- Needs: target
CREATE TABLE module_costs (
    rank BIGINT,             -- The rank.
    step BIGINT,             -- The step.
    module VARCHAR,          -- The module.
    model_layers BIGINT,     -- How many layers have it; null if it only takes over work.
    limit_us DOUBLE,         -- As in `step_costs`.
    arithmetic_us DOUBLE,    -- As in `step_costs`.
    traffic_us DOUBLE,       -- As in `step_costs`.
    skewed_limit_us DOUBLE,  -- As in `step_costs`.
    reachable_us DOUBLE,     -- As in `step_costs`.
    bound VARCHAR,           -- That of the operator with the longest limit.
    in_step_limit BOOLEAN    -- Whether the step's own limit counts it.
)
