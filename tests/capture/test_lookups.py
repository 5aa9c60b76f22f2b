import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from inferprof.capture.lookups import NULL, distinct, equal, groups, latest, ordered, places_of

VALUES = st.sampled_from([NULL, -1, 0, 1, 2, 2**63 - 1])
GROUPS = st.integers(0, 2)
TRIPLES = st.lists(st.tuples(GROUPS, VALUES, VALUES), max_size=12)
PAIRS = st.lists(st.tuples(GROUPS, VALUES), max_size=8)


def keys_of(rows, count):
    return tuple(np.array([row[place] for row in rows], np.int64) for place in range(count))


@given(TRIPLES)
def test_rows_are_ordered_as_a_stable_sort_of_tuples(rows):
    assert ordered(*keys_of(rows, 3)).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@given(TRIPLES)
def test_combinations_are_counted_in_order_of_first_appearance(rows):
    kinds = list(dict.fromkeys(rows))
    firsts, numbers = distinct(*keys_of(rows, 3))
    assert firsts.tolist() == [rows.index(kind) for kind in kinds]
    assert numbers.tolist() == [kinds.index(row) for row in rows]


@given(st.lists(VALUES, max_size=8))
def test_groups_come_in_order_with_their_rows(values):
    found = [(value, rows.tolist()) for value, rows in groups(np.array(values, np.int64))]
    assert found == [
        (value, [row for row, own in enumerate(values) if own == value])
        for value in sorted(set(values))
    ]


@given(PAIRS, PAIRS)
def test_the_latest_is_the_last_of_its_group_up_to_the_value(among, sought):
    def expected(group, value):
        rows = [(at, row) for row, (own, at) in enumerate(among) if own == group and at <= value]
        return max(rows)[1] if rows else -1

    found = latest(keys_of(among, 2), keys_of(sought, 2))
    assert found.tolist() == [expected(*each) for each in sought]


@given(PAIRS, PAIRS)
def test_an_equal_row_is_found_unless_the_value_is_null(among, sought):
    found = equal(keys_of(among, 2), keys_of(sought, 2))
    assert [among[row] if row >= 0 else None for row in found] == [
        each if each in among and each[1] != NULL else None for each in sought
    ]


def test_places_of_ids_that_are_not_in_order():
    found = places_of(np.array([30, NULL, 10, 20]), np.array([10, 5, 30, NULL, 25, 10, 40]))
    assert found.tolist() == [2, -1, 0, -1, -1, 2, -1]
