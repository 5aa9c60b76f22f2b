-- Where each rank's layers begin in the model. A pipeline's stages are numbered through.
-- Filled by: pipeline.first_layer_rows
-- Needs: pipeline.first_layers
CREATE TABLE first_layers (
    rank BIGINT,        -- The rank.
    first_layer BIGINT  -- The layer that is its `own_layer` 0.
)
