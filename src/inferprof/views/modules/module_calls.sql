-- The kernels of one module in one step that do the same work, summed. Their limits follow from
-- these rows on any chip. It is empty if no shapes are recorded.
-- Filled by: sums.module_calls
-- Needs: reuse.reading
-- Cached: yes
CREATE TABLE module_calls (
    place BIGINT,       -- Their row of `module_times`.
    rank BIGINT,        -- The rank.
    step BIGINT,        -- The step.
    weight DOUBLE,      -- As in `kernel_modules`.
    own_work UBIGINT,   -- As in `hashed_kernels`; null if they are no compute kernels.
    call BIGINT,        -- As in `kernels` if that call has several kernels; else null.
    calls BIGINT,       -- How many calls they are.
    duration_ns BIGINT  -- Their durations, summed.
)
