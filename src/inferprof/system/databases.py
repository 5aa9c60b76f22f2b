"""Starts DuckDB. That takes 30 ms without Python's lock, so a command has it done ahead."""

from concurrent.futures import Future

import duckdb

from inferprof.system.threads import begun

_started_ahead: list[Future[duckdb.DuckDBPyConnection]] = []


def start_ahead(count: int = 1) -> None:
    """For that many calls of `new_database`."""
    _started_ahead.extend(begun(*[_start] * (count - len(_started_ahead))))


def new_database() -> duckdb.DuckDBPyConnection:
    """An empty one in memory, which has one thread and works offline."""
    try:
        return _started_ahead.pop(0).result()
    except IndexError:
        return _start()


def _start() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "threads": 1,
        }
    )
