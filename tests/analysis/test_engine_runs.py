"""Recordings of the engine, together and under changes. Times are milliseconds."""

import json

import pytest
from support.kineto import Kineto, picked
from support.limits import step_name, toy_chip, toy_model
from support.served import Served

import inferprof
from inferprof.analysis.whatif.replay import _starts_us, served_requests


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
    stages = {"schedule": 2, "forward": 7, "sample": 1}
    served.step({"a": 8, "b": 8}, **stages).step(None, "ab", times=20, **stages)
    return opened(served, tmp_path)


def opened(served, tmp_path):
    path = served.save(tmp_path / "r.json", input_tokens=8)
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


def test_requests_that_shared_the_first_step_share_it_in_the_replay(tmp_path):
    """Alone in a step, the first would make the other wait for a second one."""
    served = Served().arrive("a", at=0).arrive("b", at=0.01)
    served.now = 0.02
    served.step({"a": 8, "b": 8}).step(None, "ab", times=3)
    [_, second] = _starts_us(served_requests(opened(served, tmp_path)._views))
    assert second == 0


def test_two_servers_at_the_same_step_do_not_share_it(tmp_path):
    for server, request in enumerate("ab"):
        served = Served()
        served.now = 3 * server
        (folder := tmp_path / request).mkdir()
        served.step(None, request, times=2).save(folder / "r.json")
    rows = inferprof.open(tmp_path).split()
    assert set(picked(rows, "count", "min_ms")) >= {(4, 10)}
    assert min(row["min_ms"] for row in rows) >= 0


def test_later_profiles_of_one_worker_are_no_tensor_parallel_group(tmp_path):
    for later_us in (0, 10_000):
        trace = Kineto().range(step_name(contexts=[100]), later_us, 900)
        trace.kernel("gemm", later_us + 10, 800, at=later_us + 1).save(
            tmp_path / f"{later_us}.json"
        )
    layout = inferprof.open(tmp_path).report()["layout"]
    assert layout["tp"] == 1
