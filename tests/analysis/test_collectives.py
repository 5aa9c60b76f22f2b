"""Collectives, and the findings on parallel deployments. Times are microseconds."""

import json

import pytest
from support.findings import found
from support.kineto import Kineto, picked
from support.limits import H100, step_name, toy_model

import inferprof

ALL_REDUCE, SEND = "ncclDevKernel_AllReduce", "ncclDevKernel_SendRecv"
TIMES = ("count", "total_us", "transfer_us", "wait_us", "exposed_us")


def write_rank(path, rank, kernels, name="step[DECODE bs=64]", world_size=2, **message):
    """One step of kernels in a row."""
    info = {"rank": rank, "world_size": world_size}
    trace, now = Kineto(distributedInfo=info, deviceProperties=[H100]).range(name, 0, 9), 10
    for kernel, length in kernels:
        trace.kernel(kernel, now, length, at=1, **(message if "nccl" in kernel else {}))
        now += length
    trace.save(path)
    return trace


def test_replicas_are_paired_apart_and_a_slow_link_is_found(cli, tmp_path):
    message = {"In msg nelems": 4_500_000, "dtype": "BFloat16"}
    for server, transfer_us in (("a", 900), ("b", 600)):
        for rank, gemm_us in enumerate((100, 120)):
            kernels = [("gemm", gemm_us), (ALL_REDUCE, transfer_us + 120 - gemm_us)]
            path = tmp_path / server / f"rank{rank}.json"
            trace = write_rank(path, rank, kernels, **message)
            trace.kernel("beside", 200, 50, at=2, stream=9).save(path)
    (row,) = cli("collectives", tmp_path, "--format", "json").json
    assert picked([row], "operation", "group_size", "bytes") == [("all_reduce", 2, 9_000_000)]
    assert picked([row], *TIMES) == [(4, 3040, 3000, 40, 2840)]
    # Between two ranks each sends the whole buffer, and an H100's link carries 450 GB/s.
    assert (row["bus_gb_per_s"], row["limit_us"]) == pytest.approx((12, 4 * 20))
    assert found(tmp_path)["slow_link"]["evidence"]["transfer_us"] == 750
    assert "slow_link" not in found(tmp_path / "a" / "rank0.json")


def test_the_model_sizes_what_a_graph_replays_and_one_rank_shows_no_waiting(tmp_path):
    write_rank(tmp_path / "t.json", 0, [("gemm", 10), (ALL_REDUCE, 8)] * 5)
    (row,) = inferprof.open(tmp_path / "t.json", model=toy_model(tmp_path), tp=2).collectives()
    assert (row["bytes"], row["bytes_from"]) == (64 * 1000 * 2, "model")
    assert picked([row], *TIMES) == [(5, 40, None, None, 40)]


def test_a_given_layout_decides_which_ranks_share_a_call(tmp_path):
    # The transfer of ranks 0 and 1 takes 30, and the first waits for 20. Rank 2 has another.
    for rank, length_us in enumerate((50, 30, 10)):
        kernels = [("gemm", 200 - length_us), (ALL_REDUCE, length_us)]
        write_rank(tmp_path / f"rank{rank}.json", rank, kernels, "ProfilerStep#1", world_size=4)
    for layout, expected in (({"tp": 2, "dp": 2}, (None, 60, 20)), ({"tp": 4}, (4, 30, 60))):
        rows = inferprof.open(tmp_path, **layout).collectives()
        assert picked(rows, "group_size", "transfer_us", "wait_us") == [expected]


def test_groups_that_began_to_record_in_different_steps_are_matched(tmp_path):
    experts_us = [100, 700, 200, 900, 300, 500]
    for rank, first in ((0, 0), (1, 2)):
        trace = Kineto(distributedInfo={"rank": rank, "world_size": 2})
        for step in range(first, len(experts_us)):
            now, own_us = 1000 + sum(experts_us[:step]) + 100 * step, experts_us[step] + 10 * rank
            launch = trace.range("step[DECODE bs=8]", now - 60, 9).launch(now - 59)
            trace.kernel("EpDispatchIntraNodeKernel", now, 20, by=launch)
            trace.kernel("fused_moe_kernel", now + 20, own_us, by=launch)
            trace.kernel("EpCombineIntraNodeKernel", now + 20 + own_us, 80 - 10 * rank, by=launch)
        trace.save(tmp_path / f"rank{rank}.json")
    profile = inferprof.open(tmp_path)
    assert picked(profile.sql("FROM step_shifts"), "rank", "shift") == [(1, 2)]
    assert picked(profile.collectives(), "paired", "wait_us") == [(8, 40), (8, 0)]
    assert "steps_shifted" in [each["code"] for each in profile.limit_notices("collectives")]
    # Rank 0's last step waits for the experts of rank 1's fourth.
    path = picked(profile.critical_path(rank=0, step=5), "rank", "name", "total_us")
    assert path[0] == (1, "fused_moe_kernel", 510)
    assert "uneven_experts" not in [each["id"] for each in profile.findings()]


