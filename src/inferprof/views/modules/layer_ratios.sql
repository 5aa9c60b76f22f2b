-- A layer's limit over the mean of its module's layers, where those differ, as sliding and full
-- attention do.
-- Filled by: limits.layer_ratios
-- Needs: target
CREATE TABLE layer_ratios (
    rank BIGINT,            -- The rank.
    step BIGINT,            -- The step.
    module VARCHAR,         -- The part of the model.
    layer BIGINT,           -- The layer.
    limit_ratio DOUBLE,     -- Of the limits.
    reachable_ratio DOUBLE  -- Of what good kernels take.
)
