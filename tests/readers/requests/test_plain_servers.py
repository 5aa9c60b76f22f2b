"""OTLP spans and benchmark results of vLLM and SGLang."""

import json

import pytest

import inferprof

START_NS = 1_768_922_793 * 10**9
FIGURES = ("queue_ms", "ttft_ms", "tpot_ms", "e2e_ms", "outcome")


def figures(profile):
    return [pytest.approx(tuple(row[name] for name in FIGURES)) for row in profile.requests()]


def span(name, span_id, start_ms, end_ms, parent="", **attributes):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue"}
    values = {k: {kinds[type(v)]: str(v) if type(v) is int else v} for k, v in attributes.items()}
    return {
        "name": name,
        "traceId": "one",
        "spanId": span_id,
        "parentSpanId": parent,
        "startTimeUnixNano": str(START_NS + start_ms * 10**6),
        "endTimeUnixNano": str(START_NS + end_ms * 10**6),
        "attributes": [{"key": key, "value": value} for key, value in values.items()],
    }


def document(*spans, indent=None):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}, indent=indent)


def vllm_span(span_id):
    seconds = {"e2e": 1.1, "time_to_first_token": 0.3, "time_in_queue": 0.05}
    attributes = {f"gen_ai.latency.{name}": value for name, value in seconds.items()}
    attributes |= {"gen_ai.request.id": f"cmpl-{span_id}", "gen_ai.usage.completion_tokens": 41}
    return span("llm_request", span_id, 0, 1101, **attributes)


def test_vllm_spans_sent_twice_and_cut_short(tmp_path, cli):
    lines = [document(vllm_span("a")), "", document(vllm_span("a")), document(vllm_span("b"))[:-9]]
    (tmp_path / "traces.json").write_text("\n".join(lines))
    assert figures(inferprof.open(tmp_path)) == [(50, 300, 20, 1100, "complete")]
    assert "Unreadable records left out of traces.json: 1" in cli("requests", tmp_path).err
    for command in ("steps", "ranks"):
        run = cli(command, tmp_path)
        assert (run.status, "holds only requests" in run.err) == (2, True)


def test_sglang_stages_in_one_trace_go_to_their_own_requests(tmp_path):
    spans = []
    for rid, waited_ms in (("a", 10), ("b", 30)):
        spans += [
            span(f" Req {rid}", rid, 0, 500, rid=rid, **{"gen_ai.usage.completion_tokens": 5}),
            span("Scheduler [TP 0]", f"{rid}1", 2, 499, rid),
            span("prefill_waiting", f"{rid}2", 2, 2 + waited_ms, f"{rid}1"),
            span("prefill_forward", f"{rid}3", 2 + waited_ms, 100, f"{rid}1"),
        ]
    (tmp_path / "otel.json").write_text(document(*spans, indent=2))
    profile = inferprof.open(tmp_path)
    assert figures(profile) == [(wait, 100, 100, 500, "complete") for wait in (10, 30)]
    story = [(row["activity"], row["duration_ms"]) for row in profile.request("b")]
    assert story == [("received", 2), ("queued", 30), ("prefill", 68), ("decode", 400)]


def test_spans_of_something_else_are_refused(tmp_path, cli):
    (tmp_path / "traces.json").write_text(document(span("GET /", "a", 0, 1)))
    run = cli("report", tmp_path)
    assert (run.status, "no request span" in run.err) == (2, True)


@pytest.mark.parametrize("name", ["train", "prefill"])
def test_real_spans(shared_data, name):
    folder = shared_data / "service" / f"vllm-otlp-codellama34b-{name}"
    rows = {row["id"]: row for row in inferprof.open(folder).requests()}
    spans = [
        {each["key"]: next(iter(each["value"].values())) for each in one["attributes"]}
        for line in (folder / "traces.json").read_text().splitlines()
        for resource in json.loads(line)["resourceSpans"]
        for scope in resource["scopeSpans"]
        for one in scope["spans"]
    ]
    assert len(rows) == len(spans)
    latencies = {"queue_ms": "time_in_queue", "ttft_ms": "time_to_first_token", "e2e_ms": "e2e"}
    for one in spans:
        row = rows[one["gen_ai.request.id"]]
        assert row["output_tokens"] == int(one["gen_ai.usage.completion_tokens"])
        for column, key in latencies.items():
            assert row[column] == pytest.approx(1000 * one[f"gen_ai.latency.{key}"], abs=1e-6)


RESULT = {
    "duration": 2.0,
    "input_lens": [10, 20, 30],
    "output_lens": [5, 1, 0],
    "ttfts": [0.1, 0.2, 0.0],
    "itls": [[0.03, 0.05], [], []],
    "errors": ["", "", "Traceback\nTimeoutError\n"],
}


@pytest.mark.parametrize("times", [{}, {"start_times": [900.0, 900.5, 901.0]}])
def test_benchmark_result_with_and_without_times(tmp_path, times):
    (tmp_path / "result.json").write_text(json.dumps(RESULT | times))
    profile = inferprof.open(tmp_path)
    assert figures(profile) == [
        (None, 100, 20, 180, "complete"),
        (None, 200, None, 200, "complete"),
        (None, None, None, None, "failed"),
    ]
    rows = list(profile.requests())
    assert [row["start_ms"] for row in rows] == ([0, 500, 1000] if times else [None] * 3)
    assert rows[2]["error"] == "TimeoutError"
    serving = profile.report(slo="ttft:250 tpot:10")["requests"]
    assert (serving["requests_per_s"], serving["output_tokens_per_s"]) == (1, 3)
    # Only the one-token request meets both bounds, and the failure counts against them.
    assert (serving["goodput"]["share"], serving["goodput"]["requests_per_s"]) == (1 / 3, 0.5)


def test_benchmark_result_without_details_says_how_to_get_them(tmp_path, cli):
    (tmp_path / "result.json").write_text(json.dumps({"duration": 2.0, "mean_ttft_ms": 5.0}))
    run = cli("requests", tmp_path)
    assert (run.status, "--save-detailed" in run.err) == (2, True)


def test_sglang_result_with_an_unbounded_request_rate(tmp_path):
    (tmp_path / "result.jsonl").write_text(json.dumps({"request_rate": float("inf")} | RESULT))
    assert figures(inferprof.open(tmp_path))[0] == (None, 100, 20, 180, "complete")


@pytest.mark.parametrize("value", [{"doubleValue": "n/a"}, {"doubleValue": "NaN"}, None])
def test_a_bad_span_is_lost_alone(tmp_path, value):
    bad = vllm_span("b")
    bad["attributes"][0]["value"] = value
    lines = ['{"resourceMetrics": []}', document(bad, vllm_span("a"))]
    (tmp_path / "traces.json").write_text("\n".join(lines))
    profile = inferprof.open(tmp_path)
    assert figures(profile) == [(50, 300, 20, 1100, "complete")]
    assert [row["count"] for row in profile.notices() if row["code"] == "events_lost"] == [1]


def test_documents_that_jq_indented_are_all_read(tmp_path):
    texts = (document(vllm_span(name), indent=2) for name in "ab")
    (tmp_path / "traces.json").write_text("\n".join(texts), newline="\r\n")
    assert figures(inferprof.open(tmp_path)) == [(50, 300, 20, 1100, "complete")] * 2


def test_a_benchmark_result_that_is_cut_short_is_called_so(tmp_path, cli):
    (tmp_path / "result.json").write_text(json.dumps(RESULT)[:-20])
    run = cli("requests", tmp_path)
    assert (run.status, "cut short (from line 1" in run.err) == (2, True)
