"""The timeline: a window of it, search, and one event's details. Times are from its start."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from inferprof.analysis import tracks
from inferprof.errors import InputError
from inferprof.web.routes.answers import as_json
from inferprof.web.routes.parameters import LARGEST_NUMBER, Number, TheCapture

router = APIRouter()

_Time = Annotated[int, Query(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]


def _scope(
    rank: Number = None, host: tracks.HostDetail = "stages", search: str = ""
) -> tracks.Scope:
    return tracks.Scope(rank, host, search)


_TheScope = Annotated[tracks.Scope, Depends(_scope)]


@router.get("/extent")
def extent(capture: TheCapture) -> Response:
    return as_json(capture.once(tracks.extent_ns))


@router.get("/window")
def window(
    capture: TheCapture,
    scope: _TheScope,
    from_ns: _Time,
    to_ns: _Time,
    pixels: Annotated[int, Query(ge=1, le=20_000)] = 1200,
) -> Response:
    if to_ns <= from_ns:
        raise InputError("The window must end after it starts.")
    return as_json(tracks.window(capture, scope, from_ns, to_ns, pixels))


@router.get("/find")
def find(
    capture: TheCapture, scope: _TheScope, from_ns: _Time, backwards: bool = False
) -> Response:
    return as_json(tracks.find(capture, scope, from_ns, backwards=backwards))


@router.get("/event")
def event(
    capture: TheCapture,
    source: tracks.Source,
    start_ns: _Time,
    duration_ns: _Time,
    rank: Number = None,
    tag: str = "",
) -> Response:
    return as_json(tracks.details(capture, source, rank, tag, start_ns, duration_ns))
