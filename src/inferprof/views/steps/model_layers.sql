-- The model's layers on each rank, with a row for each of their operators.
-- Filled by: costs.model_layers
-- Needs: model
-- Cached: yes
CREATE TABLE model_layers (
    rank BIGINT,           -- The rank.
    layer BIGINT,          -- The layer, from 0 on each pipeline stage.
    mixer VARCHAR,         -- `full`, `sliding`, `latent`, `sparse`, `linear` or `mamba`, if any.
    feed_forward VARCHAR,  -- `dense` or `experts`, if any.
    operator BIGINT,       -- The operator's number in `step_costs`.
    module VARCHAR         -- Its module.
)
