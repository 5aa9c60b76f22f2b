-- The rows of `kernel_durations` that have a module. They are stored by module and layer, so that a
-- question about one module skips the others.
-- Cached: yes
SELECT
    kernel_durations.*,  -- Every column of `kernel_durations`.
    own_layer,           -- As in `rank_modules`.
    module               -- As in `kernel_modules`.
FROM kernel_durations JOIN (SELECT id, own_layer, module FROM rank_modules) USING (id)
ORDER BY module, own_layer, id
