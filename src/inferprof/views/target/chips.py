"""The chip that each rank ran on: the user's word, else the recording's, else a recognition."""

from dataclasses import replace
from typing import Any

from inferprof.capture.notices import Notice, note, warning
from inferprof.errors import InputError
from inferprof.limits.chips import known_chips, load_chip
from inferprof.limits.chips.files import chip_from_toml
from inferprof.limits.chips.recognise import Recognition, recognise_chip
from inferprof.limits.target import Target
from inferprof.views import Views, cached_per_capture, per_capture, per_target


@per_target
def chips(views: Views) -> dict[int, Recognition]:
    """By rank, for the ranks whose chip is known."""
    if views.target.chip is None:
        return recorded_chips(views)
    given = Recognition(load_chip(views.target.chip), False, "--chip names it.")
    ranks = views.rows("SELECT rank FROM devices UNION SELECT rank FROM steps")
    return {row["rank"]: given for row in ranks}


def rank_chips(views: Views) -> list[dict[str, Any]]:
    return [
        {"rank": rank, "chip": found.chip.name, "guess": found.guess, "reason": found.reason}
        for rank, found in chips(views).items()
    ]


def only_chip(views: Views) -> Recognition:
    """The chip of all ranks. Raises InputError if it is unknown, or if there are several."""
    found = {each.chip: each for each in chips(views).values()}
    if len(found) != 1:
        seen = " and ".join(sorted(chip.name for chip in found)) or "no chip that is known"
        raise InputError(f"The capture points to {seen}. Name one with --chip.")
    return found.popitem()[1]


def chip_notices(views: Views) -> list[Notice]:
    """What is guessed, unknown or overruled."""
    if views.target.chip is not None:
        given = load_chip(views.target.chip)
        return [
            warning("chip_overruled", f"Limits are for {given.name}, but the run was on {name}.")
            for name in sorted(_chip_names(views))
            if given in known_chips() and name != given.name
        ]
    found = chips(views)
    guesses = sorted({each.reason for each in found.values() if each.guess})
    notices = [warning("chip_guessed", reason) for reason in guesses]
    unknown = [row for row in views.rows("FROM devices") if row["rank"] not in found]
    if unknown and (unknown[0]["platform"] or views.target.model):
        advice = "--chip host if it is this CPU" if unknown[0]["platform"] == "cpu" else "--chip"
        message = f"{unknown[0]['chip'] or 'The chip'} is not known. For limits, give {advice}."
        notices.append((warning if views.target.model else note)("chip_unknown", message))
    return notices


@cached_per_capture
def _chip_names(views: Views) -> set[str]:
    """Those that the capture leaves no doubt about."""
    return {each.chip.name for each in recorded_chips(views).values() if not each.guess}


def baseline_target(views: Views, baseline: Views) -> Target:
    """The user's word holds for a baseline too, unless that is known to have had another chip."""
    others = _chip_names(baseline) - _chip_names(views)
    return replace(views.target, chip=None) if others else views.target


@per_capture
def recorded_chips(views: Views) -> dict[int, Recognition]:
    """As `chips`, from the capture alone."""
    alike = views.rows(
        """SELECT platform, chip, multiprocessors, compute_capability, memory_bytes,
            list(rank) AS ranks
        FROM devices GROUP BY ALL"""
    )
    return {
        rank: found
        for device in alike
        if (found := _recognise(views, device))
        for rank in device["ranks"]
    }


def _recognise(views: Views, device: dict[str, Any]) -> Recognition | None:
    if device["platform"] == "cpu":
        # This machine need not be the one that was recorded, so it is never measured unasked.
        if text := views.metadata.get("chip_toml"):
            return Recognition(
                chip_from_toml(text, "The recording's chip"), False, "It is recorded."
            )
        return None
    if device["platform"] == "ascend":
        return recognise_chip(device["chip"], **_largest_blocks(views))
    return recognise_chip(
        device["chip"],
        sm_count=device["multiprocessors"],
        compute_capability=device["compute_capability"],
        memory_bytes=device["memory_bytes"],
    )


def _largest_blocks(views: Views) -> dict[str, Any]:
    """Matmuls and attention launch at most a block per core; other cube kernels may launch more.

    Old profilers list the vector cores' elementwise kernels as AI_CORE.
    """
    cube = "unit IN ('AI_CORE', 'MIX_AIC')"
    return views.rows(
        f"""SELECT coalesce(max(blocks) FILTER ({cube} AND class = 'matmul'),
                max(blocks) FILTER ({cube} AND class = 'attention'),
                max(blocks) FILTER ({cube})) AS cube_blocks,
            max(blocks) FILTER (unit IN ('AI_VECTOR_CORE', 'MIX_AIV') OR class = 'elementwise')
                AS vector_blocks
        FROM kernel_groups"""
    )[0]
