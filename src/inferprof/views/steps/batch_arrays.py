"""The batches of all steps as arrays, so that each formula costs many steps at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from inferprof.capture.intervals import Integers
from inferprof.limits.amounts import distinct_pairs
from inferprof.limits.chips import Chip
from inferprof.limits.model import Batch, Model, Requests
from inferprof.views import Views, cached_per_capture, per_model
from inferprof.views.ranks.groups import GROUP_MEANS
from inferprof.views.steps.batches import batch_of, has_lengths
from inferprof.views.steps.rows import RecordedStep, step_keys
from inferprof.views.target.chips import chips
from inferprof.views.target.model import served_models


class StepBatches(NamedTuple):
    """Steps that record their token counts, and have the same phases in them."""

    rank: Integers
    step: Integers
    batch: Batch
    """Each of its counts is an array, with an entry for each step."""
    mean_tokens: NDArray[np.float64]
    """Of the data-parallel groups that share the experts in that step."""
    has_lengths: bool

    @property
    def mean(self) -> Batch:
        return Batch.of_tokens(self.mean_tokens)

    def at(self, places: Any) -> "StepBatches":
        phases = (Requests(*(np.asarray(count)[places] for count in each)) for each in self.batch)
        return StepBatches(
            self.rank[places],
            self.step[places],
            Batch(*phases),
            self.mean_tokens[places],
            self.has_lengths,
        )

    def among(self, others: Mapping[str, Any]) -> tuple[Integers, Integers]:
        """The steps that are also in the arrays `rank` and `step`: their places here and there."""
        keys = step_keys(self.rank, self.step), step_keys(others["rank"], others["step"])
        return np.intersect1d(*keys, assume_unique=True, return_indices=True)[1:]

    def sizes(self) -> tuple[list[tuple[Batch, Batch]], Integers]:
        """All that collectives depend on: each distinct batch and mean, and each step's place."""
        own, own_places = distinct_pairs(self.batch.tokens, self.batch.sampled_tokens)
        batches = [Batch(Requests(int(sampled), int(tokens))) for tokens, sampled in own]
        both, places = distinct_pairs(own_places, self.mean_tokens)
        return [(batches[int(at)], Batch.of_tokens(mean)) for at, mean in both], places


def steps_by_model(
    views: Views, models: Mapping[int, Model]
) -> Iterator[tuple[Model, StepBatches]]:
    """Of the ranks that `models` has."""
    for model in {id(each): each for each in models.values()}.values():
        ranks = [rank for rank, own in models.items() if own is model]
        for steps in step_batches(views):
            if (own := np.isin(steps.rank, ranks)).any():
                yield model, steps.at(own)


def steps_to_cost(views: Views) -> Iterator[tuple[Model, Chip, StepBatches]]:
    """Of the ranks whose model and chip are known."""
    by_chip: dict[Chip, dict[int, Model]] = defaultdict(dict)
    for rank, model in served_models(views).by_rank.items():
        if found := chips(views).get(rank):
            by_chip[found.chip][rank] = model
    for chip, models in by_chip.items():
        yield from ((model, chip, steps) for model, steps in steps_by_model(views, models))


def bounds(limits_us: Sequence[Any], by_compute: Sequence[Any], at: Any = slice(None)) -> pa.Array:
    """In each step, that of the longest of several pieces of work."""
    longest = np.argmax(limits_us, axis=0, keepdims=True)
    is_compute_bound = np.take_along_axis(np.array(by_compute, np.int8), longest, axis=0)[0]
    return pa.array(["memory", "compute"]).take(is_compute_bound[at])


@per_model
def step_batches(views: Views) -> list[StepBatches]:
    groups = views.arrays(GROUP_MEANS)
    found = []
    for steps in _as_recorded(views):
        own, places = steps.among(groups)
        found.append(steps._replace(mean_tokens=steps.mean_tokens.copy()))
        found[-1].mean_tokens[own] = groups["mean_tokens"][places]
    return found


@cached_per_capture
def _as_recorded(views: Views) -> list[StepBatches]:
    """Each step's mean is its own count of tokens."""
    alike = defaultdict(list)
    for step in views.select(RecordedStep, "FROM steps ORDER BY rank, step"):
        if batch := batch_of(step):
            kind = bool(batch.prefill.requests), bool(batch.decode.requests), has_lengths(step)
            alike[kind].append((step["rank"], step["step"], float(batch.tokens), *batch))
    found = []
    for (*_, knows_lengths), rows in alike.items():
        ranks, steps, means, *phases = map(np.array, zip(*rows, strict=True))
        batch = Batch(*(Requests(*each.astype(float).T) for each in phases))
        found.append(StepBatches(ranks, steps, batch, means, knows_lengths))
    return found
