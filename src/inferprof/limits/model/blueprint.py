"""What one layer is made of, as its configuration spells that out."""

from dataclasses import dataclass
from math import ceil
from typing import Any

from inferprof.limits.layout import Layout
from inferprof.limits.model.architecture import Linear
from inferprof.limits.model.config import Config
from inferprof.limits.model.precision import Precisions

# By a layer's name in `layer_types` or its letter in `hybrid_override_pattern`.
_KINDS = {
    **dict.fromkeys(("full_attention", "sliding_attention", "attention", "*"), "attention"),
    **dict.fromkeys(("deepseek_sparse_attention", "indexed_attention"), "attention"),
    **dict.fromkeys(("linear_attention", "mamba", "m"), "recurrent"),
    **dict.fromkeys(("mlp", "-"), "dense"),
    **dict.fromkeys(("moe", "e"), "experts"),
    "chunked_attention": "chunked",
}
_SIZES_BY_LAYER = (
    *("intermediate_size", "moe_intermediate_size", "num_experts_per_tok", "n_routed_experts"),
    *("n_shared_experts", "num_attention_heads", "num_key_value_heads"),
)
_ATTENTION_SIZES = ("num_attention_heads", "num_key_value_heads", "head_dim", "v_head_dim")


@dataclass(frozen=True)
class Blueprint:
    """Matrices are cut as serving engines cut them: by heads, and along an MLP's inner size."""

    config: Config
    """With this layer's own sizes."""
    index: int
    layout: Layout
    precisions: Precisions

    @property
    def hidden(self) -> int:
        return self.config.size("hidden_size")

    @property
    def borrows_cache(self) -> bool:
        borrowers = self.config.size("num_kv_shared_layers", default=0, least=0)
        return self.index >= self.config.layers - borrowers

    def own_heads(self, heads: int, kind: str = "attention") -> int:
        if heads % self.layout.tp:
            self.config.refuse(
                f"its {heads} {kind} heads cannot be divided among {self.layout.tp} ranks. "
                "The tensor-parallel size (--tp) must divide them."
            )
        return heads // self.layout.tp

    def share(self, size: int) -> int:
        """With fewer KV heads or groups than ranks, each rank keeps a copy of one."""
        return ceil(size / self.layout.tp)

    def linear(self, name: str, inputs: int, outputs: int, *modules: str) -> Linear:
        """`modules` are what checkpoints call it within the layer, if not `self_attn.NAME`."""
        names = modules or (f"self_attn.{name}", f"mixer.{name}")
        return Linear(name, inputs, outputs, self.precisions.of_layer(self.index, names))


def layer_kind(config: Config, index: int) -> str | None:
    """`attention`, `chunked` or `recurrent`; with no mixer, `dense`, `experts` or None."""
    if pattern := config.text("hybrid_override_pattern"):
        if index >= len(pattern):
            config.refuse(f"hybrid_override_pattern names only {len(pattern)} of the layers.")
        return _named_kind(config, pattern[index])
    if "block_configs" in config:
        return None if _block(config, index, "attention").flag("no_op") else "attention"
    if mixer := config.text("layer_mixer"):
        return "recurrent" if mixer == "mamba" else "attention"
    if config.items("layer_types"):
        return _named_kind(config, str(config.entry("layer_types", index)))
    if "full_chunk_period" in config and "attention_chunk_size" in config:
        if config.items("no_rope_layers"):
            return "chunked" if config.entry("no_rope_layers", index) else "attention"
        return "chunked" if (index + 1) % config.size("full_chunk_period") else "attention"
    return "attention" if _attends(config, index) else "recurrent"


def _named_kind(config: Config, name: str) -> str:
    if name not in _KINDS:
        config.refuse(f"its '{name[:40]}' layers are not modelled.")
    return _KINDS[name]


def _attends(config: Config, index: int) -> bool:
    if "linear_attn_config" in config:
        return index + 1 not in config.section("linear_attn_config").items("kda_layers")
    if "full_attention_interval" in config:
        return (index + 1) % config.size("full_attention_interval") == 0
    if "attn_layer_period" in config:
        offset = config.size("attn_layer_offset", least=0)
        return index % config.size("attn_layer_period") == offset
    if "attn_type_list" in config:
        return bool(config.entry("attn_type_list", index))
    return "mamba_d_state" not in config or index in config.items("attn_layer_indices")


def layer_config(config: Config, index: int) -> Config:
    """With the sizes that differ from layer to layer set to this one's."""
    changes: dict[str, Any] = {
        key: config.entry(key, index)
        for key in _SIZES_BY_LAYER
        if isinstance(config.value(key), list)
    }
    if config.window(index):
        other = config.section("attention_other_setting")
        changes |= {key: other.size(key) for key in _ATTENTION_SIZES if key in other}
        sliding = {key: f"swa_{key}" for key in _ATTENTION_SIZES}
        changes |= {key: config.size(own) for key, own in sliding.items() if own in config}
    else:
        if "global_head_dim" in config:
            changes["head_dim"] = config.size("global_head_dim")
        if config.flag("attention_k_eq_v") and "num_global_key_value_heads" in config:
            changes["num_key_value_heads"] = config.size("num_global_key_value_heads")
    if "block_configs" in config:
        changes |= _searched_sizes(config, index)
    return config.changed(**changes)


def _searched_sizes(config: Config, index: int) -> dict[str, int]:
    """Of a model whose layers were found by architecture search. An inner size of 0 is no MLP."""
    attention, ffn = _block(config, index, "attention"), _block(config, index, "ffn")
    for part in (attention, ffn):
        for key in ("replace_with_linear", "window_length", "sparsify"):
            if part.value(key):
                config.refuse(f"the {key} of its block_configs is not modelled.")
    ratio = 0 if ffn.flag("no_op") else ffn.value("ffn_mult")
    if type(ratio) not in (int, float) or not 0 <= ratio < 1000:
        config.refuse(f"the ffn_mult of layer {index} must be a number from 0 to 1,000.")
    group = attention.size("n_heads_in_group", default=1)
    return {
        "intermediate_size": 256 * ceil(int(2 * ratio * config.size("hidden_size") / 3) / 256),
        "num_key_value_heads": config.size("num_attention_heads") // group,
    }


def _block(config: Config, index: int, part: str) -> Config:
    holder = Config({"block_configs": config.entry("block_configs", index)}, config.origin)
    return holder.section("block_configs").section(part)
