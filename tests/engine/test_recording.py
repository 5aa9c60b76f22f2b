"""The engine writes a recording, and the ordinary commands read it."""

import errno
import json
import signal
import subprocess
import sys
from pathlib import Path
from queue import SimpleQueue

import pytest
from support.models import tokens

from inferprof import InputError
from inferprof.engine.recording.writer import TraceWriter

VERSION_1 = Path(__file__).with_name("recording_version_1.json")
# Two layers of nine, the embedding, the last norm, the choice of rows and the head.
OPERATORS_PER_STEP = 2 * 9 + 4


def drain(engine):
    while engine.busy:
        engine.step()


@pytest.fixture
def sql(cli):
    return lambda path, query: [
        tuple(row.values()) for row in cli("sql", path, query, "--format", "json").json
    ]


@pytest.fixture
def recorded(make_engine, tmp_path):
    """Prompts of 6 and 20 tokens, answered with 4 and 2, in steps of at most 16 tokens."""
    engine = make_engine(max_step_tokens=16)
    engine.start_recording(tmp_path)
    engine.submit("secret", tokens(4), request_id="short")
    engine.submit("a confidential words", tokens(2, stop=["hush"]), request_id='long "one"')
    drain(engine)
    return engine.stop_recording()


@pytest.fixture(params=["fresh", "version 1"])
def recording(request):
    """The kept file is of the same run as `recorded`."""
    return request.getfixturevalue("recorded") if request.param == "fresh" else VERSION_1


def test_a_recording_is_a_versioned_trace_without_text(recorded):
    first = json.loads(recorded.read_text())[0]
    assert (first["ph"], first["name"], first["args"]["version"]) == ("M", "inferprof_recording", 1)
    assert not any(word in recorded.read_text() for word in ("secret", "confidential", "hush"))


def test_steps_have_their_members_and_token_counts(recording, sql):
    assert sql(
        recording,
        """SELECT phase, requests, prefill_tokens, decode_tokens, prefill_kv_tokens,
            decode_kv_tokens, new_by_new, new_by_kv FROM steps ORDER BY step""",
    ) == [
        ("prefill", 2, 6 + 10, 0, 6 + 10, 0, 36 + 100, 36 + 100),
        ("mixed", 2, 10, 1, 20, 7, 1 + 100, 7 + 200),
        ("decode", 2, 0, 2, 0, 8 + 21, 2, 8 + 21),
        ("decode", 1, 0, 1, 0, 9, 1, 9),
    ]
    members = "SELECT step, phase, tokens FROM step_requests WHERE request != 'short' ORDER BY step"
    assert sql(recording, members) == [(0, "prefill", 10), (1, "prefill", 10), (2, "decode", 1)]


def test_stages_fill_each_step_and_operators_lie_in_its_forward_pass(recording, sql):
    unfilled = """SELECT host_ns - sum(duration_ns), count(*) FROM steps JOIN spans USING (step)
        GROUP BY step, host_ns"""
    assert sql(recording, unfilled) == [(0, 5)] * 4
    inside = """SELECT count(*) FROM kernels AS k JOIN spans AS s USING (step)
        WHERE s.name = 'forward' AND k.start_ns >= s.start_ns
            AND k.start_ns + k.duration_ns <= s.start_ns + s.duration_ns"""
    assert sql(recording, inside) == [(4 * OPERATORS_PER_STEP,)]


def test_operators_have_shapes_and_classes(recording, sql):
    shapes = "SELECT input_shapes, input_dtypes FROM kernels WHERE name = '{}' ORDER BY start_ns"
    assert sql(recording, shapes.format("lm_head")) == [
        (f"{rows},72;257,72", "float32;bfloat16") for rows in (1, 2, 2, 1)
    ]
    assert sql(recording, shapes.format("qkv_proj"))[2][0] == "11,72;200,72"
    assert sql(recording, "SELECT type FROM kernels WHERE class = 'other'") == []


