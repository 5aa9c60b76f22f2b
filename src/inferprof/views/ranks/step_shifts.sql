-- The ranks whose recording began some steps before or after that of their stage's first rank, as
-- those of data-parallel groups do. The clocks suggest a shift. It is taken only if, under it, the
-- two ranks' collectives end a far steadier time apart than those of equally numbered steps do.
-- Cached: yes
-- Only if: rows.has_several_ranks
WITH ends AS (
    SELECT rank, step, min(rank) OVER (PARTITION BY instance, stage) AS first_rank,
        coalesce(max(start_ns + duration_ns) FILTER (operation = 'combine'),
            max(start_ns + duration_ns)) AS end_ns
    FROM kernels JOIN rank_layouts USING (rank)
    WHERE kind = 'communication' AND step NOT NULL AND start_ns NOT NULL
        AND coalesce(operation, 'other') NOT IN ('send_recv', 'kv_transfer')
    GROUP BY rank, step, instance, stage),
firsts AS (
    SELECT *, end_ns - coalesce((end_ns - lag(end_ns) OVER by_end) // 2, 1000000) AS nearest_from_ns
    FROM ends WHERE rank = first_rank WINDOW by_end AS (PARTITION BY rank ORDER BY end_ns)),
suggested AS (
    SELECT own.rank, mode(firsts.step - own.step ORDER BY own.step) AS shift
    FROM ends AS own
    ASOF JOIN firsts ON firsts.rank = own.first_rank AND own.end_ns >= nearest_from_ns
    GROUP BY own.rank HAVING shift != 0),
tried AS (
    SELECT own.rank, shift, count(shifted.step) AS steps,
        stddev_samp(own.end_ns - shifted.end_ns) AS spread_ns,
        stddev_samp(own.end_ns - equal.end_ns) AS unshifted_ns
    FROM ends AS own JOIN suggested USING (rank)
    LEFT JOIN firsts AS shifted ON (shifted.rank, shifted.step) = (own.first_rank, own.step + shift)
    LEFT JOIN firsts AS equal ON (equal.rank, equal.step) = (own.first_rank, own.step)
    GROUP BY ALL)
SELECT
    rank,  -- The rank.
    shift  -- What to add to its steps' numbers to get the first rank's.
FROM tried WHERE steps >= 3 AND 4 * spread_ns < coalesce(unshifted_ns, 200000)
