"""KV blocks, queue lengths and preemptions over time."""

from inferprof.readers.base import Part
from inferprof.readers.service.requests import WAITING


def write_counters(part: Part) -> None:
    # A sample goes to the first rank of the scheduler on its thread, or else in its process.
    part.execute(
        """
        CREATE TABLE samples AS
        WITH by_lane AS (SELECT DISTINCT lane, process, rank FROM placed_batches),
        by_process AS (SELECT process, min(rank) AS rank FROM by_lane GROUP BY ALL)
        SELECT coalesce(by_lane.rank, by_process.rank) AS rank, start_ns AS time_ns, name, queue,
            queue_size, total_blocks,
            -- SGLang keeps finished requests' cache until it needs the room.
            coalesce(free_blocks + coalesce(evictable_blocks, 0), total_blocks - used_blocks)
                AS free_blocks
        FROM log JOIN lanes USING (process, thread)
        LEFT JOIN by_lane USING (lane, process) LEFT JOIN by_process USING (process)
        WHERE coalesce(queue_size, free_blocks, used_blocks) NOT NULL;

        CREATE TABLE pools AS
        SELECT rank, max(total_blocks) IS NULL AS guessed,
            coalesce(max(total_blocks), max(free_blocks)) AS total
        FROM samples WHERE free_blocks NOT NULL GROUP BY rank"""
    )
    pooled = """FROM samples JOIN pools ON samples.rank IS NOT DISTINCT FROM pools.rank
        WHERE free_blocks NOT NULL"""
    queued = "FROM samples WHERE name IN ('Enqueue', 'Dequeue', 'Queue') AND queue_size NOT NULL"
    part.write(
        "counters",
        f"""
        SELECT pools.rank, 'kv_blocks_used' AS name, time_ns, total - free_blocks AS value {pooled}
        UNION ALL SELECT pools.rank, 'kv_blocks_total', min(time_ns), total {pooled} GROUP BY ALL
        UNION ALL SELECT rank, 'waiting_requests', time_ns, queue_size {queued} AND {WAITING}
        UNION ALL SELECT rank, 'running_requests', time_ns, queue_size {queued}
            AND lower(queue) = 'running'
        UNION ALL SELECT rank, 'preemptions', start_ns, count(*) FROM preemptions GROUP BY ALL""",
    )
    if part.value("SELECT bool_or(guessed) FROM pools"):
        part.note(
            "kv_total_guessed",
            "The KV cache's size is not recorded. It is taken as the most blocks that were free, "
            "so its use is too low if it was never empty.",
        )
