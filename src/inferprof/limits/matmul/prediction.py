"""The limit, the plan and the predicted time of matmuls on any chip."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
from msgspec import Struct

from inferprof.limits.chips import Chip
from inferprof.limits.matmul.arbitration import Arbitration, arbitrate
from inferprof.limits.matmul.branches.base import Branch
from inferprof.limits.matmul.correction import correction_factors
from inferprof.limits.matmul.plan import Option, Plan
from inferprof.limits.matmul.policies import Policy, branch_of, shortlist, shortlists
from inferprof.limits.matmul.problem import Matmul
from inferprof.limits.matmul.timing import Timing, pick, stack, time_pipeline
from inferprof.limits.matmul.waves import Waves
from inferprof.limits.roofline import Bound

# Matmuls whose plans are timed together. `best` has hundreds of plans for each.
_CHUNK_SIZES = {"tree": 1024, "cann": 1024, "best": 128}


class Prediction(Struct, frozen=True, kw_only=True, gc=False):
    limit_us: float
    """What the hardware cannot beat, with the operands in memory."""
    bound: Bound
    """What sets the limit."""
    predicted_us: float
    """What a good kernel should reach: the pipeline's total, but never under the limit."""
    correction: float | None = None
    """The factor on that total from a calibration's nearest shapes, if the chip has them."""
    branch: Branch | None
    """None off Ascend."""
    plan: Plan
    timing: Timing[float]
    arbitration: Arbitration | None
    """Where the policy `tree` had both MergeBatch and IterBatch to choose from."""


class Shortlists:
    """A policy's plans for several matmuls on an Ascend chip, end to end."""

    def __init__(self, lists: Sequence[Sequence[Option]]) -> None:
        self.lists = lists
        self._options = [option for options in self.lists for option in options]
        self.starts = np.array([0, *accumulate(map(len, self.lists[:-1]))])
        self.work = stack([option.work for option in self._options])

    def plan(self, position: int) -> Plan:
        return self._options[position].plan


def choices(problems: Sequence[Matmul], chip: Chip, policy: Policy) -> Shortlists | Waves:
    """The plans to choose from for matmuls of one dtype. Each matmul's begin at its `starts`."""
    if chip.ascend:
        return Shortlists(shortlists(problems, chip, policy))
    return Waves(problems, chip, chip.tuning_for(problems[0].dtype).smallest_tile)


def choices_for_any_tuning(problems: Sequence[Matmul], chip: Chip) -> Shortlists | Waves:
    """Those of the policy `tree`, with the plans that lose under the chip's present constants."""
    if chip.ascend:
        return Shortlists([shortlist(problem, chip, "tree") for problem in problems])
    return choices(problems, chip, "tree")


def predict(problem: Matmul, chip: Chip, policy: Policy = "tree") -> Prediction:
    """Raises InputError if the chip lacks the matmul's dtype. Policies differ only on Ascend."""
    return predict_all([problem], chip, policy)[0]


def predict_all(
    problems: Sequence[Matmul], chip: Chip, policy: Policy = "tree"
) -> list[Prediction]:
    """As `predict` for each, but much faster."""
    by_dtype = defaultdict(list)
    for position, problem in enumerate(problems):
        by_dtype[problem.dtype].append(position)
    found: dict[int, Prediction] = {}
    for positions in by_dtype.values():
        for start in range(0, len(positions), _CHUNK_SIZES[policy]):
            chunk = positions[start : start + _CHUNK_SIZES[policy]]
            predictions = _predict_together([problems[at] for at in chunk], chip, policy)
            found.update(zip(chunk, predictions, strict=True))
    return [found[position] for position in range(len(problems))]


def _predict_together(
    problems: Sequence[Matmul], chip: Chip, policy: Policy
) -> Iterator[Prediction]:
    tuning = chip.tuning_for(problems[0].dtype)
    offered = choices(problems, chip, policy)
    timing = time_pipeline(offered.work, chip, tuning)
    starts = offered.starts.tolist()
    spans = pairwise([*starts, len(timing.total_us)])
    winners = [start + int(timing.total_us[start:end].argmin()) for start, end in spans]
    verdicts = {}
    if policy == "tree" and isinstance(offered, Shortlists):
        verdicts = arbitrate(problems, offered.lists, chip, tuning)

    measured = chip.corrections.get(problems[0].dtype)
    factors = (
        correction_factors(problems, measured).tolist() if measured else [None] * len(problems)
    )
    for problem, winner, stages, factor in zip(
        problems, winners, pick(timing, winners), factors, strict=True
    ):
        limit_us, bound = problem.work.limit(chip)
        plan = offered.plan(winner)
        yield Prediction(
            limit_us=limit_us,
            bound=bound,
            predicted_us=max(stages.total_us * (factor or 1), limit_us),
            correction=factor,
            branch=branch_of(problem, plan, policy) if chip.ascend else None,
            plan=plan,
            timing=stages,
            arbitration=verdicts.get(problem),
        )
