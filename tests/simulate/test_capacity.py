"""Arrival rates near what a deployment can serve. Prompts have 200 tokens, and answers 20."""

import pytest

import inferprof
from inferprof.simulate.deployment import Catalogue


def step_us(prefill, decodes, kv_tokens):
    return 1000 + 2 * prefill.tokens + 30 * decodes


@pytest.fixture
def case(toy, ideal, monkeypatch):
    monkeypatch.setattr(Catalogue, "timer", lambda *_: step_us)
    return toy | {"constants": ideal, "precision": "bf16"}


@pytest.mark.parametrize(
    ("changes", "per_s"),
    [
        # A request's prompt and then 19 tokens, alone or in steps that ten requests share.
        ({"max_batch_size": 1}, 1e6 / (1400 + 19 * 1030)),
        ({"max_batch_size": 10, "replicas": 3}, 3e6 / (400 + 19 * 30 + 20 * 1000 / 10)),
        ({"max_batch_size": 10, "prefill_replicas": 1}, 10e6 / (19 * 1300)),
        # The prefill pool's step holds 40 prompts.
        ({"replicas": 8, "prefill_replicas": 1}, 40e6 / (1000 + 40 * 400)),
    ],
)
def test_a_slight_overload_is_named(case, changes, per_s):
    calm, close, over = (
        next(iter(inferprof.predict(**case | changes, rate=share * per_s)))
        for share in (0.93, 0.97, 1.02)
    )
    assert "requests a second" not in (calm["reason"] or "")
    assert calm["output_tokens_per_s"] == pytest.approx(0.93 * 20 * per_s)
    assert "TTFT may be much longer" in close["reason"]
    assert "TTFT grows without end" in over["reason"]
    assert over["output_tokens_per_s"] == pytest.approx(20 * per_s, rel=0.005)


def test_a_load_near_the_capacity_lasts_until_its_queue_has_settled(case):
    served_ms = (1400 + 19 * 1030) / 1e3
    (row,) = inferprof.predict(**case, max_batch_size=1, rate=940 / served_ms)
    # With fixed times, the mean wait is u / 2(1 - u) of one, where u is the share that is busy.
    assert row["predicted_ttft_ms"] == pytest.approx(1.4 + served_ms * 0.94 / 0.12, rel=0.3)


@pytest.mark.parametrize(("share", "devices"), [(0.9, 1), (0.96, 2), (1.01, 2)])
def test_size_takes_no_overloaded_replica(case, share, devices):
    per_s = 1e6 / (400 + 19 * 30 + 20 * 1000 / 1024)
    rows = inferprof.size(**case, rate=share * per_s, ttft_ms=1e6, tpot_ms=1e6, max_devices=2)
    assert next(iter(rows))["devices"] == devices


def test_the_fewest_devices_do_not_depend_on_the_most(case):
    # Requests take 970 us each, so at 500 a second a step takes 1 / (1 - 0.485) = 1.9 ms, and the
    # first token a step and a half. At 750 a second it takes 3.7 ms.
    asked = case | {"rate": 1500, "ttft_ms": 3.6, "tpot_ms": 2.5}
    for most in (3, 64):
        assert next(iter(inferprof.size(**asked, max_devices=most)))["devices"] == 3
    assert "needs about 3 devices" in inferprof.size(**asked, max_devices=2).obstacle
