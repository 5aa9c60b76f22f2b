"""From a case's names to its models, chip and memory. What many cases share is read once."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import inf
from pathlib import Path

from inferprof.errors import InputError
from inferprof.limits.chips import Chip, load_chip
from inferprof.limits.dtypes import BITS, parse_dtype
from inferprof.limits.layout import Layout
from inferprof.limits.model import Config, Dtypes, Model, read_model
from inferprof.limits.model.architecture import Linear, Scan
from inferprof.limits.model.precision import Precision
from inferprof.simulate.case import Case
from inferprof.simulate.constants import (
    Constants,
    Fitted,
    built_in,
    from_tables,
    is_nvidia,
    stack_of,
)
from inferprof.simulate.frameworks import Framework, framework_named
from inferprof.simulate.terms import StepTerms
from inferprof.simulate.timer import StepTimer

_RUNTIME_SHARE = 0.05
"""Of a device's memory, for activations, graphs and the libraries' buffers. An estimate."""


@dataclass(frozen=True, eq=False)
class Replica:
    """One rank of each pipeline stage."""

    stages: tuple[Model, ...]
    chip: Chip
    draft_tokens: int = 0
    timers: dict[object, StepTimer] = field(default_factory=dict)

    @cached_property
    def terms(self) -> StepTerms:
        return StepTerms(self.stages, self.chip)

    @property
    def layout(self) -> Layout:
        return self.stages[0].layout

    @cached_property
    def fullest(self) -> Model:
        return max(self.stages, key=lambda stage: stage.weight_bytes)

    @property
    def has_experts(self) -> bool:
        return any(layer.feed_forward == "experts" for each in self.stages for layer in each.layers)

    @cached_property
    def _narrow(self) -> list[Precision]:
        matrices = (each for each in self.stages[0].operators if isinstance(each, Linear))
        return [each.precision for each in matrices if BITS[each.precision.stored] <= 8]

    @property
    def is_quantised(self) -> bool:
        return bool(self._narrow)

    @property
    def widened_dtype(self) -> str | None:
        """A type that other chips would multiply in, and this one cannot."""
        wanted = {each.multiplied for each in self._narrow if each.multiplied == each.stored}
        return min(wanted.difference(self.chip.dtypes), default=None)

    @cached_property
    def kv_dtype(self) -> str | None:
        operators = (each for stage in self.stages for each in stage.operators)
        return next((o.precision.stored for o in operators if o.module == "attention"), None)

    @property
    def has_states(self) -> bool:
        return any(map(_state_bytes, self.stages))

    def kv_bytes(self, length: int) -> float:
        return max(self._held_bytes(stage, length) for stage in self.stages)

    def _held_bytes(self, stage: Model, length: int) -> float:
        """A recurrent state cannot be wound back, so one is kept for each draft token too."""
        spare_bytes = self.draft_tokens and self.draft_tokens * _state_bytes(stage)
        return stage.kv_bytes(length) + spare_bytes

    def requests_that_fit(self, length: int, memory_share: float) -> float:
        """On one data-parallel group. It is negative if the weights alone are too large."""
        usable_bytes = memory_share * self.chip.memory_bytes
        return min(
            (usable_bytes - stage.weight_bytes) / max(self._held_bytes(stage, length), 1)
            for stage in self.stages
        )

    def room(self, length: int, memory_share: float) -> tuple[float, float]:
        """The cache's size, and what a request takes beside its tokens, both in tokens."""
        whole_bytes, half = self.kv_bytes(length), length // 2
        token_bytes = max((whole_bytes - self.kv_bytes(half)) / (length - half), 1e-3)
        request_tokens = max(whole_bytes / token_bytes - length, 0)
        fitting = self.requests_that_fit(length, memory_share)
        return (fitting * (length + request_tokens) if fitting >= 1 else inf), request_tokens


def _state_bytes(stage: Model) -> float:
    operators = stage.operators.items()
    return sum(layers * each.state_bytes for each, layers in operators if isinstance(each, Scan))


