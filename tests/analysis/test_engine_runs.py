"""Recordings of the engine, together and under changes. Times are milliseconds."""

import json

import pytest
from support.kineto import picked
from support.limits import toy_chip, toy_model
from support.served import Served

import inferprof


def test_operators_of_two_runs_do_not_share_their_limits(tmp_path):
    shapes = {"input_shapes": "1,1000;1000,1000", "input_dtypes": "bfloat16;bfloat16"}
    (folder := tmp_path / "runs").mkdir()
    for run in (0, 1):
        served = Served()
        served.now = 100 * run
        served.events[0]["args"]["device"] = {"device": 0}
        served._event("X", "o_proj", served.now + 1, 4, "operator", type="linear", **shapes)
        served.step(None, "ab"[run]).save(folder / f"{run}.json")
    calls = inferprof.open(folder, chip=toy_chip(tmp_path)).calls()
    # 2 MB of weights, and 2 kB in and out, at a million bytes a microsecond.
    assert [row["limit_us"] for row in calls] == pytest.approx([2.004] * 2)


@pytest.fixture
def profile(tmp_path):
    served = Served()
    settings = {"max_batch_size": 2, "max_step_tokens": 512, "kv_blocks": 10}
    served.events[0]["args"]["settings"] = json.dumps(settings)
    stages = {"schedule": 1, "forward": 8, "sample": 1}
    served.step({"a": 8, "b": 8}, **stages).step(None, "ab", times=20, **stages)
    path = served.save(tmp_path / "r.json")
    events = json.loads(path.read_text())
    for event in events:
        if event["ph"] == "b":
            event["args"]["input_tokens"] = 8
    path.write_text(json.dumps(events))
    return inferprof.open(path, chip=toy_chip(tmp_path), model=toy_model(tmp_path))


def test_without_kernels_a_new_chip_leaves_the_hosts_stages(profile):
    rows = inferprof.whatif(profile, chip="b200")
    times_us = {row["module"]: row["predicted_us"] for row in rows if row["phase"] == "decode"}
    assert times_us["idle"] == pytest.approx(2000)
    assert times_us["step"] < 8000


def test_a_faster_step_is_faster_with_the_hosts_stages(profile):
    rows = inferprof.whatif(profile, {"speedup.step": 2})
    assert ("decode", None, 5000) in picked(rows, "phase", "module", "predicted_us")


@pytest.mark.parametrize(("input_len", "is_said"), [(20, False), (100, True)])
def test_a_load_that_outgrows_the_recorded_kv_cache_is_said(profile, input_len, is_said):
    notes = " ".join(inferprof.whatif(profile, input_len=input_len).assumptions)
    assert ("stay at 160 tokens" in notes) == is_said
