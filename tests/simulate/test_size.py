import shlex
from dataclasses import replace

import pytest

import inferprof
from inferprof.simulate.case import Case
from inferprof.simulate.frameworks import framework_named
from inferprof.simulate.launch import launch

TARGET = {"ttft_ms": 100, "tpot_ms": 1.5, "max_devices": 2}


def test_every_row_meets_the_target_and_predict_agrees(cli, toy, flags, tmp_path):
    words = ("size", *flags(toy | TARGET), "--concurrency", 16, "--precision", "bf16")
    rows = cli(*words, "--price", f"{toy['chip']}=3.6", "--format", "json").json
    assert len(rows) > 1
    for row in rows:
        assert row["fits"]
        assert row["predicted_ttft_ms"] <= 100
        assert row["predicted_tpot_ms"] <= 1.5
        # A device costs a thousandth a second.
        cost = 1e3 * row["devices"] / row["output_tokens_per_s"]
        assert row["cost_per_million_tokens"] == pytest.approx(cost)
        assert f"--tensor-parallel-size {row['tp']} " in row["launch"]
    costs = [row["cost_per_million_tokens"] for row in rows]
    assert costs == sorted(costs)
    assert rows[0]["frontier"]
    assert cli(*words, "--output", tmp_path / "sizes.csv").status == 0
    again = list(inferprof.predict(cases=tmp_path / "sizes.csv"))
    assert [row["devices"] for row in again] == sorted(row["devices"] for row in rows)
    assert {row["predicted_tpot_ms"] for row in again} == {row["predicted_tpot_ms"] for row in rows}
    assert "vllm serve" in cli(*words).out


@pytest.mark.parametrize("load", [{"concurrency": 37}, {"concurrency": 53}, {"rate": 900}])
def test_a_deployment_that_predict_finds_just_enough_is_found(toy, load):
    (known,) = inferprof.predict(**toy, **load)
    targets = {f"{name}_ms": 1.001 * known[f"predicted_{name}_ms"] for name in ("ttft", "tpot")}
    rows = inferprof.size(**toy, **load, **targets, precision="bf16", max_devices=2)
    assert next(iter(rows))["devices"] == 1


def test_a_rate_that_is_not_kept_up_with_meets_no_target(toy):
    # A prompt alone is 0.12 ms of arithmetic, so no device reads 20,000 a second.
    lax = {"ttft_ms": 1e9, "tpot_ms": 1e9, "precision": "bf16", "max_devices": 4}
    assert all(row["devices"] > 2 for row in inferprof.size(**toy, **lax, rate=20_000))


@pytest.mark.parametrize(
    ("changes", "obstacle"),
    [
        ({"tpot_ms": 0.01}, "TPOT is in the way"),
        ({"ttft_ms": 0.01}, "TTFT is in the way"),
        ({"rate": 1e5}, "--max-devices is in the way"),
        ({"input_len": 10**6, "max_devices": 1}, "Memory is in the way"),
    ],
)
def test_it_says_what_is_in_the_way(cli, toy, flags, changes, obstacle):
    run = cli("size", *flags(toy | TARGET | changes), "--precision", "bf16", "--format", "json")
    assert run.json == []
    assert obstacle in run.err


@pytest.mark.parametrize(
    ("price", "message"), [("3", "like h100=2.50"), ("h100=3", "no --chip"), ("toy=0", "above 0")]
)
def test_wrong_prices(cli, toy, flags, price, message):
    run = cli("size", *flags(toy | TARGET), "--price", price)
    assert run.status == 2
    assert message in run.err


def test_launch_flags_in_each_frameworks_words():
    case = Case(model="my model; rm", tp=2, dp=4, ep=8, max_batch_size=16, precision="fp8")
    vllm, sglang, mindie = (
        launch(case, framework_named(name), quantises=True, has_experts=True)
        for name in ("vLLM", "sglang", "MindIE")
    )
    assert shlex.split(vllm)[:3] == ["vllm", "serve", "my model; rm"]
    assert "--tensor-parallel-size 2 --data-parallel-size 4 --max-num-seqs 16" in vllm
    assert vllm.endswith("--quantization fp8_per_tensor --enable-expert-parallel")
    assert "--tp-size 8 --attn-dp-size 4 --ep-size 8 --max-running-requests 64" in sglang
    assert sglang.endswith("--quantization fp8")
    assert "worldSize=8 tp=2 dp=4 moe_ep=8 moe_tp=1 maxBatchSize=16" in mindie
    assert {"maxPrefillBatchSize=16", "npuDeviceIds=[[0,1,2,3,4,5,6,7]]"} <= {*shlex.split(mindie)}
    trtllm = launch(replace(case, kv_dtype="fp8"), framework_named("trtllm"), False, True)
    assert trtllm.endswith("--kv_cache_dtype fp8 --enable_attention_dp")


def test_launch_flags_carry_the_load_and_leave_the_prefill_pool_its_places():
    case = Case(model="m", prefill_tp=1, max_batch_size=4, input_len=9000, output_len=15)
    vllm, mindie = (
        launch(replace(case, memory_share=0.95), framework_named(name), False, False)
        for name in ("vllm", "mindie")
    )
    prefill, decode = vllm.split("; ")
    assert "--max-num-seqs 1024 " in prefill
    assert "--max-num-seqs 4 " in decode
    assert "--gpu-memory-utilization 0.99" in decode  # with the 4% that vLLM itself needs
    assert '"kv_role":"kv_producer"' in prefill and '"kv_role":"kv_consumer"' in decode
    assert "maxPrefillTokens=9000 maxInputTokenLen=9000 maxIterTimes=17 maxSeqLen=9017" in mindie
