"""Prometheus text, with figures worked by hand."""

import json

import pytest
from support.runs import write_benchmark

import inferprof
from inferprof.limits.chips import load_chip
from inferprof.limits.layout import Layout
from inferprof.limits.model import Config, Dtypes
from inferprof.readers.metrics.scrape import parse
from inferprof.serving.live.figures import Monitor
from inferprof.serving.live.limit import DecodeLimit


def vllm(rounds, *, started=100, running=3, engine=0):
    """In each round 10 requests end: 5 with a TTFT under 0.1 s, 4 under 0.5 s and 1 above."""
    counters = {
        "request_success_total": 10,
        "prompt_tokens_total": 1000,
        "generation_tokens_total": 200,
        "prefix_cache_queries_total": 1000,
        "prefix_cache_hits_total": 250,
        "time_to_first_token_seconds_sum": 2,
        "time_to_first_token_seconds_count": 10,
        "inter_token_latency_seconds_sum": 3.8,
        "inter_token_latency_seconds_count": 190,
    }
    label = f'engine="{engine}",model_name="m"'
    lines = [f"vllm:{name}{{{label}}} {rounds * each}" for name, each in counters.items()]
    for bound, count in (("0.1", 5), ("0.5", 9), ("+Inf", 10)):
        name = f'vllm:time_to_first_token_seconds_bucket{{{label},le="{bound}"}}'
        lines.append(f"{name} {rounds * count}")
    return [
        *lines,
        f"vllm:num_requests_running{{{label}}} {running}",
        f"vllm:kv_cache_usage_perc{{{label}}} {0.2 + 0.4 * engine}",
        *[f"process_start_time_seconds {started}"] * (started is not None and not engine),
    ]


def figures(*answers, **options):
    """After answers that are two seconds apart."""
    monitor = Monitor(**options)
    return [monitor.add(parse(lines, 2 * at * 10**9)) for at, lines in enumerate(answers)][-1]


def test_engines_are_added_and_percentiles_lie_within_their_buckets():
    now = figures(vllm(5) + vllm(7, engine=1), vllm(6) + vllm(8, engine=1))
    assert (now.server, now.running, now.waiting, now.restarted) == ("vLLM", 6, None, False)
    assert (now.requests_per_s, now.input_tokens_per_s, now.output_tokens_per_s) == (10, 1000, 200)
    shown = (now.kv_used_share, now.prefix_hit_share, now.ttft_ms, now.tpot_ms)
    assert shown == pytest.approx((0.4, 0.25, 200, 20))
    assert (now.ttft_p50_ms, now.ttft_p90_ms) == pytest.approx((100, 500))
    assert now.verdict == "The queue is not reported."
    assert now.ttft_p99_ms is None  # beyond the last bucket


@pytest.mark.parametrize(
    ("before", "after"),
    [(vllm(9, started=None), vllm(2, started=None)), (vllm(1), vllm(2, started=200))],
)
def test_a_restarted_server_counts_from_zero(before, after):
    now = figures(before, after)
    assert (now.restarted, now.output_tokens_per_s) == (True, 200)


def test_a_wide_bucket_gives_no_percentile_that_the_sum_rules_out():
    name = "vllm:time_to_first_token_seconds"
    now = figures([], [f'{name}_bucket{{le="0.3"}} 10', f"{name}_count 10", f"{name}_sum 0.01"])
    assert (now.ttft_p50_ms, now.ttft_p99_ms) == pytest.approx((2, 10))  # not 150 and 297


def test_a_window_spans_several_answers():
    answers = (vllm(0), vllm(9), vllm(12), vllm(13))
    assert figures(*answers).output_tokens_per_s == 100
    assert figures(*answers, window_s=3).output_tokens_per_s == 200


def test_sglangs_tp_ranks_count_once_and_its_dp_groups_each():
    def answer(tokens):
        ranks = [f'dp_rank="{rank // 2}",tp_rank="{rank}"' for rank in range(4)]
        return [
            *(f"sglang:num_running_reqs{{{rank}}} 5" for rank in ranks),
            *(f'sglang:realtime_tokens_total{{{rank},mode="decode"}} {tokens}' for rank in ranks),
            'sglang:num_queue_reqs{priority=""} 7',
            'sglang:num_queue_reqs{priority="1"} 7',
            "sglang:generation_tokens_total 0",
            "sglang:token_usage 0.95",
            "sglang:spec_accept_rate 0.6",
        ]

    now = figures(answer(0), answer(50))
    assert (now.running, now.waiting, now.output_tokens_per_s, now.accepted_share) == (
        10,
        7,
        50,
        0.6,
    )
    assert now.verdict == "The KV cache is full, with 7 waiting."


