"""The `inferprof` command: its subcommands and its exit status."""

import io
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from inferprof import __version__
from inferprof.cli import opening
from inferprof.cli.emit import has_printed, note
from inferprof.errors import DamagedCacheError, InputError
from inferprof.system.paths import inputs
from inferprof.system.resources import DEFAULT_MEMORY_LIMIT, Resources
from inferprof.text.slo import gather_objectives

# By the heading that they stand under in the help. Each is a function of its own name.
COMMANDS = {
    "Read a capture": (
        *("report", "ui", "compare", "requests", "split", "ranks", "steps", "modules"),
        *("ops", "calls", "collectives", "critical-path", "sql", "export", "cache"),
    ),
    "Limits": ("estimate", "plan", "calibrate", "chips"),
    "Predict": ("predict", "size", "whatif"),
    "A running server": ("record", "watch", "bench"),
    "Run a model": ("demo", "generate", "serve", "tokens"),
}
_PIPE_CLOSED = 141  # what a shell reports for any program that SIGPIPE ends
_MOST_RESTARTS = 2  # for a capture and for its baseline
_MODULES = {"ops": "operators", "calls": "operators"}
_GLOBAL_WITH_VALUE = ("--memory-limit", "--scheduler")


def _without_types_for_switches(parameters: list[Any]) -> list[Any]:
    """Typer would print `<bool>` beside each, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types_for_switches(super().get_params(ctx))


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types_for_switches(super().get_params(ctx))


def build_app(wanted: str | None = None) -> typer.Typer:
    """With only the `wanted` command, if it is one: building them all takes a fifth of a second."""
    app = typer.Typer(cls=_Group, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_global_options)
    headings = {name: heading for heading, names in COMMANDS.items() for name in names}
    for name in [wanted] if wanted in headings else headings:
        function = name.replace("-", "_")
        command = getattr(import_module(f"inferprof.cli.{_MODULES.get(name, function)}"), function)
        app.command(name, cls=_Command, rich_help_panel=headings[name])(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"inferprof {__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on errors.")] = False,
    memory_limit: Annotated[
        str, typer.Option(metavar="SIZE", help="The memory that importing a capture may use.")
    ] = DEFAULT_MEMORY_LIMIT,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Import on this Dask cluster.")
    ] = None,
) -> None:
    """Where LLM serving time goes, and how fast it could be.

    The options --debug, --memory-limit and --scheduler may also follow the command.
    """
    inputs.set(frozenset())
    opening.resources.set(Resources(memory_limit, scheduler))


def _split_off_global_options(arguments: list[str]) -> tuple[list[str], list[str]]:
    first: list[str] = []
    rest: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            rest += [word, *words]
        elif word in _GLOBAL_WITH_VALUE:
            first += [word, next(words, "")]
        elif word == "--debug" or word.partition("=")[0] in _GLOBAL_WITH_VALUE:
            first.append(word)
        else:
            rest.append(word)
    return first, rest


def main(arguments: list[str] | None = None) -> None:
    """Run one command. Exits 0 when done, 1 when a gate failed, 2 on unusable input."""
    arguments = gather_objectives(sys.argv[1:] if arguments is None else arguments)
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed, as by `2>&-`
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8", errors="ignore"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    global_options, rest = _split_off_global_options(arguments)
    try:
        sys.exit(_run(build_app(rest[0] if rest else None), global_options + rest))
    except SystemExit as stop:
        # Typer would exit 1, as a failed gate does, when `head` has read enough.
        sys.exit(_PIPE_CLOSED if isinstance(stop.__context__, BrokenPipeError) else stop.code)
    except Exception as error:
        if "--debug" in global_options:
            raise
        if cause := _explain(error):  # without a command, the help has said it all
            note(f"error: {cause}")
        sys.exit(2)


def _run(app: typer.Typer, arguments: list[str], restarts: int = _MOST_RESTARTS) -> Any:
    """Starts over if the cache proves damaged, unless that would print rows twice."""
    has_printed.set(False)
    try:
        return app(arguments, prog_name="inferprof", standalone_mode=False)
    except DamagedCacheError:
        if has_printed.get() or not restarts:
            raise
    return _run(app, arguments, restarts - 1)


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, typer.TyperException):
        return error.format_message() and f"{error.format_message()} See --help."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    cause = str(error).partition("\n")[0]
    return f"unexpected {type(error).__name__}: {cause}\nRun it again with --debug for a traceback."
