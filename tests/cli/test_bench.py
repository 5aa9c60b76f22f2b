"""The load generator against a server whose delays are known.

A busy machine can only lengthen a delay, so the times here are checked from below; exact figures
are in tests/serving/test_load.py, and their accuracy is in benchmarks/serving.py.
"""

import json
import os
import re
import signal
import socket
from contextlib import ExitStack

import pytest
from aiohttp import web
from support.background import serving
from support.scripted_server import ScriptedServer

from inferprof.engine import request_lines


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(**script):
            server = ScriptedServer(**script)
            server.url = stack.enter_context(
                serving(server.application(), handler_cancellation=True)
            )
            return server

        yield start


@pytest.fixture
def bench(cli):
    return lambda url, options, *more: cli("bench", url, "--format=json", *options.split(), *more)


def write_lines(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.mark.parametrize("route", ["", "/v1/", "/v1/models", "/v1/chat/completions"])
def test_lengths_are_exact_and_the_role_chunk_is_no_first_token(bench, start, route):
    server = start(first_token_s=0.05, next_chunk_s=0.02, tokens_per_chunk=2)
    run = bench(server.url + route, "-n 6 --concurrency 3 --input-len 40 --output-len 5 --warmup 1")
    [row] = run.json
    assert (row["succeeded"], row["input_tokens"], row["output_tokens"]) == (6, 240, 30)
    assert row["ttft_p50_ms"] >= 50
    assert row["e2e_p50_ms"] >= 90
    # Three chunks carry five tokens, so two gaps between chunks are four between tokens.
    assert row["tpot_mean_ms"] == pytest.approx((row["e2e_mean_ms"] - row["ttft_mean_ms"]) / 4)
    assert server.most_in_flight == 3
    assert len({json.dumps(body) for body in server.bodies}) == 1 + 1 + 6  # probe, warm-up, run
    assert "warning" not in run.err


def test_lengths_are_exact_where_the_vocabulary_splits_words(bench, start):
    [row] = bench(start(tokens_per_word=3).url, "-n 3 --input-len 20 --output-len 1").json
    assert row["input_tokens"] == 3 * 20


def test_a_file_name_without_a_format_is_refused_before_the_run(bench, start):
    server = start()
    run = bench(server.url, "--output results.txt")
    assert (run.status, server.calls) == (2, [])


def test_a_slow_server_does_not_hold_back_arrivals(bench, start, tmp_path):
    server = start(first_token_s=1.5)
    prompts = write_lines(tmp_path / "p.jsonl", {"prompt": "a"})
    [row] = bench(
        server.url, "--rate 1000 -n 150 --warmup 0 --output-len 1 --prompts", prompts
    ).json
    assert (row["succeeded"], server.most_in_flight) == (150, 150)


def test_failures_are_counted_by_cause_and_kept_out_of_latencies(bench, start, tmp_path):
    faults = [
        "http_429",
        "not_streamed",
        "empty",
        "timeout",
        "cut_short",
        "stream_error",
        "malformed",
    ]
    prompts = write_lines(tmp_path / "p.jsonl", *({"prompt": name} for name in [*faults, "fine"]))
    server = start(first_token_s=0.05)
    run = bench(server.url, "--timeout 1 --output-len 2 --slo e2el:9000 --prompts", prompts)
    [row] = run.json
    assert row["failures"] == dict.fromkeys(faults, 1)
    assert (row["succeeded"], row["output_tokens"], row["slo_share"]) == (1, 2, 1 / 8)
    assert 50 <= row["e2e_p50_ms"] == row["e2e_max_ms"]
    assert "out of memory" in run.err


def test_a_run_without_one_success_is_an_error(bench, start, tmp_path):
    prompts = write_lines(tmp_path / "p.jsonl", {"prompt": "http_429"})
    run = bench(start().url, "--prompts", prompts)
    assert run.status == 2
    assert "1 of 1 failed with http_429" in run.err


def test_without_usage_token_counts_are_unknown(bench, start):
    run = bench(start(usage=False).url, "-n 2")
    [row] = run.json
    assert row["output_tokens"] is row["output_tokens_per_s"] is row["tpot_p50_ms"] is None
    assert "no usage" in run.err


def test_a_file_gives_text_ids_or_messages_with_their_own_settings(bench, start, tmp_path):
    server = start()
    prompts = write_lines(
        tmp_path / "p.jsonl",
        {"Prompt": "a b", "max_tokens": "3", "top_p": 0.5},
        {"prompt_token_ids": [5, 6, 7, 8]},
        {"messages": [{"role": "user", "content": "a"}]},
    )
    options = '--concurrency 1 --warmup 0 --output-len 2 --extra-body {"seed":1} --prompts'
    [row] = bench(server.url, options, prompts).json
    assert (row["input_tokens"], row["output_tokens"]) == (3 + 4 + 8, 3 + 2 + 2)
    assert server.bodies[0].items() >= {"top_p": 0.5, "seed": 1, "model": "scripted"}.items()


def test_profiling_surrounds_the_measured_requests_only(cli, start):
    server = start()
    run = cli("bench", server.url, "-n", 2, "--warmup", 1, "--profile")
    two = ["/v1/completions"] * 2
    assert server.calls == ["/v1/models", *two, "/start_profile", *two, "/stop_profile"]
    assert "2 of 2 requests succeeded" in run.out


def test_the_figures_outlive_a_profiler_that_does_not_stop(bench, start):
    run = bench(start(routes={"/stop_profile": 500}).url, "-n 2 --output-len 2 --profile")
    assert (run.json[0]["succeeded"], "may still be running" in run.err) == (2, True)


def test_a_terminated_run_stops_its_profiler_and_a_refused_one_does_not(bench, start):
    server = start(routes={"/start_profile": lambda _: os.kill(os.getpid(), signal.SIGTERM) or 200})
    assert (bench(server.url, "--profile").status, server.calls[-1]) == (130, "/stop_profile")
    server = start(routes={"/start_profile": 409})
    assert (bench(server.url, "--profile").status, server.calls[-1]) == (2, "/start_profile")


def test_the_key_is_neither_printed_nor_sent_on(bench, start):
    quoting = start(routes={"/v1/completions": lambda _: web.Response(status=401, text="s3cret?")})
    run = bench(quoting.url, "--api-key s3cret")
    assert "***?" in run.err and "s3cret" not in run.err
    other = start()
    moved = {"status": 307, "headers": {"Location": f"{other.url}/v1/models"}}
    run = bench(start(routes={"/v1/models": lambda _: web.Response(**moved)}).url, "--api-key k")
    assert ("HTTP 307" in run.err, other.calls) == (True, [])
    run = bench(other.url.replace("//", "//me:pw@"), "--api-key k")
    assert (run.status, "Only one can be sent" in run.err, other.calls) == (2, True, [])


def test_a_file_of_requests_beyond_the_limit_is_refused(cli, start, tmp_path, monkeypatch):
    monkeypatch.setattr(request_lines, "MAX_FILE_BYTES", 10)
    path = write_lines(tmp_path / "p.jsonl", {"prompt": "a"})
    for command in (("bench", start().url, "--prompts"), ("generate", "--requests")):
        run = cli(*command, path)
        assert (run.status, "over the limit of 10 bytes" in run.err) == (2, True)


@pytest.mark.parametrize(("beyond", "status"), [(0, 0), (1, 2)])
def test_an_answer_may_have_32_mib(bench, start, beyond, status):
    models = json.dumps({"data": [{"id": "scripted"}]}).ljust(32 * 2**20 + beyond)
    run = bench(start(routes={"/v1/models": models}).url, "-n 1 --input-len 4 --output-len 2")
    assert (run.status, "over 33,554,432 bytes" in run.err) == (status, bool(beyond))


@pytest.mark.parametrize("beyond", [False, True])
def test_a_streamed_line_may_have_8_mib(cli, start, tmp_path, beyond):
    chunk = {"choices": [{"text": "x", "finish_reason": "length"}]}
    line = f"data: {json.dumps(chunk)}".ljust(8 * 2**20 + (1 if beyond else -1))
    server = start(routes={"/v1/completions": f"{line}\n\ndata: [DONE]\n\n"})
    prompts = write_lines(tmp_path / "p.jsonl", {"prompt": "a"})
    run = cli("bench", server.url, "--prompts", prompts)
    assert ("malformed" in run.err, run.status == 0) == (beyond, not beyond)


def test_a_sweep_stops_near_the_servers_capacity(bench, start):
    server = start(first_token_s=0.02, slots=2)  # at most 100 requests a second
    run = bench(
        server.url, "--sweep --rate 40 --duration 0.4 --output-len 1 --seed 1 --slo ttft:9s"
    )
    best = max((row["rate"] for row in run.json if row["meets_slo"]), default=0)
    assert 0 < best < 160
    assert f"meets ttft <= 9000 ms is rate {best:g}." in run.err


@pytest.mark.parametrize("loads", ["--concurrency=1,2", "--sweep"])
def test_loads_that_all_miss_the_objective_fail_the_gate(cli, start, loads):
    server = start(first_token_s=0.01)
    run = cli("bench", server.url, loads, "-n", 2, "--slo", "ttft:5", "tpot:50")
    assert run.status == 1
    assert "No load that was tried meets ttft <= 5 ms, tpot <= 50 ms" in run.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--rate 1 --concurrency 2", "not both"),
        ("--rate 0", "--rate takes"),
        ("--concurrency 1.5", "--concurrency takes"),
        ("--rate 1e9", "Shorten --duration"),
        ("--sweep", "needs --slo"),
        ("--timeout inf", "--timeout takes"),
        ("--api-key a\x01", "control character"),
        ("--extra-body [1]", "--extra-body"),
        ("--chat --input-len 7", "adds 7 tokens"),
    ],
)
def test_unusable_options_are_named(bench, start, options, cause):
    run = bench(start().url, options)
    assert (run.status, cause in run.err) == (2, True)


