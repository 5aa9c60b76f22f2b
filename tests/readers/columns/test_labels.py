import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from inferprof.capture.lookups import NULL
from inferprof.readers.columns.labels import Labels
from inferprof.readers.columns.rows import from_arrow, listed, picked, to_arrow, whole_numbers

WORDS = ["", "a", "ab", "b", "é", "c", "d"]
TEXTS = st.sampled_from([None, *WORDS])
COLUMNS = st.lists(TEXTS, max_size=12)


def labels(texts):
    return Labels.of(pa.array(texts, pa.string()))


def check(found, expected):
    """Callers compare codes, so equal texts must have one code."""
    words = found.words.to_pylist()
    assert (found.codes.dtype, len(words)) == (np.int32, len(set(words) - {None}))
    assert [words[code] if code >= 0 else None for code in found.codes] == expected
    assert found.tolist() == expected


@given(st.lists(COLUMNS, max_size=3))
def test_chunks_with_dictionaries_of_their_own_are_joined(chunks):
    arrays = [pa.array(chunk, pa.string()).dictionary_encode() for chunk in chunks]
    column = pa.chunked_array(arrays, pa.dictionary(pa.int32(), pa.string()))
    check(Labels.of(column), [text for chunk in chunks for text in chunk])


def test_a_dictionary_may_repeat_a_word_or_hold_null():
    codes = pa.array([0, 3, None, 2, 1, 0], pa.int32())
    column = pa.DictionaryArray.from_arrays(codes, ["7", "x", None, "7"])
    check(Labels.of(column[1:]), ["7", None, None, "x", "7"])


@given(COLUMNS, st.permutations(WORDS), st.integers(0, len(WORDS)))
def test_rows_are_found_by_few_words_or_many_or_a_pattern(texts, words, count):
    assert labels(texts).among(*words[:count]).tolist() == [each in words[:count] for each in texts]
    assert labels(texts).match("b$").tolist() == [each in ("ab", "b") for each in texts]


@given(st.lists(st.tuples(TEXTS, TEXTS, st.booleans()), min_size=1, max_size=8))
def test_changed_labels_are_those_of_changed_lists(rows):
    texts, others, flags = map(list, zip(*rows, strict=True))
    own, flags = labels(texts), np.array(flags)
    check(own.mapped(lambda word: word[:1] or None), [each[:1] if each else None for each in texts])
    check(own.but("a", flags), ["a" if flag else text for text, _, flag in rows])
    check(own.filled(labels(others)), [other if text is None else text for text, other, _ in rows])
    check(used := own[flags].used(), kept := [text for text, _, flag in rows if flag])
    assert set(used.words.to_pylist()) == set(kept) - {None}


def test_arrow_gets_only_the_used_words_of_many():
    column = labels([None, *map(str, range(1000))])[np.array([901, 0, 8, 901])].arrow()
    assert (column.to_pylist(), len(column.dictionary)) == (["900", None, "7", "900"], 2)


def test_a_row_of_minus_one_is_picked_as_null():
    rows = np.array([1, -1, 0])
    assert picked(labels(["a", "b"]), rows).tolist() == ["b", None, "a"]
    assert picked(np.array([5, 6]), rows).tolist() == [6, NULL, 5]
    assert picked(np.array([False, True]), rows).tolist() == [True, False, False]
    assert to_arrow(picked(np.zeros(0, np.int64), np.array([-1, -1]))).to_pylist() == [None, None]


def test_numbers_keep_their_nulls_and_all_their_digits():
    values = [2**63 - 1, None, 1 - 2**63, 0]
    assert listed(from_arrow(pa.chunked_array([values[:1], values[1:]]))) == values
    assert to_arrow(whole_numbers([*values, 2**63])[::-1]).to_pylist() == [None, *values[::-1]]
