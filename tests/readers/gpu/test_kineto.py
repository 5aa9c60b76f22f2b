import json

import pytest
from support.kineto import Kineto, codes, picked

import inferprof
from inferprof.errors import InputError
from inferprof.readers import files
from inferprof.readers.chrome import segments, spool

BF16 = "c10::BFloat16"
DECODE_4 = "execute_context_0(0)_generation_4(4)"


@pytest.fixture
def opened(tmp_path):
    return lambda trace: inferprof.open(trace.save(tmp_path / "trace.json"))


def test_a_kernel_takes_the_innermost_operator_on_its_launchs_thread(opened):
    trace = Kineto().operator("aten::linear", 0, 50, [[9]], ["int"])
    trace.operator("aten::t", 1, 2).operator("elsewhere", 9, 5, tid=2)
    trace.operator("aten::addmm", 5, 20, [[8], [4, 2], [2, 8], []], [BF16, BF16, BF16, "Scalar"])
    trace.kernel("gemm", 100, 3, at=10, grid=[2, 3, 1]).kernel("bias", 104, 1, at=30)
    assert picked(opened(trace).calls(), "type", "input_shapes", "input_dtypes", "blocks") == [
        ("aten::addmm", "8;4,2;2,8;", f"{BF16};{BF16};{BF16};Scalar", 6),
        ("aten::linear", "9", "int", None),
    ]


def test_a_list_of_tensors_stays_one_argument(opened):
    trace = Kineto().operator("aten::cat", 0, 9, [[[2, 3], [4, 3]], []], ["TensorList", "Scalar"])
    assert picked(opened(trace.kernel("k", 20, 1, at=1)).calls(), "input_shapes") == [("2,3|4,3;",)]


def test_external_id_is_trusted_only_if_its_operator_holds_the_launch(opened):
    trace = Kineto()
    for number, name, start in ((5, "aten::mm", 0), (6, "aten::add", 100)):
        trace.event("cpu_op", name, start, 10, **{"External id": number})
    trace.kernel("first", 200, 2, by=trace.launch(2, tid=99, **{"External id": 5}))
    trace.kernel("second", 210, 1, by=trace.launch(50, tid=99, **{"External id": 6}))
    assert picked(opened(trace).calls(), "type") == [("aten::mm",), ("second",)]


def test_graph_kernels_are_named_classified_and_in_the_step_of_their_launch(opened):
    trace = Kineto().range(DECODE_4, 0, 10)
    replay = trace.launch(5, "cudaGraphLaunch")
    trace.kernel("void flash::flash_fwd_kernel<128>(Params)", 100, 30, by=replay)
    trace.kernel("nvjet_tst_64x16", 130, 10, by=replay)
    profile = opened(trace)
    assert picked(profile.calls(), "type", "class", "step") == [
        ("flash_fwd_kernel", "attention", 0),
        ("nvjet_tst_64x16", "matmul", 0),
    ]
    messages = [notice["message"] for notice in profile.report()["notices"]]
    assert any("100.0% of kernel time has no shapes" in message for message in messages)


def test_a_host_that_runs_ahead_keeps_its_kernels_and_the_device_sets_the_length(opened):
    trace = Kineto().range(DECODE_4, 0, 26_000).range(DECODE_4, 150_000, 200_000)
    trace.kernel("a", 151_000, 57_000, at=10).kernel("b", 208_000, 100_000, at=25_000)
    trace.kernel("c", 308_000, 1_000, at=160_000)
    assert picked(opened(trace).steps(), "kernels", "duration_us", "host_us") == [
        (2, 157_000, 26_000),
        (1, 1_000, 200_000),
    ]


def test_overlapping_kernels_count_twice_in_sums_and_once_in_busy_time(opened):
    profile = opened(Kineto().kernel("a", 0, 10).kernel("b", 8, 7))
    assert picked(profile.ranks(), "kernels", "kernel_sum_us", "busy_us", "idle_us") == [
        (2, 17, 15, 0)
    ]
    assert picked(profile.ops(), "share") == [(10 / 17,), (7 / 17,)]