def test_a_pipeline_is_told_of_its_bubble_and_not_of_tensor_parallelism(tmp_path):
    stages = [[("gemm", 400), (SEND, 10), (SEND, 600)], [(SEND, 410), ("gemm", 590), (SEND, 10)]]
    for stage, kernels in enumerate(stages):
        write_rank(tmp_path / f"1.5-TP-0-PP-{stage}.trace.json", stage, kernels)
    assert picked(inferprof.open(tmp_path).collectives(), *TIMES) == [(4, 1030, 40, 990, 1030)]
    findings = found(tmp_path)
    assert list(findings) == ["pipeline_bubble"]
    # Each of the two transfers takes 10.
    assert findings["pipeline_bubble"]["saving_us"] == (590 + 400) / 2
    assert findings["pipeline_bubble"]["checked_against"].startswith("SGLang")


def write_pipeline(folder, link_us, period_us, late_us=0):
    """Ten steps, in which each of two stages computes for 4,000. The first idles until its next."""
    message = {"In msg nelems": 450_000, "dtype": "BFloat16"}
    for stage in (0, 1):
        trace = Kineto(distributedInfo={"rank": stage, "world_size": 2}, deviceProperties=[H100])
        for step in range(10):
            now = 100 + step * period_us + stage * late_us
            launch = trace.range("step[DECODE bs=64]", now - 20, 15).launch(now - 19)
            sent = now + 4000 + link_us
            sending_us = period_us - 4000 if stage else link_us
            trace.kernel("gemm", sent if stage else now, 4000, by=launch)
            trace.kernel(SEND, sent - sending_us, sending_us, by=launch, **message)
        trace.save(folder / f"1.5-TP-0-PP-{stage}.trace.json")


@pytest.mark.parametrize("link_us", [10, 3000])
def test_with_one_batch_each_stage_waits_out_the_other_and_a_link_is_no_bubble(tmp_path, link_us):
    write_pipeline(tmp_path, link_us, period_us=8000 + link_us)
    findings = found(tmp_path)
    # The first stage's recording ends before its tenth wait.
    assert findings["pipeline_bubble"]["saving_us"] == (9 + 10) * 4000 / 2
    assert "idle" not in findings["pipeline_bubble"]["detail"]
    assert "waits for the host" not in inferprof.open(tmp_path).report()["verdict"][0]["summary"]
    if link_us == 10:
        assert "slow_link" not in findings
    else:
        assert findings["slow_link"]["evidence"]["transfer_us"] == 10 * 3000


def test_a_bubble_says_what_clocks_that_disagree_hide(tmp_path):
    write_pipeline(tmp_path, 10, period_us=8010, late_us=2000)
    detail = found(tmp_path)["pipeline_bubble"]["detail"]
    assert "a slow link would look the same" in detail and "may be bubble too" in detail


@pytest.mark.parametrize(
    ("attention_us", "experts_us", "expected"),
    [(100, 500, "uneven_experts"), (500, 100, "uneven_data_parallel")],
)
def test_uneven_ranks(tmp_path, attention_us, experts_us, expected):
    dispatch, combine = "EpDispatchIntraNodeKernel", "EpCombineIntraNodeKernel"
    for rank, (own_us, routed_us) in enumerate([(100, 100), (attention_us, experts_us)]):
        kernels = [
            *(("flash_fwd", own_us), (dispatch, 10 + attention_us - own_us)),
            *(("fused_moe_kernel", routed_us), (combine, 10 + experts_us - routed_us)),
        ]
        write_rank(tmp_path / f"rank{rank}.json", rank, kernels, step_name(contexts=[own_us] * 64))
    profile = inferprof.open(tmp_path)
    assert picked(profile.sql("FROM rank_layouts"), "tp", "dp", "ep") == [(1, 2, 2)] * 2
    assert sum(row["wait_us"] for row in profile.collectives()) == 400
    uneven = {name: each for name, each in found(tmp_path).items() if "uneven" in name}
    assert list(uneven) == [expected]
    assert picked([uneven[expected]["evidence"]], "rank", "excess_us") == [(1, 200)]


