import csv

import pytest
from support.ascend import write_table
from support.kineto import Kineto, picked
from support.limits import CHIP, H100, step_name, toy_chip, toy_model

import inferprof
from inferprof.views.kernels import costs as kernel_costs

SQUARES = [[1000, 1000], [1000, 1000]]  # 2 GFLOP: 20 us on the toy chip in 16 bits
ARGUMENTS = ("Input Shapes", "Input Data Types", "Output Shapes", "Output Data Types", "Block Dim")


def matmuls(path, *calls_us, dims=SQUARES, dtype="c10::BFloat16", **header):
    """One aten::mm for each tuple of kernel durations."""
    trace = Kineto(**header)
    for call, durations_us in enumerate(calls_us):
        start = 10_000 * call
        trace.operator("aten::mm", start, 100, dims, [dtype] * 2)
        for at, duration_us in enumerate(durations_us):
            name = "splitKreduce" if at else "gemm_tf32"
            trace.kernel(name, start + 1000 * at, duration_us, at=start + 1 + 2 * at)
    return trace.save(path)


def test_a_matmul_has_its_limit_beside_its_time(cli, tmp_path):
    trace = matmuls(tmp_path / "trace.json", [80], [40])
    calls = cli("calls", trace, "--chip", toy_chip(tmp_path), "--format", "json").json
    assert picked(calls, "limit_us", "efficiency", "headroom_us", "bound", "flops") == [
        (20, 0.25, 60, "compute", 2e9),
        (20, 0.5, 20, "compute", 2e9),
    ]
    (group,) = cli("ops", trace, "--chip", toy_chip(tmp_path), "--format", "json").json
    assert (group["limit_us"], group["efficiency"], group["headroom_us"]) == (40, 1 / 3, 80)
    assert group["predicted_us"] > group["limit_us"]


def test_the_kernels_of_one_call_share_its_work_and_its_arithmetic(tmp_path):
    trace = matmuls(tmp_path / "trace.json", [20, 60], dtype="float")
    calls = inferprof.open(trace, chip=toy_chip(tmp_path)).calls()
    assert picked(calls, "limit_us", "efficiency") == [(30, 0.5), (10, 0.5)]


def test_a_group_holds_its_limit_against_the_kernels_that_have_one(tmp_path):
    trace = Kineto().operator("aten::mm", 0, 9, SQUARES, ["half"] * 2).kernel("gemm", 0, 40, at=1)
    trace.operator("aten::mm", 50, 9).kernel("gemm", 50, 960, at=51)
    (group,) = inferprof.open(trace.save(tmp_path / "t.json"), chip=toy_chip(tmp_path)).ops()
    assert picked([group], "total_us", "limited_us", "limit_us", "efficiency") == [
        (1000, 40, 20, 0.5)
    ]


def test_a_limit_above_the_time_is_flagged_and_neither_clipped_nor_an_efficiency(cli, tmp_path):
    trace, chip = matmuls(tmp_path / "trace.json", [14.3]), toy_chip(tmp_path)
    for command in ("ops", "calls"):
        run = cli(command, trace, "--chip", chip, "--format", "json")
        assert picked(run.json, "limit_us", "efficiency", "limit_note") == [(20, None, "exceeded")]
        assert "warning: 1 of the kernels, such as aten::mm, took less than their limit" in run.err
    report = cli("report", trace, "--chip", chip, "--format", "json").json
    assert "limit_exceeded" in {notice["code"] for notice in report["notices"]}


@pytest.mark.parametrize(
    ("duration_us", "note"), [(0.5, "cached"), (0.05, "exceeded"), (0, "cached")]
)
def test_the_cache_or_a_time_cut_to_microseconds_is_no_wrong_chip(tmp_path, duration_us, note):
    trace = Kineto().operator("aten::fill_", 0, 9, [[250_000]], ["float"])
    trace.kernel("fill", 5, duration_us, at=1).save(tmp_path / "t.json")
    calls = inferprof.open(tmp_path / "t.json", chip=toy_chip(tmp_path)).calls()
    assert picked(calls, "limit_us", "efficiency", "limit_note") == [(1, None, note)]


