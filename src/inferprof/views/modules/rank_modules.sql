-- `kernel_modules` with each rank's layers numbered from 0, which holds for any pipeline.
-- Filled by: rows.rank_modules
-- Needs: reuse.reading
-- Cached: by Arrow
CREATE TABLE rank_modules (
    id BIGINT,           -- The kernel.
    rank BIGINT,         -- As in `kernels`.
    device BIGINT,       -- As in `kernels`.
    step BIGINT,         -- As in `kernels`.
    duration_ns BIGINT,  -- As in `kernels`.
    computes BOOLEAN,    -- As in `kernel_modules`.
    own_layer BIGINT,    -- Its layer among those of its rank; null outside the layers.
    module VARCHAR,      -- As in `kernel_modules`.
    weight DOUBLE        -- As in `kernel_modules`.
)
