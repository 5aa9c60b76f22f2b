import codecs
import gzip
import json

import pytest

from inferprof.readers import files
from inferprof.readers.chrome import segments

EVENTS = [
    {"ph": "X", "pid": 1, "tid": n, "args": {"list": [{"name": "é" * (n % 40)}] * (n % 4)}}
    for n in range(400)
]


def texts_of(path):
    """The header and each segment. Their buffers go back full of what looks like events."""
    spare, read = [], []
    with files.File(path).filling(read.append) as fill:
        header, first = segments.split_header(fill)
        texts = []
        for buffer, size in segments.segments(first, fill, spare):
            texts.append(bytes(buffer[:size]))
            buffer[:] = b'{"ph":"stale","pid":1,"tid":1},' * (len(texts) % 3 * 200)
            spare.append(buffer)
    assert sum(read) == path.stat().st_size
    return header, texts


@pytest.mark.parametrize("block_bytes", [300, 1001, 4096])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_plain_file_is_cut_between_events_only(tmp_path, monkeypatch, block_bytes, indent):
    for module in (files, segments):
        monkeypatch.setattr(module, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 2000)
    trace = {"before": "." * 500, "traceEvents": EVENTS}
    text = json.dumps(trace, indent=indent, ensure_ascii=False).encode()
    (tmp_path / "t").write_bytes(codecs.BOM_UTF8 + text)
    header, texts = texts_of(tmp_path / "t")
    assert len(texts) > 10
    leading = [event for each in texts[:-1] for event in json.loads(b"[%b]" % each)]
    assert leading == EVENTS[: len(leading)]
    assert json.loads(header + b",".join(texts)) == trace


def test_a_gzip_member_for_each_event_is_not_one_long_event(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "MAX_EVENT_BYTES", 10_000)
    events = [event | {"args": {}} for event in EVENTS]
    members = ["[", *(json.dumps(event) + ",\n" for event in events), "{}]"]
    (tmp_path / "t").write_bytes(b"".join(gzip.compress(each.encode()) for each in members))
    header, texts = texts_of(tmp_path / "t")
    assert json.loads(header + b",".join(texts)) == [*events, {}]
