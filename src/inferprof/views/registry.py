"""Runs queries over a capture's tables and views, and builds the views that they name."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from pkgutil import resolve_name
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar, cast

import duckdb

from inferprof.capture.cache import key_of
from inferprof.capture.database import (
    PARQUET_OPTIONS,
    Connection,
    copy_to,
    create_view,
    identifier,
    read_parquet,
)
from inferprof.capture.pickles import read_pickle, write_pickle
from inferprof.capture.schema import column_names
from inferprof.capture.store import Capture
from inferprof.limits.target import Target
from inferprof.system.threads import begun
from inferprof.table import Row, Table
from inferprof.views.definitions import View, known_views, sources_of
from inferprof.views.filling import FILLED, registered, write_parts

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

_MACROS = Path(__file__).with_name("macros.sql")
_EXTENDED = re.compile(r"\b(FROM|JOIN) (kernels|spans)\b(?: AS (\w+))?")
_OF_MODEL = frozenset({"model"})
# Ids and times are then stored as differences, which are smaller and quicker to read. Arrow
# cannot read all of that version, so the recorded tables do without it.
_VIEW_OPTIONS = f"{PARQUET_OPTIONS}, PARQUET_VERSION v2"
_ROWS_PER_FETCH = 2048
_ROWS_PER_BATCH = 2**17
T = TypeVar("T")


class _Memo:
    """A thread that asks for what another is computing waits for it."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._locks.setdefault(key, Lock()):
            if key not in self._found:
                self._found[key] = compute()
        return cast("T", self._found[key])


def per_capture(compute: Callable[["Views"], T]) -> Callable[["Views"], T]:
    """Keeps the result of a function that no target changes."""
    return wraps(compute)(lambda views: views._of_capture.get(compute, partial(compute, views)))


def cached_per_capture(compute: Callable[["Views"], T]) -> Callable[["Views"], T]:
    """As `per_capture`, and for later processes too, unless the capture is small."""
    return per_capture(_cached(compute, needs=set()))


def cached_per_model(compute: Callable[["Views"], T]) -> Callable[["Views"], T]:
    """As `per_model`, and for later processes too, unless the capture is small."""
    return per_model(_cached(compute, _OF_MODEL))


def cached_per_reading(compute: Callable[["Views"], T]) -> Callable[["Views"], T]:
    """As `cached_per_model`, for a function that needs the model only for `rank_modules`."""
    needs = known_views()["rank_modules"].depends_on
    return _kept(_cached(compute, needs), needs)


def per_model(compute: Callable[["Views"], T]) -> Callable[["Views"], T]:
    """Keeps the result of a function that reads all of the target but its chip."""
    return _kept(compute, _OF_MODEL)


def _cached(compute: Callable[["Views"], T], needs: Set[str]) -> Callable[["Views"], T]:
    @wraps(compute)
    def cached(views: "Views") -> T:
        identity = [compute.__module__, compute.__name__, *views._identity_of(needs)]
        return views.pickled(identity, partial(compute, views))

    return cached


def _kept(compute: Callable[["Views"], T], needs: Set[str]) -> Callable[["Views"], T]:
    @wraps(compute)
    def kept(views: "Views") -> T:
        key = compute, key_of(views._identity_of(needs))  # The model's file may have changed.
        return views._of_capture.get(key, partial(compute, views))

    return per_target(kept)


def per_target(compute: Callable[["Views"], T]) -> Callable[["Views"], T]:
    """Keeps a function's result for as long as the target is the same."""
    return wraps(compute)(lambda views: views._of_target.get(compute, partial(compute, views)))


