"""Models in plain PyTorch operators. Hooks on their modules say where each matmul belongs."""

import pytest
from support.architectures import STEPS, cache_modules, random_model, score
from support.kineto import Kineto, picked

import inferprof

EXPERTS = {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2}
# The usual state is so large that, where fresh memory is slow, copying it dwarfs the matmuls.
SMALL_SCAN = {"chunk_size": 8, "ssm_state_size": 16, "mamba_num_heads": 8}
MODELS = {
    # Latent attention without named kernels, and a shared expert of three matmuls.
    "deepseek_v3": EXPERTS | {"n_routed_experts": 4, "q_lora_rank": 32},
    # No attention kernel, and a top-k in every layer.
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2},
    # A matmul for each expert, after the shared one.
    "qwen2_moe": {"experts_implementation": "eager", "num_experts": 4, "num_experts_per_tok": 2},
    # Experts as one batched matmul, before the shared one.
    "llama4_text": {"num_local_experts": 2},
    # A scan in plain operators, which is longer in prefill, before the first attention.
    "nemotron_h": {"hybrid_override_pattern": "M*EM*E", "num_hidden_layers": 6} | SMALL_SCAN,
    # Norms and projections within a scan.
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 4},
    # A scan with no norm, beside attention.
    "falcon_h1": {"mamba_d_state": 16, "mamba_chunk_size": 16},
    # A gate after attention, which is then like the latent kind.
    "laguna": {"num_experts": 4, "num_experts_per_tok": 2},
}


@pytest.mark.parametrize("model_type", MODELS)
def test_every_matmul_gets_its_module_and_layer(model_type, tmp_path):
    model = random_model(model_type, **{"num_hidden_layers": 4} | MODELS[model_type])
    found = score(model, tmp_path / "trace.json")
    assert (found.steps, found.wrong, found.warned) == (STEPS, {}, False)
    assert found.known > 0.05


@pytest.mark.parametrize("model_type", ["minimax", "olmo_hybrid", "longcat_flash"])
def test_layers_that_are_not_understood_are_said_to_be(model_type, tmp_path):
    found = score(random_model(model_type, num_hidden_layers=4), tmp_path / "trace.json")
    assert found.warned


@pytest.mark.parametrize(
    ("model_type", "cache"),
    # Phi's rope ends with two concatenations of its own, and DeepSeek caches latents.
    [("llama", "static"), ("phi", None), ("gpt_oss", None), ("deepseek_v3", None)],
)
def test_writing_a_plain_cache_is_kv_cache(model_type, cache, tmp_path):
    model = random_model(model_type, num_hidden_layers=3, **MODELS.get(model_type, {}))
    model.generation_config.update(cache_implementation=cache, disable_compile=True)
    assert cache_modules(model, tmp_path / "trace.json") == {"kv_cache": 2 * 3 * STEPS}


def test_the_code_that_a_cpu_s_compiled_graph_runs_itself_is_in_no_module(tmp_path):
    layer = ("mm", "unified_kv_cache_update", "unified_attention_with_output", "mm", "mm", "mm")
    trace = Kineto().range("step[DECODE bs=1]", 0, 1000)
    trace.operator("## Call CompiledFxGraph None ##", 1, 400)
    for at, name in enumerate(layer * 3):
        trace.operator(f"{'aten' if name == 'mm' else 'vllm'}::{name}", 10 + 20 * at, 10)
    trace.operator("aten::mm", 500, 10).operator("aten::argmax", 520, 10)
    times_us = dict(
        picked(inferprof.open(trace.save(tmp_path / "t.json")).modules(), "module", "total_us")
    )
    assert (times_us["other"], times_us["kv_cache"], times_us["down_proj"]) == (400 - 180, 30, 30)
