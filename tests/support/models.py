"""Tiny random models on disk, made without torch or a download."""

import json
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from inferprof.engine import DEFAULT_MODEL, SamplingSettings
from inferprof.errors import InputError
from inferprof.tokens import model_folder

END_TOKEN = 256
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
# No size is a multiple of the kernels' tiles.
CONFIG = {
    "model_type": "llama",
    "vocab_size": 257,
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 20,
    "max_position_embeddings": 512,
    "eos_token_id": END_TOKEN,
    "bos_token_id": None,
}


def tiny_model(folder, *, dtype=ml_dtypes.bfloat16, **changes):
    """Write a model with one token per byte, an end token and a chat template. Returns `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    config = CONFIG | changes
    (folder / "config.json").write_text(json.dumps(config))
    weights = {name: array.astype(dtype) for name, array in _random_weights(config).items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: id_ for id_, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    return folder


def tokens(count, **settings):
    return SamplingSettings(max_tokens=count, ignore_eos=True, **settings)


@cache
def real_model():
    """The folder of the default model. Skips the test where it cannot be downloaded."""
    try:
        return model_folder(DEFAULT_MODEL)
    except InputError as error:
        pytest.skip(f"{DEFAULT_MODEL} cannot be had: {error}")


def _random_weights(config):
    random = np.random.default_rng(0)
    hidden, inner, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    matrices = {"model.embed_tokens": (config["vocab_size"], hidden)}
    if not config.get("tie_word_embeddings"):
        matrices["lm_head"] = matrices["model.embed_tokens"]
    norms, biased = {"model.norm": hidden}, []
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        attention = {
            f"{layer}.self_attn.q_proj": (queries, hidden),
            f"{layer}.self_attn.k_proj": (keys, hidden),
            f"{layer}.self_attn.v_proj": (keys, hidden),
            f"{layer}.self_attn.o_proj": (hidden, queries),
        }
        matrices |= attention | {
            f"{layer}.mlp.gate_proj": (inner, hidden),
            f"{layer}.mlp.up_proj": (inner, hidden),
            f"{layer}.mlp.down_proj": (hidden, inner),
        }
        norms |= {f"{layer}.{name}_layernorm": hidden for name in ("input", "post_attention")}
        if config["model_type"] == "qwen3":
            norms |= {f"{layer}.self_attn.{name}_norm": size for name in "qk"}
        if config["model_type"] == "qwen2":
            biased += list(attention)[:3]
        if config.get("attention_bias"):
            biased += attention
    return (
        {f"{name}.weight": random.normal(0, 0.2, shape) for name, shape in matrices.items()}
        | {f"{name}.weight": random.uniform(0.5, 1.5, width) for name, width in norms.items()}
        | {f"{name}.bias": random.normal(0, 0.5, matrices[name][0]) for name in biased}
    )
