"""The result files of guidellm, aiperf and SGLang's benchmark."""

import json
from statistics import fmean

import pytest

import inferprof
from inferprof.readers.requests import documents


def write(path, *records, indent=None):
    path.write_text("".join(json.dumps(each, indent=indent) + "\n" for each in records))
    return path


def latencies(profile):
    return [(row["ttft_ms"], row["tpot_ms"], row["outcome"]) for row in profile.requests()]


def notices(profile):
    return {each["code"]: each["message"] for each in profile.notices()}


def summary(profile):
    [row] = profile.sql("SELECT value FROM metadata WHERE key = 'request_summary'")
    return json.loads(row["value"])


def test_guidellm_with_a_failure_and_a_sample_of_its_requests(tmp_path):
    times = {"request_start": 8, "first_token_iteration": 8.25, "last_token_iteration": 8.75}
    good = {
        "response_id": "a",
        "output_tokens": 11,
        "info": {"timings": times | {"request_end": 9}},
    }
    bad = {"request_id": "b", "info": {"timings": {"request_start": 9}, "error": "timeout"}}
    stage = {
        "requests": {"successful": [good], "errored": [bad], "total": None},
        "metrics": {"request_totals": {"successful": 4, "errored": 1}},
    }
    report = {"metadata": {"guidellm_version": "0.8.1"}, "benchmarks": [stage]}
    profile = inferprof.open(write(tmp_path / "b.json", report))
    assert latencies(profile) == [(250, 50, "complete"), (None, None, "failed")]
    assert "without 3 of its requests" in notices(profile)["requests_sampled"]


def test_a_real_guidellm_sweep(shared_data):
    rows = list(inferprof.open(shared_data / "cases/guidellm").requests())
    first = rows[:40]
    assert (len(rows), round(fmean(row["ttft_ms"] for row in first), 2)) == (200, 905.63)
    gaps = [row["output_tokens"] - 1 for row in first]  # guidellm's mean is over tokens
    assert round(fmean([row["tpot_ms"] or 0 for row in first], gaps), 2) == 26.05


def test_aiperfs_requests_without_the_warm_up_or_else_its_totals(tmp_path):
    def record(phase, start_ns, **fields):
        return {"metadata": {"request_start_ns": start_ns, "benchmark_phase": phase}, **fields}

    metrics = {
        "time_to_first_token": {"value": 40, "unit": "ms"},
        "request_latency": {"value": 0.1, "unit": "sec"},
        "output_sequence_length": {"value": 4, "unit": "tokens"},
    }
    write(
        tmp_path / "profile_export.jsonl",
        record("warmup", 1, metrics=metrics),
        record("profiling", 2, metrics=metrics),
        record("profiling", 3, metrics={}, error={"code": 500, "message": "no"}),
    )
    totals = {
        "request_count": {"avg": 1, "unit": "requests"},
        "request_throughput": {"unit": "requests/sec", "avg": 5},
        "benchmark_duration": {"unit": "sec", "avg": 0.1},
        "inter_token_latency": {"unit": "ms", "avg": 20, "p99": 31},
        "output_sequence_length": {"unit": "tokens", "avg": 4},
    }
    path = write(tmp_path / "profile_export_aiperf.json", totals, indent=2)
    (tmp_path / "warmup").mkdir()
    write(tmp_path / "warmup" / path.name, totals)
    whole = inferprof.open(tmp_path)
    assert latencies(whole) == [(40, 20, "complete"), (None, None, "failed")]
    assert not notices(whole)
    assert whole.report()["requests"]["requests_per_s"] == 5
    told = summary(inferprof.open(path))
    assert (told["tpot_ms"]["p99"], told["output_tokens_per_s"]) == (31, 20)


def test_an_aiperf_request_outlives_a_value_that_is_no_number(tmp_path):
    metadata = {"request_start_ns": 1.7e18, "benchmark_phase": "profiling"}
    metrics = {
        "time_to_first_token": {"value": float("nan"), "unit": "ms"},
        "request_latency": {"value": 100, "unit": "ms"},
    }
    path = write(tmp_path / "export.jsonl", {"metadata": metadata, "metrics": metrics})
    [row] = inferprof.open(path).requests()
    assert (row["ttft_ms"], row["e2e_ms"]) == (None, 100)


def test_sglangs_summaries_after_long_settings(tmp_path):
    head = {"backend": "sglang", "server_info": {"x": "y" * 200_000}, "duration": 4, "completed": 8}
    runs = (
        head | {"mean_ttft_ms": ms, "median_ttft_ms": 90, "mean_e2e_latency_ms": 300}
        for ms in (70, 100)
    )
    profile = inferprof.open(write(tmp_path / "result.jsonl", *runs))
    told = summary(profile)
    assert told["ttft_ms"] == {
        "count": 8,
        "mean": 100,
        "p50": 90,
        "p90": None,
        "p99": None,
        "max": None,
    }
    assert (told["requests_per_s"], told["e2e_ms"]["mean"]) == (2, 300)
    assert "mean TTFT 70.00 ms" in notices(profile)["several_runs"]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(("spare_bytes", "status"), [(0, 0), (-1, 2)])
