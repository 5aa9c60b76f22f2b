"""Limits where a matrix is multiplied in another module's kernel.

For 4 tokens on the toy chip, a matrix's limit is 2 us for each million weights.
"""

import pytest
from support.layers import (
    ACT,
    ATTENTION,
    EXPERTS,
    NORM,
    ROPE,
    ROUTED,
    TOP_K,
    gemm,
    numbered,
    write_replays,
)
from support.limits import step_name, toy_chip, toy_model

import inferprof

KEYS = "kv_a_proj_with_mqa"
MARK = step_name(contexts=[500] * 4)
SUM = ("cublasLt::splitKreduce_kernel", "", 2)
ROUTING = {"n_routed_experts": 8, "num_experts_per_tok": 8, "moe_intermediate_size": 100}


def opened(folder, layers, **fields):
    path = write_replays(folder / "t.json", [numbered(layers)], MARK)
    model = toy_model(folder, num_hidden_layers=len(layers), **ROUTING, **fields)
    return inferprof.open(path, model=model, chip=toy_chip(folder))


def limits_us(profile, *modules):
    found = {row["module"]: row["limit_us"] for row in profile.modules()}
    return [found[name] for name in modules]


SHARED = [gemm("shared_gate_up_proj"), ACT, gemm("shared_down_proj")]
SUMMED = ("allreduce_fusion_kernel_oneshot_lamport", "all_reduce", 9)
FRONT, WIDEN = gemm("other"), gemm("experts_other")


# In 4 layers: the router has 1000 x 8 weights, and the narrowing and the widening 1000 x 500 each.
# The 8 experts' first matrices have 500 x 200 each, and the shared one's has 1000 x 200.
@pytest.mark.parametrize(
    ("part", "expected_us"),
    [
        ([gemm("router"), gemm("experts_other"), *SHARED, TOP_K, *ROUTED, WIDEN], [0.064, 8, 6.4]),
        ([FRONT, TOP_K, ACT, FRONT, *ROUTED, SUMMED, WIDEN], [None, 4, 6.4]),
        ([FRONT, TOP_K, ACT, FRONT, *ROUTED, SUMMED, WIDEN, SUM], [None, 4, 6.4]),
        (EXPERTS[1:], [0.064, None, 6.4 + 4 * 0.4]),
    ],
    ids=["all apart", "a fused front", "the same with a split K", "the shared expert is routed"],
)
def test_narrow_experts_limits_have_only_the_matmuls_that_are_theirs(tmp_path, part, expected_us):
    sizes = {"model_type": "glm4_moe", "moe_latent_size": 500, "n_shared_experts": 1}
    profile = opened(tmp_path, [[*ATTENTION, NORM, *part]] * 4, **sizes)
    found = limits_us(profile, "router", "experts_other", "experts_gate_up_proj")
    assert found == pytest.approx(expected_us)


def compressed(folder, ratios, matmuls):
    """DeepSeek V4, with so many matmuls of `KEYS` in a layer of each ratio."""
    attention = [("flash_fwd_splitkv_mla_fp8_sparse_kernel", "attention", 20), ROPE]
    rest = [NORM, gemm("q_b_proj"), *attention, gemm("o_proj"), gemm("o_proj"), *EXPERTS]
    layers = [[NORM, gemm("q_a_proj"), *[gemm(KEYS)] * matmuls[each], *rest] for each in ratios]
    sizes = {"head_dim": 100, "q_lora_rank": 500, "o_lora_rank": 100, "o_groups": 1}
    sizes |= {"index_n_heads": 2, "index_head_dim": 10, "index_topk": 8, "sliding_window": 16}
    return opened(folder, layers, model_type="deepseek_v4", compress_ratios=ratios, **sizes)


# q_a_proj takes 1 us a layer and kv_proj 0.2. A compressor takes 0.8 at ratio 4, and 0.4 at 128.
@pytest.mark.parametrize(
    ("ratios", "matmuls", "expected_us"),
    [
        ([0, 0, 4, 128], {0: 1, 4: 2, 128: 2}, [4, 4 * 0.2 + 0.8 + 0.4]),
        ([0, 0, 4, 128], {0: 0, 4: 1, 128: 1}, [4 * (1 + 0.2), 0.8 + 0.4]),
        ([4, 128, 4, 128], {4: 1, 128: 1}, [4, 4 * 0.2]),
    ],
    ids=["all apart", "kv_proj is in q_a_proj", "either may be elsewhere"],
)
def test_the_keys_limit_goes_to_the_query_only_if_the_kernels_show_that(
    tmp_path, ratios, matmuls, expected_us
):
    profile = compressed(tmp_path, ratios, matmuls)
    assert limits_us(profile, "q_a_proj", KEYS) == pytest.approx(expected_us)


@pytest.mark.parametrize("step", [None, 0])
def test_a_layer_s_limit_lacks_the_matrix_that_is_elsewhere(tmp_path, step):
    rows = compressed(tmp_path, [0, 0, 4, 128], {0: 0, 4: 1, 128: 1}).modules("layer", step=step)
    found = {row["layer"]: row["limit_us"] for row in rows if row["module"] == KEYS}
    assert found == pytest.approx({2: 0.8, 3: 0.4})


def test_a_layer_that_lacks_a_matmul_takes_no_matrix_out_of_the_others_limit(tmp_path):
    whole, short = [*ATTENTION, *EXPERTS], [*ATTENTION, NORM, TOP_K, *ROUTED]
    profile = opened(tmp_path, [*[whole] * 5, short, *[whole] * 2], model_type="glm4_moe")
    assert limits_us(profile, "router") == pytest.approx([8 * 0.016], rel=1 / 7)