class Catalogue:
    """Reads chips and models by name, and keeps them."""

    def __init__(self, models: Path | None = None, fitted: Fitted | None = None) -> None:
        self._models, self.fitted = models, fitted
        self.chip = cache(load_chip)
        self.config = cache(self._config)
        self._largest = cache(self._largest_matrix)
        self._replica = cache(self._read_replica)

    def framework(self, case: Case) -> Framework:
        ascend = self.chip(case.chip).kind == "ascend"
        return framework_named(case.framework or ("mindie" if ascend else "vllm"))

    def fitted_for(self, chip: Chip) -> Fitted:
        if self.fitted is None and chip.serving:
            return from_tables(chip.serving, (chip.name,), f"The chip {chip.name}")
        return self.fitted or built_in()

    def stack(self, case: Case) -> str:
        return stack_of(self.framework(case).name, self.chip(case.chip))

    def constants(self, case: Case) -> Constants:
        return self.fitted_for(self.chip(case.chip)).of(self.stack(case))

    def replica(self, case: Case, layout: Layout, kv_dtype: str | None) -> Replica:
        case.require("model", "chip")
        names = (case.model, case.chip, case.precision)
        return self._replica(*names, layout, kv_dtype, case.draft_tokens)

    def reader(self, case: Case, kv_dtype: str | None) -> Replica | None:
        """A replica of the prefill pool, which verifies no draft."""
        layout = case.prefill_layout
        return self.replica(replace(case, draft_tokens=0), layout, kv_dtype) if layout else None

    def memory_share(self, case: Case, replica: Replica) -> float:
        """Of a device, for the weights and the KV cache."""
        framework = self.framework(case)
        if case.memory_share or not framework.shares_the_rest:
            return case.memory_share or framework.memory_share
        usable = 1 - _RUNTIME_SHARE
        weights = min(replica.fullest.weight_bytes / replica.chip.memory_bytes, usable)
        return weights + framework.memory_share * (usable - weights)

    def timer(self, replica: Replica, case: Case, draft_tokens: int = 0) -> StepTimer:
        constants = self.constants(case)
        if (key := (*constants.values(), draft_tokens)) not in replica.timers:
            replica.timers[key] = StepTimer(replica.terms, constants, draft_tokens)
        return replica.timers[key]

    def own_precision(self, model: str) -> str | None:
        """The type of the checkpoint's large weights, if it is known."""
        largest = self._largest(model)
        return largest.precision.stored if largest else None

    def needs_nvfp4_checkpoint(self, case: Case) -> bool:
        """In place of the model's own, whose configuration then says nothing of the KV cache."""
        chip = self.chip(case.chip)
        wanted = case.precision and parse_dtype(case.precision, "--precision")
        if wanted != "fp4" or not is_nvidia(chip) or "fp4" not in chip.dtypes:
            return False
        return self.own_precision(case.model or "") not in ("fp4", None)

    def usual_precisions(self, case: Case) -> list[str | None]:
        """The checkpoint's own, and fp8 where a server can make that from it at start-up."""
        own = self.own_precision(case.model or "")
        narrows = own is not None and BITS[own] > 8 and "fp8" in self.chip(case.chip).dtypes
        return [own, "fp8"] if narrows else [own]

    def _largest_matrix(self, model: str) -> Linear | None:
        config = self.config(model)
        try:
            operators = read_model(config).operators
        except InputError:  # its quantisation is not known, which a precision may settle
            return None
        matrices = (each for each in operators if isinstance(each, Linear) and not each.is_head)
        return max(matrices, key=lambda m: m.experts * m.inputs * m.outputs, default=None)

    def _config(self, model: str) -> Config:
        """A folder among `models` may be named by a whole Hugging Face id or by its last part."""
        for name in (model, model.rpartition("/")[2]) if self._models else ():
            if self._models and name and (self._models / name).exists():
                return Config.load(str(self._models / name))
        if self._models and "/" not in model and not Path(model).exists():
            alike = [p for p in self._models.iterdir() if p.name.casefold() == model.casefold()]
            if not alike:
                raise InputError(f"{self._models} has no model '{model}'.")
            return Config.load(str(alike[0]))
        return Config.load(model)

    def _read_replica(
        self,
        model: str,
        chip: str,
        precision: str | None,
        layout: Layout,
        kv_dtype: str | None,
        draft_tokens: int,
    ) -> Replica:
        config = self.config(model)
        dtypes = self._dtypes(model, precision)._replace(kv=kv_dtype)
        stages = tuple(read_model(config, layout, dtypes, stage) for stage in range(layout.pp))
        return Replica(stages, self.chip(chip), draft_tokens)

    def _dtypes(self, model: str, precision: str | None) -> Dtypes:
        if precision is None:
            return Dtypes()
        dtype = parse_dtype(precision, "--precision")
        if (largest := self._largest(model)) is None:
            return Dtypes(dtype)
        if largest.precision.stored == dtype:
            return Dtypes()
        # Four-bit checkpoints of models with experts leave the other matrices as they were.
        return Dtypes(experts=dtype) if largest.experts > 1 and BITS[dtype] < 8 else Dtypes(dtype)
