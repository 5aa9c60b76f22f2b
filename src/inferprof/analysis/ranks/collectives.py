"""Communication by phase, operation and size."""

from dataclasses import replace

from inferprof.analysis.kernels.selection import Selection
from inferprof.capture.notices import Notice, note
from inferprof.table import Table
from inferprof.views import Views
from inferprof.views.ranks.partial import partly_paired
from inferprof.views.ranks.rows import collective_times, step_shifts
from inferprof.views.target.model import served_models


def collectives(views: Views, selection: Selection) -> Table:
    """The bus bandwidth is that of the transfers; only without any, of the whole durations."""
    replace(selection, kind="all").require_kernels(views)
    selected = replace(selection, kind="all").of_groups("FROM collective_times")
    return views.table(
        f"""SELECT phase, operation, group_size, bytes, sum(count)::BIGINT AS count,
            exact_sum(COLUMNS('^(total|transfer|wait|exposed)_us$')),
            coalesce(
                sum(bus_bytes) FILTER (transfer_us NOT NULL) / nullif(sum(transfer_us), 0),
                sum(bus_bytes) / nullif(sum(total_us), 0)) / 1000 AS bus_gb_per_s,
            if(count(limit_us) = count(*), exact_sum(limit_us), NULL) AS limit_us,
            if(count(reachable_us) = count(*), exact_sum(reachable_us), NULL) AS reachable_us,
            if(count(limit_us) = count(*), sum(bus_bytes) / nullif(sum(limit_us), 0) / 1000, NULL)
                AS link_gb_per_s,
            coalesce(sum(count) FILTER (ranks NOT NULL), 0)::BIGINT AS paired,
            CASE WHEN bool_or(modelled) THEN 'model' WHEN bytes NOT NULL THEN 'trace' END
                AS bytes_from
        {selected} GROUP BY phase, operation, group_size, bytes
        ORDER BY sum(total_us) DESC, phase, operation, group_size, bytes"""
    )


def collective_notices(views: Views) -> list[Notice]:
    if not (rows := collective_times(views)):
        return [note("no_collectives", "The capture holds no communication kernels.")]
    counts = {
        (
            "collectives_unpaired",
            "Calls with no counterpart on a recorded rank: {:,}. Their waiting cannot be told from "
            "transfer, so they count in neither, and their bandwidth is a lower bound.",
        ): [row for row in rows if row["ranks"] is None],
        (
            "collectives_partly_paired",
            "Calls whose group, or job, is only partly recorded: {:,}. Their transfer includes any "
            "waiting for the other ranks.",
        ): partly_paired(views),
        (
            "collectives_unsized",
            "Calls of unknown size: {:,}. Record shapes; or give --model, if steps have tokens.",
        ): [row for row in rows if row["bytes"] is None],
        (
            "collectives_ungrouped",
            "Calls with no bandwidth or limit, since the size of their group is unknown: {:,}.",
        ): [row for row in rows if row["bytes"] and row["group_size"] is None],
        (
            "collectives_modelled",
            "Calls whose size comes from the model and the step's tokens, without a graph's "
            "padding: {:,}.",
        ): [row for row in rows if row["modelled"]],
    }
    found = [
        note(code, message.format(count), count)
        for (code, message), concerned in counts.items()
        if (count := sum(row["count"] for row in concerned))
    ]
    if shifted := len(step_shifts(views)):
        message = (
            f"Ranks whose recording began in another step: {shifted:,}. Their calls are paired as "
            "the table step_shifts says."
        )
        found.append(note("steps_shifted", message, shifted))
    return served_models(views).notices + found
