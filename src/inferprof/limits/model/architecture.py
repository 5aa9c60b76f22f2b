"""The operators of a model on one rank, and the work that a batch makes for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import ClassVar, Literal

from inferprof.limits.amounts import rounded_up
from inferprof.limits.chips import Chip
from inferprof.limits.layout import Layout
from inferprof.limits.model.batch import Batch, Requests
from inferprof.limits.model.precision import Precision
from inferprof.limits.work import Work

__all__ = ["Attention", "Batch", "Layer", "Linear", "Model", "Operator", "Requests", "Scan"]

# The matrices whose kernels are in a module of another name.
_MODULES = {
    **dict.fromkeys(("q_proj", "in_proj", "output_gate_proj"), "qkv_proj"),
    **dict.fromkeys(("out_proj", "o_a_proj", "o_b_proj"), "o_proj"),
    **dict.fromkeys(("kv_proj", "compressor_proj"), "kv_a_proj_with_mqa"),
    **dict.fromkeys(("x_proj", "dt_proj", "gates_b_proj"), "linear_attention"),
    **dict.fromkeys(("indexer_q_proj", "indexer_k_proj"), "indexer"),
    **dict.fromkeys(("latent_in_proj", "latent_out_proj"), "experts_other"),
    **dict.fromkeys(("per_layer_in_proj", "per_layer_out_proj"), "embedding"),
    **{f"{kind}up_proj": f"{kind}gate_up_proj" for kind in ("", "shared_", "experts_")},
}


@dataclass(frozen=True)
class Linear:
    """A weight matrix, or one for each expert of a layer."""

    name: str
    inputs: int
    outputs: int
    precision: Precision
    experts: int = 1
    """Of the whole layer."""
    experts_per_token: int = 1
    is_head: bool = False
    ep: int = 1
    """The rank has one in this many of the experts."""
    dp: int = 1
    """The experts serve this many batches like the rank's own."""

    @property
    def module(self) -> str:
        """The row of `modules` that its kernels are in."""
        return _MODULES.get(self.name, self.name)

    @property
    def kernel_class(self) -> str:
        return "moe" if self.experts > 1 else "matmul"

    @property
    def matrix_bytes(self) -> float:
        return self.inputs * self.outputs * self.precision.element_bytes

    @property
    def matrices_held(self) -> int:
        return ceil(self.experts / self.ep)

    def rows(self, batch: Batch) -> float:
        """For experts, those that reach this rank."""
        return rounded_up(self._mean_rows(batch))

    def _mean_rows(self, batch: Batch) -> float:
        if self.is_head:
            return batch.sampled_tokens
        return batch.tokens * self.dp * self.experts_per_token / self.ep

    def matrices_read(self, batch: Batch) -> float:
        """The expected number, if every token picks its experts at random."""
        missed = (1 - self.experts_per_token / self.experts) ** (batch.tokens * self.dp)
        return self.experts / self.ep * (1 - missed)

    def work(self, batch: Batch, chip: Chip) -> Work:
        flops = 2 * self._mean_rows(batch) * self.inputs * self.outputs
        weight_bytes = self.matrices_read(batch) * self.matrix_bytes
        return Work(flops, weight_bytes, self.precision.arithmetic(chip))

    def skewed_work(self, batch: Batch, chip: Chip) -> Work:
        """As `work`, if all tokens pick the same experts. It is the mean over the ranks."""
        return self.work(batch, chip)._replace(
            moved_bytes=self.experts_per_token / self.ep * self.matrix_bytes
        )


