import pytest
from support.ascend import write_database
from support.kineto import codes, picked

import inferprof
from inferprof.errors import InputError

ACTIVITY = "CUPTI_ACTIVITY_KIND_"
TENSORRT_LLM_STEP = "[Executor] _forward_step 9: 0 ctx reqs, 0 ctx tokens, 2 gen reqs"


def export(path):
    """Two processes whose correlation ids collide."""
    kernels, calls, ranges = [], [], []
    for device, operator in enumerate(("aten::mm", "aten::add")):
        process = (1 << 48) + ((100 - device) << 24)
        thread = {"globalTid": process + 5}
        placed = {"deviceId": device, "streamId": 7, "correlationId": 1, "globalPid": process}
        kernels.append({"start": 900, "end": 950 + device, **placed, "demangledName": ("k",)})
        launch = {"correlationId": 1, "nameId": ("cudaLaunchKernel_v7000",)}
        calls.append({"start": 20, "end": 30, **thread, **launch})
        for start, end, text in (
            (10, 40, f"{operator}, op_id = 4, sizes = [[2, 3], [3, 4]], input_op_ids = [(0,0)]"),
            (0, 50, ("step[DECODE bs=2]", TENSORRT_LLM_STEP)[device]),
        ):
            ranges.append({"start": start, "end": end, **thread, "text": text, "eventType": 59})
    gpus = [{"id": device, "name": "NVIDIA H100 80GB HBM3"} for device in (0, 1)]
    tables = {f"{ACTIVITY}KERNEL": kernels, f"{ACTIVITY}RUNTIME": calls, "NVTX_EVENTS": ranges}
    return write_database(path, tables | {"TARGET_INFO_GPU": gpus})


def test_each_process_is_a_rank_with_its_own_launches_operators_and_steps(tmp_path):
    profile = inferprof.open(export(tmp_path / "report"))
    assert picked(
        profile.calls(sort="rank"), "rank", "step", "type", "input_shapes", "duration_us"
    ) == [
        (0, 0, "aten::mm", "2,3;3,4", 0.05),
        (1, 0, "aten::add", "2,3;3,4", 0.051),
    ]
    assert picked(profile.steps(), "phase", "decode_tokens") == [("decode", 2)] * 2
    assert picked(profile.ranks(), "device", "chip")[1] == (1, "NVIDIA H100 80GB HBM3")


def test_a_raw_report_names_the_export_step(cli, tmp_path):
    (tmp_path / "run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")
    run = cli("report", tmp_path)
    assert run.status == 2
    assert "nsys export --type sqlite" in run.err


def test_kernels_need_no_process_and_one_without_an_end_is_counted_as_lost(tmp_path):
    kernels = [{"start": 5, "end": end, "shortName": ("k",)} for end in (2005, None)]
    tables = {f"{ACTIVITY}KERNEL": kernels, "NVTX_EVENTS": [{"start": None}]}
    profile = inferprof.open(write_database(tmp_path / "report", tables))
    assert picked(profile.ops(), "type", "total_us") == [("k", 2)]
    assert codes(profile)["events_lost"] == 1


def one_launch(path, kernel="k", **ends):
    """In a step and an operator, during a session that has a date."""
    ends = {"step": 50, "operator": 40, "call": 30} | ends
    thread, launch = {"globalTid": 5}, {"correlationId": 1, "nameId": ("cudaLaunchKernel",)}
    ran = {"start": 900, "end": 950, "correlationId": 1, "shortName": (kernel,)}
    texts = {"step": "step[DECODE bs=2]", "operator": "aten::mm, op_id = 4"}
    tables = {
        f"{ACTIVITY}KERNEL": [ran],
        f"{ACTIVITY}RUNTIME": [{"start": 20, "end": ends["call"], **thread, **launch}],
        "NVTX_EVENTS": [
            {"start": 10, "end": ends[kind], **thread, "text": text, "eventType": 59}
            for kind, text in texts.items()
        ],
        "TARGET_INFO_SESSION_START_TIME": [{"utcEpochNs": 17 * 10**17}],
    }
    return write_database(path, tables)


@pytest.mark.parametrize("span", ["step", "operator", "call"])
def test_a_span_whose_end_overflows_is_refused(tmp_path, span):
    with pytest.raises(InputError, match=r"report has values .* a time overflows"):
        inferprof.open(one_launch(tmp_path / "report", **{span: 2**63 - 1}))


def test_a_collective_has_its_operator_and_its_step(tmp_path):
    profile = inferprof.open(one_launch(tmp_path / "report", "ncclDevKernel_AllReduce"))
    found = picked(profile.sql("FROM kernels"), "operation", "operator", "step", "duration_ns")
    assert found == [("all_reduce", "aten::mm", 0, 50)]
