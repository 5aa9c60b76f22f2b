"""How `modules` does on real traces of transformers' models, with no shapes, marks or `--model`.

    python benchmarks/architectures.py [--device cuda] [TYPE...]

On a CPU the models are narrowed. On a GPU they have the widths of their default configurations.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import transformers

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.architectures import STEPS, random_model, score

_FEW_EXPERTS = {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 4}
_TYPES = """
    llama mistral qwen3 gemma2 gemma3_text phi phi3 olmo2 granite cohere exaone4 smollm3 seed_oss
    gpt2 gptj gpt_neox gpt_bigcode opt falcon bloom mpt stablelm starcoder2
    mixtral qwen2_moe qwen3_moe glm4_moe gpt_oss llama4_text olmoe granitemoe phimoe ernie4_5_moe
    minimax_m2 deepseek_v2 deepseek_v3 qwen3_next qwen3_5_moe_text nemotron_h lfm2 bamba falcon_h1
"""
_SMALL_MAMBA = {"mamba_d_state": 16, "mamba_chunk_size": 16}
_FIELDS = {
    "deepseek_v2": _FEW_EXPERTS | {"q_lora_rank": None, "moe_intermediate_size": 1408},
    "deepseek_v3": _FEW_EXPERTS | {"n_routed_experts": 16},
    "gptj": {"rotary_dim": 16},
    "opt": {"word_embed_proj_dim": None},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 4},
    "bamba": _SMALL_MAMBA | {"attn_layer_indices": [2, 6]},
    "falcon_h1": _SMALL_MAMBA,
    "granitemoehybrid": _SMALL_MAMBA | {"layer_types": ["mamba", "attention"] * 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 4]], "num_layers": 8},
    "dots1": _FEW_EXPERTS | {"n_shared_experts": 1},
    "mimo_v2_flash": {"num_key_value_heads": 2},
    **{name: {"head_dim": 64} for name in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    "nemotron_h": {"hybrid_override_pattern": "MEM*EM*E", "chunk_size": 16},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("types", nargs="*", default=_TYPES.split())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    small = options.device == "cpu"
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.types:
            model = random_model(name, options.device, small=small, **_FIELDS.get(name, {}))
            found = score(model, Path(options.keep or temporary, f"{name}.json"))
            worst = ", ".join(f"{own} as {given}" for (own, given), _ in found.wrong.most_common(3))
            print(
                f"{name:18} {found.steps} of {STEPS} steps; matmuls are {found.known:4.0%} of the "
                f"time, and {found.right:6.1%} of that is right"
                f"{' (warned)' * found.warned}  {worst}",
                flush=True,
            )


if __name__ == "__main__":
    main()
