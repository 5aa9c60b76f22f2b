import io
import json
import random

import pytest
from support.kineto import Kineto

import inferprof
from inferprof.readers.chrome import scan, staging
from inferprof.readers.chrome.machine_code import Loops
from inferprof.readers.chrome.thinning import Thinning

LOOPS = Loops()
KERNEL = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 5.5, "dur": 1.5}
LAYOUTS = [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 40}]


def frame(duration=1.25, name="model.py(12): forward", **changes):
    head = {"ph": "X", "cat": "python_function", "name": name, "pid": 251, "tid": 251}
    args = {"Python parent id": 8, "Python id": 9, "Ev Idx": 10}
    return head | {"ts": 4910032753866.195, "dur": duration, "args": args} | changes


def thinned(text, block_bytes=2**20):
    """With the number of frames that were cut out."""
    source, buffer = io.BytesIO(text), bytearray()

    def fill(buffer, at):
        buffer[at:] = source.read(block_bytes)
        return len(buffer) - at

    thinning, size = Thinning(fill, LOOPS, 50), 0
    while count := thinning(buffer, size):
        size += count
    return bytes(buffer[:size]), thinning.frames


def left_of(events, **layout):
    """Between kernels, and before frames that show the usual spelling."""
    text = json.dumps([KERNEL, *events, *[frame()] * 30, KERNEL], **layout)
    return json.loads(thinned(text.encode())[0])[1:-1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_frames_under_the_length_are_cut_out_and_all_else_stays(layout):
    short = [frame(0.001), frame(49.999), frame(name=""), frame(name="{x}, " * 40)]
    others = [frame(50.0), frame(49.9996), frame(104.5), KERNEL, frame(cat="python_functions")]
    assert left_of([*short, *others, *short, *others], **layout) == others * 2


@pytest.mark.parametrize(
    "odd",
    [
        frame(name='a "b"'),
        frame(name="é"),
        frame(ph="B"),
        frame(3),
        frame(-1.5),
        frame(1.5e30),
        frame(args={"Python parent id": None, "Python id": 9, "Ev Idx": 10}),
    ],
)
def test_a_frame_that_is_spelled_otherwise_is_left_to_the_scanner(odd):
    assert left_of([frame(), odd, frame()], ensure_ascii=False) == [odd]


@pytest.mark.parametrize("duration", [f"{2**64 + 7}.5", "07.5"])
def test_a_duration_that_wraps_around_or_lost_a_digit_is_not_taken_for_short(duration):
    text = json.dumps([KERNEL, frame(7.5), *[frame()] * 9, KERNEL]).replace("7.5", duration)
    assert thinned(text.encode())[1] == 9


@pytest.mark.parametrize("block_bytes", [1, 300, 777, 5000])
def test_wherever_a_block_ends_only_short_frames_are_lost(block_bytes):
    chance = random.Random(block_bytes)
    events = [
        chance.choice([KERNEL, frame(round(chance.uniform(0, 80), 3), "x" * chance.randrange(99))])
        for _ in range(300)
    ]
    text, cuts = thinned(json.dumps(events).encode(), block_bytes)
    left = json.loads(text)

    def needed(events):
        return [each for each in events if each == KERNEL or each["dur"] >= 50]

    assert (needed(left), len(left) + cuts) == (needed(events), 300)
    assert cuts > 50 or block_bytes < 5000


def test_damage_is_never_cut_out_with_a_frame():
    sound = json.dumps([KERNEL, *[frame(), frame(), KERNEL] * 4, KERNEL]).encode()
    chance, damaged = random.Random(0), 0
    for _ in range(2000):
        at = chance.randrange(len(sound))
        junk = bytes(chance.choices(b'{}[],:"\\ 00.e-\n\xffx', k=chance.randrange(3)))
        text = sound[:at] + junk + sound[at + chance.choice([0, 1, 2, 150]) :]
        left, _ = thinned(text)
        assert left.count(b"gemm") == text.count(b"gemm")
        try:
            json.loads(text)
        except ValueError:
            damaged += 1
            with pytest.raises(ValueError):
                json.loads(left)
    assert damaged > 500


def test_the_note_counts_all_frames_that_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_LARGE_TRACE_BYTES", 0)
    monkeypatch.setattr(staging, "_BYTES_WORTH_COMPILING", 0)
    path = Kineto().kernel("gemm", 20, 5, at=11).save(tmp_path / "t.json")
    trace = json.loads(path.read_text())
    trace["traceEvents"] += [frame(each, ts=1.5) for each in (1.5, 3, 60.5, 2.5)] * 1000
    path.write_text(json.dumps(trace))
    profile = inferprof.open(path)
    counts = {notice["code"]: notice["count"] for notice in profile.notices()}
    spans = profile.sql(
        "SELECT duration_ns, count(*) FROM spans WHERE category = 'python' GROUP BY 1"
    )
    assert (counts["short_frames_left_out"], list(spans.rows())) == (3000, [[60_500, 1000]])
