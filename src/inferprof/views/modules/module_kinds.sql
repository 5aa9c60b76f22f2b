-- Tells apart the rows of `module_times` whose kernels lie in other layers, or whose steps record
-- other things.
-- Cached: yes
SELECT
    hash(rank, device, step, module) AS place,  -- As in `module_calls`.
    hash(rank, device, phase, module, kernels, prefill_tokens + decode_tokens > 0,
        prefill_kv_tokens > 0, decode_kv_tokens > 0) AS likeness  -- The same for such rows.
-- Plain hashes of small numbers do not make distinct sums: that of 0 is 0, and that of 22 twice 11's.
FROM (SELECT rank, device, step, module, sum(hash(hash('layer', own_layer, weight = 0))) AS kernels
    FROM rank_modules GROUP BY ALL)
LEFT JOIN steps USING (rank, step)
