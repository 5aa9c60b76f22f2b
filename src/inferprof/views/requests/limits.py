"""The least TTFT and TPOT of each request, from the model and its token counts alone."""

from functools import cache
from typing import Any, NamedTuple

from inferprof.limits.chips import Chip, load_chip
from inferprof.limits.layout import Layout
from inferprof.limits.model import Batch, Model, Requests, read_model
from inferprof.views import Views, per_target
from inferprof.views.target.chips import chips
from inferprof.views.target.layout import given_sizes, rank_layouts
from inferprof.views.target.model import served_models
from inferprof.views.target.named_model import chosen_dtypes, named_config


def pass_limit_us(model: Model, batch: Batch, chip: Chip) -> float:
    """Of one rank's operators in one step."""
    return sum(
        layers * operator.work(batch, chip).limit(chip).limit_us
        for operator, layers in model.operators.items()
    )


class Replica(NamedTuple):
    stages: tuple[Model, ...]
    chip: Chip

    def ttft_ms(self, input_tokens: int, cached_tokens: int) -> float:
        """A prompt in chunks can keep all stages busy at once, so the slowest one counts."""
        batch = Batch(prefill=Requests.alike(1, max(input_tokens - cached_tokens, 1), input_tokens))
        return max(pass_limit_us(stage, batch, self.chip) for stage in self.stages) / 1000

    def tpot_ms(self, requests: int, context_tokens: float) -> float:
        """A token passes through every stage."""
        batch = Batch(decode=Requests.alike(requests, requests, requests * context_tokens))
        return sum(pass_limit_us(stage, batch, self.chip) for stage in self.stages) / 1000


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


def length_limits(views: Views) -> list[dict[str, Any]]:
    if (served := replica(views)) is None:
        return []
    ttft_ms, tpot_ms = cache(served.ttft_ms), cache(served.tpot_ms)
    lengths = views.rows(
        """SELECT DISTINCT input_tokens, cached_tokens, output_tokens FROM requests
        WHERE input_tokens > 0"""
    )
    for row in lengths:
        prompt, answer = row["input_tokens"], row["output_tokens"] or 0
        row["ttft_limit_ms"] = ttft_ms(prompt, row["cached_tokens"] or 0)
        row["tpot_limit_ms"] = tpot_ms(1, prompt + answer // 2) if answer > 1 else None
    return lengths
