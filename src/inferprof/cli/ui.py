"""`inferprof ui`"""

import webbrowser
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer

from inferprof.capture.setup import Setup
from inferprof.cli.emit import note
from inferprof.cli.opening import read_capture, title_of
from inferprof.cli.options import Chip, KvDtype, Model, Paths, SloOption, Tp, WeightDtype
from inferprof.default_model import DEFAULT_MODEL
from inferprof.slo import Slo

if TYPE_CHECKING:
    from inferprof.capture.store import Capture


def ui(
    paths: Paths,
    baseline: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A capture to compare with.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="0 picks a free one.", show_default="8765 if free"),
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
    slo: SloOption = None,
    chip: Chip = None,
    model: Model = None,
    tp: Tp = None,
    weight_dtype: WeightDtype = None,
    kv_dtype: KvDtype = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="T", help="For the Tokens page: a hub id, folder or tokenizer.json."),
    ] = None,
) -> None:
    """Open the viewer: from a slow request to its steps, its kernels and their limit.

    Example: inferprof ui traces/ --baseline old-traces/
    """
    from inferprof.web import server
    from inferprof.web.workspace import Workspace

    with server.listen(port) as listener:
        capture = read_capture(paths, Setup(chip, model, tp, weight_dtype, kv_dtype))
        workspace = Workspace(
            title_of(paths),
            capture,
            None if baseline is None else read_capture([baseline]),
            tokenizer=tokenizer or _likely_tokenizer(capture),
            slo=Slo.parse(slo) if slo else None,
        )
        note("Summing up the capture.")
        viewer = server.prepare(workspace)
        print(url := server.url_of(listener), flush=True)
        note("The viewer is running. Ctrl-C stops it.")
        if not no_browser:
            # A browser in the terminal would not return, and the viewer not start.
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            viewer.run([listener])


def _likely_tokenizer(capture: "Capture") -> str:
    """A capture may name any path as its model, and that is not followed."""
    from inferprof.tokens.hub import is_hub_id

    named = capture.setup.model or capture.metadata.get("model", "")
    return named if is_hub_id(named) else DEFAULT_MODEL