@pytest.mark.parametrize("spelling", ["{}", '"{}"'])
def test_epoch_times_are_exact_to_the_nanosecond(tmp_path, spelling):
    text = Kineto().kernel("a", 111, 0.417).kernel("b", 222, 0.003).text()
    for placeholder, time in (("111", "1736408883704643.001"), ("222", "1736408883704643.419")):
        text = text.replace(placeholder, spelling.format(time))
    (tmp_path / "t.json").write_text(text)
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "span_us", "busy_us", "idle_us") == [(0.421, 0.42, 0.001)]
    first = profile.sql("SELECT min(start_ns) AS t FROM kernels")
    assert picked(first, "t") == [(1736408883704643001,)]


def test_the_base_time_and_the_rank_may_follow_the_events(tmp_path):
    events = Kineto().kernel("a", 7764763344962.737, 1).events
    after = {"distributedInfo": {"rank": 3}, "baseTimeNanoseconds": 10**18}
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": events, **after}))
    found = inferprof.open(tmp_path).sql("SELECT rank, start_ns FROM kernels")
    assert picked(found, "rank", "start_ns") == [(3, 10**18 + 7764763344962737)]


def test_communication_is_more_than_nccl_and_less_than_every_reduce(opened):
    names = {
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)": True,
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 4>(int)": True,
        "void rcclGenericKernel<2, false>(int)": True,
        "triton_poi_fused_add_all_reduce_0": False,
        "void at::native::reduce_kernel<512, 1>(int)": False,
    }
    trace = Kineto()
    for place, name in enumerate(names):
        trace.kernel(name, place, 1)
    kinds = picked(opened(trace).calls(kind="all"), "name", "kind")
    assert {name: kind == "communication" for name, kind in kinds} == names


def test_communication_under_compute_is_not_exposed_and_copies_are_busy_time(opened):
    trace = Kineto().kernel("gemm", 0, 10).kernel("ncclDevKernel_AllReduce", 6, 10, stream=9)
    trace.kernel("Memcpy HtoD", 20, 2, cat="gpu_memcpy").kernel("__amd_rocclr_copyBuffer", 22, 3)
    columns = ("kernels", "span_us", "busy_us", "compute_us", "communication_us")
    rows = picked(opened(trace).ranks(), *columns, "exposed_communication_us", "idle_us")
    assert rows == [(2, 25, 21, 10, 10, 6, 4)]


def test_a_range_redrawn_on_the_device_is_not_device_time_or_a_step(opened):
    trace = Kineto().kernel("a", 10, 5).event("gpu_user_annotation", DECODE_4, 0, 100, 0, 7)
    profile = opened(trace)
    assert picked(profile.ranks(), "kernels", "span_us", "busy_us") == [(1, 5, 5)]
    assert list(profile.steps()) == []
    assert "no_steps" in codes(profile)


def test_two_ranges_around_one_step_are_one_step(opened):
    trace = Kineto().range("ProfilerStep#9", 0, 500).range("step[DECODE bs=4]", 20, 10)
    trace.range("execute_4_context_0(sq0sk0sqsq0sqsk0)_generation_4(sq4sk90sqsq4sqsk90)", 10, 30)
    profile = opened(trace.kernel("a", 50, 1, at=12).kernel("b", 51, 1, at=22))
    assert picked(profile.steps(), "step", "phase", "kernels", "host_us") == [(0, "decode", 2, 30)]
    assert picked(profile.sql("FROM steps"), "decode_kv_tokens") == [(90,)]


def test_a_mixed_step_keeps_both_token_counts(opened):
    trace = Kineto().range("execute_context_1(100)_generation_3(3)", 0, 9).kernel("a", 9, 1, at=1)
    columns = ("phase", "inferred", "requests", "prefill_tokens", "decode_tokens")
    assert picked(opened(trace).steps(), *columns) == [("mixed", False, 4, 100, 3)]


def test_vllms_sampling_joins_the_step_before_it_but_other_strays_do_not(opened):
    trace = Kineto().range(DECODE_4, 0, 10).range(DECODE_4, 100, 10)
    trace.kernel("a", 5, 1, at=1).kernel("softmax", 25, 1, at=20).kernel("argmax", 35, 1, at=30)
    trace.kernel("a", 105, 1, at=101).kernel("stray", 125, 1, at=120)
    assert picked(opened(trace).calls(sort="start_us"), "step") == [(0,), (0,), (0,), (1,), (None,)]


