"""The options that name a target, made from the fields of `Target`."""

import inspect
import os
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from inferprof.limits.target import Target
from inferprof.system.paths import protect

# By the command's parameter that they fill: the options' prefix, and their heading in the help.
_GROUPS = {
    "target": ("", "Target: what limits are for (by default, the capture's own)"),
    "baseline_target": ("baseline_", "The baseline's target, where it differs"),
}
NO_TARGET = Target()


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's parameters `target` and `baseline_target` into their groups of options."""
    own = inspect.signature(command)
    groups = [name for name in _GROUPS if name in own.parameters]

    @wraps(command)
    def with_options(*positional: Any, **arguments: Any) -> None:
        for group in groups:
            prefix, _ = _GROUPS[group]
            given = {each.name: arguments.pop(prefix + each.name, None) for each in fields(Target)}
            arguments[group] = Target(**given)
            # A command may read these late, on another thread, or not at all.
            named = [Path(given[name]) for name in ("chip", "model") if given[name]]
            protect(filter(os.path.isfile, [*named, *(path / "config.json" for path in named)]))
        command(*positional, **arguments)

    kept = [each for name, each in own.parameters.items() if name not in groups]
    added = [option for group in groups for option in _options(*_GROUPS[group])]
    vars(with_options)["__signature__"] = own.replace(parameters=[*kept, *added])
    return with_options


def _options(prefix: str, heading: str) -> Iterator[inspect.Parameter]:
    for each in fields(Target):
        name = prefix + each.name
        option = typer.Option(
            f"--{name.replace('_', '-')}",
            metavar=each.metadata["metavar"],
            help=f"As --{each.name.replace('_', '-')}." if prefix else each.metadata["help"],
            min=1 if each.type == int | None else None,
            rich_help_panel=heading,
        )
        annotation = Annotated[each.type, option]  # type: ignore[name-defined]
        kind = inspect.Parameter.KEYWORD_ONLY
        yield inspect.Parameter(name, kind, default=None, annotation=annotation)
