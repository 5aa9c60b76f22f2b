-- The kernels of one module in one step that do the same work, summed. Their limits follow from
-- these rows on any chip.
-- Cached: yes
SELECT
    hash(rank, device, step, module) AS place,  -- Their row of `module_times`.
    rank,                                       -- The rank.
    step,                                       -- The step.
    weight,                                     -- As in `kernel_modules`.
    kind,                                       -- As in `kernel_durations`.
    class,                                      -- As in `kernel_durations`.
    draft,                                      -- As in `kernel_durations`.
    call,                                       -- As in `kernel_durations`.
    own_work,                                   -- As in `kernel_durations`.
    if(call IS NULL, count(*), 1) AS calls,     -- How many calls they are.
    sum(duration_ns)::BIGINT AS duration_ns     -- Their durations, summed.
FROM kernel_durations JOIN (SELECT id, device, module, weight FROM rank_modules) USING (id)
GROUP BY place, rank, step, weight, kind, class, draft, call, own_work
