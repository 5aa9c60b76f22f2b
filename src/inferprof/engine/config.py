"""A model's config.json, checked and with the defaults of its architecture filled in."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from inferprof.errors import InputError

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")

Size = Annotated[int, msgspec.Meta(ge=1, le=2**24)]

# What transformers assumes where a file is silent.
_QWEN_DEFAULTS = {"max_position_embeddings": 32768, "sliding_window": 4096}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": _QWEN_DEFAULTS,
    "qwen3": _QWEN_DEFAULTS | {"head_dim": 128},
}


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True):
    """Fields are named as in config.json."""

    model_type: str
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    max_position_embeddings: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    rope_theta: float = 10_000
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    sliding_window: Size | None = None
    use_sliding_window: bool = False
    max_window_layers: int = 28
    layer_types: list[str] | None = None
    eos_token_id: int | list[int] | None = None
    dtype: str | None = None
    torch_dtype: str | None = None

    @property
    def weight_dtype(self) -> str:
        named = self.dtype or self.torch_dtype
        return named if named in ("bfloat16", "float16") else "float32"

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def eos_ids(self) -> frozenset[int]:
        ids = self.eos_token_id
        return frozenset([ids] if isinstance(ids, int) else ids or ())

    def window(self, layer: int) -> int | None:
        """How many tokens a token sees in this layer, itself included. None is all before it."""
        slides = self.model_type == "mistral"
        if self.model_type.startswith("qwen") and self.use_sliding_window:
            slides = (
                self.layer_types[layer] == "sliding_attention"
                if self.layer_types
                else layer >= self.max_window_layers
            )
        return self.sliding_window if slides else None


def read_config(folder: Path) -> tuple[ModelConfig, dict[str, Any]]:
    """The checked configuration, and the file's content as it is."""
    path = folder / "config.json"
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        _check_supported(path, fields)
        config = msgspec.convert(_DEFAULTS[fields["model_type"]] | fields, ModelConfig)
    except FileNotFoundError:
        raise InputError(f"{folder} has no config.json. Give a Hugging Face model.") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: {error}.") from None
    if config.num_attention_heads % config.kv_heads or config.head_size % 2 or not config.head_size:
        raise InputError(f"{path}: the heads must divide into KV heads and have an even size.")
    if config.layer_types and len(config.layer_types) != config.num_hidden_layers:
        raise InputError(f"{path}: layer_types must have one entry per layer.")
    return config, fields


def _check_supported(path: Path, fields: dict[str, Any]) -> None:
    if fields.get("model_type") not in ARCHITECTURES:
        name = fields.get("architectures") or ""
        raise InputError(
            f"{path}: the architecture {fields.get('model_type')!r} {name} is not supported. "
            f"The engine runs {', '.join(ARCHITECTURES)}."
        )
    if fields.get("quantization_config"):
        raise InputError(f"{path}: quantised checkpoints are not supported. Use the original.")
    if fields.get("hidden_act", "silu") not in ("silu", "swish"):
        raise InputError(f"{path}: the activation {fields['hidden_act']!r} is not supported.")