def test_requests_and_kv_use(recording, sql):
    assert sql(
        recording,
        """SELECT id, input_tokens, output_tokens, status,
            arrival_ns < scheduled_ns AND scheduled_ns < first_token_ns AND first_token_ns < end_ns
        FROM requests ORDER BY arrival_ns""",
    ) == [("short", 6, 4, "length", True), ('long "one"', 20, 2, "length", True)]
    used = "SELECT value FROM counters WHERE name = 'kv_blocks_used' ORDER BY time_ns"
    assert sql(recording, used) == [(3,), (3,), (1,), (0,)]


def test_requests_stages_and_limits_need_no_flags(recording, cli):
    def rows(command, *flags):
        return cli(command, recording, "--format", "json", *flags).json

    assert all(0 < row["ttft_ms"] < row["e2e_ms"] for row in rows("requests"))
    assert {"forward", "sample"} < {row["name"] for row in rows("split")}
    assert [row["limit_us"] > 0 for row in rows("steps")] == [True] * 4
    limits = {row["type"]: row["limit_us"] for row in rows("ops")}
    assert limits["linear"] > 0 and limits["paged_attention"] > 0


def test_a_recording_may_start_and_stop_in_the_middle_of_a_request(engine, tmp_path, sql):
    engine.submit("early", tokens(3), request_id="early")
    engine.step()
    path = engine.start_recording(tmp_path)
    with pytest.raises(InputError, match="Already recording"):
        engine.start_recording(tmp_path)
    engine.submit("late", tokens(9), request_id="late")
    engine.step()
    engine.step()
    assert engine.stop_recording() == path
    drain(engine)
    known = "SELECT id, arrival_ns NOT NULL, first_token_ns NOT NULL, output_tokens FROM requests"
    assert sorted(sql(path, known)) == [("early", False, False, 3), ("late", True, True, None)]
    assert sql(path, "SELECT step FROM steps ORDER BY step") == [(1,), (2,)]


def test_a_started_engine_is_recorded_twice_into_one_capture(engine, tmp_path, sql):
    engine.start()
    for _ in range(2):
        engine.start_recording(tmp_path)
        for _ in range(2):
            updates = SimpleQueue()
            engine.submit("again", tokens(1), request_id="same", on_update=updates.put)
            assert updates.get(timeout=20).finished
        engine.stop_recording()
    assert sql(tmp_path, "SELECT rank, count(*) FROM steps GROUP BY rank") == [(0, 4)]
    assert sql(tmp_path, "SELECT count(end_ns - arrival_ns) FROM requests") == [(4,)]


def test_a_killed_run_still_opens(engine, tiny, tmp_path, cli):
    script = f"""
import os, signal
from inferprof.engine import Engine, SamplingSettings
from inferprof.engine.recording import recorder
recorder._WRITE_EVERY_NS = 0
engine = Engine({str(tiny)!r})
engine.start_recording({str(tmp_path)!r})
engine.submit("hello", SamplingSettings(ignore_eos=True))
for _ in range(3):
    engine.step()
os.kill(os.getpid(), signal.SIGKILL)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert len(cli("steps", tmp_path, "--format", "json").json) == 3


def test_a_file_cut_within_a_step_keeps_the_whole_steps(tmp_path, sql):
    text = VERSION_1.read_text()
    (tmp_path / "cut.json").write_text(text[: text.rindex("lm_head")])
    counts = "SELECT count(DISTINCT step), count(*) FROM kernels"
    assert sql(tmp_path, counts) == [(3, 3 * OPERATORS_PER_STEP)]


def test_a_newer_version_is_refused(tmp_path, cli):
    (tmp_path / "new.json").write_text(VERSION_1.read_text().replace('"version":1', '"version":2'))
    run = cli("report", tmp_path)
    assert run.status == 2
    assert "version 2" in run.err and "Upgrade" in run.err


def test_a_full_disk_ends_the_recording_and_not_the_requests(engine, tmp_path, monkeypatch, caplog):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    engine.start_recording(tmp_path)
    monkeypatch.setattr(TraceWriter, "flush", refuse)
    [[output]] = engine.generate(["hello"], tokens(5))
    engine.stop_recording()
    assert len(output.token_ids) == 5
    assert caplog.text.count("No space left") == 1


def test_a_folder_that_cannot_be_made_is_named(engine, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot record there"):
        engine.start_recording(tmp_path / "file" / "below")
