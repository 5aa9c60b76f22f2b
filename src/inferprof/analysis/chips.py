"""The chip that each rank ran on: the user's word, else the recording's, else a recognition."""

from dataclasses import replace
from typing import Any

from inferprof.analysis.notices import Notice, note, warning
from inferprof.analysis.tallies import tallies
from inferprof.capture.setup import Setup
from inferprof.capture.store import Capture, setup_free
from inferprof.errors import InputError
from inferprof.limits.chips import Chip, known_chips, load_chip
from inferprof.limits.chips.files import chip_from_toml
from inferprof.limits.chips.recognise import Recognition, recognise_chip


def chips(capture: Capture) -> dict[int, Recognition]:
    """By rank, for the ranks whose chip is known."""
    if capture.setup.chip is None:
        return capture.once(recorded_chips)
    given = Recognition(load_chip(capture.setup.chip), False, "--chip names it.")
    ranks = capture.rows("SELECT rank FROM devices UNION SELECT rank FROM steps")
    return {row["rank"]: given for row in ranks}


def only_chip(capture: Capture) -> Recognition:
    """The chip of all ranks. Raises InputError if it is unknown, or if there are several."""
    found = {each.chip: each for each in capture.once(chips).values()}
    if len(found) != 1:
        seen = " and ".join(sorted(chip.name for chip in found)) or "no chip that is known"
        raise InputError(f"The capture points to {seen}. Name one with --chip.")
    return found.popitem()[1]


def chip_notices(capture: Capture) -> list[Notice]:
    """What is guessed, unknown or overruled."""
    if capture.setup.chip is not None:
        given = load_chip(capture.setup.chip)
        return [
            warning("chip_overruled", f"Limits are for {given.name}, but the run was on {name}.")
            for name in sorted(chip.name for chip in named_chips(capture))
            if given in known_chips() and name != given.name
        ]
    found = capture.once(chips)
    guesses = sorted({each.reason for each in found.values() if each.guess})
    notices = [warning("chip_guessed", reason) for reason in guesses]
    unknown = [row for row in capture.rows("FROM devices") if row["rank"] not in found]
    if unknown and (unknown[0]["platform"] or capture.setup.model):
        advice = "--chip host if it is this CPU" if unknown[0]["platform"] == "cpu" else "--chip"
        message = f"{unknown[0]['chip'] or 'The chip'} is not known. For limits, give {advice}."
        notices.append((warning if capture.setup.model else note)("chip_unknown", message))
    return notices


def named_chips(capture: Capture) -> set[Chip]:
    """Those that the capture leaves no doubt about."""
    return {each.chip for each in capture.once(recorded_chips).values() if not each.guess}


def baseline_setup(capture: Capture, baseline: Capture) -> Setup:
    """The user's word holds for a baseline too, unless that is known to have had another chip."""
    own, other = ({chip.name for chip in named_chips(side)} for side in (capture, baseline))
    return replace(capture.setup, chip=None) if other - own else capture.setup


@setup_free
def recorded_chips(capture: Capture) -> dict[int, Recognition]:
    """As `chips`, from the capture alone."""
    alike = capture.rows(
        """SELECT platform, chip, multiprocessors, compute_capability, memory_bytes,
            list(rank) AS ranks
        FROM devices GROUP BY ALL"""
    )
    return {
        rank: found
        for device in alike
        if (found := _recognise(capture, device))
        for rank in device["ranks"]
    }


def _recognise(capture: Capture, device: dict[str, Any]) -> Recognition | None:
    if device["platform"] == "cpu":
        # This machine need not be the one that was recorded, so it is never measured unasked.
        if text := capture.metadata.get("chip_toml"):
            return Recognition(
                chip_from_toml(text, "The recording's chip"), False, "It is recorded."
            )
        return None
    if device["platform"] == "ascend":
        return recognise_chip(device["chip"], **_largest_blocks(capture))
    return recognise_chip(
        device["chip"],
        sm_count=device["multiprocessors"],
        compute_capability=device["compute_capability"],
        memory_bytes=device["memory_bytes"],
    )


def _largest_blocks(capture: Capture) -> dict[str, Any]:
    """Matmuls and attention launch at most a block per core; other cube kernels may launch more.

    Old profilers list the vector cores' elementwise kernels as AI_CORE.
    """
    cube = "unit IN ('AI_CORE', 'MIX_AIC')"
    return capture.rows(
        f"""SELECT coalesce(max(blocks) FILTER ({cube} AND class = 'matmul'),
                max(blocks) FILTER ({cube} AND class = 'attention'),
                max(blocks) FILTER ({cube})) AS cube_blocks,
            max(blocks) FILTER (unit IN ('AI_VECTOR_CORE', 'MIX_AIV') OR class = 'elementwise')
                AS vector_blocks
        FROM ({capture.once(tallies)})"""
    )[0]
