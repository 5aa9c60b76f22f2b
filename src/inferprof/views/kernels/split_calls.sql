-- Operator calls with a known cost that launched several kernels, such as a split K and its sum.
-- Cached: yes
WITH several AS (
    SELECT rank, call FROM kernels
    WHERE kind = 'compute' AND call NOT NULL AND unit IS NULL AND EXISTS (FROM kernel_costs)
        AND EXISTS (FROM kernel_groups WHERE kind = 'compute' AND unit IS NULL)
    GROUP BY ALL HAVING count(*) > 1),
keyed AS (
    SELECT rank, call, duration_ns, hash(call_of(kernels)) AS work
    FROM kernels SEMI JOIN several USING (rank, call) WHERE kind = 'compute')
SELECT
    rank,                                -- The rank.
    call,                                -- The call, as in `kernels`.
    -- One kernel's name may show TF32 where the others' do not, so the lowest limit holds.
    arg_min(work, limit_us) AS work,     -- Its row of `kernel_costs`.
    sum(duration_ns)::BIGINT AS call_ns  -- The time that its kernels took.
FROM keyed LEFT JOIN kernel_costs USING (rank, work)
GROUP BY ALL HAVING count(limit_us) > 0
