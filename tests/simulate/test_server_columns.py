import pytest
from support.limits import toy_model

import inferprof


@pytest.fixture
def read(toy, tmp_path):
    def row(cells, **given):
        path = tmp_path / "cases.csv"
        path.write_text(
            f"concurrency,input_len,{','.join(cells)}\n8,200,{','.join(cells.values())}"
        )
        (only,) = inferprof.predict(cases=path, **toy, **given)
        return only

    return row


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (
            {"tp_size": "4", "attn-dp-size": "2", "max_running_requests": "6"},
            {"tp": 2, "dp": 2, "max_batch_size": 3},
        ),
        ({"dp": "2", "chunked_prefill_size": "128"}, {"dp": 2, "max_step_tokens": 64}),
        ({"gpu_memory_utilization": "11.4%"}, {"memory_share": 0.074}),
        ({"mem_fraction_static": "0.074"}, {"memory_share": 0.074}),
        ({"quantization": "fp8_per_tensor"}, {"precision": "fp8"}),
        ({"quantization": "awq", "precision": "int4"}, {"precision": "int4"}),
        ({"quantization": "auto"}, {}),
        ({"chunked_prefill_size": "-1"}, {"max_step_tokens": 16_384}),
        ({"num_speculative_tokens": "2"}, {"draft_tokens": 2}),
        ({"kv_cache_dtype": "Auto", "quantization": "None"}, {}),
        ({"kv_cache_dtype": "int8_per_token_head"}, {"kv_dtype": "int8"}),
    ],
)
def test_a_server_s_column_gives_what_its_option_does(read, toy, cells, options):
    (expected,) = inferprof.predict(**toy, concurrency=8, **options)
    assert expected.items() <= read(cells).items()


def test_expert_parallelism_is_over_all_devices_of_a_stage(read, toy, tmp_path):
    toy_model(tmp_path, model_type="mixtral", num_local_experts=4, num_experts_per_tok=2)
    (expected,) = inferprof.predict(**toy, concurrency=8, tp=2, dp=2, ep=4)
    assert expected.items() <= read({"tp": "2", "enable_expert_parallel": "TRUE"}, dp=2).items()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"tp_size": "2", "attn_dp_size": "4"}, "divide tp_size"),
        ({"attn_dp_size": "0"}, "above 0"),
        ({"max_running_requests": "-1"}, "above 0"),
        ({"gpu_memory_utilization": "90"}, "from 0.05 to 1"),
        ({"quantization": "awq"}, "Add the column precision"),
        ({"quantization": "compressed-tensors"}, "a bf16 checkpoint. Add the column precision"),
        ({"quantization": "experts_int8"}, "Add the column precision"),
        ({"quantization": "w4a8_fp8"}, "Add the column precision"),
        ({"enable_expert_parallel": "8"}, "true or false"),
    ],
)
def test_what_cannot_be_translated_is_the_row_s_reason(read, cells, message):
    row = read(cells)
    assert row["devices"] is None
    assert message in row["reason"]


def test_a_format_of_checkpoints_takes_the_type_from_the_option_or_the_model(read, toy, tmp_path):
    cells = {"quantization": "modelopt"}
    fp8_bytes = read({"precision": "fp8"})["weight_bytes"]
    assert read(cells, precision="fp8")["weight_bytes"] == fp8_bytes
    toy["model"] = toy_model(tmp_path, quantization_config={"quant_method": "fp8"})
    assert read(cells)["weight_bytes"] == pytest.approx(fp8_bytes, rel=0.01)
    assert read(cells, precision="bf16")["weight_bytes"] == pytest.approx(fp8_bytes, rel=0.01)