@pytest.mark.parametrize(
    "line", [{"x": 1}, {"prompt": ""}, {"prompt": "\ud800"}, {"prompt": "a", "max_tokens": "few"}]
)
def test_a_bad_line_is_named(bench, start, tmp_path, line):
    run = bench(start().url, "--prompts", write_lines(tmp_path / "p", {"prompt": "a"}, line))
    assert (run.status, "line 2" in run.err) == (2, True)


def test_a_port_that_nobody_listens_on_is_explained(bench):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for options in ("", "--model m"):
            run = bench(f"127.0.0.1:{reserved.getsockname()[1]}", options)
            assert (run.status, "Check the URL" in run.err) == (2, True)


def test_each_load_is_recorded_with_its_failures(cli, bench, start, tmp_path):
    lines = [{"prompt": "http_429"}, {"prompt": "http_429"}, {"prompt": "a b"}]
    options = "--concurrency 1,2 --output-len 1 --prompts"
    prompts = write_lines(tmp_path / "p.jsonl", *lines)
    bench(start().url, options, prompts, "--record", tmp_path / "run")
    rows = cli("requests", tmp_path / "run" / "concurrency-1", "--format", "json").json
    assert [
        (row["outcome"], row["error"], row["input_tokens"], row["tpot_ms"]) for row in rows
    ] == [
        *[("failed", "http_429", None, None)] * 2,
        ("complete", None, 3, None),
    ]