def test_vllms_worker_frame_marks_steps_where_no_range_does(opened):
    trace = Kineto().range("ProfilerStep#1", 0, 100)
    for start in (10, 50):
        frame = "vllm/v1/worker/gpu_worker.py(273): execute_model"
        trace.event("python_function", frame, start, 20).kernel("a", start + 5, 1, at=start + 1)
    assert picked(opened(trace).steps(), "step", "kernels") == [(0, 1), (1, 1)]


def test_work_that_another_stream_starts_early_does_not_shorten_the_running_step(opened):
    trace = Kineto().range(DECODE_4, 0, 10).range(DECODE_4, 10, 10).kernel("a", 20, 100, at=1)
    trace.kernel("Memcpy", 30, 1, at=11, stream=9, cat="gpu_memcpy").kernel("a", 120, 50, at=12)
    assert picked(opened(trace).steps(), "duration_us", "idle_us") == [(100, 0), (50, 0)]


def test_a_step_cut_from_a_longer_trace_claims_no_idle_time(opened, cli, tmp_path):
    trace = Kineto().range(DECODE_4, 0, 465_000).kernel("a", 10, 5, at=1)
    trace.event("cuda_runtime", "hipMemcpyWithStream", 20, 463_000, correlation=900)
    profile = opened(trace.kernel("b", 463_100, 9_000, at=463_050))
    assert picked(profile.ranks(), "busy_us", "idle_us") == [(9_005, None)]
    assert picked(profile.steps(), "idle_us") == [(None,)]
    run = cli("report", tmp_path)
    assert "463.00 ms" in run.err
    assert "\n  idle" not in run.out


def test_a_wait_that_recorded_kernels_explain_raises_no_warning(opened):
    trace = Kineto().kernel("a", 10, 50_000, at=1).kernel("b", 60_000, 10, at=59_000)
    profile = opened(trace.event("cuda_runtime", "cudaStreamSynchronize", 20, 50_000))
    assert picked(profile.ranks(), "idle_us") == [(9_990,)]
    assert "cut_from_longer_trace" not in codes(profile)


def test_graph_launches_without_kernels_leave_only_their_own_steps_unknown(opened):
    trace = Kineto()
    for start in (0, 1000, 2000):
        trace.range(DECODE_4, start, 100).kernel("prepare", start + 20, 10, at=start + 10)
        replay = trace.launch(start + 50, "hipGraphLaunch")
        if start != 1000:
            trace.kernel("model", start + 60, 800, by=replay)
    profile = opened(trace)
    assert codes(profile)["kernels_missing"] == 1
    assert picked(profile.steps(), "busy_us", "idle_us") == [(810, 190), (10, None), (810, 30)]
    assert picked(profile.ranks(), "idle_us") == [(None,)]


def test_a_replay_recorded_in_part_is_noticed(opened):
    trace = Kineto()
    for start, kernels in ((0, 10), (1000, 3), (2000, 10)):
        replay = trace.range(DECODE_4, start, 100).launch(start + 1, "cudaGraphLaunch")
        for place in range(kernels):
            trace.kernel("k", start + 10 + 90 * place, 90, by=replay)
    profile = opened(trace)
    assert codes(profile)["replays_partial"] == 1
    assert picked(profile.steps(), "idle_us") == [(100,), (None,), (0,)]


def graph_capture(*sizes, named=True):
    trace = Kineto()
    for place, size in enumerate(sizes):
        start = place * 100
        trace.range(f"capture_{size}_FULL", start, 90).launch(start + 1, "hipStreamBeginCapture")
        trace.operator("aten::mm", start + 10, 10, [[size, 8], [8, 16]], [BF16, BF16])
        for offset, name in ((11, "gemm"), (13, "splitk"), (30, "bare")):
            trace.launch(start + offset, "hipLaunchKernel", **({"kernel": name} if named else {}))
        trace.launch(start + 80, "hipStreamEndCapture")
    return trace


