-- The time that each module takes in each step of each rank. Where layers are misnamed, their time
-- is divided among the modules as that of the step's other layers is.
-- Filled by: sums.module_times
-- Needs: reuse.reading
-- Cached: yes
CREATE TABLE module_times (
    rank BIGINT,               -- The rank.
    device BIGINT,             -- Its device.
    step BIGINT,               -- The step; null on a device without steps.
    module VARCHAR,            -- The part of the model, such as `o_proj`.
    sound_layers BIGINT,       -- The soundly named layers that it is in.
    layers BIGINT,             -- Those, and the misnamed ones that they stand for.
    count BIGINT,              -- Its kernels and copies.
    misnamed BIGINT,           -- Those of them in misnamed layers.
    duration_ns DOUBLE,        -- Summed, so overlapping kernels both count.
    compute_ns DOUBLE,         -- The part of that which is compute kernels.
    in_layers_ns BIGINT,       -- The time in the sound layers, as recorded.
    slowest_layer_ns BIGINT,   -- The most in any one of them.
    slowest_own_layer BIGINT,  -- Which one that is, as in `rank_modules`.
    place BIGINT,              -- A number that no other row has.
    likeness UBIGINT  -- Shared by a device's rows with the same module, count, layers and phase.
)
