"""The one decoder that Llama, Mistral, Qwen2 and Qwen3 all are, over any backend."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inferprof.engine import scheduler
from inferprof.engine.backends import make_backend
from inferprof.engine.backends.operators import Attention, Linear, Operators, Tensor
from inferprof.engine.backends.timing import Timing
from inferprof.engine.batch import ForwardBatch, make_batch
from inferprof.engine.checkpoint import Checkpoint
from inferprof.engine.config import read_config
from inferprof.engine.rope import Rope
from inferprof.engine.sampling.sampler import Draw, Picked
from inferprof.engine.settings import BLOCK_TOKENS, EngineSettings, SettingError
from inferprof.errors import InputError

_DEFAULT_CACHE_BYTES = 2 * 2**30
_MAX_DEFAULT_BLOCKS = 2**16
_SMALLER_STEPS = "Lower max_step_tokens, max_batch_size or kv_blocks"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Layer:
    attention_norm: Tensor
    qkv: Linear
    head_norms: Tensor | None
    output: Linear
    mlp_norm: Tensor
    gate_up: Linear
    down: Linear


class Model:
    def __init__(self, folder: Path, settings: EngineSettings) -> None:
        config, self.config_file = read_config(folder)
        self.config = config
        self.rope = Rope(config)
        self._checkpoint = Checkpoint(folder)
        self.backend = make_backend(config, settings)
        self.timed = False
        """Whether each step leaves its `timing`."""
        self.timing: Timing | None = None
        self.weight_bytes = 0
        """Of the matrices, which every step reads."""
        self.kv_blocks = settings.kv_blocks or self._default_blocks()
        self._memory = "memory" if settings.device == "cpu" else f"the memory of {settings.device}"
        with self._room_for("The model's weights", "Use a smaller model"):
            self._load_weights()
        del self._checkpoint
        self._attentions = [
            Attention(*self._make_cache(), window, layer.head_norms)
            for layer, window in zip(self._layers, config.windows, strict=True)
        ]
        self._warm_up()

    def marking(self, batch: ForwardBatch) -> AbstractContextManager[object]:
        return self.backend.marking(batch)

    def forward(self, batch: ForwardBatch) -> Tensor:
        """Cache the batch's keys and values, and return the logits of its sampled rows.

        They stay on the device, and are valid until the next call.
        """
        rotations = self.rope.rotations(batch.positions)
        with self._room_for(f"The activations of {len(batch.tokens):,} tokens", _SMALLER_STEPS):
            logits, self.timing = self.backend.step(self._run, batch, rotations, timed=self.timed)
        return logits

    def pick(self, logits: Tensor, draws: Iterable[Draw | None]) -> Sequence[Picked]:
        with self._room_for("The scores for sampling", _SMALLER_STEPS):
            return self.backend.pick(logits, draws)

    def _run(self, ops: Operators, tokens: Tensor, sampled_rows: Tensor) -> Tensor:
        residual, delta = ops.embedding(tokens, self._table), None
        for layer, attention in zip(self._layers, self._attentions, strict=True):
            x = ops.add_rms_norm(residual, delta, layer.attention_norm)
            queries = ops.rope_kv_write(ops.linear(x, layer.qkv), attention)
            delta = ops.linear(ops.paged_attention(queries, attention), layer.output)
            x = ops.add_rms_norm(residual, delta, layer.mlp_norm)
            delta = ops.linear(ops.silu_mul(ops.linear(x, layer.gate_up)), layer.down)
        if not len(sampled_rows):
            return residual[:0]
        x = ops.index_select(ops.add_rms_norm(residual, delta, self._norm), sampled_rows)
        return ops.linear(x, self.head)

    @contextmanager
    def _room_for(self, what: str, advice: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise InputError(f"{what} do not fit in {self._memory}. {advice}.") from None

    def _load_weights(self) -> None:
        config = self.config
        shape = config.vocab_size, config.hidden_size
        self._table = self.backend.load_table(
            self._checkpoint.read("model.embed_tokens.weight", *shape)
        )
        self._layers = [self._load_layer(index) for index in range(config.num_hidden_layers)]
        if f"model.layers.{len(self._layers)}.input_layernorm.weight" in self._checkpoint:
            _log.warning(
                "The weights have more layers than config.json's %d. Only those are run.",
                len(self._layers),
            )
        self._norm = self._load_norm("model.norm")
        tied = config.tie_word_embeddings and "lm_head.weight" not in self._checkpoint
        head = "model.embed_tokens" if tied else "lm_head"
        self.head = self._load_linear("lm_head", config.hidden_size, {head: config.vocab_size})

    def copy_blocks(self, copies: list[tuple[int, int]]) -> None:
        for source, destination in copies:
            for attention in self._attentions:
                for cache in (attention.keys, attention.values):
                    cache[destination] = cache[source]

    def _default_blocks(self) -> int:
        config = self.config
        numbers = 2 * config.num_hidden_layers * config.kv_heads * config.head_size * BLOCK_TOKENS
        block_bytes = numbers * np.dtype(self.backend.dtype).itemsize
        return min(_DEFAULT_CACHE_BYTES // block_bytes, _MAX_DEFAULT_BLOCKS)

    def _load_layer(self, index: int) -> _Layer:
        config = self.config
        hidden, inner = config.hidden_size, config.intermediate_size
        queries = config.num_attention_heads * config.head_size
        keys = config.kv_heads * config.head_size
        layer = f"model.layers.{index}"
        attention, mlp = f"{layer}.self_attn", f"{layer}.mlp"
        qkv = {
            f"{attention}.q_proj": queries,
            f"{attention}.k_proj": keys,
            f"{attention}.v_proj": keys,
        }
        gate_up = {f"{mlp}.gate_proj": inner, f"{mlp}.up_proj": inner}
        return _Layer(
            self._load_norm(f"{layer}.input_layernorm"),
            self._load_linear("qkv_proj", hidden, qkv),
            self._load_head_norms(attention),
            self._load_linear("o_proj", queries, {f"{attention}.o_proj": hidden}),
            self._load_norm(f"{layer}.post_attention_layernorm"),
            self._load_linear("gate_up_proj", hidden, gate_up),
            self._load_linear("down_proj", inner, {f"{mlp}.down_proj": hidden}),
        )

    def _make_cache(self) -> tuple[Tensor, Tensor]:
        try:
            return self.backend.make_cache(self.kv_blocks)
        except MemoryError:
            problem = f"{self.kv_blocks:,} do not fit in {self._memory} beside the weights"
            raise SettingError("kv_blocks", problem) from None

    def _load_norm(self, module: str) -> Tensor:
        weight = self._checkpoint.read(f"{module}.weight", self.config.hidden_size)
        return self.backend.load_norm(weight)

    def _load_head_norms(self, attention: str) -> Tensor | None:
        if self.config.model_type != "qwen3":
            return None
        names = f"{attention}.q_norm.weight", f"{attention}.k_norm.weight"
        weights = [self._checkpoint.read(name, self.config.head_size) for name in names]
        return self.backend.load_norm(np.stack(weights))

    def _load_linear(self, name: str, inputs: int, outputs: dict[str, int]) -> Linear:
        """Join modules that read the same input into one matrix."""
        read = self._checkpoint.read
        weights = [read(f"{module}.weight", size, inputs) for module, size in outputs.items()]
        bias = None
        if any(f"{module}.bias" in self._checkpoint for module in outputs):
            bias = np.hstack([read(f"{module}.bias", size) for module, size in outputs.items()])
        linear = self.backend.load_linear(name, np.vstack(weights), bias)
        self.weight_bytes += linear.outputs * inputs * np.dtype(linear.dtype).itemsize
        return linear

    def _warm_up(self) -> None:
        """Load or compile every kernel now, so that no request waits for it."""
        sequence = scheduler.Sequence("", [0, 0], blocks=[0])
        for tokens in (2, 1):
            logits = self.forward(make_batch([scheduler.Chunk(sequence, 0, tokens, samples=True)]))
        self.pick(logits, [Draw()])
