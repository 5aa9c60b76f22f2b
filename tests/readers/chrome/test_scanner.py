import errno
import json
import random
from decimal import Decimal
from itertools import chain
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferprof.readers.chrome import automaton
from inferprof.readers.chrome.automaton import Automaton
from inferprof.readers.chrome.columns import NAMES, Parser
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


def test_a_frame_that_begins_and_ends_in_two_events_is_not_taken_for_short():
    text = text_of([{"ph": phase, "cat": "python_function", "ts": 5} for phase in "BE"])
    parser = Parser(50)
    parser.add(b"[" + text + b"]")
    for found in (scanned(text, 50), parser.events()):
        assert ([row["ph"] for row in in_order(found)], found.short_frames) == (["B", "E"] * 12, 0)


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


def parsed(text, shortest_frame_us=0):
    parser = Parser(shortest_frame_us)
    parser.add(b"[" + text + b"]")
    return parser.events()


def times_of(events):
    return [row["start_ns"] for row in in_order(events)]


def with_times(times):
    return ",".join(f'{{"ph":"X","ts":{time}}}' for time in times).encode()


@pytest.mark.parametrize(
    ("form", "most_digits", "most_decimals"),
    [("{}", 16, 3), ('"{}"', 16, 3), ("-{}", 16, 3), ("{}", 7, 6), ('"{}"', 12, 9)],
)
def test_times_of_any_length_are_those_that_decimal_reads(form, most_digits, most_decimals):
    chance, times = random.Random(0), []
    for _ in range(1000):
        whole = chance.randrange(4 * 10 ** chance.randrange(most_digits))
        decimals = "".join(chance.choices("0459", k=chance.randint(0, most_decimals)))
        times.append(form.format(f"{whole}.{decimals}".rstrip(".")))
    expected = [round(Decimal(time.strip('"')) * 1000) for time in times]
    assert times_of(scanned(with_times(times))) == expected
    assert times_of(parsed(with_times(times))) == expected


@pytest.mark.parametrize(
    "written",
    [
        *("1." + "3" * 57, "0.390282366920938463463374607431768211456", "1e-2000000000"),
        *("18446744073709551.617", "4611686018427388", "1e999", '"nan"', '"1.2.3"', '""', '"."'),
    ],
)
def test_a_time_that_would_overflow_or_is_no_number_is_declined(written):
    assert scanned(with_times(["1.7e15"] * 20)) is not None
    assert scanned(with_times(["1.7e15"] * 20 + [written])) is None


@pytest.mark.parametrize("start", ["1", '"1"'], ids=["doubles", "decimals"])
@pytest.mark.parametrize("read", [scanned, parsed])
def test_a_frame_is_short_by_its_rounded_duration(read, start):
    frame = '{{"ph":"X","cat":"python_function","ts":{},"dur":{}}}'.format
    text = ",".join([frame(start, each) for each in ("49.9994", "49.9995", "49.9996")] * 9)
    found = read(text.encode(), 50)
    assert ([row["duration_ns"] for row in in_order(found)], found.short_frames) == (
        [50000] * 18,
        9,
    )


@pytest.mark.parametrize("read", [scanned, parsed])
@pytest.mark.parametrize("threads", [[1, 1.0, 2.5, -0.0, 0], [1.0, 1, 2.5, 0, -0.0]])
def test_equal_numbers_are_one_label_whichever_comes_first(read, threads):
    rows = in_order(read(text_of([{"tid": thread} for thread in threads])))
    assert [row["tid"] for row in rows] == ["1", "1", "2.5", "0", "0"] * 12


def test_names_that_differ_in_one_byte_or_in_length_are_told_apart():
    names = ["x" * before + "y" + "x" * after for before in range(40) for after in range(40)]
    names += ["x" * length for length in range(40)]
    names += random.Random(0).choices(names, k=500)
    text = ",".join(json.dumps({"name": name}) for name in names).encode()
    column = scanned(text).shelves[-1].table["name"].chunk(0)
    assert (column.to_pylist(), len(column.dictionary)) == (names, 1640)


def test_the_last_of_a_repeated_key_counts_and_escapes_are_read():
    event = rb'{"ph":"X","name":"long","ts":1234.5,"name":7,"ts":6,"cat":"cpu\u005fop"}'
    _, operators, _ = scanned(b",".join([event] * 12)).shelves
    assert {(row["name"], row["start_ns"]) for row in operators.table.to_pylist()} == {("7", 6000)}
    assert scanned(b",".join([event] * 12 + [rb'{"ph":"X","t\u0073":1}'])) is None


def test_nothing_remains_of_an_earlier_text():
    full = text_of([{"name": "é", "tid": 1, "ts": 5, "args": {"a": 1}}] * 20)
    # The densest events, in a buffer that goes on with others.
    bare = b",".join([b'{"s":0}', *[b'{"":0}'] * 9] * 100)
    for earlier in (full, full.replace(b"5", b"@"), full.replace(b"5", b'"x"'), full[:-9]):
        scan_events(AUTOMATON, buffer := bytearray(earlier), len(earlier), 0)
        buffer[:0] = bare + b","  # It could not grow if a view of it were left.
        rows = in_order(scan_events(AUTOMATON, buffer, len(bare), 0))
        assert rows == [dict.fromkeys(NAMES)] * 1000


def test_text_is_declined_if_there_is_no_address_space_to_scan_it(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(automaton, "_untouched", refuse)
    text = text_of([{"name": "k"}])
    assert scan_events(Automaton(), text, len(text), 0) is None
