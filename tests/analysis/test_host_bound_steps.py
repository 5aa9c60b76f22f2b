"""Recordings in which some steps' operators are left out. Times are milliseconds."""

import json
import re
from pathlib import Path

import pytest
from support.findings import found, savings
from support.kineto import picked
from support.limits import CHIP, toy_chip, toy_model
from support.served import Served

import inferprof


def recording(path, phases):
    """A step of 10 for each letter: "p" reads a prompt, "d" decodes, and a capital is host-bound.

    Its one operator runs from 1 to 5.
    """
    served = Served()
    served.events[0]["args"]["device"] = {"device": 0}
    for letter in phases:
        served._event("X", "o_proj", served.now + 1, 4, "operator", type="linear")
        served.step(*([{"a": 8}] if letter in "pP" else [None, "a"]))
        mark = next(each for each in reversed(served.events) if each["cat"] == "step")
        mark["args"]["host_bound"] = letter.isupper()
    return served.save(path)


def test_a_step_lasts_until_the_host_bound_one_after_it(tmp_path):
    profile = inferprof.open(recording(tmp_path / "r.json", "PddDd"))
    # The third runs from its operator at 21 to the host's next step at 30.
    assert picked(profile.steps(), "duration_us", "idle_us")[1:4] == [
        (10_000, 6000),
        (9000, 5000),
        (10_000, None),
    ]


def test_a_phase_counts_its_steps_with_and_without_operators(tmp_path):
    profile = inferprof.open(recording(tmp_path / "r.json", "PddDd"))
    assert picked(profile.report()["phases"], "phase", "steps") == [("prefill", 1), ("decode", 4)]


def test_a_comparison_does_not_take_operators_that_are_left_out_as_instant(tmp_path):
    old = inferprof.open(recording(tmp_path / "old.json", "P" + "d" * 12))
    new = inferprof.open(recording(tmp_path / "new.json", "P" + "dDDD" * 3))
    rows = [row for row in new.compare(old) if row["level"] == "operator"]
    assert picked(rows, "baseline_us", "compare_us") == [(4000, 4000)]


def test_a_change_keeps_host_bound_steps_as_they_were(tmp_path, cli):
    path = recording(tmp_path / "r.json", "Pdddd")
    run = cli("whatif", path, "--set", "speedup.other=2", "--format", "json")
    whole = [row for row in run.json if row["module"] is None]
    # Three decodes last 10, and the last one the 4 of its operator. Each saves 2.
    assert picked(whole, "phase", "measured_us", "predicted_us") == [
        ("prefill", 10_000, 10_000),
        ("decode", 8500, 6500),
    ]


def test_a_saving_of_idle_time_stays_in_the_steps_where_it_was_found(tmp_path, cli):
    path = recording(tmp_path / "r.json", "P" + "d" * 12)
    run = cli("whatif", path, "--set", "fix=host_bound", "--format", "json")
    prefill, decode = (row for row in run.json if row["module"] is None)
    assert prefill["predicted_us"] == 10_000
    assert decode["predicted_us"] < decode["measured_us"]


def test_the_whole_capture_spans_the_steps_without_operators(tmp_path):
    time = inferprof.open(recording(tmp_path / "r.json", "PddD")).report()["time"]
    assert picked([time], "span_us", "busy_us", "idle_us") == [(40_000, 8000, None)]


@pytest.mark.parametrize(("phases", "saving_us"), [("PDd", 20_000), ("DD", 20_000), ("dd", None)])
def test_their_forward_passes_are_a_finding(tmp_path, phases, saving_us):
    assert savings(recording(tmp_path / "r.json", phases)).get("host_bound_steps") == saving_us


@pytest.mark.parametrize("change", ["fix=host_bound_steps", "speedup.idle=2"])
def test_what_a_quicker_host_leaves_of_them_is_not_predicted(tmp_path, cli, change):
    run = cli("whatif", recording(tmp_path / "r.json", "Pd"), "--set", change)
    assert "kernels of host-bound steps are not recorded" in run.err


@pytest.mark.parametrize(("marked", "advice"), [(True, "little quicker"), (False, "in chunks")])
def test_smaller_chunks_are_no_cure_for_a_stall_that_is_the_hosts(tmp_path, marked, advice):
    served = Served().step(None, "a", times=3).step({"b": 500}, "a", forward=90)
    mark = next(each for each in served.events if each["name"] == "mixed")
    mark["args"]["host_bound"] = marked
    assert advice in found(served.save(tmp_path / "r.json"))["decode_stalled"]["action"]


