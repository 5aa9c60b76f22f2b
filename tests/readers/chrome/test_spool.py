import json
import random
from collections import defaultdict

import numpy as np
import pytest

from inferprof.readers import files
from inferprof.readers.base import Part
from inferprof.readers.chrome import scan, segments, spool, staging

COLUMNS = ("n", "ph", "cat", "name", "tid", "start_ns", "duration_ns", "args")


def mixed_events():
    chance = random.Random(0)
    return [
        {
            "ph": chance.choice("XXBE"),
            "cat": chance.choice(["python_function", "cpu_op", "kernel"]),
            "name": chance.choice(["", 7, "7", f"name {place}"]),
            "pid": chance.randrange(2),
            "tid": chance.choice([1, "1", "main"]),
            "ts": chance.randrange(200),
            "dur": place,
            **({"args": {"place": place}} if place % 5 else {}),
        }
        for place in range(600)
    ]


def expected_rows(events):
    """With the number of events that have no partner."""
    stacks, durations = defaultdict(list), {}
    for place, event in sorted(enumerate(events), key=lambda each: each[1]["ts"]):
        stack = stacks[event["pid"], str(event["tid"])]
        if event["ph"] == "X":
            durations[place] = event["dur"]
        elif event["ph"] == "B":
            stack.append(place)
        elif stack:
            begin = stack.pop()
            durations[begin] = event["ts"] - events[begin]["ts"]
    rows = []
    for n, (place, event) in enumerate(sorted(enumerate(events), key=lambda e: is_frame(e[1]))):
        if place in durations:
            args = None if is_frame(event) or "args" not in event else json.dumps(event["args"])
            labels = (str(event[key]) for key in ("cat", "name", "tid"))
            rows.append((n, "X", *labels, event["ts"] * 1000, durations[place] * 1000, args))
    pairs = sum(events[place]["ph"] == "B" for place in durations)
    return rows, len(events) - len(rows) - pairs


def is_frame(event):
    return event["cat"] == "python_function"


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("room_bytes", [0, 20_000, 10**9])
def test_events_are_the_same_from_either_parser_and_on_disk_or_not(
    tmp_path, monkeypatch, compiled, room_bytes
):
    for module in (files, segments):
        monkeypatch.setattr(module, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 4000)
    monkeypatch.setattr(spool, "_PIECE_BYTES", 4000)
    monkeypatch.setattr(staging, "_BYTES_WORTH_COMPILING", 0 if compiled else 2**62)
    monkeypatch.setattr(scan, "Spool", lambda folder, _: spool.Spool(folder, room_bytes))
    # Pairs are joined by the time, and at the same time in the order of `n`: frames last.
    events = [event | {"ts": event["ts"] + 200 * is_frame(event)} for event in mixed_events()]
    (path := tmp_path / "t.json").write_text(json.dumps(events))
    rows, unmatched = expected_rows(events)
    with Part(tmp_path, id, 400, 2) as part:
        warned = []
        monkeypatch.setattr(part, "warn", lambda code, _, count: warned.append((code, count)))
        trace = scan.scan([files.File(path)], part)
        assert warned == [("events_unmatched", unmatched)]
        assert any(part.scratch.rglob("*.arrow")) == (room_bytes < 10**9)
        tables = trace.events.tables(*COLUMNS)
        assert sorted(tuple(row.values()) for each in tables for row in each.to_pylist()) == rows

        found = [
            pair
            for numbers, args in trace.events.args_of(np.arange(-3, 700, 3))
            for pair in zip(numbers.tolist(), args.to_pylist(), strict=True)
        ]
        others = (row for row in rows if row[2] != "python_function")
        assert sorted(found) == [(row[0], row[-1]) for row in others if row[0] % 3 == 0]

        trace.move_to_sql(part)
        assert part.rows(f"SELECT {', '.join(COLUMNS)} FROM events ORDER BY n") == rows