@pytest.mark.parametrize(
    ("reasoning", "gaps"),
    [("counted", 3), ("counted_apart", 3), ("details", 11), ("in_the_text", 11)],
)
def test_hidden_tokens_are_not_spread_over_the_visible_ones(bench, start, reasoning, gaps):
    run = bench(start(reasoning=reasoning).url, "--chat -n 1 --output-len 12 --warmup 0")
    [row] = run.json
    assert row["tpot_mean_ms"] == pytest.approx((row["e2e_mean_ms"] - row["ttft_mean_ms"]) / gaps)
    assert (row["output_tokens"], row["hidden_tokens"]) == (12, 11 - gaps)


@pytest.mark.parametrize(
    ("options", "warned"),
    [
        ("--concurrency 1", []),
        ("--concurrency 1,2 -n 2", []),
        ("--concurrency 1,2", ["concurrency 2: 4 of 4"]),
        ("--concurrency 1 -n 7", ["concurrency 1: 3 of 7"]),
        # A sweep first sends one request alone.
        ("--sweep --rate 500 -n 4 --slo ttft:0.000001", ["rate 500: 1 of 4"]),
    ],
)
def test_prompts_that_are_sent_again_are_warned_of(bench, start, tmp_path, options, warned):
    file = write_lines(tmp_path / "p.jsonl", *({"prompt": each} for each in "abcd"))
    said = bench(start().url, f"{options} --output-len 2 --prompts", file).err
    assert re.findall(r"warning: (.*) prompts had been sent before", said) == warned


