"""The formats that number their own steps."""

import json

import pytest

MEMBER = {"request": "a", "phase": "decode", "tokens": 1, "kv_tokens": 5}


@pytest.mark.parametrize(
    ("name", "category"), [("inferprof_recording", "step"), ("inferprof_export", "steps")]
)
def test_a_step_number_that_comes_twice_is_refused(cli, tmp_path, name, category):
    header = {"version": 1, "source": "engine", "epoch_ns": 0, "device": {"platform": "cpu"}}
    events = [{"ph": "M", "name": name, "pid": 1, "args": header}]
    for at, step in enumerate((6, 7, 7)):
        args = {"rank": 0, "step": step, "members": [MEMBER]}
        times = {"ts": 100 * at, "dur": 50}
        events.append({"ph": "X", "cat": category, "name": "decode", "args": args, **times})
    (tmp_path / "run.json").write_text(json.dumps(events))
    run = cli("steps", tmp_path)
    assert (run.status, "step 7 of rank 0 more than once" in run.err) == (2, True)