@pytest.mark.parametrize(
    ("capture", "names", "shapes"),
    [
        (graph_capture(2, 8, 16), ("gemm", "splitk", "bare"), "8,8;8,16"),
        (graph_capture(4, named=False), ("gemm", "splitk", "bare"), "4,8;8,16"),
        (graph_capture(256), ("gemm", "splitk", "bare"), None),
        (graph_capture(4), ("gemm", "another", "bare"), None),
    ],
    ids=["padded to the next size", "no names to check", "no size fits", "other kernels"],
)
def test_replays_take_shapes_from_a_capture_trace_beside_them(tmp_path, capture, names, shapes):
    capture.save(tmp_path / "graphs.json.gz")
    trace = Kineto().range(DECODE_4, 5000, 10)
    replay = trace.launch(5001, "hipGraphLaunch")
    for place, name in enumerate(names):
        trace.kernel(name, 5010 + place, 1, by=replay)
    path = trace.save(tmp_path / "run.json")
    for profile in (inferprof.open(path), inferprof.open(tmp_path)):
        found = picked(profile.calls(sort="start_us"), "input_shapes")
        assert found == [(shapes,), (shapes,), (None,)]
        assert picked(profile.ranks(), "kernels") == [(3,)]
    calls = profile.sql("SELECT count(DISTINCT call) AS n FROM kernels")
    assert picked(calls, "n") == [(1 if shapes else 0,)]


def test_the_spellings_of_2021(opened):
    trace = Kineto().event("Operator", "ProfilerStep#5", 0, 50, tid="55")
    trace.event("Operator", "aten::mm", 1, 9, tid="55", **{"Input dims": [[2, 2], [2, 2]]})
    trace.event("Runtime", "cudaLaunchKernel", 2, 1, tid="55", correlation=3)
    trace.event("Kernel", "sgemm", 9, 4, 0, "stream 7", correlation=3)
    rows = picked(opened(trace).calls(), "step", "type", "input_shapes", "stream")
    assert rows == [(5, "aten::mm", "2,2;2,2", 7)]


def test_a_cpu_trace_gives_self_times_that_cover_their_operators_exactly(opened):
    trace = Kineto().operator("aten::linear", 0, 100).operator("aten::t", 5, 10)
    trace.operator("aten::addmm", 20, 70).operator("aten::copy_", 25, 15)
    profile = opened(trace.operator("aten::silu", 150, 50))
    assert picked(profile.ops(), "type", "total_us") == [
        ("aten::addmm", 55),
        ("aten::silu", 50),
        ("aten::linear", 20),
        ("aten::copy_", 15),
        ("aten::t", 10),
    ]
    assert picked(profile.ranks(), "span_us", "busy_us") == [(200, 150)]


def test_a_collective_that_gloo_runs_on_its_own_thread_counts_once(opened):
    trace = Kineto().operator("c10d::allreduce_", 0, 40).operator("gloo:all_reduce", 60, 200, tid=2)
    assert picked(opened(trace).ops(kind="communication"), "count", "total_us") == [(1, 200)]


def test_begin_and_end_events_are_paired_and_the_unmatched_counted(opened):
    trace = Kineto()
    for ph, name, ts in (("B", "outer", 0), ("B", "inner", 2), ("E", None, 5), ("E", None, 10)):
        trace.events.append({"ph": ph, "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": ts})
    trace.events.append({"ph": "E", "pid": 1, "tid": 1, "ts": 20})
    profile = opened(trace)
    assert picked(profile.ops(), "type", "total_us") == [("outer", 7), ("inner", 3)]
    assert codes(profile)["events_unmatched"] == 1


def test_a_merged_trace_keeps_its_ranks_ids_apart(tmp_path):
    merged = Kineto()
    for rank, operator in enumerate(("aten::mm", "aten::add")):
        for event in Kineto().operator(operator, 0, 9).kernel("k", 20, 1 + rank, at=1).events:
            merged.events.append(event | {"pid": f"[TP0{rank}-DP00] {event['pid']}"})
    profile = inferprof.open(merged.save(tmp_path / "all.json"))
    assert picked(profile.calls(sort="rank"), "rank", "type") == [(0, "aten::mm"), (1, "aten::add")]


def test_an_event_without_a_ranks_label_in_a_merged_trace_is_counted_as_lost(opened):
    trace = Kineto().event("kernel", "a", 0, 5, "[TP01] 0").event("kernel", "b", 0, 5, 0)
    profile = opened(trace)
    assert picked(profile.ranks(), "rank", "kernels") == [(1, 1)]
    assert codes(profile)["events_lost"] == 1


