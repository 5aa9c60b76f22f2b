import gzip
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.kineto import Kineto, codes, picked

import inferprof
from inferprof.readers.chrome import scan, segments, staging
from inferprof.readers.chrome.columns import Parser
from inferprof.readers.chrome.cutter import Cutter
from inferprof.readers.chrome.joined import start_of_another

TRICKY = ['},{"ph": "X"}', "]}", "\\", '"', "é字", "\n"]
ARGUMENTS = st.recursive(
    st.sampled_from([1, 2.5, None, *TRICKY]),
    lambda inner: st.lists(
        st.dictionaries(st.sampled_from(["name", "ph", "x"]), inner), max_size=3
    ),
    max_leaves=6,
)
EVENTS = st.lists(
    st.fixed_dictionaries({"ph": st.just("X"), "name": st.sampled_from(TRICKY), "args": ARGUMENTS}),
    max_size=8,
)


def in_blocks(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


@given(EVENTS, st.sampled_from([None, 1]), st.integers(1, 200), st.booleans())
@example([{"ph": "X", "name": "]}", "args": [{}, {"name": 1}]}], None, 1, False)
def test_any_layout_in_any_blocks_gives_the_same_events(events, indent, size, escaped):
    after = {"deviceProperties": [{"id": 0}, {"id": 1}]}
    text = json.dumps(
        {"traceEvents": events, **after}, indent=indent, ensure_ascii=escaped
    ).encode()
    blocks = iter(in_blocks(text, size))

    def fill(buffer, at):
        buffer[at:] = block = next(blocks, b"")
        return len(block)

    _, first = segments.split_header(fill)
    parsed = []
    cutter = Cutter(lambda array: parsed.extend(json.loads(array)))
    cutter.cut(b"".join([first, *blocks]), size)
    assert parsed == events
    assert (cutter.lost, cutter.repaired) == (0, 0)
    assert json.loads(b'{"": [' + cutter.after_array) == {"": [], **after}


@given(st.integers(0, 600), st.integers(0, 30), st.binary(max_size=12), st.integers(20, 400))
def test_damage_in_one_place_costs_at_most_the_events_that_it_touches(at, length, junk, size):
    trace = Kineto()
    for place in range(10):
        trace.kernel(f"k{place}", place, 1)
    text = json.dumps(trace.events)[1:].encode()
    parser = Parser()
    Cutter(parser.add).cut(text[:at] + junk + text[at + length :], size)
    assert sum(len(shelf.table) for shelf in parser.events().shelves) >= 8


@given(st.sampled_from(["]", "],", " ]\n", "]]", "]},", "]\n}\n"]), st.integers(1, 400))
def test_a_stray_bracket_between_events_does_not_end_them(stray, size):
    events = [{"ph": "X", "name": f"k{place}"} for place in range(8)]
    text = json.dumps(events[:3])[1:-1] + stray + json.dumps(events[3:])[1:] + "}"
    parsed = []
    cutter = Cutter(lambda array: parsed.extend(json.loads(array)))
    cutter.cut(text.encode(), size)
    assert (parsed, cutter.repaired, cutter.lost, cutter.after_array) == (events, 1, 0, b"]}")


def five_kernels():
    trace = Kineto()
    for place, name in enumerate(("a", "b", "MIDDLE", "d", "LAST")):
        trace.kernel(name, 10 * place, 1, note=name.lower())
    return trace


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        (b"MIDDLE", b'say "hi" now'),
        (b"MIDDLE", b"bell\x07 and\nnewline"),
        (b"MIDDLE", b"not \xff\xfe text"),
        (b"MIDDLE", b"C:\\work\\x"),
        (b"LAST", b'a "quote"'),
        (b'"middle"', b""),
        (b'"middle"', b"N/A"),
        (b'"middle"', b'"\xc3("'),
    ],
)
def test_known_defects_are_mended_and_counted(tmp_path, sound, damaged):
    (tmp_path / "t.json").write_bytes(five_kernels().text().encode().replace(sound, damaged))
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "kernels") == [(5,)]
    assert codes(profile)["events_repaired"] == 1
    assert "file_cut" not in codes(profile)


@pytest.mark.parametrize("damage", ['"ts": @@', '"ts": [1]', '"ts": 1e99', '"ts": ' + "[" * 10**5])
def test_an_event_beyond_repair_is_lost_alone(tmp_path, damage):
    (tmp_path / "t.json").write_text(five_kernels().text().replace('"ts": 20', damage))
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "kernels") == [(4,)]
    assert codes(profile)["events_lost"] == 1


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, compresslevel=0)])
def test_a_file_cut_short_gives_what_precedes_the_cut_and_a_warning(cli, tmp_path, pack):
    data = pack(five_kernels().text().encode())
    (tmp_path / "t").write_bytes(data[: data.index(b"LAST")])
    run = cli("ranks", tmp_path, "--format", "json")
    assert run.json[0]["kernels"] == 4
    assert "cut short" in run.err
    assert "left out of t: 1." in run.err


def test_a_gzip_file_may_have_tiny_members_and_long_padding(tmp_path):
    members = map(gzip.compress, in_blocks(five_kernels().text().encode(), 10))
    (tmp_path / "t.json.gz").write_bytes(b"".join(members) + bytes(2**21))
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "kernels") == [(5,)]
    assert "file_cut" not in codes(profile)


