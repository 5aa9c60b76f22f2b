-- The groups whose shortest kernel beats its limit, divided into bands of duration in which
-- `limit_note` is the same. Neighbouring bands may share it.
-- Filled by: bands.duration_bands
-- Needs: target
CREATE TABLE duration_bands (
    kernel_group UBIGINT,    -- As in `kernel_durations`.
    limit_us DOUBLE,         -- Of each of its kernels, as in `kernel_costs`.
    cached_limit_us DOUBLE,  -- As in `kernel_costs`.
    count BIGINT,            -- How many kernels are in the band.
    total_ns BIGINT,         -- Their durations, summed; null for those without one.
    min_ns BIGINT,           -- The shortest one's.
    max_ns BIGINT            -- The longest one's.
)
