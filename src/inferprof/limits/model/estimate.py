"""How fast a model could serve a workload on a chip, and whether it fits there."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any

from inferprof.errors import InputError
from inferprof.limits.chips import Chip
from inferprof.limits.collectives import Collective, step_collectives
from inferprof.limits.model.architecture import Batch, Model, Operator, Requests, served_by
from inferprof.limits.model.reachable import reachable_us
from inferprof.table import Table

MAX_TOKENS = 2**27
USABLE_SHARE = 0.9
"""Of the memory. The rest is for the driver, the runtime and activations."""


@dataclass(frozen=True)
class Estimate:
    """One replica reads `requests` prompts in one step, and then decodes them together."""

    stages: tuple[Model, ...]
    """One rank of each pipeline stage."""
    chip: Chip
    requests: int
    input_tokens: int
    output_tokens: int

    def __post_init__(self) -> None:
        if not 0 < self.requests * self.length <= MAX_TOKENS:
            raise InputError(
                f"--batch times the sum of --input-len and --output-len is over {MAX_TOKENS:,} "
                "tokens. Check the sizes."
            )

    @property
    def length(self) -> int:
        """Of a request at its end, when the cache is fullest."""
        return self.input_tokens + self.output_tokens

    @property
    def own_requests(self) -> int:
        """Of the fullest data-parallel group."""
        return ceil(self.requests / self.stages[0].layout.dp)

    @property
    def fullest(self) -> Model:
        return max(self.stages, key=lambda stage: stage.weight_bytes + self.kv_bytes(stage))

    def kv_bytes(self, stage: Model) -> float:
        return self.own_requests * stage.kv_bytes(self.length)

    @property
    def most_requests(self) -> int:
        """The largest batch whose KV cache fits beside the weights on every rank."""
        most = MAX_TOKENS
        for stage in self.stages:
            free_bytes = USABLE_SHARE * self.chip.memory_bytes - stage.weight_bytes
            most = min(most, int(max(free_bytes, 0) // max(stage.kv_bytes(self.length), 1)))
        return most * self.stages[0].layout.dp

    @property
    def fits(self) -> bool:
        return self.requests <= self.most_requests

    def operators(self) -> Table:
        """Each operator's sum over a rank's layers, in the prefill and in the mean decode step."""
        own = self.own_requests
        prompts = own * self.input_tokens
        context = self.input_tokens + max(self.output_tokens / 2, 1)
        prefill = Batch(prefill=Requests.alike(own, prompts, prompts))
        decode = Batch(decode=Requests.alike(own, own, own * context))
        return Table.from_dicts(
            [
                *self._phase("prefill", prefill, self.requests * self.input_tokens),
                *self._phase("decode", decode, self.requests),
            ]
        )

    def _phase(self, phase: str, batch: Batch, tokens: int) -> Iterator[dict[str, Any]]:
        """`batch` is the fullest data-parallel group's, and `tokens` are those of all groups."""
        mean = Batch.of_tokens(tokens / self.stages[0].layout.dp)
        rows = [
            (stage, row)
            for stage in self.stages
            for row in (
                *(
                    self._computing(each, layers, served_by(each, batch, mean))
                    for each, layers in stage.operators.items()
                ),
                *map(self._communicating, step_collectives(stage, batch, mean)),
            )
        ]
        step_us, fits = sum(row["predicted_us"] or 0 for _, row in rows), self.fits
        for stage, row in rows:
            yield {
                "phase": phase,
                **({"stage": stage.stage} if len(self.stages) > 1 else {}),
                **row,
                "fits": fits,
                "weight_bytes": round(stage.weight_bytes),
                "kv_bytes": round(self.kv_bytes(stage)),
                "tokens_per_s": 1e6 * tokens / step_us,
            }

    def _computing(self, operator: Operator, layers: int, batch: Batch) -> dict[str, Any]:
        work = operator.work(batch, self.chip)
        limit_us, bound = work.limit(self.chip)
        return {
            "operator": operator.name,
            "count": layers,
            "limit_us": layers * limit_us,
            "predicted_us": layers * reachable_us(operator, batch, self.chip),
            "bound": bound,
            "dtype": work.dtype,
            "flops": round(layers * work.flops),
            "moved_bytes": round(layers * work.moved_bytes),
        }

    def _communicating(self, collective: Collective) -> dict[str, Any]:
        limit_us, predicted_us = collective.limit_us(self.chip), collective.reachable_us(self.chip)
        return {
            "operator": collective.operation,
            "count": collective.calls,
            "limit_us": limit_us and collective.calls * limit_us,
            "predicted_us": predicted_us and collective.calls * predicted_us,
            "bound": "communication",
            "dtype": None,
            "flops": 0,
            "moved_bytes": round(collective.calls * collective.size_bytes),
        }
