-- The layer and the module of every kernel in a step. They are found from the order of the kernels,
-- so they need no shapes and no stacks. On a rank without steps, all kernels have a row.
-- Filled by: reuse.kernel_modules
-- Needs: reuse.reading
-- Extends: kernels
-- Cached: yes
CREATE TABLE kernel_modules (
    id BIGINT,           -- The kernel.
    rank BIGINT,         -- As in `kernels`.
    device BIGINT,       -- As in `kernels`.
    step BIGINT,         -- As in `kernels`.
    duration_ns BIGINT,  -- As in `kernels`.
    computes BOOLEAN,    -- Whether its `kind` is compute.
    layer BIGINT,        -- Its layer, from 0; null outside the layers.
    module VARCHAR,      -- Its part of the model, such as `o_proj`; `other` if it has no place.
    weight DOUBLE        -- 0 in a misnamed layer, over 1 in the layers that stand in for it, else 1.
)
