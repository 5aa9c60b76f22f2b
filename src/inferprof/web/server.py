"""Runs the viewer on loopback."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from threading import Thread
from typing import TYPE_CHECKING

from inferprof.errors import InputError

if TYPE_CHECKING:
    import uvicorn

    from inferprof.web.workspace import Workspace

USUAL_PORT = 8765
_HOST = "127.0.0.1"


def listen(port: int | None) -> socket.socket:
    """Without a port: the usual one, so that links keep working, or any if that is taken."""
    try:
        listener = socket.create_server((_HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(f"Cannot listen on port {port}: {cause}. Choose another --port.") from None
    # Connections inherit this. Without it, the end of each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    return f"http://{_HOST}:{listener.getsockname()[1]}"


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Beside the opening of the captures, which needs none of them."""
    libraries = ("fastapi", "uvicorn")
    loading = Thread(target=lambda: list(map(import_module, libraries)))
    loading.start()
    try:
        yield
    finally:
        loading.join()


def prepare(workspace: "Workspace") -> "uvicorn.Server":
    """Raises InputError if the chip or the model that the viewer was started with is wrong."""
    import uvicorn

    from inferprof.web.app import application
    from inferprof.web.opening_views import keep_opening_views

    workspace.summarise()
    keep_opening_views(workspace)
    app = application(workspace)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1, ws="none")
    return uvicorn.Server(config)


@contextmanager
def in_background(workspace: "Workspace", port: int | None) -> Iterator[str]:
    """Yields the viewer's address."""
    with listen(port) as listener:
        viewer = prepare(workspace)
        thread = Thread(target=viewer.run, args=([listener],))
        thread.start()
        try:
            yield url_of(listener)
        finally:
            viewer.should_exit = True
            thread.join()
