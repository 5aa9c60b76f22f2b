-- All that the cost of a kernel's call depends on, by the fields of `limits.operators.Call`.
CREATE MACRO call_of(kernel) AS {
    'type': kernel.type,
    'input_shapes': kernel.input_shapes,
    'input_dtypes': kernel.input_dtypes,
    'input_formats': kernel.input_formats,
    'input_strides': kernel.input_strides,
    'output_shapes': kernel.output_shapes,
    'output_dtypes': kernel.output_dtypes,
    'hf32': kernel.hf32,
    'kernel_class': kernel.class,
    'kernel_name': if(kernel.class = 'matmul' AND kernel.unit IS NULL, kernel.name, NULL),
    'input_values':
        if(kernel.class IN ('attention', 'rope', 'indexing'), kernel.input_values, NULL)};

-- Why a kernel beat its limit, if it did. Older profilers cut durations to whole microseconds.
CREATE MACRO limit_note_of(duration_ns, limit_us, cached_limit_us) AS CASE
    WHEN cached_limit_us > duration_ns / 1000 + (duration_ns % 1000 = 0)::INT THEN 'exceeded'
    WHEN limit_us > duration_ns / 1000 THEN 'cached' END;

-- The durations in nanoseconds at which `limit_note_of` may change.
CREATE MACRO limit_note_edges(limit_us, cached_limit_us) AS
    [1000 * limit_us, 1000 * cached_limit_us, 1000 * ceil(cached_limit_us - 1)];

-- Whole femtoseconds add up to the same in whatever order the threads take the rows.
CREATE MACRO exact_sum(microseconds) AS sum(round(microseconds * 1e9)) / 1e9;

-- A forward that a data-parallel rank runs with no requests, by its step's name in vLLM or SGLang.
CREATE MACRO is_dummy(name) AS name = 'dummy batch' OR starts_with(name, 'step[IDLE');
