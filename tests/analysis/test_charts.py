"""The analyses that exist to be drawn."""

import pytest
from support.kineto import views_of
from support.viewer import MARKUP, write_trace

from inferprof.analysis.kernels.charts import operator_charts
from inferprof.analysis.kernels.selection import KernelQuery
from inferprof.analysis.requests.charts import gauges, histograms
from inferprof.analysis.requests.table import requests
from inferprof.analysis.requests.waterfall import waterfall
from inferprof.analysis.steps.chart import step_points
from inferprof.engine.demo import SHIPPED_RECORDING
from inferprof.engine.recording.writer import TraceWriter


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return views_of(write_trace(tmp_path_factory.mktemp("charts") / "trace.json"))


@pytest.fixture(scope="module")
def three_requests(tmp_path_factory):
    folder = tmp_path_factory.mktemp("requests")
    writer = TraceWriter(folder, "client", {})
    for name, *times_ms in (("a", 0, 10, 100), ("b", 20, 30, 60), ("c", 40, 74, 80)):
        arrival, first_token, end = (10**9 + ms * 10**6 for ms in times_ms)
        writer.request("arrival", name, arrival)
        writer.request("first_token", name, first_token)
        writer.request("end", name, end, input_tokens=1, output_tokens=2, status="stop")
    writer.close()
    return views_of(folder)


def test_a_pie_has_the_largest_types_and_the_rest_as_one(trace):
    slices = operator_charts(trace, KernelQuery())["slices"]
    totals = [(each["name"], each["total_us"]) for each in slices["type"]]
    assert totals[:2] == [("aten::mm", 1206), (MARKUP, 600)]
    assert totals[9:] == [(None, sum(range(1, 55)) / 2)]  # all but the six longest numbered ones
    assert sum(each["share"] for each in slices["type"]) == pytest.approx(1)
    assert slices["unit"] == []


def test_a_matmul_lies_at_its_intensity_and_speed(trace):
    (point,) = operator_charts(trace, KernelQuery())["points"]
    flops = 2 * 4 * 1024 * 2048
    assert point["flops_per_byte"] == pytest.approx(flops / 2 / (4096 + 1024 * 2048 + 8192))
    assert point["flops_per_s"] == pytest.approx(flops / 100.5e-6)


def test_steps_stand_at_their_token_counts(trace):
    found = step_points(trace, None)
    assert (found["axis"], found["total"], found["limits"]) == ("tokens", 12, [])
    assert {(point["x"], point["measured_us"]) for point in found["points"][:-1]} == {(4, 1000)}


def test_open_requests_rise_and_fall(three_requests):
    assert gauges(three_requests) == {
        "open_requests": {"time_ms": [0, 20, 40, 60, 80, 100], "value": [1, 2, 3, 2, 1, 0]}
    }


def test_a_histogram_spans_the_latencies(three_requests):
    assert histograms(three_requests)["ttft_ms"] == [
        {"from_ms": 10, "to_ms": 11, "count": 2},
        {"from_ms": 33, "to_ms": 34, "count": 1},
    ]


def test_without_steps_a_life_is_cut_at_the_first_token(three_requests):
    bars = waterfall(three_requests, ["c"])["c"]["bars"]
    assert bars == [("prefill", 0, 34), ("decode", 34, 6)]


def test_bars_and_totals_add_up_to_each_latency():
    capture = views_of(SHIPPED_RECORDING)
    latencies = {row["id"]: row["e2e_ms"] for row in requests(capture)}
    lives = waterfall(capture, list(latencies))
    for total in (
        lambda life: sum(life["totals_ms"].values()),
        lambda life: sum(length for *_, length in life["bars"]),
    ):
        assert {name: total(life) for name, life in lives.items()} == pytest.approx(latencies)


def test_the_prefill_of_a_request_ends_at_its_first_token():
    capture = views_of(SHIPPED_RECORDING)
    expected = {row["id"]: row["ttft_ms"] - row["queue_ms"] for row in requests(capture)}
    found = waterfall(capture, list(expected))
    prefills_ms = {name: each["totals_ms"]["prefill"] for name, each in found.items()}
    assert prefills_ms == pytest.approx(expected, abs=0.01)
