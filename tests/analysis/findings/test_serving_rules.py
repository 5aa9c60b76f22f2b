"""Rules on steps and requests. A step takes 10 ms unless it says otherwise."""

import json
from string import ascii_letters

import pytest
from support.findings import found, savings
from support.kineto import Kineto
from support.served import Served


@pytest.fixture
def path(tmp_path):
    return tmp_path / "r.json"


def one_after_the_other(served, batches, **facts):
    served.arrive(*"".join(batches))
    for batch in batches:
        served.step(dict.fromkeys(batch, 4), **facts).step(decode=batch, times=9, **facts)
    return served


def test_a_healthy_server_has_no_findings(path):
    served = Served().step({"a": 4}).step(decode="a", times=5, forward=10, sample=1, schedule=1)
    served.arrive("b", at=served.now - 9).step({"b": 4}, "a", forward=20)
    assert savings(served.step(decode="ab", times=5).save(path)) == {}


@pytest.mark.parametrize(("beside", "saving_us"), [("a", 90_000), ("", 100_000)])
def test_a_long_prefill_stalls_decoding(path, beside, saving_us):
    served = Served().step({"a": 4}).step(decode="a", times=3)
    served.step({"b": 900}, beside, forward=100).step(decode="ab", times=3)
    assert savings(served.save(path)) == {"decode_stalled": saving_us}
    assert "--max-step-tokens" in found(path)["decode_stalled"]["action"]


def test_a_long_prefill_that_nobody_waits_for_stalls_nothing(path):
    served = Served().step({"a": 4}).step(decode="a", times=3)
    assert savings(served.step({"b": 900}, forward=100).step(decode="b").save(path)) == {}


def test_batches_of_one_while_others_wait(path):
    # Nine steps with two waiting and nine with one: 90 ms x 2/3 + 90 ms x 1/2.
    served = one_after_the_other(Served(), "abc")
    assert savings(served.save(path)) == {"small_batches": 105_000}


def test_batches_of_one_for_want_of_requests_are_no_fault(path):
    served = Served()
    for request in "abc":
        one_after_the_other(served, request)
    assert savings(served.save(path)) == {}


def test_a_queue_behind_full_batches(path):
    served = one_after_the_other(Served(), [ascii_letters[:40], ascii_letters[40:]])
    assert savings(served.save(path)) == {"queueing": 100_000}


def test_a_full_cache_takes_the_blame_for_the_queue(path):
    # Nine steps know of the full cache while b waits, and each could have served both.
    served = one_after_the_other(Served(kv_blocks=10), "ab", used=6)
    assert savings(served.save(path)) == {"kv_pressure": 45_000}


def test_a_full_cache_that_keeps_nobody_out_is_no_fault(path):
    assert savings(one_after_the_other(Served(kv_blocks=10), ["ab"], used=10).save(path)) == {}


def test_computing_a_preempted_request_again_is_lost_time(path):
    served = Served().step({"a": 4, "b": 4}).step(decode="ab", times=3)
    served.step({"b": 7}, "a", preemptions=1, forward=16).step(decode="ab", times=3)
    finding = found(served.save(path))["kv_pressure"]
    assert finding["evidence"]["preemptions"] == 1
    assert finding["saving_us"] == pytest.approx(16_000 * 7 / 8)


@pytest.mark.parametrize(
    ("stage", "finding"),
    [("sample", "slow_sampling"), ("detokenize", "slow_detokenizing"), ("schedule", "host_bound")],
)
def test_a_slow_stage_is_named_once(path, stage, finding):
    served = Served().step(decode="a", times=10, forward=10, **{stage: 5})
    assert savings(served.save(path)) == {finding: 50_000}


@pytest.mark.parametrize(("before", "finding"), [(0, "warm_up"), (5, "outlier_steps")])
def test_a_step_far_longer_than_its_like(path, before, finding):
    served = Served().step(decode="a", times=before).step(decode="a", forward=80)
    assert savings(served.step(decode="a", times=5).save(path)) == {finding: 70_000}
    assert found(path)[finding]["evidence"]["step"] == before


@pytest.mark.parametrize(("more_kernels", "is_warm_up"), [(0, True), (5, False)])
def test_an_inferred_step_with_far_more_kernels_is_no_outlier(path, more_kernels, is_warm_up):
    trace, now = Kineto(), 0
    for step in range(6):
        layer = ["rms_norm", "gemm", *["add"] * more_kernels * (step == 0), "flash_fwd", "gemm"]
        for name in ["embedding", *layer * 4, "gemm", "argmax"]:
            trace.kernel(name, now, 1)
            now += 50 if step == 0 else 2
    assert ("warm_up" in found(trace.save(path))) == is_warm_up


def test_a_step_with_more_to_do_is_no_outlier(path):
    served = Served().step({"a": 800}, forward=80)
    for request in "bcdefg":
        served.step({request: 8})
    assert savings(served.save(path)) == {}


@pytest.mark.parametrize(("queue_s", "expected"), [(0.5, {"queueing": 500_000}), (0.01, {})])
def test_queueing_without_steps(path, queue_s, expected):
    attributes = {
        "gen_ai.request.id": {"stringValue": "a"},
        "gen_ai.usage.completion_tokens": {"intValue": 11},
        "gen_ai.latency.time_in_queue": {"doubleValue": queue_s},
        "gen_ai.latency.time_to_first_token": {"doubleValue": queue_s + 0.02},
        "gen_ai.latency.e2e": {"doubleValue": queue_s + 0.12},
    }
    span = {
        "name": "llm_request",
        "startTimeUnixNano": str(10**18),
        "endTimeUnixNano": str(10**18 + round(1e9 * (queue_s + 0.12))),
        "attributes": [{"key": key, "value": value} for key, value in attributes.items()],
    }
    path.write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    assert savings(path) == expected
