from dataclasses import dataclass

import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st

from inferprof.readers.base import Part
from inferprof.readers.columns import gathering
from inferprof.readers.columns.rows import Rows, listed

SCHEMA = pa.schema({"number": pa.int64(), "flag": pa.bool_(), "word": pa.string()})
ROWS = st.tuples(st.sampled_from([7, None, 2**60]), st.booleans(), st.sampled_from([None, *"abc"]))


@dataclass(frozen=True)
class Things(Rows):
    number: object
    flag: object
    word: object


def tuples(things):
    return list(zip(*map(listed, vars(things).values()), strict=True))


@given(st.lists(st.lists(ROWS, max_size=3), min_size=1, max_size=5))
@example([[], [(7, True, None)] * 2, [(7, True, "a")], [], [(None, True, "b"), (7, True, "a")]])
def test_parts_are_gathered_in_order_even_if_a_column_long_has_one_value(parts):
    gathered = gathering.Gathering()
    for part in parts:
        records = [dict(zip(SCHEMA.names, row, strict=True)) for row in part]
        gathered.add(Things.of(pa.Table.from_pylist(records, SCHEMA)))
    assert tuples(gathered.rows()) == [row for part in parts for row in part]


def test_a_query_is_fetched_in_several_batches_or_in_none(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_ROWS_PER_FETCH", 4)
    query = """SELECT nullif(n % 3, 0)::VARCHAR AS word, (n // 9)::INT AS number, n > 4 AS flag
        FROM range(10) t(n)"""
    with Part(tmp_path, id, 100, 1) as part:
        assert tuples(gathering.fetched(Things, part, f"{query} WHERE n < 0")) == []
        assert tuples(gathering.fetched(Things, part, query)) == [
            (n // 9, n > 4, [None, "1", "2"][n % 3]) for n in range(10)
        ]