@pytest.mark.parametrize("ending", ["]", "", ",\n"])
def test_a_bare_array_need_not_be_closed(tmp_path, ending):
    (tmp_path / "t.json").write_text(json.dumps(five_kernels().events)[:-1] + ending)
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "kernels") == [(5,)]
    assert not {"file_cut", "events_lost"} & codes(profile).keys()


@pytest.mark.parametrize("segment_bytes", [1, segments.SEGMENT_BYTES])
@pytest.mark.parametrize("compiles_from", [1, 2**62])
@pytest.mark.parametrize("is_bare", [False, True])
def test_of_traces_joined_in_one_file_only_the_first_is_read(
    tmp_path, monkeypatch, segment_bytes, compiles_from, is_bare
):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", segment_bytes)
    monkeypatch.setattr(staging, "_BYTES_WORTH_COMPILING", compiles_from)
    second = Kineto()
    for place in range(4000):
        second.kernel("k" * 1000, place, 0.5)
    traces = five_kernels(), second
    texts = [json.dumps(each.events) if is_bare else each.text() for each in traces]
    (tmp_path / "t.json").write_text("\n".join(texts))
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "kernels", "busy_us") == [(5, 5)]
    assert codes(profile)["traces_joined"] == 1
    assert not {"file_cut", "events_lost"} & codes(profile).keys()


@pytest.mark.parametrize(
    ("ends_before", "between", "kernels"),
    [(None, "\n==> b.json <==\n", 5), ("LAST", "", 4), ('"LAST', "", 4)],
)
def test_a_second_trace_is_found_after_other_text_or_a_cut(tmp_path, ends_before, between, kernels):
    header = {"schemaVersion": 1, "deviceProperties": [{"id": 0}, {"id": 1}]}
    first = json.dumps(header | {"traceEvents": five_kernels().events})
    second = json.dumps({"distributedInfo": {"rank": 7}} | json.loads(first), indent=1)
    first = first[: first.index(ends_before)] if ends_before else first
    (tmp_path / "t.json").write_text(first + between + second)
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "rank", "kernels") == [(0, kernels)]
    assert codes(profile)["traces_joined"] == 1
    assert ("file_cut" in codes(profile)) == bool(ends_before)


@pytest.mark.parametrize("value", ["", "NaN", '"a "quote""', r'"C:\Users"', '"a\tb"'])
def test_a_second_trace_is_found_though_its_header_is_damaged(tmp_path, value):
    header = {"deviceProperties": [{"id": 0}, {"id": 1}], "traceName": "VALUE"}
    text = json.dumps(header | {"traceEvents": five_kernels().events}).replace('"VALUE"', value)
    (tmp_path / "t.json").write_text(text[: text.index("LAST")] + text)
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "kernels") == [(4,)]
    assert {"traces_joined", "file_cut"} <= codes(profile).keys()


@given(st.integers(1, 600), st.sampled_from(["", "\n", "\n==> b <==\n"]))
def test_a_second_trace_is_found_wherever_the_first_was_cut(cut, between):
    events = five_kernels().events
    first = (json.dumps(events)[1:] + "}")[:-cut] + between
    second = json.dumps({"deviceProperties": [{"id": 0}, {"id": 1}], "traceEvents": events})
    text = (first + second).encode()
    (cutter := Cutter(Parser().add)).cut(text)
    assert start_of_another(text, cutter) == len(first)


@pytest.mark.parametrize("name", ["plain", 'a "quote"'])
def test_events_within_an_argument_or_the_metadata_are_no_second_trace(tmp_path, name):
    nested = {"traceEvents": [{"ph": "X", "name": "inner"}]}
    trace = Kineto().kernel("first", 0, 1, other=nested).kernel("NAME", 5, 1).kernel("last", 9, 1)
    after = {"otherData": nested, "distributedInfo": {"rank": 3}}
    text = json.dumps({"traceEvents": trace.events} | after).replace("NAME", name)
    (tmp_path / "t.json").write_text(text)
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "rank", "kernels") == [(3, 3)]
    assert not {"traces_joined", "file_cut"} & codes(profile).keys()


def test_segments_parsed_on_threads_add_up_to_the_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1)
    monkeypatch.setattr(staging, "_BYTES_WORTH_COMPILING", 1)
    trace = Kineto()
    for place in range(7000):
        trace.kernel("k", place, 0.5, at=place, members=[{"name": "x" * 150}] * 4)
    (rank,) = inferprof.open(trace.save(tmp_path / "t.json.gz")).ranks()
    assert (rank["kernels"], rank["busy_us"]) == (7000, 3500)


@pytest.mark.parametrize(("large_bytes", "kept"), [(10**6, 2), (1, 1)])
def test_only_a_large_trace_loses_its_short_python_frames(tmp_path, monkeypatch, large_bytes, kept):
    monkeypatch.setattr(scan, "_LARGE_TRACE_BYTES", large_bytes)
    trace = five_kernels().event("python_function", "f", 0, 50).event("python_function", "g", 1, 49)
    profile = inferprof.open(trace.save(tmp_path / "t.json"))
    assert len(list(profile.sql("FROM spans WHERE category = 'python'"))) == kept
    assert codes(profile).get("short_frames_left_out", 0) == 2 - kept
