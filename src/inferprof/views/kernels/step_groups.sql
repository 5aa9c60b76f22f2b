-- The kernels of one group in one step, summed, for the classes that the model gives a limit.
-- Cached: yes
SELECT
    rank,                                  -- As in `kernel_durations`.
    step,                                  -- As in `kernel_durations`.
    kind,                                  -- As in `kernel_durations`.
    class,                                 -- `attention`, `matmul` or `moe`.
    draft,                                 -- As in `kernel_durations`.
    call,                                  -- As in `kernel_durations`.
    own_work,                              -- As in `kernel_durations`.
    kernel_group,                          -- As in `kernel_durations`.
    count(*) AS count,                     -- How many there are.
    sum(duration_ns)::BIGINT AS total_ns,  -- Their durations, summed.
    min(duration_ns) AS min_ns,            -- The shortest one's.
    max(duration_ns) AS max_ns             -- The longest one's.
FROM kernel_durations WHERE kind = 'compute' AND class IN ('attention', 'matmul', 'moe')
-- Kernels that share a limit have the same `limit_note`, unless they last whole microseconds.
GROUP BY rank, step, kind, class, draft, call, own_work, kernel_group,
    if(class = 'attention' AND coalesce(duration_ns, 0) % 1000 = 0, coalesce(duration_ns, -1), NULL)
