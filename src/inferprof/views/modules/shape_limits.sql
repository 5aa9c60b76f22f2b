-- A module's limit from its kernels' shapes, in the steps that the model gives no limit.
-- Filled by: limits.shape_limits
-- Needs: target
CREATE TABLE shape_limits (
    place BIGINT,         -- As in `module_times`. Nine tenths of its time are kernels with a limit.
    limit_us DOUBLE,      -- Their limits, summed.
    reachable_us DOUBLE,  -- What good kernels take, and the others' time as it is.
    bound VARCHAR         -- What sets most of the limit: `compute` or `memory`.
)