def test_a_group_is_divided_by_which_of_its_kernels_beat_the_limit(tmp_path):
    trace = Kineto()  # a megabyte takes 1 us from memory
    for at, duration_us in enumerate((0.05, 3, 0.5, 0.75, 5)):
        trace.operator("aten::fill_", 20 * at, 9, [[250_000]], ["float"])
        trace.kernel("fill", 20 * at + 5, duration_us, at=20 * at + 1)
    profile = inferprof.open(trace.save(tmp_path / "t.json"), chip=toy_chip(tmp_path))
    groups = profile.sql("FROM kernel_group_limits ORDER BY min_ns")
    assert picked(groups, "limit_note", "count", "total_ns", "max_ns", "limit_us") == [
        ("exceeded", 1, 50, 50, 1),
        ("cached", 2, 1250, 750, 2),
        (None, 2, 8000, 5000, 2),
    ]


def test_a_groups_parts_hold_the_kernels_that_have_each_note(tmp_path):
    """50 MB take 50 us, and 5 us from a cache that holds them. Whole microseconds may be cut."""
    trace = Kineto()
    for at, duration_us in enumerate((3, 3.999, 4, 4.001, 4.999, 5, 49.999, 50, 50, 50.001)):
        trace.operator("aten::fill_", 100 * at, 9, [[12_500_000]], ["float"])
        trace.kernel("fill", 100 * at + 5, duration_us, at=100 * at + 1)
    chip = toy_chip(tmp_path)
    chip.write_text(chip.read_text().replace("cache_mib = 1", "cache_mib = 100"))
    profile = inferprof.open(trace.save(tmp_path / "t.json"), chip=chip)
    groups = profile.sql("FROM kernel_group_limits ORDER BY min_ns")
    assert picked(groups, "limit_note", "count", "total_ns", "min_ns", "max_ns") == [
        ("exceeded", 4, 15_999, 3000, 4999),
        ("cached", 3, 58_999, 4000, 49_999),
        (None, 3, 150_001, 50_000, 50_001),
    ]


def test_without_a_chip_limits_are_null_and_a_note_says_why(cli, tmp_path):
    run = cli("ops", matmuls(tmp_path / "trace.json", [80]), "--format", "json")
    assert picked(run.json, "total_us", "limit_us", "efficiency") == [(80, None, None)]
    assert "give --chip" in run.err


def test_costs_are_computed_once_a_shape_and_again_only_if_the_chip_changes(tmp_path, monkeypatch):
    asked, costs = [], kernel_costs.costs
    monkeypatch.setattr(
        kernel_costs, "costs", lambda calls, chip: asked.append(len(calls)) or costs(calls, chip)
    )
    trace, chip = matmuls(tmp_path / "trace.json", *[[80]] * 50), toy_chip(tmp_path)

    def limit_us():
        return next(iter(inferprof.open(trace, chip=chip).ops()))["limit_us"]

    assert (limit_us(), limit_us(), asked) == (1000, 1000, [1])
    chip.write_text(CHIP.replace("bf16 = 100", "bf16 = 200"))
    assert (limit_us(), asked) == (500, [1, 1])


def test_paged_attention_takes_its_limit_from_the_step_and_never_from_the_pool(tmp_path):
    trace = Kineto().range(step_name(contexts=[4000, 6000]), 0, 100)
    for layer in (10, 50):
        trace.operator(
            "vllm::paged_attention", layer, 9, [[2, 10, 100], [10**6, 2, 100]], ["half"] * 2
        )
        trace.kernel("paged_attention_kernel", layer, 32, at=layer + 1)
    path, chip = trace.save(tmp_path / "trace.json"), toy_chip(tmp_path)
    assert picked(inferprof.open(path, chip=chip).calls(), "limit_us") == [(None,)] * 2
    calls = inferprof.open(path, chip=chip, model=toy_model(tmp_path)).calls()
    # 10,000 tokens of 800 bytes in each layer.
    assert picked(calls, "limit_us", "efficiency", "bound") == [(8, 0.25, "memory")] * 2


