-- What `kernel_limits` adds to each kernel, stored. The viewer sorts a large capture by these.
-- Cached: yes
SELECT
    id,            -- The kernel.
    limit_us,      -- As in `kernel_limits`.
    predicted_us,  -- As in `kernel_limits`.
    flops,         -- As in `kernel_limits`.
    moved_bytes,   -- As in `kernel_limits`.
    bound,         -- As in `kernel_limits`.
    plan,          -- As in `kernel_limits`.
    limit_note,    -- As in `kernel_limits`.
    efficiency,    -- As in `kernel_limits`.
    headroom_us    -- As in `kernel_limits`.
FROM kernel_limits WHERE limit_us NOT NULL
