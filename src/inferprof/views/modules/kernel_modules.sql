-- The layer and the module of every kernel in a step. They are found from the order of the kernels,
-- so they need no shapes and no stacks. On a rank without steps, all kernels have a row.
-- Extends: kernels
SELECT
    id,                                -- The kernel.
    rank,                              -- As in `kernels`.
    device,                            -- As in `kernels`.
    step,                              -- As in `kernels`.
    duration_ns,                       -- As in `kernels`.
    computes,                          -- Whether its `kind` is compute.
    first_layer + own_layer AS layer,  -- Its layer, from 0; null outside the layers.
    module,  -- Its part of the model, such as `o_proj`; `other` if it has no place.
    weight   -- 0 in a misnamed layer, over 1 in the layers that stand in for it, else 1.
FROM rank_modules JOIN first_layers USING (rank)
