"""`size`'s launch line starts the predicted server, or `reason` says what it lacks."""

import pytest
from support.limits import toy_model

import inferprof

LAX = {"ttft_ms": 1e6, "tpot_ms": 1e6, "max_devices": 1, "concurrency": 1, "precision": "bf16"}


@pytest.fixture
def rows(toy, ideal, tmp_path):
    def sized(config=None, **changes):
        toy_model(tmp_path, **config or {})
        return list(inferprof.size(**toy | LAX | changes, constants=ideal))

    return sized


@pytest.mark.parametrize(
    ("context", "prompt", "length"),
    [(500_000, 200, None), (530_000, 200, 265_000), (2**21, 200, 2**18), (2**21, 400_000, 400_022)],
)
def test_vllm_gets_a_length_that_fits(rows, context, prompt, length):
    # 88% of 1 GiB less the weights holds 542,058 tokens, and 83% holds 508,503.
    config = {"max_position_embeddings": context}
    line = rows(config, input_len=prompt, max_step_tokens=2**19)[0]["launch"] + " "
    assert f"--max-model-len {length} " in line if length else "--max-model-len" not in line


def test_vllm_gets_no_more_places_than_recurrent_states(rows, hybrid):
    pools = [each for each in rows(hybrid, concurrency=None, max_devices=2) if each["prefill_tp"]]
    # Beside 88.8 MB of weights, 88% of 1 GiB holds 205.8 states with a prompt's 0.16 MB.
    assert "--max-num-seqs 205 " in pools[0]["launch"].split("; ")[0]


@pytest.mark.parametrize(
    ("framework", "own", "asked", "flag"),
    [
        ("vllm", None, "int8", "--kv-cache-dtype int8_per_token_head"),
        ("vllm", "FP8", "bf16", "--kv-cache-dtype bfloat16"),
        ("sglang", "FP8", "bf16", "--kv-cache-dtype bf16"),
        ("sglang", None, "int8", None),
        ("trtllm", "FP8", "bf16", None),
    ],
)
def test_the_kv_type_is_set_or_named(rows, framework, own, asked, flag):
    scheme = {"quantization_config": {"quant_algo": "FP8", "kv_cache_quant_algo": own}}
    row = rows(scheme, framework=framework, kv_dtype=asked, precision="fp8")[0]
    if flag:
        assert row["launch"].endswith(flag)
        assert row["reason"] is None
    else:
        assert f"gives {framework} a KV cache in {asked}" in row["reason"]


@pytest.mark.parametrize(
    ("framework", "precision", "other"),
    [
        ("vllm", "int4", True),
        ("trtllm", "fp8", True),
        ("vllm", "fp8", False),
        ("vllm", "bf16", False),
    ],
)
def test_weights_that_no_server_makes_need_their_own_checkpoint(
    rows, toy, framework, precision, other
):
    row = rows(framework=framework, precision=precision)[0]
    assert (str(toy["model"]) in row["launch"]) != other
    assert (f"{precision.upper()}_CHECKPOINT" in (row["reason"] or "")) == other
    assert "--kv-cache-dtype b" not in row["launch"]


def test_vllm_s_share_also_counts_its_own_needs(rows):
    assert "--gpu-memory-utilization 0.92" in rows(memory_share=0.88)[0]["launch"]
    assert "--mem-fraction-static 0.88" in rows(memory_share=0.88, framework="sglang")[0]["launch"]
    assert "vLLM needs about 4%" in rows(memory_share=0.97)[0]["reason"]


@pytest.mark.parametrize(
    ("framework", "experts", "inner", "starts"),
    [
        ("vllm", 0, 512, True),
        ("vllm", 0, 384, False),  # a rank's 192 are a block and a half
        ("sglang", 4, 384, True),  # the experts' blocks are cut to 64
        ("sglang", 4, 288, False),  # but not to 16
        ("vllm", 4, 288, True),
    ],
)
def test_layouts_that_cut_through_fp8_blocks(rows, toy, framework, experts, inner, starts):
    scheme = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    config = {"quantization_config": scheme, "intermediate_size": inner}
    if experts:
        config |= {"model_type": "mixtral", "num_local_experts": experts, "num_experts_per_tok": 2}
    case = {"framework": framework, "chip": "h100", "precision": "fp8"}
    layouts = {(row["tp"], row["ep"]) for row in rows(config, **case, max_devices=2)}
    assert ((2, 1) in layouts) == starts
    (row,) = inferprof.predict(**toy | case, tp=2, concurrency=1)
    assert ("cuts through" in (row["reason"] or "")) != starts
