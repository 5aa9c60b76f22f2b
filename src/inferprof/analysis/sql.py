"""The user's own query."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import count

import duckdb

from inferprof.capture.schema import TABLES
from inferprof.capture.store import Capture
from inferprof.errors import InputError
from inferprof.table import Row, Table


def sql(capture: Capture, query: str) -> Table:
    """Runs one SELECT. The capture's database reads no other file and keeps its settings."""
    with _as_input_error(), capture.cursor() as cursor:
        if [each.type for each in cursor.extract_statements(query)] != [
            duckdb.StatementType.SELECT
        ]:
            raise InputError("The query must be one SELECT statement: the tables are read-only.")
        table = capture.table(query)

    def produce() -> Iterator[Row]:
        with _as_input_error():
            for row in table.rows():
                yield [float(value) if isinstance(value, Decimal) else value for value in row]

    return Table(_distinct(table.columns), produce)


def _distinct(columns: tuple[str, ...]) -> list[str]:
    """Rows become objects, in which a repeated name would lose a value."""
    names: list[str] = []
    for name in columns:
        spare = (f"{name}_{number}" for number in count(1))
        taken = {*names, *columns}
        names.append(next(each for each in spare if each not in taken) if name in names else name)
    return names


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"The query failed. {cause}\nThe tables: {', '.join(TABLES)}.") from error