def test_the_limit_on_one_document(tmp_path, cli, monkeypatch, indent, spare_bytes, status):
    path = write(tmp_path / "result.json", {"ttfts": [0.1]}, indent=indent)
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", path.stat().st_size + spare_bytes)
    run = cli("requests", path)
    assert (run.status, "the limit" in run.err) == (status, bool(status))


def test_totals_stand_in_for_requests_in_the_report(tmp_path, cli):
    write(tmp_path / "r.json", {"completed": 8, "mean_ttft_ms": 100, "median_ttft_ms": 90})
    report = cli("report", tmp_path, "--format", "json", "--html", tmp_path / "r.html").json
    assert (report["requests"]["complete"], report["requests"]["ttft_ms"]["p50"]) == (8, 90)


def test_guidellms_requests_join_the_servers_spans(shared_data):
    spans = shared_data / "service/vllm-otlp-codellama34b-prefill"
    rows = list(inferprof.open(shared_data / "cases/guidellm", spans).requests())
    assert len(rows) == sum(row["outside_ms"] is not None for row in rows) == 200


def guidellm_request(name, start, tokens=11, last=None):
    times = {"request_start": start, "first_token_iteration": start + 0.25}
    times["last_token_iteration"] = last or start + 0.75
    return {"response_id": name, "output_tokens": tokens, "info": {"timings": times}}


def write_guidellm(path, successful, incomplete=(), **stage):
    stage["requests"] = {"successful": successful, "incomplete": incomplete}
    return write(path, {"metadata": {"guidellm_version": "0.8.1"}, "benchmarks": [stage]})


def test_requests_that_guidellms_time_limit_cuts_have_not_failed(tmp_path):
    path = write_guidellm(
        tmp_path / "b.json", [guidellm_request("a", 8)], [guidellm_request("b", 9, 5)], duration=2
    )
    served = inferprof.open(path).report(slo="ttft:300")["requests"]
    assert [served[each] for each in ("complete", "partial", "failed")] == [1, 1, 0]
    assert (served["output_tokens_per_s"], served["goodput"]["share"]) == ((11 + 5) / 2, 1)


def test_guidellms_warm_up_counts_with_its_time(tmp_path):
    sent = [guidellm_request(str(start), start) for start in (8, 9, 10, 11)]
    times = {"duration": 2, "warmup_duration": 1, "cooldown_duration": 1}
    profile = inferprof.open(write_guidellm(tmp_path / "b.json", sent, **times))
    assert profile.report()["requests"]["output_tokens_per_s"] == 4 * 11 / 4
    assert "2.00 s of warm-up" in notices(profile)["warm_up_included"]


def test_an_answer_in_one_piece_has_no_tpot_and_failures_alone_give_no_goodput(tmp_path):
    result = {"input_lens": [9, 9], "output_lens": [5, 0], "ttfts": [0.25, 0], "itls": [[], []]}
    result |= {"latencies": [0.2501, 0], "errors": ["", "refused"], "duration": 1}
    whole = write_guidellm(tmp_path / "g.json", [guidellm_request("a", 8, last=8.25)])
    assert latencies(inferprof.open(whole)) == [(250, None, "complete")]
    profile = inferprof.open(write(tmp_path / "b.json", result))
    assert latencies(profile)[0] == (250, None, "complete")
    goodput = profile.report(slo="tpot:5")["requests"]["goodput"]
    assert [goodput[key] for key in ("share", "requests_per_s", "unjudged")] == [None, None, 1]


def test_results_of_separate_runs_are_told_and_a_copy_counts_once(tmp_path):
    for name, start in (("a", 8), ("copy", 8)):
        write_guidellm(tmp_path / f"{name}.json", [guidellm_request("a", start)], duration=1)
    profile = inferprof.open(tmp_path)
    assert (len(latencies(profile)), [*notices(profile)]) == (1, ["read_once"])
    write_guidellm(tmp_path / "b.json", [guidellm_request("b", 500)], duration=1)
    profile = inferprof.open(tmp_path)
    assert "2 separate runs" in notices(profile)["several_runs"]
    assert profile.report()["requests"]["output_tokens_per_s"] == 2 * 11 / 2


def test_spans_of_two_real_runs_count_without_the_pause(shared_data):
    runs = [shared_data / f"service/vllm-otlp-codellama34b-{name}" for name in ("prefill", "train")]
    profile = inferprof.open(*runs)
    # From each file's first span to its last.
    assert profile.report()["requests"]["duration_s"] == pytest.approx(248.53 + 2227.46, abs=0.1)
    assert "several_runs" in notices(profile)


