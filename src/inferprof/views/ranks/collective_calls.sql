-- Each communication kernel with its size, and its time split into transfer and waiting.
WITH own AS (
    SELECT id, rank, device, step, coalesce(operation, 'other') AS operation, group_size, bytes,
        duration_ns, draft IS true AS drafts,
        count(*) OVER (PARTITION BY rank, device, step, operation, drafts) AS kernels
    FROM kernels WHERE kind = 'communication')
SELECT
    id,             -- The kernel.
    own.rank,       -- Its rank.
    device,         -- Its device.
    own.step,       -- Its step.
    phase,          -- That step's phase.
    own.operation,  -- As in `kernels`.
    coalesce(own.group_size, model.group_size, CASE WHEN own.operation = 'send_recv' THEN 2
        WHEN ranks = world_size THEN ranks
        WHEN own.operation IN ('all_reduce', 'all_gather', 'reduce_scatter') AND NOT assumed
            AND dp * pp = 1 AND tp >= greatest(world_size, ranks, 2) THEN tp
        WHEN phase = 'other' OR phase IS NULL THEN NULL
        WHEN own.operation = 'all_reduce' AND NOT assumed THEN nullif(tp, 1)
        WHEN own.operation IN ('dispatch', 'combine') THEN nullif(ep, 1) END)
        AS group_size,  -- As recorded, or else from the layout.
    coalesce(own.bytes, if(own.operation IN ('send_recv', 'all_reduce'), most_bytes, NULL))
        AS recorded_bytes,  -- Its whole buffer, as it or a counterpart records it.
    -- A library may spend several kernels on one exchange, as in sending and then receiving.
    coalesce(recorded_bytes,
        -- An exchange lasts as long as the fullest group's part, whatever a smaller one sends.
        if(own.operation IN ('dispatch', 'combine')
                AND fullest_tokens > 1.25 * greatest(prefill_tokens + decode_tokens, mean_tokens),
            NULL, (model.bytes / greatest(round(kernels / calls), 1))::BIGINT))
        AS bytes,       -- That, or else the model's, unless a fuller group sets the time.
    duration_ns,        -- How long it ran.
    if(own.group_size = 1, 1, ranks) AS ranks,  -- The recorded ranks that share it; null if no other.
    if(own.group_size = 1, duration_ns, transfer_ns)
        AS transfer_ns,                         -- As in `collective_pairs`.
    exposed_ns,                                 -- As in `collective_exposure`.
    coalesce(joins_stages, false) OR (own.operation = 'send_recv' AND pp > 1)
        AS between_stages                       -- Whether it joins pipeline stages.
FROM own
LEFT JOIN steps USING (rank, step)
LEFT JOIN group_steps USING (rank, step)
LEFT JOIN rank_layouts USING (rank)
LEFT JOIN (SELECT rank, max(world_size) AS world_size FROM devices GROUP BY rank) USING (rank)
LEFT JOIN collective_pairs USING (id)
LEFT JOIN collective_exposure USING (id)
LEFT JOIN (FROM modelled_collectives) AS model
    ON (model.rank, model.step, model.operation, false) = (own.rank, own.step, own.operation, drafts)
    AND model.group_size = coalesce(own.group_size, model.group_size)
