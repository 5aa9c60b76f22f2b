import pytest
from support.ascend import write_table
from support.kineto import Kineto, views_of
from support.layers import DENSE, OPENING, numbered

from inferprof.analysis.timeline import Scope, details, extent_ns, find, step_path, window
from inferprof.engine.demo import SHIPPED_RECORDING


def marks(capture, from_ns, to_ns, source="kernel", **scope):
    found = window(capture, Scope(**scope), from_ns, to_ns, pixels=300)
    return [
        dict(zip(found["fields"], mark, strict=True))
        for track in found["tracks"]
        if track["source"] == source
        for mark in track["marks"]
    ]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    trace = Kineto().range("outer", 0, 30).operator("inner", 2, 5)
    for name, start, length in (("first", 0, 10), ("overlaps", 8, 7), ("First again", 20, 4)):
        trace.kernel(name, start, length)
    trace.kernel("elsewhere", 0, 10, stream=10)
    return views_of(trace.save(tmp_path_factory.mktemp("tracks") / "trace.json"))


def test_overlapping_kernels_of_one_stream_get_their_own_lanes(small):
    lanes = [(mark["name"], mark["lane"]) for mark in marks(small, 0, 30_000)]
    assert lanes == [("first", 0), ("overlaps", 1), ("First again", 0), ("elsewhere", 0)]
    assert extent_ns(small) == (0, 30_000)


def test_a_long_name_keeps_both_ends(tmp_path):
    trace = Kineto().kernel(f"first{'x' * 200}last", 0, 10).save(tmp_path / "t.json")
    [mark] = marks(views_of(trace), 0, 10_000)
    assert mark["name"] == f"first{'x' * 35}…{'x' * 36}last"


def test_the_critical_path_does_not_take_unrecorded_work_for_a_launch(tmp_path):
    trace = Kineto().range("step[DECODE bs=1]", 0, 100).kernel("a", 10, 10, at=1)
    trace.event("cuda_runtime", "cudaStreamSynchronize", 30, 5000).kernel("b", 5040, 10, at=2)
    found = step_path(views_of(trace.save(tmp_path / "t.json")), 0, 0).marks
    assert [(mark["name"], mark["duration_ns"] / 1000) for mark in found[-4:]] == [
        *(("launch", 10), ("unrecorded work", 5000)),
        *(("launch", 10), ("kernels", 10)),
    ]


def test_a_window_has_what_reaches_into_it(small):
    assert [mark["name"] for mark in marks(small, 12_000, 18_000)] == ["overlaps"]


def test_host_operators_are_shown_on_request_under_their_range(small):
    def shown(host):
        return [(mark["name"], mark["lane"]) for mark in marks(small, 0, 30_000, "span", host=host)]

    assert shown("stages") == [("outer", 0)]
    assert shown("operators") == [("outer", 0), ("inner", 1)]


@pytest.mark.parametrize(
    ("from_ns", "backwards", "start_ns"),
    [(-1, False, 0), (0, False, 20_000), (20_000, False, 0), (20_000, True, 0), (0, True, 20_000)],
)
def test_search_goes_on_from_a_time_and_round(small, from_ns, backwards, start_ns):
    found = find(small, Scope(search="FIRST"), from_ns, backwards=backwards)
    assert (found["count"], found["event"]["start_ns"]) == (2, start_ns)


def test_the_stream_tells_apart_kernels_with_equal_times(small):
    found = [details(small, "kernel", 0, tag, 0, 10_000)["fields"]["name"] for tag in ("7", "10")]
    assert found == ["first", "elsewhere"]


def test_crowds_lose_no_kernel_and_leave_a_long_one_alone(tmp_path):
    rows = [("short", "Add", "AI_VECTOR_CORE", 2 * number, 1) for number in range(10_000)]
    rows.append(("long", "MatMul", "AI_CORE", 20_000, 5000))
    capture = views_of(write_table(tmp_path / "kernel_details.csv", rows))
    *merged, last = marks(capture, 0, 25_000_000)
    assert (last["name"], last["count"]) == ("long", None)
    assert len(merged) <= 100
    assert sum(mark["count"] for mark in merged) == 10_000
    assert sum(mark["busy_ns"] for mark in merged) == 10_000 * 1000
    assert [mark["count"] for mark in marks(capture, 0, 19_500)] == [None] * 10


def test_a_modules_mark_does_not_span_the_time_between_its_kernels(tmp_path):
    trace = Kineto().range("step[DECODE bs=4]", 0, 2)
    replay, now = trace.launch(0.5, "cudaGraphLaunch"), 400
    trace.kernel(OPENING[0][0], 2, 5, by=replay)
    for _, (name, _, length) in numbered([DENSE] * 2):
        trace.kernel(name, now, length, by=replay)
        now += length
    found = marks(views_of(trace.save(tmp_path / "t.json")), 0, 900_000, "model")
    assert [mark["duration_ns"] for mark in found if mark["name"] == "embedding"] == [5000, 5000]


def test_a_layer_has_a_mark_for_each_micro_batch(shared_data):
    capture = views_of(shared_data / "ascend" / "qwen3-train-4rank")
    found = marks(capture, *extent_ns(capture), "model", rank=2)
    layers = [mark for mark in found if mark["class"] == "layer"]
    # Each of two stages holds 14 of Qwen3-0.6B's layers, and a step has two micro-batches.
    assert (len(layers), {mark["lane"] for mark in layers}) == (2 * 14, {0})


def test_a_request_is_held_up_by_the_prompts_of_others_only():
    capture = views_of(SHIPPED_RECORDING)
    found = {mark["name"]: mark for mark in marks(capture, *extent_ns(capture), "request")}
    (_, first_token_ns), longest = found["long-prompt"]["cuts"], found["story"]["held_up"]
    from_ns, to_ns = max(longest, key=lambda ends: ends[1] - ends[0])
    assert found["long-prompt"]["start_ns"] <= from_ns < first_token_ns <= to_ns
    assert all(start_ns >= first_token_ns for start_ns, _ in found["long-prompt"]["held_up"])