def test_sglangs_idle_steps_are_dummy_batches(tmp_path):
    write_rank(tmp_path / "t.json", 1, [("gemm", 100)], "step[IDLE bs=0]", world_size=4)
    profile = inferprof.open(tmp_path)
    assert picked(profile.sql("FROM rank_layouts"), "tp", "dp") == [(1, 4)]
    assert [each["id"] for each in profile.findings()] == ["uneven_data_parallel"]


def test_ascends_own_totals_and_sizes_and_what_an_export_keeps(tmp_path):
    run = tmp_path / "run"
    first, second = (run / f"rank_{rank}_ascend_pt" / "ASCEND_PROFILER_OUTPUT" for rank in (0, 1))
    for folder in (first, second):
        folder.mkdir(parents=True)
    name = "hcom_batchSendRecv__128_1_1"
    (first / "kernel_details.csv").write_text(
        "Device_id,Name,Type,Accelerator Core,Start Time(us),Duration(us)\n"
        f"0,mm,MatMul,AI_CORE,1000,10\n0,{name},hcom_batchSendRecv_,COMMUNICATION,1010,400\n"
    )
    links = {link: {"Transit Size(MB)": 8.0} for link in ("HCCS", "SDMA")}
    calls = {f"{name}@77": {"Communication Bandwidth Info": links}}
    (first / "communication.json").write_text(json.dumps({"step1": {"p2p": calls}}))
    (second / "step_trace_time.csv").write_text(
        "Device_id,Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free\n"
        "1,1,100,30,10,40,20\n1,2,200,30,10,40,20\n"
    )
    inferprof.open(run).export(tmp_path / "export.json")
    for profile in map(inferprof.open, (run, tmp_path / "export.json")):
        assert picked(profile.collectives(), "bytes", "bus_gb_per_s") == [(8_000_000, 20)]
        columns = ("kernels", "span_us", "busy_us", "communication_us", "exposed_copy_us")
        assert picked(profile.ranks(), *columns) == [
            (2, 410, 410, 400, 0),
            (None, 400, 360, 80, None),
        ]


def test_broadcasts_get_no_advice_on_tensor_parallelism(shared_data):
    first, *_ = inferprof.open(shared_data / "ascend/csv-2023-batchmatmul").findings()
    assert first["id"] == "exposed_communication"
    assert "stream of their own" in first["action"]


def test_a_real_pipeline(shared_data):
    profile = inferprof.open(shared_data / "ascend/qwen3-train-4rank")
    findings = profile.findings()
    assert findings[0]["id"] == "pipeline_bubble"
    assert findings[0]["saving_us"] == pytest.approx(235_000, rel=0.02)
    assert not any("tensor-parallel" in each["action"] for each in findings)
    # The first and the last stage sum the gradient of Qwen3-0.6B's embedding, in fp32.
    assert ("all_reduce", 151_936 * 1024 * 4) in picked(profile.collectives(), "operation", "bytes")


@pytest.mark.parametrize(
    ("world_size", "words"), [(2, "Most of it is waiting"), (4, "Record all ranks")]
)
def test_waiting_is_only_known_where_all_ranks_are_recorded(cli, tmp_path, world_size, words):
    for rank, (first, second) in enumerate(((100, 900), (900, 100))):
        kernels = [("gemm", first), (ALL_REDUCE, 910 - first), ("gemm", second)]
        kernels.append((ALL_REDUCE, 910 - second))
        write_rank(tmp_path / f"{rank}.json", rank, kernels, world_size=world_size)
    finding = found(tmp_path)["exposed_communication"]
    assert finding["evidence"]["waiting_us"] == 800 and words in finding["action"]
    assert ("partly recorded" in cli("collectives", tmp_path).err) == (world_size > 2)


@pytest.mark.parametrize("form", ["csv", "db"])
def test_two_real_ranks_of_eight(shared_data, form):
    """communication_matrix.json lists links to the ranks 0 to 7, and the timeline each count."""
    profile = inferprof.open(shared_data / f"ascend/{form}-level1-2rank")
    assert profile.report()["layout"]["tp"] == 8
    assert "ranks that are not recorded" in profile.findings()[0]["detail"]
    assert (2_469_696 * 4, 2) in picked(profile.collectives(), "bytes", "count")
    hosts = [row["name"] for row in profile.critical_path() if row["kind"] == "host"]
    assert hosts[0] == "DistributedDataParallel.forward"


def test_ranks_with_only_the_vendors_totals_are_not_called_free_of_causes(shared_data, cli):
    run = cli("report", shared_data / "ascend/qwen3-train-4rank/rank_1_ascend_pt")
    assert "this capture has only totals" in " ".join(run.out.split())
