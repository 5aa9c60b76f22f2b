-- Each step on each device that ran it: its batch, its length and what filled that length.
-- Cached: yes
WITH recorded AS (SELECT rank, true AS has_work FROM device_times GROUP BY rank),
untimed AS (SELECT rank, start_ns, cause FROM blind_spots WHERE cause = 'host_bound')
SELECT
    steps.*,  -- Every column of `steps`.
    device,   -- The device; null if none of the step's work is recorded.
    -- A service's step may lie outside the time in which its kernels were recorded.
    coalesce(ran.kernels, if(coalesce(scheduler, cause) IS NULL AND has_work, 0, NULL))
        AS kernels,  -- Compute and communication kernels; null if they are not recorded.
    (coalesce(ran.start_ns, steps.start_ns) - origin_ns()) / 1000
        AS start_us,  -- When the device, or else the host, began it, from the capture's start.
    if(ran.kernels IS NULL AND (coalesce(scheduler, cause) NOT NULL OR has_work IS NULL),
        length_ns, duration_ns) / 1000
        AS duration_us,                           -- Its length on the device, or else on the host.
    host_ns / 1000 AS host_us,                    -- How long the host's range lasted.
    busy_ns / 1000 AS busy_us,                    -- The time in which anything ran.
    compute_ns / 1000 AS compute_us,              -- The time in which a compute kernel ran.
    communication_ns / 1000 AS communication_us,  -- The time in which a collective ran.
    exposed_communication_ns / 1000
        AS exposed_communication_us,              -- The part of that with no compute kernel.
    draft_ns / 1000 AS draft_us,                  -- A draft model's kernels; null without one.
    idle_ns / 1000 AS idle_us,                    -- The time in which nothing ran, if that is known.
    -- Where idle time is unknown, the step's length may hold other steps' work.
    if(busy_us NOT NULL AND idle_us IS NULL, busy_us, duration_us)
        AS measured_us                            -- The time that its limit is held against.
FROM steps
LEFT JOIN untimed USING (rank, start_ns)
LEFT JOIN recorded USING (rank)
LEFT JOIN device_times AS ran USING (rank, step)
LEFT JOIN host_step_lengths USING (rank, step)
