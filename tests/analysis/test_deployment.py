"""Servers, KV transfer, speculation and the limits of requests."""

import json

import pytest
from support.kineto import Kineto, picked, views_of
from support.layers import DENSE, numbered, write_replays
from support.limits import toy_chip, toy_model
from support.runs import write_benchmark
from support.service_files import event, write_raw

import inferprof
from inferprof.analysis.deployment import deployment, deployment_lines


def test_pools_have_their_own_layouts_and_the_transfer_between_them_is_shown(tmp_path):
    for pool, size, name in (("p", 1, "EXTEND bs=1 toks=64"), ("d", 2, "DECODE bs=4")):
        for rank in range(size):
            trace = Kineto(distributedInfo={"rank": rank, "world_size": size})
            trace.range(f"step[{name}]", 0, 50).kernel("gemm", 10, 20, at=5)
            if pool == "p":
                trace.range("send_kv_cache", 60, 40).range("kv_transfer", 65, 10)
                trace.kernel("Memcpy PtoP", 70, 20, at=66, cat="gpu_memcpy", bytes=4_000_000)
            trace.save(tmp_path / pool / f"rank{rank}.json")
    views = views_of(tmp_path)
    assert deployment_lines(views) == [
        "Server 'd': ranks 0 to 1, TP 2, only decode steps.",
        "Server 'p': rank 2, TP 1, only prefill steps.",
        "KV transfer: 40.00 us on a rank's host, 20.00 us on its device, 4.0 MB at 200.0 GB/s.",
    ]
    assert json.loads(json.dumps(deployment(views)))["kv_transfer"]["bytes"] == 4_000_000


@pytest.mark.parametrize(("rounds", "pays"), [(2, True), (4, False)])
def test_speculation_pays_if_its_tokens_outweigh_the_draft(tmp_path, rounds, pays):
    trace = Kineto().range("step[EXTEND bs=2 toks=200]", 0, 50).kernel("gemm", 10, 900, at=5)
    for start in range(1000, 1000 * rounds + 1, 1000):
        trace.range("draft", start - 20, 5).kernel("gemm", start, 250, at=start - 19)
        trace.range("step[TARGET_VERIFY bs=2 g_sq=6]", start - 10, 5)
        trace.kernel("gemm", start + 250, 750, at=start - 9)
    paths = trace.save(tmp_path / "t.json"), write_benchmark(tmp_path / "b.json", [1, 1])
    views = views_of(*paths, model=toy_model(tmp_path), chip=toy_chip(tmp_path))
    found = deployment(views)["speculation"]
    # Each request has 4 tokens after its first, and a quarter of a step is the draft's.
    assert (found["verified_tokens"], found["accepted_tokens"]) == (3, 4 / rounds)
    assert (found["most_speedup"], found["pays"]) == (3 / rounds, pays)
    # Reading the weights takes nearly all the time, for 2 tokens as for 6.
    assert found["speedup"] == pytest.approx(3 / rounds, rel=0.02)
    assert ("It pays" in deployment_lines(views)[1]) == pays


def test_a_draft_model_that_no_range_marks_is_found_among_the_modules(tmp_path, cli):
    step = numbered([DENSE] * 3) + numbered([DENSE]) * 2
    trace = write_replays(tmp_path / "t.json", [step] * 3, "execute_context_0(0)_generation_2(6)")
    # A layer takes 206 us, and 117 us lie around the layers of a pass.
    assert deployment(views_of(trace))["speculation"]["draft_us"] == 2 * (206 + 117)
    limits = ("--model", toy_model(tmp_path, num_hidden_layers=3), "--chip", "h100")
    assert "and 646.00 us of drafting" in " ".join(cli("report", trace, *limits).out.split())


def test_without_the_prompts_steps_accepted_tokens_follow_from_tpot(tmp_path):
    trace = Kineto().range("draft", 980, 5).kernel("gemm", 1000, 250, at=981)
    trace.range("step[TARGET_VERIFY bs=2 g_sq=6]", 990, 5).kernel("gemm", 1250, 750, at=991)
    paths = trace.save(tmp_path / "t.json"), write_benchmark(tmp_path / "b.json", [1], tpot_ms=0.4)
    found = deployment(views_of(*paths))["speculation"]
    # A step of 1 ms, of which a quarter drafts, and a token every 0.4 ms.
    assert (found["accepted_tokens"], found["most_speedup"]) == pytest.approx((2.5, 1.875))
    assert found["pays"] is None


