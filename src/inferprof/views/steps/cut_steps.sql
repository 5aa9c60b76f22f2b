-- A device's first or last step, if the recording holds only some of the model's layers in it.
-- Filled by: cuts.cut_steps
-- Needs: model
-- Cached: yes
CREATE TABLE cut_steps (
    rank BIGINT,  -- The rank.
    step BIGINT   -- The step.
)