@pytest.mark.parametrize("header", [{}, {"baseTimeNanoseconds": 10**18}])
@pytest.mark.parametrize(("next_us", "kernels", "span_us"), [(8, 2, 15), (7 * 10**12, 1, 7)])
def test_a_time_of_zero_counts_only_if_others_are_near(opened, header, next_us, kernels, span_us):
    profile = opened(Kineto(**header).kernel("a", 0, 10).kernel("b", next_us, 7))
    assert picked(profile.ranks(), "kernels", "span_us") == [(kernels, span_us)]
    assert codes(profile).get("events_lost", 0) == 2 - kernels


@pytest.mark.parametrize(("launches", "linked"), [(1, (0, "aten::mm")), (2, (None, "k"))])
def test_a_launch_needs_no_duration_and_may_be_the_one_numbered_zero(opened, launches, linked):
    trace = Kineto().range(DECODE_4, 0, 10).operator("aten::mm", 1, 5).kernel("k", 20, 1)
    for _ in range(launches):
        trace.event("cuda_runtime", "cudaLaunchKernel", 2, None, correlation=0)
    assert picked(opened(trace).calls(), "step", "type") == [linked]


def test_a_capture_trace_lends_shapes_from_another_folder_and_alone_says_what_it_is(tmp_path):
    graph_capture(4).save(tmp_path / "graphs/0.json")
    trace = Kineto()
    replay = trace.launch(5001, "hipGraphLaunch")
    for place, name in enumerate(("gemm", "splitk", "bare")):
        trace.kernel(name, 5010 + place, 1, by=replay)
    trace.save(tmp_path / "run/0.json")
    first = inferprof.open(tmp_path).calls(sort="start_us", top=1)
    assert picked(first, "input_shapes") == [("4,8;8,16",)]
    assert "graph_capture_alone" in codes(inferprof.open(tmp_path / "graphs"))


def test_a_kernel_of_absurd_length_is_left_out_but_its_replay_is_of_the_same_graph(opened):
    trace = Kineto()
    for start, middle_us in ((0, 1), (100, 4 * 10**9)):
        replay = trace.launch(start, "cudaGraphLaunch")
        for place, (name, length) in enumerate(zip("abc", (1, middle_us, 1), strict=True)):
            trace.kernel(name, start + 10 + place, length, by=replay)
    found = opened(trace).sql("FROM kernels WHERE launch_ns = 100000 ORDER BY start_ns")
    assert picked(found, "name", "graph", "graph_position") == [("a", 0, 0), ("c", 0, 2)]


@pytest.mark.parametrize("lengths", [(0, 4), (4, 0)])
def test_a_driver_call_within_either_of_two_launches_that_tie_lost_no_kernel(opened, lengths):
    trace = Kineto().event("cuda_driver", "cuLaunchKernel", 11, 1, correlation=9)
    for number, length in enumerate(lengths, 1):
        trace.event("cuda_runtime", "cudaLaunchKernel", 10, length, correlation=number)
        trace.kernel("k", 20 + number, 1, by=number)
    assert "kernels_missing" not in codes(opened(trace))


def test_a_step_that_its_draft_makes_too_long_for_64_bits_is_refused(opened):
    far_us = 4 * 10**15  # The step lasts three times this: 1.2e19 ns.
    trace = Kineto().range("draft", -far_us, 5).range("step[DECODE bs=1]", far_us, far_us)
    with pytest.raises(InputError, match=r"trace\.json has values .* a time overflows"):
        opened(trace.kernel("a", 5, 1, at=2))


def test_links_reach_across_pieces_whose_columns_are_constant_until_the_last(opened, monkeypatch):
    for module, name in ((files, "BLOCK_BYTES"), (segments, "SEGMENT_BYTES")):
        monkeypatch.setattr(module, name, 1000)
    monkeypatch.setattr(spool, "_PIECE_BYTES", 1)
    trace = Kineto()
    launches = [trace.launch(10 * step + 2) for step in range(30)]
    for step, launch in enumerate(launches):
        trace.range(DECODE_4, 10 * step, 9).operator("aten::mm", 10 * step + 1, 5, [[step]])
        trace.kernel("k", 500 + step, 1, by=launch, stream=9 if step == 29 else 7)
    found = opened(trace).sql("FROM kernels ORDER BY start_ns")
    assert picked(found, "step", "input_shapes", "launch_ns", "duration_ns", "stream") == [
        (step, str(step), 10_000 * step + 2000, 1000, 9 if step == 29 else 7) for step in range(30)
    ]
