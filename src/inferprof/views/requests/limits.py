"""The least TTFT and TPOT of each request, from the model and its token counts alone."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

from inferprof.limits.amounts import most
from inferprof.limits.chips import Chip, load_chip
from inferprof.limits.layout import Layout
from inferprof.limits.model import Batch, Model, Requests, read_model
from inferprof.limits.model.architecture import served_by
from inferprof.views import Views, per_target
from inferprof.views.target.chips import chips
from inferprof.views.target.layout import given_sizes, rank_layouts
from inferprof.views.target.model import served_models
from inferprof.views.target.named_model import chosen_dtypes, named_config


def pass_limit_us(model: Model, batch: Batch, chip: Chip, mean: Batch | None = None) -> float:
    """Of one rank's operators in one step. `mean` is as in `served_by`."""
    return sum(
        layers * operator.work(served_by(operator, batch, mean or batch), chip).limit_us(chip)
        for operator, layers in model.operators.items()
    )


class Replica(NamedTuple):
    stages: tuple[Model, ...]
    chip: Chip

    def ttft_ms(self, input_tokens: int, cached_tokens: int) -> float:
        """A prompt in chunks can keep all stages busy at once, so the slowest one counts."""
        prefill = Requests.alike(1, most(input_tokens - cached_tokens, 1), input_tokens)
        return reduce(most, self._alone_us(Batch(prefill=prefill))) / 1000

    def tpot_ms(self, context_tokens: float) -> float:
        """A token passes through every stage."""
        return sum(self._alone_us(Batch(decode=Requests.alike(1, 1, context_tokens)))) / 1000

    def _alone_us(self, batch: Batch) -> list[float]:
        """On each stage, while the other data-parallel groups have no requests."""
        mean = Batch.of_tokens(batch.tokens / self.stages[0].layout.dp)
        return [pass_limit_us(stage, batch, self.chip, mean) for stage in self.stages]


@per_target
def replica(views: Views) -> Replica | None:
    """None without `--model`, or unless all ranks have the same known chip and layout."""
    target = views.target
    if target.model is None or (config := named_config(views)) is None:
        return None
    given = Layout(**given_sizes(views))
    layouts = {each.layout for each in rank_layouts(views).values()} or {given}
    known = {load_chip(target.chip)} if target.chip else {c.chip for c in chips(views).values()}
    refused = rank_layouts(views) and not served_models(views).by_rank
    if refused or len(layouts) != 1 or len(known) != 1:
        return None
    layout, dtypes = layouts.pop(), chosen_dtypes(views)
    stages = tuple(read_model(config, layout, dtypes, stage) for stage in range(layout.pp))
    return Replica(stages, known.pop())


def length_limits(views: Views) -> Mapping[str, Any]:
    if (served := replica(views)) is None:
        return {}
    import numpy as np

    lengths = views.arrays(
        """SELECT DISTINCT input_tokens, cached_tokens, output_tokens FROM requests
        WHERE input_tokens > 0"""
    )
    counts: list[Any] = [np.ma.filled(each, 0).astype(float) for each in lengths.values()]
    prompt, cached, answer = counts
    return {
        **lengths,
        "ttft_limit_ms": served.ttft_ms(prompt, cached),
        "tpot_limit_ms": np.ma.array(served.tpot_ms(prompt + answer // 2), mask=answer <= 1),
    }
