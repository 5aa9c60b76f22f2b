-- All that a kernel's limit depends on, with hashes in place of its names and shapes. Going through
-- these rows for another chip is ten times as fast as going through `kernels`.
-- Cached: yes
SELECT
    id,                                    -- As in `kernels`.
    rank,                                  -- As in `kernels`.
    step,                                  -- As in `kernels`.
    kind,                                  -- As in `kernels`.
    class,                                 -- As in `kernels`.
    draft,                                 -- As in `kernels`.
    if(unit IS NULL, call, NULL) AS call,  -- As in `kernels`, where a call may have several kernels.
    duration_ns,                           -- As in `kernels`.
    own_work,                              -- As in `hashed_kernels`.
    hash(own_work, rank, device, phase, kind, name, unit, input_values)
        AS kernel_group                    -- Its row of `kernel_groups`.
FROM hashed_kernels LEFT JOIN (SELECT rank, step, phase FROM steps) USING (rank, step)
