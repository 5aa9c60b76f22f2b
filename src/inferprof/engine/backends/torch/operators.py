"""The operators. None reads a tensor on the host or copies one there, so they can be captured."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from inferprof.engine.backends.operators import Attention, Linear
from inferprof.engine.config import ModelConfig
from inferprof.engine.settings import BLOCK_TOKENS


class Group(NamedTuple):
    """Sequences with equally many new tokens, which attend in one call."""

    rows: Tensor
    blocks: Tensor
    positions: Tensor


class TorchOperators:
    """For one batch.

    With `folds`, the heads that share keys attend as further rows of one head. Of PyTorch's fast
    kernels for CUDA, only cuDNN's takes both shared keys and a mask.
    """

    def __init__(
        self,
        config: ModelConfig,
        slots: Tensor,
        rotations: Tensor,
        groups: Sequence[Group],
        *,
        folds: bool,
    ) -> None:
        self._folded_heads = config.num_attention_heads // config.kv_heads if folds else 1
        self._config, self._slots, self._groups = config, slots, groups
        self._cos, self._sin = rotations[:, None].chunk(2, dim=-1)
        self._masks: dict[int | None, list[Tensor]] = {}

    def embedding(self, tokens: Tensor, table: Tensor) -> Tensor:
        return table[tokens]

    def add_rms_norm(self, residual: Tensor, delta: Tensor | None, weight: Tensor) -> Tensor:
        if delta is not None:
            residual += delta
        return self._rms_norm(residual, weight)

    def linear(self, x: Tensor, weight: Linear) -> Tensor:
        return functional.linear(x, *weight.packed)

    def rope_kv_write(self, qkv: Tensor, attention: Attention) -> Tensor:
        config = self._config
        counts = [config.num_attention_heads, config.kv_heads, config.kv_heads]
        queries, keys, values = torch.split(qkv.view(len(qkv), -1, config.head_size), counts, dim=1)
        if attention.head_norms is not None:
            queries = self._rms_norm(queries, attention.head_norms[0])
            keys = self._rms_norm(keys, attention.head_norms[1])
        attention.keys.flatten(0, 1)[self._slots] = self._rotate(keys)
        attention.values.flatten(0, 1)[self._slots] = values
        return self._rotate(queries)

    def paged_attention(self, queries: Tensor, attention: Attention) -> Tensor:
        if attention.window not in self._masks:
            self._masks[attention.window] = [
                self._mask(each, attention.window) for each in self._groups
            ]
        mixed, folded = torch.empty_like(queries), self._folded_heads
        for (rows, blocks, _), mask in zip(
            self._groups, self._masks[attention.window], strict=True
        ):
            by_head = functional.scaled_dot_product_attention(
                _swap_rows_and_heads(queries[rows], folded),
                attention.keys[blocks].flatten(1, 2).transpose(1, 2),
                attention.values[blocks].flatten(1, 2).transpose(1, 2),
                attn_mask=mask,
                enable_gqa=True,
            )
            mixed[rows] = _swap_rows_and_heads(by_head, folded)
        return mixed.flatten(1)

    def silu_mul(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, dim=1)
        return functional.silu(gate) * up

    def index_select(self, x: Tensor, rows: Tensor) -> Tensor:
        return x[rows]

    def _mask(self, group: Group, window: int | None) -> Tensor:
        """Boolean, as the value that hides a score from cuDNN differs between its releases."""
        visible, folded = _visible(group, window), self._folded_heads
        return visible[:, None, :, None].expand(-1, -1, -1, folded, -1).flatten(2, 3)

    def _rms_norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, list(weight.shape), weight, self._config.rms_norm_eps)

    def _rotate(self, heads: Tensor) -> Tensor:
        low, high = heads.chunk(2, dim=-1)
        cos, sin = self._cos, self._sin
        return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


def _swap_rows_and_heads(x: Tensor, folded: int) -> Tensor:
    """From [batch, a, b * folded, size] to [batch, b, a * folded, size]."""
    return torch.unflatten(x, 2, (-1, folded)).transpose(1, 2).flatten(2, 3)


def _visible(group: Group, window: int | None) -> Tensor:
    """For each query, which of the cached positions it sees."""
    cached = torch.arange(group.blocks.shape[1] * BLOCK_TOKENS, device=group.blocks.device)
    distances = group.positions[..., None] - cached
    return (distances >= 0) & (distances < window) if window else distances >= 0
