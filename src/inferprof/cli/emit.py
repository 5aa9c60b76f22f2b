"""Data to standard output or a file; everything else to standard error."""

import sys
from contextvars import ContextVar
from itertools import islice
from pathlib import Path

from inferprof.cli.options import Format
from inferprof.output import files, streams, terminal
from inferprof.table import Table
from inferprof.text.escapes import printable

# A terminal table is aligned in memory, and nobody reads more of it than this.
_MAX_TERMINAL_ROWS = 10_000

has_printed: ContextVar[bool] = ContextVar("has_printed")
"""Whether the running command has begun to print a table."""


def note(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def warn(message: str) -> None:
    note(f"warning: {message}")


def emit(
    table: Table,
    format: Format,
    output: Path | None = None,
    top: int | None = None,
    *,
    terminal_rows: int = _MAX_TERMINAL_ROWS,
) -> None:
    """Print or save a table. Without `top`, only the terminal's is cut, to `terminal_rows`."""
    if top is not None and top >= 0:
        table = _head(table, top)
    has_printed.set(output is None)
    if output is not None:
        if warning := files.save(table, output):
            warn(warning)
    elif format is Format.TABLE:
        _print_table(table, terminal_rows if top is None else None)
    elif format is Format.CSV:
        sys.stdout.writelines(streams.csv_lines(table, on_terminal=sys.stdout.isatty()))
    else:
        sys.stdout.writelines(streams.json_lines(table, on_terminal=sys.stdout.isatty()))


def _head(table: Table, count: int) -> Table:
    return Table(table.columns, lambda: islice(table.rows(), count))


def _print_table(table: Table, max_rows: int | None) -> None:
    rows = table.rows()
    shown = list(islice(rows, max_rows))
    terminal.write(Table(table.columns, lambda: shown), sys.stdout)
    if next(rows, None) is not None:
        print(f"(only the first {len(shown):,} rows; --top K shows more, --top -1 all)")