def test_a_draft_model_s_kernels_have_no_share_in_the_model_s_limit(tmp_path):
    trace = Kineto().range("draft", 0, 5)
    trace.kernel("paged_attention_kernel", 10, 4, at=1).kernel("gemm", 20, 50, at=3)
    trace.range(step_name(contexts=[4000, 6000]), 100, 50).range("draft", 200, 9)
    trace.kernel("paged_attention_kernel", 110, 64, at=101).kernel("gemm", 200, 400, at=105)
    trace.kernel("paged_attention_kernel", 600, 8, at=201).kernel("gemm", 610, 100, at=205)
    target = {"chip": toy_chip(tmp_path), "model": toy_model(tmp_path)}
    profile = inferprof.open(trace.save(tmp_path / "t.json"), **target)
    drafted = profile.sql("SELECT limit_us FROM kernel_limits WHERE draft")
    assert {*picked(drafted, "limit_us")} == {(None,)}
    # Two layers read 8 MB each. The matmuls read 2 x 14.4 M + 5 M weights of 2 bytes.
    assert sorted(picked(profile.ops("class"), "class", "limit_us", "limited_us")) == [
        ("attention", 16, 64),
        ("matmul", pytest.approx(67.6), 400),
    ]


def test_groups_of_paged_attention_hold_the_kernels_that_have_each_note(tmp_path):
    """A step's 16 us are shared by its kernels' times. Whole microseconds may have been cut."""
    trace = Kineto()
    for step, durations_us in enumerate([(20.5, 11.5), (6, 7.5), (6, 7), (1.5, 2.5), (0, 15)]):
        trace.range(step_name(contexts=[4000, 6000]), 1000 * step, 100)
        for at, duration_us in zip((10, 50), durations_us, strict=True):
            trace.kernel(
                "paged_attention_kernel", 1000 * step + at, duration_us, at=1000 * step + at
            )
    target = {"chip": toy_chip(tmp_path), "model": toy_model(tmp_path)}
    profile = inferprof.open(trace.save(tmp_path / "t.json"), **target)
    groups = profile.sql("FROM kernel_group_limits ORDER BY limit_note")
    # With 1 MiB of each layer in the cache, a step takes at least 13.9 us.
    assert picked(groups, "limit_note", "count", "total_ns", "limit_us") == [
        ("cached", 4, 34_000, pytest.approx(16 * 6 / 13.5 + 16 + 16)),
        ("exceeded", 3, 11_500, pytest.approx(16 * 7.5 / 13.5 + 16)),
        (None, 3, 32_000, pytest.approx(16)),
    ]


def test_on_ascend_a_matmul_has_a_plan_and_capacities_give_no_limit(cli, tmp_path):
    half = "FLOAT16;FLOAT16"
    kernels = [
        ("MatMulV2", "AI_CORE", 900, "4096,4096;4096,4096", half, "4096,4096", "FLOAT16", 20),
        ("GroupedMatmul", "AI_CORE", 30, "768,2048;16,2048,1536", half, "768,1536", "FLOAT16", 20),
        ("Add", "AI_VECTOR_CORE", 9, "1000;1000", half, "1000", "FLOAT16", 40),
    ]
    rows = [(kind, kind, unit, 1000 * at, *rest) for at, (kind, unit, *rest) in enumerate(kernels)]
    run = cli("ops", write_table(tmp_path / "k.csv", rows, more=ARGUMENTS), "--format", "json")
    matmul, grouped, add = run.json
    # The fastest part with 20 cube cores, each doing 8,192 operations a cycle at 1.8 GHz.
    assert matmul["limit_us"] == pytest.approx(2 * 4096**3 / (20 * 8192 * 1800))
    assert "20 cores" in matmul["plan"]
    assert (grouped["limit_us"], add["bound"], add["plan"]) == (None, "memory", None)
    assert "is a guess" in run.err


