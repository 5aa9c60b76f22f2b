import json

from support.ascend import EPOCH_US, epoch, write_table
from support.kineto import codes, picked

import inferprof

MATMUL = "aclnnMm_MatMulCommon_MatMulV2"


def timeline(path):
    def event(pid, name, start, duration, **more):
        return {"name": name, "pid": pid, "tid": 2, "ts": epoch(start), "dur": duration, **more}

    events = [
        event(1, "step[DECODE bs=3]", 0, 10, cat="cpu_op"),
        event(2, MATMUL, 100.001, 5.25, args={"Task Type": "AI_CORE", "connection_id": 2**64 - 1}),
        event(2, "EVENT_WAIT", 100, 90, args={"Task Type": "EVENT_WAIT_SQE"}),
        event(3, "hcom_allReduce__1_0_1", 110, 4, args={"count": 8}),
        event(3, "Reduce_Inline", 110, 4, args={}),
        event(4, "Computing", 100.001, 5.25),
    ]
    events = [{"ph": "X", **each} for each in events]
    arrow = {"ph": "s", "cat": "async_npu", "pid": 1, "tid": 2, "ts": epoch(5)}
    events.append(arrow | {"id": EPOCH_US * 1000 + 100_001})
    for pid, name in enumerate(("Python", "Ascend Hardware", "HCCL", "Overlap Analysis"), start=1):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
    events.append({"ph": "M", "name": "process_labels", "pid": 2, "args": {"labels": "NPU 6"}})
    path.write_text(json.dumps(events))
    return path


def test_a_timeline_whose_array_never_closes_was_cut(tmp_path):
    path = timeline(tmp_path / "trace_view.json")
    assert "file_cut" not in codes(inferprof.open(path))
    path.write_text(path.read_text().removesuffix("]"))
    assert codes(inferprof.open(path))["file_cut"] == 1


def test_alone_it_gives_each_kernel_and_collective_once(tmp_path):
    profile = inferprof.open(timeline(tmp_path / "renamed.json"))
    assert picked(profile.calls(kind="all"), "type", "kind", "duration_us", "step") == [
        ("MatMulV2", "compute", 5.25, 0),
        ("hcom_allReduce_", "communication", 4, None),
    ]
    assert picked(profile.ranks(), "device", "kernels") == [(6, 2)]


def test_beside_a_table_it_adds_the_host_side_and_no_kernels(tmp_path):
    timeline(tmp_path / "trace_view.json")
    write_table(tmp_path / "kernel_details.csv", [(MATMUL, "MatMulV2", "AI_CORE", 100.001, 5.25)])
    steps = inferprof.open(tmp_path).steps()
    assert picked(steps, "phase", "requests", "kernels", "host_us") == [("decode", 3, 1, 10)]


def test_the_iterations_of_2023_are_one_rank_numbered_by_its_info(tmp_path):
    folder = tmp_path / "PROF_000001_2_A/device_3/timeline"
    folder.mkdir(parents=True)
    (folder.parent / "info.json.3").write_text('{"rank_id": 11}')
    for iteration in (1, 2):
        kernel = {"ph": "X", "name": "Add", "ts": 100 * iteration, "dur": 5, "pid": 1}
        events = [kernel | {"args": {"Task Type": "AI_CORE"}}]
        (folder / f"msprof_3_1_{iteration}.json").write_text(json.dumps(events))
    assert picked(inferprof.open(tmp_path).ranks(), "rank", "kernels", "span_us") == [(11, 2, 105)]


def test_a_kernel_without_a_duration_is_counted_as_lost(tmp_path):
    path = timeline(tmp_path / "trace_view.json")
    path.write_text(path.read_text().replace("5.25", "null"))
    assert codes(inferprof.open(path))["events_lost"] == 1