def test_the_limits_line_does_not_name_another_bound_than_the_verdict(tmp_path, cli):
    target = "--chip", toy_chip(tmp_path), "--model", toy_model(tmp_path)
    text = cli("report", recording(tmp_path / "r.json", "PP"), *target).out
    assert re.findall(r"\w+-bound", text) == ["host-bound"]
    assert "memory sets the limit" in text


def test_the_mark_is_also_read_under_its_other_name(tmp_path):
    path = recording(tmp_path / "r.json", "Pd")
    path.write_text(path.read_text().replace("host_bound", "launch_bound"))
    assert picked(inferprof.open(path).steps(), "kernels") == [(None,), (1,)]


def test_the_finding_is_about_the_mean_of_several_servers(tmp_path):
    for pid, phases in enumerate(("DDDD", "dddd"), start=2):
        path = recording(tmp_path / f"{pid}.json", phases)
        path.write_text(path.read_text().replace('"pid": 1', f'"pid": {pid}'))
    assert savings(tmp_path)["host_bound_steps"] == 40_000 / 2


def slow_chip(folder):
    """It reads 1,000 bytes in a microsecond."""
    (path := folder / "slow.toml").write_text(CHIP.replace("per_s = 1", "per_s = 0.001"))
    return path


def test_on_a_slower_chip_such_a_step_is_no_quicker_than_its_limit(tmp_path):
    path, model = recording(tmp_path / "r.json", "PP"), toy_model(tmp_path)
    [limit_us] = {
        row["limit_us"]
        for row in inferprof.open(path, chip=slow_chip(tmp_path), model=model).steps()
    }
    profile = inferprof.open(path, chip=toy_chip(tmp_path), model=model)
    whole = next(iter(inferprof.whatif(profile, chip=str(slow_chip(tmp_path)))))
    assert whole["predicted_us"] >= limit_us > whole["measured_us"]


def test_the_last_steps_lack_of_idle_time_is_not_taken_for_that_of_its_size(tmp_path):
    """Each step has an operator of 4 and a gap of 6, which the last step lacks."""
    served = Served()
    served.events[0]["args"]["device"] = {"device": 0}
    for requests in ("abcd", "abcd", "a"):
        served._event("X", "o_proj", served.now + 1, 4, "operator", type="linear")
        served.step(None, requests)
    target = {"chip": toy_chip(tmp_path), "model": toy_model(tmp_path)}
    rows = inferprof.whatif(inferprof.open(served.save(tmp_path / "r.json"), **target), batch=1)
    assert ("idle", 4000, 4000) in picked(rows, "module", "measured_us", "predicted_us")


def test_runs_of_different_models_get_no_limits_together(tmp_path):
    (folder := tmp_path / "runs").mkdir()
    for pid, layers in ((2, 2), (3, 4)):
        path = recording(folder / f"{pid}.json", "d" * layers)
        events = json.loads(path.read_text().replace('"pid": 1', f'"pid": {pid}'))
        config = toy_model(tmp_path, num_hidden_layers=layers)
        events[0]["args"]["model_config"] = json.loads(Path(config).read_text())
        path.write_text(json.dumps(events))
    report = inferprof.open(folder, chip=toy_chip(tmp_path)).report()
    assert "several_models" in [notice["code"] for notice in report["notices"]]
    assert picked(report["phases"], "limit_us") == [(None,)]


def test_a_phase_near_its_limit_is_not_called_host_bound(tmp_path):
    # The toy model's 67.6 MB take 6.8 of the 10 ms at 10,000 bytes a microsecond.
    (chip := tmp_path / "chip.toml").write_text(CHIP.replace("per_s = 1", "per_s = 0.01"))
    path = recording(tmp_path / "r.json", "PP")
    report = inferprof.open(path, chip=chip, model=toy_model(tmp_path)).report()
    assert picked(report["verdict"], "bound") == [("memory",)]


def test_each_step_of_a_phase_follows_a_new_chip_in_its_own_way(tmp_path):
    path, model = recording(tmp_path / "r.json", "DDDdD"), toy_model(tmp_path)
    profile = inferprof.open(path, chip=toy_chip(tmp_path), model=model)
    rows = {row["module"]: row for row in inferprof.whatif(profile, chip=str(slow_chip(tmp_path)))}
    # Four of the five steps are idle, and each has 67.6 MB to read at 1,000 bytes a microsecond.
    assert rows["idle"]["predicted_us"] >= 4 / 5 * 67_600
    assert rows["other"]["predicted_us"] > rows["other"]["measured_us"]