def test_totals_alone_cannot_be_held_against_objectives(tmp_path):
    totals = write(tmp_path / "b.json", {"completed": 4, "duration": 1, "mean_ttft_ms": 50})
    report = inferprof.open(totals).report(slo="ttft:200")
    assert "slo_unused" in [each["code"] for each in report["notices"]]


def test_cut_requests_that_had_waited_too_long_miss_the_objective(tmp_path):
    waiting = [{"info": {"timings": {"request_start": start}}} for start in (8.5, 9, 9.9)]
    path = write_guidellm(tmp_path / "b.json", [guidellm_request("a", 8)], waiting, duration=2)
    profile = inferprof.open(path)
    # At the cut they had waited for 1.5, 1 and 0.1 s.
    goodput = profile.report(slo="ttft:1200")["requests"]["goodput"]
    assert (goodput["good"], goodput["judged"]) == (1, 2)
    assert "2 of the requests had waited longer" in notices(profile)["requests_stranded"]


def test_the_cut_is_at_the_stages_end_however_late_its_first_request_came(tmp_path):
    waiting = [{"info": {"timings": {"request_start": 8.9}}}]
    stage = {"duration": 1.5, "end_time": 8.5, "cooldown_duration": 0.5}
    path = write_guidellm(tmp_path / "b.json", [guidellm_request("a", 8)], waiting, **stage)
    profile = inferprof.open(path)
    assert profile.report(slo="ttft:300")["requests"]["goodput"]["judged"] == 1
    assert "requests_stranded" not in notices(profile)


@pytest.mark.parametrize(("slo", "judged"), [("ttft:500", 4), ("ttft:500,e2e:5000", 2)])
def test_cut_requests_with_a_first_token_do_not_count_only_when_they_miss(tmp_path, slo, judged):
    complete, cut = ([guidellm_request(f"{s}{at}", s) for at in (0, 1)] for s in (8, 9))
    for late in (complete[0], cut[0]):
        late["info"]["timings"]["first_token_iteration"] += 0.4
    profile = inferprof.open(write_guidellm(tmp_path / "b.json", complete, cut, duration=2))
    goodput = profile.report(slo=slo)["requests"]["goodput"]
    assert (goodput["judged"], goodput["share"]) == (judged, 0.5)


def test_cut_requests_count_in_the_goodputs_share_but_not_in_its_rate(tmp_path):
    cut = [guidellm_request(name, 9.5, 5) for name in "bc"]
    path = write_guidellm(tmp_path / "b.json", [guidellm_request("a", 8)], cut, duration=2)
    served = inferprof.open(path).report(slo="ttft:300")["requests"]
    assert (served["goodput"]["good"], served["goodput"]["judged"]) == (3, 3)
    assert served["goodput"]["requests_per_s"] == served["requests_per_s"] == 1 / 2


def test_a_request_sent_after_its_stages_end_does_not_wait_through_the_next(tmp_path):
    def stage(end_s, *starts_s):
        waiting = [{"info": {"timings": {"request_start": start}}} for start in starts_s]
        sent = {"successful": [guidellm_request(str(end_s), end_s - 5)], "incomplete": waiting}
        return {"duration": 10, "end_time": end_s, "requests": sent}

    stages = [stage(110, 110.004), stage(130, 119.999999)]
    report = {"metadata": {"guidellm_version": "0.8.1"}, "benchmarks": stages}
    rows = inferprof.open(write(tmp_path / "b.json", report)).requests(slo="ttft:8000")
    # The third waited for all 10 s of its stage.
    assert [row["meets_slo"] for row in rows] == [True, None, False, True]


def write_spans(path, starts_s, length_s=1):
    spans = [
        {"name": "llm_request", "spanId": str(start)}
        | {"startTimeUnixNano": start * 10**9, "endTimeUnixNano": (start + length_s) * 10**9}
        for start in starts_s
    ]
    write(path, {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


def test_a_quiet_servers_rotated_spans_are_one_run(tmp_path):
    write_spans(tmp_path / "a.json", (100, 190))
    write_spans(tmp_path / "b.json", (280, 370))
    assert inferprof.open(tmp_path).report()["requests"]["duration_s"] == 371 - 100


def test_long_requests_are_no_quiet_time(tmp_path):
    write_spans(tmp_path / "a.json", (100, 190), length_s=100)
    write_spans(tmp_path / "b.json", (400, 490), length_s=100)
    assert inferprof.open(tmp_path).report()["requests"]["duration_s"] == 2 * 190


def test_a_pause_that_clients_and_spans_both_show_counts_once(tmp_path):
    for start in (100, 500):
        write_spans(tmp_path / f"spans{start}.json", (start, start + 1))
        sent = [guidellm_request(str(start), start)]
        write_guidellm(tmp_path / f"client{start}.json", sent, duration=1)
    assert inferprof.open(tmp_path).report()["requests"]["duration_s"] == 2 + 2