@dataclass(frozen=True)
class Attention:
    """Queries against a cache: softmax attention, or the indexer that picks its keys."""

    kernel_class: ClassVar[str] = "attention"

    window: int | None
    cached_numbers: int
    """Per entry of the cache."""
    prefill_flops: int
    """Per pair of a token and an entry."""
    decode_flops: int
    precision: Precision
    heads: int = 1
    kv_heads: int = 1
    chunked: bool = False
    """The window does not slide: a token sees its own chunk of that size."""
    selected: int | None = None
    """The most entries that a token attends to, though all are kept."""
    compression: int = 1
    """Tokens per entry."""
    borrows_cache: bool = False
    """It reads an earlier layer's keys and values."""
    is_indexer: bool = False

    @property
    def name(self) -> str:
        if self.is_indexer:
            return "indexer"
        if self.window:
            return "chunked_attention" if self.chunked else "sliding_attention"
        if self.selected:
            return "sparse_attention"
        return "compressed_attention" if self.compression > 1 else "attention"

    @property
    def module(self) -> str:
        return "indexer" if self.is_indexer else "attention"

    @property
    def token_bytes(self) -> float:
        return self.cached_numbers * self.precision.element_bytes / self.compression

    def seen(self, requests: Requests) -> Requests:
        """With only the tokens and pairs that the mask leaves."""
        if self.window and self.chunked:
            return requests.within_chunks(self.window)
        return requests.within(self.selected * self.compression if self.selected else self.window)

    def held_bytes(self, length: int) -> float:
        return 0 if self.borrows_cache else min(length, self.window or length) * self.token_bytes

    def work(self, batch: Batch, chip: Chip) -> Work:
        prefill, decode = self.seen(batch.prefill), self.seen(batch.decode)
        flops = prefill.pairs * self.prefill_flops + decode.pairs * self.decode_flops
        kv_bytes = (prefill.kv_tokens + decode.kv_tokens) * self.token_bytes
        return Work(flops / self.compression, kv_bytes, self.precision.arithmetic(chip))


@dataclass(frozen=True)
class Scan:
    """Linear attention or Mamba: each request has a state of fixed size, and no KV cache."""

    kernel_class: ClassVar[str] = "linear_attention"
    module: ClassVar[str] = "linear_attention"

    name: str
    state_bytes: float
    """Per request, with the short convolution's."""
    token_flops: int
    token_numbers: int
    """That a token takes in and gives out."""
    precision: Precision

    def held_bytes(self, length: int) -> float:
        return self.state_bytes

    def work(self, batch: Batch, chip: Chip) -> Work:
        """A prompt need only write its state. Decoding reads it and writes it."""
        states = batch.prefill.requests + 2 * batch.decode.requests
        passed_bytes = batch.tokens * self.token_numbers * self.precision.element_bytes
        moved_bytes = states * self.state_bytes + passed_bytes
        return Work(batch.tokens * self.token_flops, moved_bytes, self.precision.arithmetic(chip))


Operator = Linear | Attention | Scan


def served_by(operator: Operator, own: Batch, mean: Batch) -> Batch:
    """Experts serve all data-parallel groups, so the `mean` group's batch sets their work."""
    return mean if isinstance(operator, Linear) and operator.dp > 1 else own


Mixer = Literal["full", "sliding", "latent", "sparse", "linear", "mamba"]
FeedForward = Literal["dense", "experts"]


@dataclass(frozen=True)
class Layer:
    mixer: Mixer | None
    """With attention and Mamba side by side, the attention's kind."""
    feed_forward: FeedForward | None
    operators: tuple[Operator, ...]


@dataclass(frozen=True)
class Model:
    """One rank's part of a model."""

    layout: Layout
    hidden: int
    layers: tuple[Layer, ...]
    """Those of the rank's pipeline stage."""
    operators: Mapping[Operator, int]
    """With the number of layers that have each."""
    embedding_bytes: float
    """0 where the output head is the same matrix, and after the first stage."""
    stage: int
    first_layer: int
    """The place of `layers[0]` in the whole model."""
    activation_dtype: str
    context_tokens: int | None
    """The longest request that the model is made for, if its configuration says."""
    parameters: int
    """In the matrices and embeddings of the whole language model, on all ranks."""
    active_parameters: int
    """Without the experts that a token does not pick."""
    judged_by_fields: bool
    """Its `model_type` is not a known one."""

    @property
    def weight_bytes(self) -> float:
        return self.embedding_bytes + sum(
            layers * each.matrices_held * each.matrix_bytes
            for each, layers in self.operators.items()
            if isinstance(each, Linear)
        )

    def kv_bytes(self, length: int) -> float:
        """What one request of `length` tokens holds in the cache, recurrent states included."""
        return sum(
            layers * each.held_bytes(length)
            for each, layers in self.operators.items()
            if not isinstance(each, Linear)
        )

    @property
    def precisions(self) -> str:
        """Such as `bf16 and fp8 weights, bf16 KV cache`."""
        weights = {each.precision.stored for each in self.operators if isinstance(each, Linear)}
        caches = {each.precision.stored for each in self.operators if each.module == "attention"}
        cache = " and ".join(sorted(caches)) or "no"
        return f"{' and '.join(sorted(weights))} weights, {cache} KV cache"