def test_llama_cpp_and_mindie():
    names = ("llamacpp:tokens_predicted_total", "llamacpp:tokens_predicted_seconds_total")
    now = figures([f"{name} 0" for name in names], [f"{names[0]} 100", f"{names[1]} 1.5"])
    assert (now.server, now.tpot_ms, now.tpot_p50_ms, now.ttft_ms) == ("llama.cpp", 15, None, None)
    lines = ["num_requests_running 2", "npu_cache_usage_perc 0.5", "num_preemptions_total {}"]
    now = figures(*([line.format(count) for line in lines] for count in (1, 4)))
    assert (now.server, now.kv_used_share, now.preemptions) == ("MindIE", 0.5, 3)
    assert "3 preempted" in now.verdict


def test_under_speculation_a_gap_between_steps_holds_several_tokens():
    drafts = ["vllm:spec_decode_num_draft_tokens_total 760"]
    now = figures(vllm(0), [*vllm(1), *drafts, "vllm:spec_decode_num_accepted_tokens_total 190"])
    assert (now.accepted_share, now.tpot_ms) == pytest.approx((0.25, 10))


@pytest.fixture
def limit():
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
    config = Config.parse(json.dumps({"model_type": "llama", **sizes, **heads}), "8B")
    return DecodeLimit(config, load_chip("h100"), Layout(), Dtypes())


@pytest.mark.parametrize(("cache_dtype", "token_bytes"), [("auto", 2**17), ("fp8_e4m3", 2**16)])
def test_the_limit_is_for_the_busy_engine_s_batch_and_cache(limit, cache_dtype, token_bytes):
    def answer(rounds):
        own = [line for line in vllm(rounds, running=40) if "prompt_tokens" not in line]
        return [
            *own,
            *vllm(0, running=0, engine=1),
            f'vllm:prompt_tokens_total{{engine="0"}} {8000 * (10 * rounds + 40)}',
            f'vllm:cache_config_info{{cache_dtype="{cache_dtype}"}} 1',
        ]

    # 40 requests of about 8,000 tokens, beside 15 GB of weights, at 3.35 TB/s.
    expected_ms = (15e9 + 40 * 8000 * token_bytes) / 3.35e9
    assert figures(answer(9), answer(10), limit=limit).limit_tpot_ms == pytest.approx(
        expected_ms, rel=0.01
    )


def test_several_models_have_no_limit_and_are_said_to_be_pooled(limit):
    def answer(rounds):
        return vllm(rounds) + [line.replace('"m"', '"other"') for line in vllm(rounds, engine=1)]

    now = figures(answer(1), answer(2), limit=limit)
    assert (now.limit_tpot_ms, "several models" in now.verdict) == (None, True)


def test_an_engine_that_one_answer_lacks_does_not_begin_anew():
    answers = (vllm(500) + vllm(500, engine=1), vllm(501), vllm(502) + vllm(502, engine=1))
    assert figures(*answers, window_s=4).output_tokens_per_s == 2 * 100


@pytest.mark.parametrize(
    ("lacking", "expected"), [({1}, [None, 200, 200, 200]), ({1, 2}, [None, 100, None, 200])]
)
def test_counters_that_come_back_make_no_jump_in_a_rate(lacking, expected):
    # Each engine makes 200 tokens in the two seconds between answers.
    answers = [vllm(at) + vllm(at, engine=1) * (at not in lacking) for at in range(5)]
    assert [figures(*answers[:end]).output_tokens_per_s for end in range(2, 6)] == expected


@pytest.mark.parametrize(
    "rounds",
    [{"before": 90, "during": 95, "after": 99}, {"before": 90, "after": 9}, {"b": 1, "a": 10}],
)
def test_answers_without_a_start_time_are_ordered_by_their_names_or_counts(tmp_path, rounds):
    for name, count in rounds.items():
        (tmp_path / f"{name}.txt").write_text("\n".join([*vllm(count, started=None), ""]))
    assert summary(tmp_path)["complete"] == 9 * 10


def test_one_request_is_limited_by_reading_the_weights(limit):
    now = figures(vllm(0, running=1), vllm(1, running=1), limit=limit)
    # 7.5e9 weights of 2 bytes, without the embedding, at 3.35 TB/s.
    assert (now.limit_tpot_ms, now.efficiency) == pytest.approx((4.48, 4.48 / 20), rel=0.02)
    assert "4.5 times the memory limit" in now.verdict


def summary(*paths):
    rows = inferprof.open(*paths).sql("SELECT value FROM metadata WHERE key = 'metrics_summary'")
    return json.loads(next(iter(rows))["value"])


