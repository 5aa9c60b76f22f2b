"""The pages, their files and /api, behind the guards that keep other sites out."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from importlib import import_module
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from inferprof.errors import InputError
from inferprof.system.threads import Recent
from inferprof.web.routes import overview
from inferprof.web.routes.answers import as_json
from inferprof.web.workspace import Workspace

PAGES = (
    *("overview", "model", "requests", "steps", "ranks", "timeline", "operators", "compare"),
    *("predict", "planner", "tokens", "live"),
)

_STATIC = Path(__file__).with_name("static")
# Any port, since an SSH tunnel may end at another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_FOR_A_DAY = {"Cache-Control": "max-age=86400"}
# Chromium then compiles it all beside the page, which would else stand still for half a second.
_COMPILE_AHEAD = b"//# allFunctionsCalledOnLoad\n"


def application(workspace: Workspace) -> FastAPI:
    """Most routes are added at the first use of /api, while the browser compiles plotly.js."""
    app = FastAPI(openapi_url=None)
    app.state.workspace = workspace
    app.middleware("http")(_guard)
    app.exception_handler(InputError)(_refuse_input)
    app.exception_handler(RequestValidationError)(_refuse_parameter)
    app.include_router(overview.router, prefix="/api")
    app.state.add_other_routes = partial(
        Recent[None](1).get, "once", partial(_add_other_routes, app)
    )
    first = "overview" if workspace.has_capture else "predict" if workspace.live is None else "live"
    app.get("/")(lambda: RedirectResponse(f"/{first}"))
    for page in PAGES:
        app.get(f"/{page}")(lambda: FileResponse(_STATIC / "index.html"))
    app.get("/static/plotly.min.js")(_plotly)
    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


def _plotly() -> Response:
    """In one piece. As a file, its many chunks take turns with the first page's requests."""
    script = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return Response(_COMPILE_AHEAD + script, headers=_FOR_A_DAY, media_type="text/javascript")


def _add_other_routes(app: FastAPI) -> None:
    for name in (*PAGES[1:], "ahead"):
        app.include_router(import_module(f"inferprof.web.routes.{name}").router, prefix="/api")
    # They load NumPy and Arrow, which a first click should not wait for.
    for analysis in ("split", "critical_path"):
        import_module(f"inferprof.analysis.{analysis}")


async def _guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    if not _LOOPBACK.fullmatch(request.headers.get("host", "")):
        return _error("The viewer answers only as localhost or 127.0.0.1.")
    # Another site may link to a page, but not set the viewer to work.
    foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign and request.url.path.startswith("/api"):
        return _error("Only the viewer's own pages may ask this.", HTTPStatus.FORBIDDEN)
    if "%00" in request.url.query:
        return _error("A parameter holds a null character.")
    if request.url.path.startswith("/api"):
        await asyncio.to_thread(request.app.state.add_other_routes)
    response = await proceed(request)
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-cache")
    return response


def _refuse_input(_: Request, error: InputError) -> Response:
    return _error(str(error))


def _refuse_parameter(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return _error(f"{first['loc'][-1]}: {first['msg']}.")


def _error(message: str, status: int = HTTPStatus.BAD_REQUEST) -> Response:
    return as_json({"error": message}, status)
