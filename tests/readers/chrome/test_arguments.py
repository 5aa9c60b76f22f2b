import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferprof.capture.lookups import NULL
from inferprof.readers.chrome import arguments
from inferprof.readers.chrome.automaton import Automaton
from inferprof.readers.chrome.skimming import skim
from inferprof.readers.columns.rows import listed

AUTOMATON = Automaton()
WANTED = ("id", "idle", "a b")
KEYS = st.sampled_from([*WANTED, "", "i", "idl", "ids", "é"])
SCALARS = st.sampled_from([0, -12.5e-9, True, None, "", "\\", '"id": 1}', "[{", "字"])
INNER = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(KEYS, SCALARS, max_size=2)
VALUES = INNER | st.lists(INNER, max_size=2) | st.dictionaries(KEYS, INNER, max_size=2)
LAYOUTS = st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}])


@given(st.lists(st.dictionaries(KEYS, VALUES, min_size=1), min_size=1, max_size=3), LAYOUTS)
def test_skimmed_values_are_those_that_json_reads(objects, layout):
    texts = [json.dumps(each, ensure_ascii=False, **layout) for each in objects * 10]
    found = skim(AUTOMATON, pa.array(["before", *texts, '{"id":1}'])[1:-1], WANTED)
    for key, column in zip(WANTED, found, strict=True):
        assert [json.loads(text or '"absent"') for text in column.to_pylist()] == [
            each.get(key, "absent") for each in objects * 10
        ]


def test_the_densest_args_are_skimmed():
    (found,) = skim(AUTOMATON, pa.array(['{"":0}'] * 7000), ("",))
    assert found.to_pylist() == ["0"] * 7000


@pytest.fixture(params=[None, AUTOMATON], ids=["decoded", "skimmed"])
def read(request, monkeypatch):
    """Event 10 * n has the text in place n, and comes in one of two pieces."""
    monkeypatch.setattr(arguments, "compiled_automaton", lambda: request.param)
    monkeypatch.setattr(arguments, "_ROWS_WORTH_THE_AUTOMATON", 1)

    def columns(texts, ids, kinds):
        def args_of(wanted):
            for first in (10, 0):
                own = wanted[(wanted % 20 == first) & (wanted < 10 * len(texts))]
                yield own, pa.array([texts[each // 10] for each in own], pa.string())

        return list(map(listed, arguments.read_arguments(args_of, np.array(ids, np.int64), kinds)))

    return columns


@pytest.mark.parametrize(
    ("text", "number", "word"),
    [
        ('{"n": 9007199254740993, "w": "a\\u00e9\\n"}', 2**53 + 1, "aé\n"),
        ('{"n": "12", "w": [1, {"n": 2}]}', 12, '[1,{"n":2}]'),
        ('{"n": 2.75, "w": 5}', 3, "5"),
        ('{"n": 1234, "w": "first", "n": 5, "w": ""}', 5, ""),
        ('{"\\u006e": 4}', 4, None),
        ('{"deep": [[[[[[{"n": 1}]]]]]], "n": 6}', 6, None),
        ('{"n": 9223372036854775808, "w": null}', None, None),
        ('{"n": 1e999, "w": 1e999}', None, None),
        ('{"inner": {"n": 1}, "n": "x"}', None, None),
        *((text, None, None) for text in ("{}", "null", '[{"n": 1}]', None)),
    ],
)
def test_one_odd_event_among_others(read, text, number, word):
    texts = [json.dumps({"n": n, "w": f"w{n}", "pad": "." * 30}) for n in range(40)]
    texts[20] = text
    ids = [200, NULL, 999_990, 200, *range(390, -1, -10)]
    numbers, words = read(texts, ids, {"n": arguments.whole, "w": arguments.text})
    others = range(39, -1, -1)
    assert numbers == [number, None, None, number, *(number if n == 20 else n for n in others)]
    assert words == [word, None, None, word, *(word if n == 20 else f"w{n}" for n in others)]


@pytest.mark.parametrize("keys", ["abcdefghi", "abcdefghij", "abcdefghijklmnop", "éè"])
def test_any_keys_may_be_asked_for(read, keys):
    text = json.dumps({key: ord(key) for key in keys}, ensure_ascii=False)
    found = read([text] * 20, range(0, 200, 10), dict.fromkeys(keys, arguments.whole))
    assert found == [[ord(key)] * 20 for key in keys]


def test_no_events_give_empty_columns(read):
    assert read([], [], {"n": arguments.whole, "w": arguments.text}) == [[], []]