def test_saved_answers_are_ordered_by_content_and_claim_no_rate(tmp_path):
    aborted = 'vllm:request_success_total{engine="0",finished_reason="abort"} 4'
    (tmp_path / "before.txt").write_text("\r\n".join([*vllm(2), ""]))
    (tmp_path / "after.txt").write_text(
        "\n".join([*vllm(3), *vllm(5), aborted, "vllm:kv_cache_usage_perc{", ""])
    )
    found = summary(tmp_path)
    assert (found["complete"], found["failed"], found["ttft_ms"]["mean"]) == (30, 4, 200)
    assert found["duration_s"] is found["output_tokens_per_s"] is None
    assert "events_lost" in {each["code"] for each in inferprof.open(tmp_path).notices()}


@pytest.mark.parametrize(
    ("cut", "ending", "rounds", "code"),
    [
        ("a", "} 20", 7 - 3, "answers_left_out"),
        ("c", "} 14", 3 - 1, "metrics_cut"),
        ("c", "} 1400\n", 3 - 1, "answers_left_out"),
    ],
)
def test_an_answer_that_is_cut_short_is_left_out(tmp_path, cut, ending, rounds, code):
    for name, count in {"a": 1, "b": 3, "c": 7}.items():
        text = "\n".join([*vllm(count, started=None), ""])
        # The cut falls in the count of generated tokens, or just after it.
        (tmp_path / name).write_text(text.partition(ending)[0] + ending if name == cut else text)
    found = summary(tmp_path)
    assert (found["complete"], found["ttft_ms"]["count"]) == (10 * rounds, 10 * rounds)
    codes = {each["code"] for each in inferprof.open(tmp_path).notices()}
    assert (code in codes, "server_restarted" in codes) == (True, False)


@pytest.mark.parametrize("stripped", [["before"], ["after"], ["before", "after"]])
def test_a_whole_answer_needs_no_final_line_break(tmp_path, stripped):
    for name, count in {"before": 90, "after": 99}.items():
        # The count of requests comes last.
        text = "\n".join(reversed(vllm(count, started=None)))
        (tmp_path / name).write_text(text + "\n" * (name not in stripped))
    assert summary(tmp_path)["complete"] == 9 * 10
    assert [each["code"] for each in inferprof.open(tmp_path).notices()] == ["server_metrics"]


def test_two_engines_share_vllms_block_count_and_the_peak_is_the_fuller_one_s(tmp_path):
    sizes = [f'vllm:cache_config_info{{engine="{at}",num_gpu_blocks="2000"}} 1' for at in (0, 1)]
    saved = ([f"# scraped_ns {at}", *vllm(at), *vllm(at, engine=1), *sizes] for at in (1, 2))
    (tmp_path / "metrics").write_text("".join(f"{line}\n" for each in saved for line in each))
    write_benchmark(tmp_path / "result.json", [100])
    profile = inferprof.open(tmp_path)
    # One engine is 20% full, and the other 60%.
    expected = {"blocks": 2000, "peak_share": 0.6, "mean_share": 0.4, "preemptions": 0}
    assert profile.report()["requests"]["kv_cache"] == pytest.approx(expected)
    load = profile.sql("SELECT value FROM server_load WHERE name = 'kv_share'")
    assert [row["value"] for row in load] == pytest.approx([0.4, 0.4])


def test_an_engine_that_reports_late_does_not_enlarge_the_other_s_cache(tmp_path):
    size = 'vllm:cache_config_info{engine="0",num_gpu_blocks="2000"} 1'
    lines = ["# scraped_ns 1", *vllm(1), size, "# scraped_ns 2", *vllm(2), *vllm(2, engine=1), size]
    (tmp_path / "metrics").write_text("\n".join([*lines, ""]))
    query = "SELECT DISTINCT value FROM counters WHERE name = 'kv_blocks_total'"
    assert list(inferprof.open(tmp_path).sql(query)) == [{"value": 1000}]


def test_mindie_counts_its_failures_apart_from_its_successes(tmp_path):
    totals = {"request_success_total": 30, "request_failed_total": 4, "npu_cache_usage_perc": 0.5}
    (tmp_path / "now.txt").write_text(
        "".join(
            f'# TYPE {name} gauge\n{name}{{model_name="m"}} {n}\n' for name, n in totals.items()
        )
    )
    found = summary(tmp_path)
    assert (found["complete"], found["failed"]) == (30, 4)


def test_an_answer_beyond_the_limit_is_refused(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("inferprof.readers.metrics.answers.MAX_SCRAPE_BYTES", 100)
    (tmp_path / "metrics").write_text("\n".join(vllm(1)))
    run = cli("report", tmp_path)
    assert (run.status, "over 100 bytes" in run.err) == (2, True)


def test_a_real_vllms_answers(shared_data):
    found = summary(*sorted((shared_data / "cases/vllm-live/metrics").iterdir())[1:])
    assert (found["complete"], round(found["ttft_ms"]["mean"], 2)) == (6, 189.39)