class Views:
    """One capture's tables, and its views under one target. Threads may share it."""

    def __init__(self, capture: Capture, target: Target | None = None) -> None:
        self.capture, self.target = capture, target or Target()
        self._of_capture, self._of_target, self._in_database = _Memo(), _Memo(), _Memo()
        self._connected_ahead: list[Future[Connection]] = []

    def under(self, target: Target) -> "Views":
        if target == self.target:
            return self
        other = Views(self.capture, target)
        other._of_capture, other._connected_ahead = self._of_capture, self._connected_ahead
        return other

    def close(self) -> None:
        """Lets go of the database. A table that is read afterwards opens it again."""
        self._in_database = _Memo()

    def cursor(self, query: str = "", **tables: "pa.Table") -> Connection:
        """One that can run `query`: the tables and views that it names are there, and `tables`."""
        self.capture.in_use.look_now_and_then()
        in_database = self._in_database
        cursor = in_database.get(Capture, self._connect).cursor()
        for name in sources_of(query):
            in_database.get(name, partial(self._build, name, cursor))
        for name, table in tables.items():
            cursor.register(name, table)
        return cursor

    @contextmanager
    def querying(self, query: str = "", **tables: "pa.Table") -> Iterator[Connection]:
        """A `cursor`, whose failure names the cause if the cache was cleared under it."""
        try:
            with self.cursor(query, **tables) as cursor:
                yield cursor
        except duckdb.Error:
            self.capture.in_use.require_present()
            raise

    def _connect(self) -> Connection:
        try:
            return self._connected_ahead.pop().result()
        except IndexError:
            return _connected(self.capture)

    def connect_ahead(self) -> None:
        """For the next target, which has a database of its own."""
        if not self._connected_ahead:
            self._connected_ahead += begun(partial(_connected, self.capture))

    def _build(self, name: str, cursor: Connection) -> None:
        if (view := known_views().get(name)) is None:
            cursor.execute(create_view(name, self.capture.scan(name)))
            return
        if view.cached:
            path = self.capture.derive(self._stored_as(view), partial(self._store, view))
            cursor.execute(create_view(name, read_parquet([path])))
            return
        with self._rows_of(view) as (own, query):
            query = _EXTENDED.sub(self._scanned, query)
            is_copied = FILLED in query  # Only the filler's cursor can see those rows.
            own.execute(
                f"CREATE TABLE {name} AS {query}" if is_copied else create_view(name, query)
            )

    def has_stored(self, name: str) -> bool:
        """Whether a cached view's rows were computed before."""
        return self.capture.has_derived(self._stored_as(known_views()[name]))

    def _stored_as(self, view: View) -> list[object]:
        return [view.name, *self._identity_of(view.depends_on)]

    def _scanned(self, source: re.Match[str]) -> str:
        """A user's query may hide a recorded table behind one that has derived columns."""
        return f"{source[1]} ({self.capture.scan(source[2])}) AS {source[3] or source[2]}"

    def _identity_of(self, needs: Set[str]) -> list[object]:
        """All of the target that a cached view's rows depend on."""
        if needs.isdisjoint(("target", "model")):
            return [resolve_name(function)(self) for function in sorted(needs)]
        target = self.target if "target" in needs else replace(self.target, chip=None)
        return [target, *self._of_target.get(target, target.contents)]

    def identity_for(self, query: str) -> list[object]:
        """What tells the rows of a query from those of another capture or target."""
        named = (known_views().get(name) for name in sources_of(query))
        needs = {need for view in named if view for need in view.depends_on}
        return [self.capture.scan("sources"), *self._identity_of(needs)]

    def pickled(self, identity: Sequence[object], compute: Callable[[], T]) -> T:
        """A result that stays in the cache, unless the capture is small."""
        if self.capture.is_small:
            return compute()
        computed: list[T] = []

        def write(path: Path) -> None:
            computed.append(compute())
            write_pickle(path, computed[0])

        path = self.capture.derive(identity, write)
        return computed[0] if computed else cast("T", read_pickle(path))

    def stored(self, query: str) -> str:
        """A query over the same rows, which stay in the cache unless the capture is small."""
        if self.capture.is_small:
            return query

        def write(path: Path) -> None:
            with self.querying(query) as cursor:
                cursor.execute(copy_to(path, query, _VIEW_OPTIONS))

        return read_parquet([self.capture.derive([query, *self.identity_for(query)], write)])

    def _store(self, view: View, path: Path) -> None:
        if view.filler and view.written_by_arrow:
            with self.querying() as cursor:
                write_parts(cursor, view, resolve_name(view.filler)(self), path)
            return
        # A user waits for what is written for each chip. Only a row for each kernel is too large.
        has_each_kernel = "id" in view.columns
        is_awaited = "target" in view.depends_on and not has_each_kernel
        options = _VIEW_OPTIONS + ", COMPRESSION uncompressed" * is_awaited
        with self._rows_of(view) as (cursor, query):
            cursor.execute(copy_to(path, query, options))

    @contextmanager
    def _rows_of(self, view: View) -> Iterator[tuple[Connection, str]]:
        filled = resolve_name(view.filler)(self) if view.filler else view.query
        if view.condition and not resolve_name(view.condition)(self):
            filled = f"FROM ({filled}) WHERE false"
        with self.querying(filled if isinstance(filled, str) else "") as cursor:
            if not isinstance(filled, str):
                filled = registered(cursor, view, filled)
            cells = ", ".join(
                f"{identifier(n)}::{t} AS {identifier(n)}" for n, t in view.types.items()
            )
            yield cursor, f"SELECT {cells} FROM ({filled})" if view.filler else filled

    def table(self, query: str, columns: Sequence[str] = (), **borrowed: "Query") -> Table:
        """A result that is computed, in batches, each time it is read.

        Naming its `columns` spares planning the query twice. Each of `borrowed`
        is a result from another capture, which the query may name once.
        """

        def produce() -> Iterator[Row]:
            with self._cursor_with(query, borrowed) as cursor:
                yield from fetched(cursor.execute(query))

        if columns:
            # A wrong target is refused now, and not when rows are read.
            for views, each in ((self, query), *borrowed.values()):
                views.cursor(each).close()
            return Table(columns, produce)
        with self._cursor_with(query, borrowed, " LIMIT 0") as cursor:
            return Table(cursor.sql(query).columns, produce)

    @contextmanager
    def _cursor_with(
        self, query: str, borrowed: Mapping[str, "Query"], limit: str = ""
    ) -> Iterator[Connection]:
        with self.querying(query) as cursor, ExitStack() as others:
            for name, (views, theirs) in borrowed.items():
                result = others.enter_context(views.querying(theirs)).sql(f"FROM ({theirs}){limit}")
                cursor.register(name, result.to_arrow_reader(_ROWS_PER_FETCH))
            yield cursor

    def rows(self, query: str, **tables: "pa.Table") -> list[dict[str, Any]]:
        """For use within a module. The query may also name `tables`."""
        with self.querying(query, **tables) as cursor:
            names = [column[0] for column in cursor.execute(query).description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def select(self, row_type: type[T], source: str) -> list[T]:
        """The columns that a TypedDict names, of `source`, which begins with FROM."""
        cells = ", ".join(map(identifier, row_type.__annotations__))
        return cast("list[T]", self.rows(f"SELECT {cells} {source}"))

    def value(self, query: str) -> Any:
        """The first cell of the result, or None if it has no rows."""
        with self.querying(query) as cursor:
            row = cursor.execute(query).fetchone()
        return row[0] if row else None

    def arrays(self, query: str) -> Mapping[str, "NDArray[Any]"]:
        with self.querying(query) as cursor:
            # `sql` hands over many rows faster, but binds the query twice.
            result = cursor.sql(query) if self.capture.is_large else cursor.execute(query)
            return cast("Mapping[str, NDArray[Any]]", result.fetchnumpy())

    def batches(self, query: str, **tables: "pa.Table") -> Iterator[list["NDArray[Any]"]]:
        """The columns of many rows at a time, which must have no nulls."""
        with self.querying(query, **tables) as cursor:
            for batch in cursor.sql(query).to_arrow_reader(_ROWS_PER_BATCH):
                yield [column.to_numpy() for column in batch.columns]

    @property
    @per_capture
    def metadata(self) -> dict[str, str]:
        return {row["key"]: row["value"] for row in self.rows("FROM metadata")}

    @property
    @per_capture
    def counter_names(self) -> list[str]:
        """The hardware counters: the columns of `kernels` that depend on the capture."""
        fixed = column_names("kernels")
        return [name for name in self.table("FROM kernels").columns if name not in fixed]


Query = tuple[Views, str]


def _connected(capture: Capture) -> Connection:
    return capture.connect().execute(_MACROS.read_text("utf-8"))


def fetched(result: Connection) -> Iterator[Row]:
    while batch := result.fetchmany(_ROWS_PER_FETCH):
        yield from batch
