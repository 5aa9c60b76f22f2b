"""The user's own query, and the list of what it can read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import count
from typing import Any

import duckdb

from inferprof.capture.database import Connection
from inferprof.capture.schema import ROW_MEANINGS, TABLES, column_names
from inferprof.errors import InputError
from inferprof.table import Row, Table
from inferprof.views import View, Views, known_views
from inferprof.views.registry import fetched


def sql(views: Views, query: str) -> Table:
    """Runs one SELECT. The capture's database reads no other file and keeps its settings."""
    with _as_input_error(views), views.cursor() as cursor:
        if [each.type for each in cursor.extract_statements(query)] != [
            duckdb.StatementType.SELECT
        ]:
            raise InputError("The query must be one SELECT statement: the tables are read-only.")
        [(tree,)] = cursor.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tables, columns = _names_in(tree)
    # A derived column would hide an alias of the same name, so a query that runs without gets none.
    with (
        _as_input_error(views),
        suppress(duckdb.BinderException),
        _cursor_for(views, tables, set()) as cursor,
    ):
        cursor.sql(query)
        columns = set()

    def produce() -> Iterator[Row]:
        with _as_input_error(views), _cursor_for(views, tables, columns) as cursor:
            for row in fetched(cursor.execute(query)):
                yield [float(value) if isinstance(value, Decimal) else value for value in row]

    with _as_input_error(views), _cursor_for(views, tables, columns) as cursor:
        return Table(_distinct(cursor.sql(query).columns), produce)


def table_reference(counters: Sequence[str] = ()) -> Table:
    """A row for each table and view, followed by one for each of its columns."""
    rows: list[tuple[str, str, str | None, str]] = []
    for table, columns in TABLES.items():
        rows.append((table, "table", None, ROW_MEANINGS[table]))
        rows += ((table, "table", name, text) for name, _, text in columns)
        rows += (
            (table, "table", name, f"{view.columns[name]} Derived in `{view.name}`.")
            for view in _extensions(table)
            for name in _added_by(view)
        )
        if table == "kernels":
            rows += ((table, "table", name, "a hardware counter") for name in counters)
    for view in known_views().values():
        rows.append((view.name, "view", None, view.comment))
        rows += ((view.name, "view", *column) for column in view.columns.items())
    return Table(("table", "kind", "column", "comment"), lambda: rows)


def _extensions(table: str) -> list[View]:
    return [view for view in known_views().values() if view.extends == table]


def _added_by(view: View) -> list[str]:
    return [name for name in view.columns if name not in ("*", *column_names(view.extends or ""))]


def _names_in(tree: str) -> tuple[set[str], set[str]]:
    """The tables and the columns that a parsed query names."""
    tables: set[str] = set()
    columns: set[str] = set()

    def visit(node: dict[str, Any]) -> None:
        tables.add(str(node.get("table_name", "")).lower())
        named = (*node.get("column_names", ()), *node.get("using_columns", ()))
        columns.update(str(name).lower() for name in named)

    json.loads(tree, object_hook=visit)
    return tables, columns


def _cursor_for(views: Views, tables: set[str], columns: set[str]) -> Connection:
    """One in which the named views are built, and the tables have the derived columns named."""
    needed = {name for name in tables if name in known_views()} | TABLES.keys()
    joins = {
        table: wanted
        for table in tables & TABLES.keys()
        if (wanted := [view for view in _extensions(table) if columns & {*_added_by(view)}])
    }
    needed |= {view.name for wanted in joins.values() for view in wanted}
    cursor = views.cursor(" ".join(f"FROM {name}" for name in needed))
    for table, wanted in joins.items():
        cells = (f"{view.name}.{name}" for view in wanted for name in _added_by(view))
        joined = (f"LEFT JOIN {view.name} USING (id)" for view in wanted)
        cursor.execute(
            f"""CREATE TEMP VIEW {table} AS SELECT recorded.*, {", ".join(cells)}
            FROM ({views.capture.scan(table)}) AS recorded {" ".join(joined)}"""
        )
    return cursor


def _distinct(columns: list[str]) -> list[str]:
    """Rows become objects, in which a repeated name would lose a value."""
    names: list[str] = []
    for name in columns:
        spare = (f"{name}_{number}" for number in count(1))
        taken = {*names, *columns}
        names.append(next(each for each in spare if each not in taken) if name in names else name)
    return names


@contextmanager
def _as_input_error(views: Views) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if isinstance(error, duckdb.OperationalError | duckdb.PermissionException):
            views.capture.in_use.require_present()
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"The query failed. {cause}\nThe tables: {', '.join(TABLES)}. "
            "`inferprof sql --tables` also lists the views."
        ) from error
