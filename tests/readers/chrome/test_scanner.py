import json
import random
from decimal import Decimal
from itertools import chain
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferprof.readers.chrome.automaton import Automaton
from inferprof.readers.chrome.columns import Parser
from inferprof.readers.chrome.scanner import scan_events

AUTOMATON = Automaton()
TEXTS = st.sampled_from(["", "k", 'a "b"', "C:\\x", "é字", "}, {", "]", "tab\t", "ph", "7"])
SCALARS = TEXTS | st.sampled_from([0, -1, 10**12, 2.5, -1e-7, 1e30, True, False, None])
ARGUMENTS = st.dictionaries(
    TEXTS,
    SCALARS
    | st.lists(st.lists(SCALARS, max_size=2) | SCALARS, max_size=2)
    | st.dictionaries(TEXTS, SCALARS, max_size=2),
    max_size=2,
)
EVENTS = st.fixed_dictionaries(
    {"ph": st.sampled_from("Xis")},
    optional={
        "cat": st.sampled_from(["kernel", "cpu_op", ""]),
        "name": TEXTS,
        "names": SCALARS,
        "pid": TEXTS | st.integers(0, 11),
        "ts": st.integers(-5, 10**12).map(lambda ns: ns / 1000),
        "args": ARGUMENTS,
    },
)


def scanned(text, shortest_frame_us=0):
    return scan_events(AUTOMATON, text, len(text), shortest_frame_us)


def text_of(events, **layout):
    """Repeated, so that every lane has whole events."""
    return ",".join(json.dumps({"ph": ""} | event, **layout) for event in events * 12).encode()


def in_order(events):
    """The frames, then the others."""
    frames, *others = (
        list(zip(places, table.to_pylist(), strict=True)) for table, places in events.shelves
    )
    return [row for _, row in frames + sorted(chain(*others), key=itemgetter(0))]


@given(st.lists(EVENTS, min_size=1, max_size=3), st.sampled_from([None, 1]), st.booleans())
def test_events_are_those_that_json_reads(events, indent, escaped):
    text = text_of(events, indent=indent, ensure_ascii=escaped)
    rows = in_order(scanned(text))
    for row, event in zip(rows, events * 12, strict=True):
        assert [row[key] for key in ("ph", "cat", "name")] == [
            event.get(key) for key in ("ph", "cat", "name")
        ]
        assert row["pid"] == (str(event["pid"]) if "pid" in event else None)
        assert row["start_ns"] == (Decimal(str(event["ts"])) * 1000 if "ts" in event else None)
        assert json.loads(row["args"] or "null") == event.get("args")


@pytest.mark.parametrize(
    ("written", "nanoseconds"),
    [
        ("5", 5000),
        ("1.5e-2", 15),
        ("27.0805", 27080),
        ("1780295077844859.031", 1780295077844859031),
        ('"1780295077844859.0315"', 1780295077844859032),
        ("-1780295077844859", -1780295077844859000),
    ],
)
def test_times_are_exact_to_the_nanosecond(written, nanoseconds):
    text = ",".join([f'{{"ph": "X", "ts": {written}, "dur": {written}}}'] * 12).encode()
    rows = in_order(scanned(text))
    assert {row[key] for row in rows for key in ("start_ns", "duration_ns")} == {nanoseconds}


def test_arrows_and_short_frames_are_left_out():
    events = [
        {"ph": "s", "cat": "ac2g", "name": "arrow"},
        {"ph": "X", "cat": "python_function", "name": "short", "dur": 49.999},
        {"ph": "X", "cat": "python_function", "name": "long", "dur": 50, "args": {"id": 1}},
        {"ph": "X", "cat": "kernel", "name": "brief", "dur": 1},
    ]
    found = scanned(text_of(events), 50)
    kept = [(row["name"], row["args"]) for row in in_order(found)]
    assert (kept, found.short_frames) == ([("long", None)] * 12 + [("brief", None)] * 12, 12)


def test_damaged_text_is_declined_or_read_as_the_general_parser_reads_it():
    event = {"ph": "X", "name": "a\\b", "tid": 7, "ts": 10.5, "dur": 2e-3}
    sound = text_of([event | {"args": {"a": [[1], [], True], "b": {"c": None}}}])
    chance, accepted = random.Random(0), 0
    for _ in range(1500):
        at = chance.randrange(len(sound))
        junk = bytes(chance.choices(b'{}[],:"\\ 0.e-u\n\xffx', k=chance.randrange(3)))
        text = sound[:at] + junk + sound[at + chance.randrange(3) :]
        if found := scanned(text):
            parser = Parser()
            parser.add(b"[" + text + b"]")
            assert in_order(found) == in_order(parser.events())
            accepted += 1
    assert 200 < accepted < 1000
