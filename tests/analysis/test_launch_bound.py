"""Recordings in which some steps' operators are left out. Times are milliseconds."""

from support.kineto import picked
from support.served import Served

import inferprof


def recording(path, phases):
    """A step of 10 for each letter: "p" reads a prompt, "d" decodes, and a capital is launch-bound.

    Its one operator runs from 1 to 5.
    """
    served = Served()
    served.events[0]["args"]["device"] = {"device": 0}
    for letter in phases:
        served._event("X", "o_proj", served.now + 1, 4, "operator", type="linear")
        served.step(*([{"a": 8}] if letter in "pP" else [None, "a"]))
        mark = next(each for each in reversed(served.events) if each["cat"] == "step")
        mark["args"]["launch_bound"] = letter.isupper()
    return served.save(path)


def test_a_step_lasts_until_the_launch_bound_one_after_it(tmp_path):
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
