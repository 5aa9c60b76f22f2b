-- Every kernel with the key by which its cost is looked up.
SELECT
    kernels.*,                          -- Every column of `kernels`.
    hash(call_of(kernels)) AS own_work  -- The `work` of `kernel_costs` that its shapes give.
FROM kernels
