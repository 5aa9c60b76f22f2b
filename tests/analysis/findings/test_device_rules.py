"""Rules on kernels. Times are microseconds."""

import shlex

import pytest
from support.ascend import write_table
from support.findings import found, savings
from support.kineto import Kineto
from support.limits import step_name, toy_chip, toy_model
from support.runs import decode, prefill, write_steps

import inferprof

DECODE = step_name(contexts=[100] * 16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.json"


def with_gaps(gap, *, ahead, name=DECODE):
    """One step of 11 kernels of 10 us, launched at its start or else just in time."""
    trace = Kineto().range(name, 0, 2000)
    for number in range(11):
        start = 100 + number * (10 + gap)
        trace.kernel("gemm", start, 10, at=2 * number if ahead else start - 1)
    return trace


@pytest.mark.parametrize(
    ("gap", "ahead", "expected"),
    [
        (30, False, {"host_bound": 300}),
        (5, True, {"launch_bound": 50}),
        (1, False, {}),
        (1, True, {}),
        (100, True, {}),
    ],
)
def test_gaps_between_kernels(path, gap, ahead, expected):
    assert savings(with_gaps(gap, ahead=ahead).save(path)) == expected


@pytest.mark.parametrize(
    ("name", "advice"),
    [(DECODE, "--enforce-eager"), ("step[DECODE bs=16]", "--cuda-graph-max-bs")],
)
def test_the_action_suits_the_serving_stack(path, name, advice):
    with_gaps(30, ahead=False, name=name).save(path)
    assert advice in found(path)["host_bound"]["action"]


def test_a_wait_for_requests_is_not_the_hosts_fault(path):
    trace = Kineto()
    for start in (0, 100, 200, 50_000, 50_100, 50_200):
        trace.range(DECODE, start, 99).kernel("gemm", start + 1, 98, at=start)
    assert savings(trace.save(path)) == {}


def test_a_cut_file_gets_a_notice_and_no_finding(path):
    path.write_text(with_gaps(30, ahead=False).text()[:-40])
    report = inferprof.open(path).report()
    assert report["findings"] == []
    assert "findings_withheld" in [notice["code"] for notice in report["notices"]]


@pytest.mark.parametrize(("after", "expected"), [(5, {"decode_stalled": 9020}), (1, {})])
def test_a_prefill_between_decode_steps_of_one_batch(path, after, expected):
    steps = [*[decode({"gemm": 1000})] * 3, prefill({"gemm": 9000}, 900)]
    assert savings(write_steps(path, [*steps, decode({"gemm": 1000}, after)])) == expected


@pytest.mark.parametrize(("batch", "expected"), [(2, {"small_batches": 980}), (16, {})])
def test_a_batch_far_below_what_the_chip_takes(path, batch, expected):
    # The toy chip does 100 FLOPs in the time that it reads a byte.
    write_steps(path, [decode({"gemm": 1000}, batch)])
    assert savings(path, chip=toy_chip(path.parent)) == expected


def with_collectives(folder, late_ranks, ranks=3):
    """Before each all-reduce of 100 us, one rank computes for 400 us more than the others."""
    for rank in range(ranks):
        steps = [
            decode(
                {"gemm": 900 + 400 * (rank == late), "nccl_all_reduce": 500 - 400 * (rank == late)}
            )
            for late in late_ranks
        ]
        write_steps(folder / f"{rank}.json", steps, rank=rank)
    return folder


def test_a_straggler_answers_for_the_waiting_but_not_the_transfer(tmp_path):
    findings = found(with_collectives(tmp_path, [1, 1, 1, 1]))
    assert list(findings) == ["straggler"]
    assert findings["straggler"]["evidence"] == {
        "rank": 1,
        "collectives": 4,
        "came_last": 4,
        "transfer_us": 400,
        "waiting_us": 1600,
    }


def test_ranks_that_take_turns_at_being_late_are_no_stragglers(tmp_path):
    findings = found(with_collectives(tmp_path, [0, 1, 0, 1], ranks=2))
    assert list(findings) == ["exposed_communication"]
    assert findings["exposed_communication"]["evidence"] == {"exposed_us": 1200, "waiting_us": 800}


def test_coming_late_once_makes_no_straggler(tmp_path):
    assert "straggler" not in found(with_collectives(tmp_path, [1, None, None], ranks=2))


@pytest.mark.parametrize(("start", "expected"), [(100, {"exposed_communication": 50}), (20, {})])
def test_only_exposed_communication_counts(path, start, expected):
    trace = Kineto().kernel("gemm", 0, 100).kernel("nccl_all_reduce", start, 50, stream=8)
    assert savings(trace.save(path)) == expected


def test_a_share_is_of_the_mean_rank_as_in_the_ledger(tmp_path):
    for rank, gemm_us in enumerate((100, 500)):
        steps = [decode({"gemm": gemm_us, "nccl_all_reduce": 300})]
        write_steps(tmp_path / f"{rank}.json", steps, rank=rank)
    finding = found(tmp_path)["exposed_communication"]
    # 300 us of a mean step of (400 + 800) / 2.
    assert finding["saving_share"] == pytest.approx(0.5)
    assert "300.00 us, 50% of the time" in finding["detail"]


def test_the_host_bound_finding_accounts_for_all_idle_time(path):
    trace = with_gaps(30, ahead=False).kernel("gemm", 512, 10, at=499.5)
    trace.kernel("gemm", 524, 10, at=499.7)
    detail = found(trace.save(path))["host_bound"]["detail"]
    assert "It idles another 4.00 us" in detail


def one_call(path, operator, kernel, dims, length):
    trace = Kineto().operator(operator, 0, 3, dims, ["c10::BFloat16"] * len(dims))
    return trace.kernel(kernel, 10, length, at=1).save(path)


@pytest.mark.parametrize(
    ("k", "length", "expected"),
    [
        (4000, 2000, {"matmul_plan": 2000 - 320}),
        (4001, 2000, {"matmul_alignment": 2000 - 320.08}),
        (4000, 420, {}),
        (4001, 420, {}),
        (4000, 100, {}),
    ],
)
def test_matmuls_against_their_plan(path, k, length, expected):
    # 2 x 2000 x 2000 x 4000 FLOPs are 320 us at the toy chip's peak.
    one_call(path, "aten::mm", "gemm", [[2000, k], [k, 2000]], length)
    assert savings(path, chip=toy_chip(path.parent)) == expected


@pytest.mark.parametrize(("length", "expected"), [(400, {"slow_operator": 360}), (60, {})])
def test_an_operator_against_its_limit(path, length, expected):
    # Reading and writing 10 M numbers of 2 bytes takes 40 us.
    one_call(path, "aten::silu", "silu", [[10_000_000]], length)
    assert savings(path, chip=toy_chip(path.parent)) == expected


@pytest.mark.parametrize(("length", "expected"), [(300, ["slow_operator"]), (90, [])])
def test_kernels_without_shapes_against_the_models_limit(path, length, expected):
    write_steps(path, [decode({"gemm": length, "attention": 5}, 8)])
    assert list(found(path, chip=toy_chip(path.parent), model=toy_model(path.parent))) == expected


def test_the_evidence_for_slow_experts_shows_their_limit(cli, path):
    write_steps(path, [decode({"gemm": 25, "attention": 5, "fused_moe_kernel": 1500}, 1)])
    model = toy_model(path.parent, model_type="mixtral", num_local_experts=4, num_experts_per_tok=2)
    finding = found(path, chip=toy_chip(path.parent), model=model)["slow_operator"]
    [row] = cli(*shlex.split(finding["command"])[1:], "--format", "json").json
    # In each of 2 layers, 2 experts of 12 M weights are read.
    assert (row["total_us"], row["limit_us"]) == (1500, pytest.approx(96))
    assert "1.50 ms, and the hardware allows 96.00 us" in finding["detail"]


@pytest.mark.parametrize(
    ("kind", "unit", "length", "expected"),
    [
        ("TransData", "AI_VECTOR_CORE", 100, {"conversions": 100}),
        ("Cast", "AI_VECTOR_CORE", 10, {}),
        ("Cast", "AI_CPU", 100, {"ai_cpu": 100}),
        ("Unique", "AI_CPU", 2, {}),
    ],
)
def test_kernels_that_need_not_run(tmp_path, kind, unit, length, expected):
    rows = [("mm", "MatMulV2", "AI_CORE", 0, 900), ("op", kind, unit, 900, length)]
    assert savings(write_table(tmp_path / "kernel_details.csv", rows)) == expected


def test_the_largest_conversion_is_that_of_all_units(tmp_path):
    kinds = [
        ("Cast", "AI_VECTOR_CORE", 150),
        *(("TransData", u, 100) for u in ("AI_CORE", "MIX_AIV")),
    ]
    rows = [("op", kind, unit, 200 * at, length) for at, (kind, unit, length) in enumerate(kinds)]
    finding = found(write_table(tmp_path / "kernel_details.csv", rows))["conversions"]
    assert "TransData, at 200.00 us" in finding["detail"]


def test_overlapping_kernels_save_no_more_than_the_time_there_is(path):
    trace = Kineto().kernel("cast", 0, 100).kernel("cast", 0, 100, stream=8)
    assert savings(trace.save(path)) == {"conversions": 100}


def test_conversions_are_counted_and_timed_on_the_mean_device(tmp_path):
    for rank in (0, 1):
        trace = Kineto().kernel("cast", 0, 100 + 20 * rank).kernel("cast", 200, 50)
        trace.save(tmp_path / f"rank{rank}.json")
    evidence = found(tmp_path)["conversions"]["evidence"]
    assert (evidence["calls"], evidence["total_us"]) == (2, 160)


def test_a_conversion_on_one_of_two_devices_is_half_a_call_and_not_none(tmp_path):
    for rank, name in enumerate(("cast", "gemm")):
        Kineto().kernel(name, 0, 100).save(tmp_path / f"rank{rank}.json")
    evidence = found(tmp_path)["conversions"]["evidence"]
    assert (evidence["calls"], evidence["total_us"]) == (0.5, 50)


def test_a_findings_command_runs_as_printed(cli, tmp_path):
    path = one_call(tmp_path / "it's $(here).json", "aten::silu", "silu", [[10_000_000]], 400)
    (finding,) = cli("report", path, "--chip", toy_chip(tmp_path), "--format", "json").json[
        "findings"
    ]
    assert finding["view"] == {
        "name": "ops",
        "selectors": {"by": "shape", "filter": ["type==aten::silu"]},
    }
    program, *arguments = shlex.split(finding["command"])
    (row,) = cli(*arguments, "--format", "json").json
    assert (program, row["total_us"], row["limit_us"]) == ("inferprof", 400, 40)


@pytest.mark.parametrize(
    ("name", "first"),
    [("vllm-b200-tp8-prefill", ["host_bound"]), ("sglang-mi300x-decode-graph", ["tiny_kernels"])],
)
def test_only_a_device_known_to_be_idle_is_host_bound(shared_data, name, first):
    assert list(found(shared_data / "gpu" / name))[:1] == first


def test_many_tiny_kernels_could_be_half_as_many(path):
    trace = Kineto().kernel("gemm", 0, 800)
    for number in range(100):
        trace.kernel("rms_norm", 800 + 2 * number, 2)
    assert savings(trace.save(path)) == {"tiny_kernels": 100}


def test_copies_count_only_where_no_kernel_hides_them(path):
    trace = Kineto().kernel("gemm", 0, 100)
    trace.kernel("Memcpy HtoD", 60, 240, cat="gpu_memcpy", stream=8, bytes=2_400_000)
    finding = found(trace.save(path))["exposed_copies"]
    assert finding["saving_us"] == 200
    assert "1 copy at 10.0 GB/s" in finding["detail"]