def test_steps_with_nothing_to_verify_show_what_a_plain_step_takes(tmp_path):
    trace, start = Kineto(), 1000
    for tokens, length in ((2, 500), (2, 500), (2, 500), (10, 1000)):
        trace.range("draft", start - 20, 5).kernel("gemm", start, 250, at=start - 19)
        trace.range(f"step[TARGET_VERIFY bs=2 g_sq={tokens}]", start - 10, 5)
        trace.kernel("gemm", start + 250, length, at=start - 9)
        start += 250 + length
    result = write_benchmark(tmp_path / "b.json", [1], tpot_ms=0.56)
    found = deployment(views_of(trace.save(tmp_path / "t.json"), result))["speculation"]
    # Without speculation a token would come every 0.5 ms.
    assert (found["speedup"], found["pays"]) == (pytest.approx(0.5 / 0.56), False)


def test_steps_in_which_an_unmarked_search_found_nothing_count_too(tmp_path):
    trace = Kineto()
    for start, tokens in ((1000, 2), (2000, 8), (3000, 2), (4000, 2)):
        trace.range(f"execute_context_0(0)_generation_2({tokens})", start - 10, 5)
        trace.kernel("gemm", start, 1000, at=start - 9)
    found = deployment(views_of(trace.save(tmp_path / "t.json")))["speculation"]
    assert (found["steps"], found["verified_tokens"]) == (4, 14 / 8)


def test_listed_requests_give_accepted_tokens_and_the_handover_between_pools(tmp_path):
    def step(start_us, pid, iteration, tokens):
        batch = [{"rid": "A", "iter": iteration, "num_scheduled_tokens": tokens}]
        return [
            event("BatchSchedule", start_us, 100, pid=pid, rid=batch),
            event("forward", start_us + 100, 900, pid=pid, rid=["A"]),
        ]

    events = [
        event("httpReq", 0, 10, rid="A"),
        *step(1000, 100, 0, 30),
        *step(2700, 200, 1, 4),
        *step(3700, 200, 2, 4),
        event("httpRes", 5000, rid="A", **{"replyTokenSize=": 7}),
    ]
    found = deployment(views_of(write_raw(tmp_path, events)))
    # The prefill ends at 2,000, and two steps give the six tokens after the first.
    assert found["kv_transfer"]["handover_us"] == 700
    assert picked([found["speculation"]], "verified_tokens", "accepted_tokens") == [(4, 3)]
    assert found["speculation"]["accepted_source"] == "each request's steps"


def test_requests_alone_get_limits(cli, tmp_path):
    path = write_benchmark(tmp_path / "b.json", [0.1, 50], input_tokens=1000)
    target = {"model": toy_model(tmp_path), "chip": toy_chip(tmp_path)}
    options = [f"--{name}={value}" for name, value in target.items()]
    row = cli("requests", path, *options, "--format", "json").json[0]
    # 2 x 28.8 M x 1000 FLOPs, 2 x 4 x 1000 x 500,500 for attention, and the head's 10 MB.
    assert row["ttft_limit_ms"] == pytest.approx(0.576 + 0.040 + 0.010, rel=0.01)
    # 67.6 MB of weights, and 2 x 800 bytes for each of 1002 tokens.
    assert row["tpot_limit_ms"] == pytest.approx(0.0676 + 0.0016, rel=0.01)
    limits, beaten = deployment_lines(views_of(path, **target))
    assert "alone on 1 x toy" in limits
    assert "beat a limit: 1." in beaten


@pytest.mark.parametrize(("later_s", "duration_s"), [(0.5, 4.5), (4, 8), (60, 8)])
def test_benchmarks_that_ran_at_once_count_that_time_once(tmp_path, later_s, duration_s):
    for name, first_s in (("a", 1000), ("b", 1000 + later_s)):  # Each lasts 4 s.
        write_benchmark(
            tmp_path / f"{name}.json", [9] * 4, starts_s=[first_s + n for n in range(4)]
        )
    served = inferprof.open(tmp_path).report()["requests"]
    assert (served["duration_s"], served["requests_per_s"]) == (duration_s, 8 / duration_s)