@pytest.mark.parametrize(("loads", "warned"), [("1,2", True), ("2,1", False)])
def test_a_lower_load_that_missed_the_objective_is_named(bench, start, tmp_path, loads, warned):
    # The first load gets the prompt that fails.
    file = write_lines(tmp_path / "p.jsonl", {"prompt": "http_429"}, {"prompt": "a"})
    said = bench(start().url, f"--concurrency {loads} -n 1 --slo ttft:600000 --prompts", file).err
    assert f"is concurrency {loads[-1]}." in said
    assert ("missed it, so do not rely on that: concurrency 1." in said) == warned


def test_a_closed_idle_connection_is_no_failure(bench, start):
    run = bench(start(hangs_up_on_reuse=True).url, "-n 3 --concurrency 1 --output-len 2")
    assert run.json[0]["succeeded"] == 3 and "sent again" in run.err


@pytest.mark.parametrize(
    ("floor", "status"), [("50%", 0), ("51%", 1), ("0.001", 0), ("1e9", 1), ("x", 2)]
)
def test_min_goodput_is_a_share_or_a_rate(bench, start, tmp_path, floor, status):
    prompts = write_lines(tmp_path / "p.jsonl", {"prompt": "a"}, {"prompt": "http_429"})
    options = f"--slo ttft:60s --min-goodput {floor} --output-len 1 --prompts"
    assert bench(start().url, options, prompts).status == status


@pytest.mark.parametrize("chat", ["", "--chat"])
def test_a_turn_carries_its_history_and_conversations_share_a_prefix(bench, start, chat):
    server = start()
    lengths = "--prefix-len 30 --input-len 10 --output-len 2"
    [row] = bench(server.url, f"{chat} --turns 2 {lengths} -n 4 --concurrency 1").json
    assert row["input_tokens"] == 2 * (40 + 52)
    first, second, other, _ = (
        body.get("prompt") or " ".join(each["content"].strip() for each in body["messages"])
        for body in server.bodies[-4:]
    )
    assert second.startswith(f"{first} x x ")
    assert other.split()[:30] == first.split()[:30] and other != first


def test_a_replay_has_the_captures_lengths_and_arrivals(bench, start, tmp_path):
    result = {"input_lens": [9, 20], "output_lens": [2, 5], "ttfts": [1, 1], "start_times": [7, 9]}
    options = "--speed 20 --replay"
    [row] = bench(start().url, options, write_lines(tmp_path / "result.json", result)).json
    assert (row["input_tokens"], row["output_tokens"]) == (29, 7)
    assert row["duration_s"] >= 0.05
