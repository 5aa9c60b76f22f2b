"""Results as responses: JSON, a page of a table, or a table to download."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from inferprof.api import Profile
from inferprof.api.explorer import Explorer
from inferprof.errors import InputError
from inferprof.output import files, streams
from inferprof.table import Table
from inferprof.web.routes.paging import Paging
from inferprof.web.routes.parameters import Export

_LINES_PER_CHUNK = 2000
_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def as_json(value: Any, status: int = 200) -> Response:
    return Response(streams.to_json(value), status, media_type="application/json")


def as_kept_json(
    explorer: Explorer,
    question: Sequence[object],
    answer: Callable[[], Any],
    baseline: Profile | None = None,
) -> Response:
    """`question` holds all that the answer depends on, but for the captures and targets."""
    text = explorer.kept(question, lambda: streams.to_json(answer()), baseline)
    return Response(text, media_type="application/json")


def as_page(table: Table, name: str, paging: Paging, export: Export) -> Response:
    """For tables that are cheap to count."""
    if export:
        return as_download(table, name, export)
    return as_json(page_of(table, paging))


def page_of(table: Table, paging: Paging) -> dict[str, Any]:
    rows = list(table.rows())
    return paging.of(len(rows), lambda at: Table(table.columns, lambda: rows[at.start : at.stop]))


def as_download(table: Table, name: str, export: Export) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{export}"'}
    if export == "csv":
        return StreamingResponse(_csv_chunks(table), headers=headers, media_type="text/csv")
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.{export}")
        if files.save(table, path):
            raise InputError("These rows do not fit a sheet. Filter them, or export them as CSV.")
        return Response(path.read_bytes(), headers=headers, media_type=_XLSX)


def _csv_chunks(table: Table) -> Iterator[str]:
    lines = streams.csv_lines(table)
    while chunk := "".join(islice(lines, _LINES_PER_CHUNK)):
        yield chunk