def test_a_cpu_trace_counts_nested_operators_once_and_has_no_chip_unasked(cli, tmp_path):
    trace = Kineto().operator("aten::linear", 0, 101, SQUARES, ["half"] * 2)
    path = trace.operator("aten::mm", 0.5, 100, SQUARES, ["half"] * 2).save(tmp_path / "t.json")
    chip = tmp_path / "cpu.toml"
    chip.write_text(CHIP.replace('"gpu"', '"cpu"'))
    found = picked(inferprof.open(path, chip=chip).ops(), "type", "limit_us")
    assert found == [("aten::mm", 20), ("aten::linear", None)]
    run = cli("ops", path, "--format", "json")
    assert picked(run.json, "limit_us") == [(None,)] * 2
    assert "--chip host" in run.err


def test_a_nameless_gpu_is_recognised_and_called_a_guess(cli, tmp_path):
    gpu = {"id": 0, "name": "", "numSms": 304, "computeMajor": 9, "computeMinor": 4}
    gpu["totalGlobalMem"] = 206_141_652_992
    run = cli(
        "ranks", matmuls(tmp_path / "t.json", [80], deviceProperties=[gpu]), "--format", "json"
    )
    assert picked(run.json, "chip") == [("mi300x",)]
    assert "mi300x is a guess" in run.err


def test_an_old_ascend_table_without_matmuls_still_shows_its_cores(cli, tmp_path):
    path = tmp_path / "kernel_details.csv"
    path.write_text(
        "Name,Type,Accelerator Core,Start Time(us),Duration(us),Block Dim\n"
        "add,Add,AI_CORE,1,5,48\n"
        "attend,FlashAttentionScore,MIX_AIC,10,5,24\n"
    )
    assert "ascend-910b1 is a guess" in cli("ranks", path).err


def test_a_baseline_keeps_a_chip_that_it_names_and_otherwise_takes_the_users(cli, tmp_path):
    bare = matmuls(tmp_path / "bare.json", [80])
    named = matmuls(tmp_path / "named.json", [90], deviceProperties=[H100])

    def limits_us(new, old):
        run = cli("ops", new, "--baseline", old, "--chip", toy_chip(tmp_path), "--format", "json")
        return run.json[0]["limit_us"], run.json[0]["baseline_limit_us"]

    assert limits_us(bare, named) == pytest.approx((20, 2e3 / 989), rel=1e-3)
    assert limits_us(named, bare) == limits_us(named, named) == (20, 20)


def test_overruling_a_named_chip_is_said_and_an_unknown_one_refused(cli, tmp_path):
    trace = matmuls(tmp_path / "trace.json", [80], deviceProperties=[H100])
    assert "for b200, but the run was on h100" in cli("ops", trace, "--chip", "b200").err
    assert cli("ops", trace, "--chip", "h100").err == ""
    refused = cli("ops", trace, "--chip", "z9000")
    assert (refused.status, refused.out) == (2, "")


@pytest.mark.parametrize("name", ["hf-qwen0.5b-h100", "sglang-mi300x-prefill"])
def test_matmuls_have_the_flops_and_bytes_that_tracelens_gives(shared_data, name):
    folder = shared_data / "gpu" / name
    calls = inferprof.open(folder).calls(filters=["class==matmul"])
    found = [(row["flops"] / 1e9, row["moved_bytes"] / 2**20) for row in calls if row["flops"]]
    with (folder / "reference" / "GEMM.csv").open() as file:
        expected = [
            (float(row["GFLOPS_first"]), float(row["Data Moved (MB)_first"]))
            for row in csv.DictReader(file)
        ]
    assert expected
    # TraceLens also counts a bias.
    assert all(pytest.approx(each, rel=1e-3) in found for each in expected)
