-- Operator calls with a known cost that launched several kernels, such as a split K and its sum.
-- Filled by: costs.split_calls
-- Needs: target
-- Cached: yes
CREATE TABLE split_calls (
    rank BIGINT,    -- The rank.
    call BIGINT,    -- The call, as in `kernels`.
    work UBIGINT,   -- Its row of `kernel_costs`.
    call_ns BIGINT  -- The time that its kernels took.
)
