"""All that programs may rely on, as plain data. `released/surface.json` is this, as released."""

import importlib
import inspect
import re
from importlib.resources import files
from unittest.mock import MagicMock

import typer

from inferprof.cli.app import build_app
from inferprof.serving.server.routes import Routes
from inferprof.web.app import application

PACKAGES = (
    *("inferprof", "inferprof.engine", "inferprof.mindie", "inferprof.tokens"),
    *("inferprof.limits.chips", "inferprof.limits.matmul"),
)
_ESTIMATE = "estimate --model {model} --chip h100"
_TABLES = "devices kernels spans steps requests step_requests counters blind_spots metadata sources"
COMMANDS = (
    *(f"{name} {{run}}" for name in ("report", "ranks", "steps", "calls", "requests", "split")),
    *(f"ops {{run}} --by {by}" for by in ("type", "name", "shape", "unit", "class")),
    *(f"{name} {{run}} --baseline {{run}} --top 1" for name in ("ops", "calls")),
    *("compare {run} {run}", "report {run} --slo ttft:1", "requests {run} --slo ttft:1"),
    *("chips", "chips h100", "plan -b 256 -m 4 -n 64 -k 128", _ESTIMATE),
    *(f"sql {{run}} DESCRIBE({table})" for table in (*_TABLES.split(), "notices")),
)


def flags():
    """By command, each option's spellings and whether it takes a value."""
    group = typer.main.get_command(build_app())
    return {
        name: {
            flag: "switch" if option.is_flag else "value"
            for option in command.params
            if option.param_type_name == "option"
            for flag in (*option.opts, *option.secondary_opts)
        }
        for name, command in {"": group, **group.commands}.items()
    }


def fields(run_json, command, model):
    """The paths of the fields that a command prints for the recording that ships with inferprof."""
    run = files("inferprof.engine") / "demo_recording.json.gz"
    words = [word.format(run=run, model=model) for word in command.split()]
    if table := re.fullmatch(r"DESCRIBE\((\w+)\)", words[-1]):
        columns = run_json(*words[:-1], f"DESCRIBE {table[1]}", "--format", "json")
        return [f"{each['column_name']} {each['column_type']}" for each in columns]
    return sorted(set(_paths(run_json(*words, "--format", "json"), "")))


def _paths(value, prefix):
    if isinstance(value, list):
        for each in value:
            yield from _paths(each, prefix)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield prefix + key
            # Which evidence there is depends on which findings there are.
            if key not in ("evidence", "selectors", "formats"):
                yield from _paths(each, f"{prefix}{key}.")


def routes():
    served = Routes.table(MagicMock())
    app = application(MagicMock())
    app.state.add_other_routes()
    viewer = app.openapi()["paths"]
    return {
        "server": sorted(f"{route.method} {route.path}" for route in served),
        "viewer": sorted(
            f"{path} {name}".strip()
            for path, methods in viewer.items()
            for name in ("", *(each["name"] for each in methods["get"].get("parameters", ())))
        ),
    }


def names():
    """Each public name, and for what can be called, its parameters."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            # A profile is made by `open`.
            found[path] = None if name == "Profile" else _parameters(value)
            if inspect.isclass(value) and value.__module__.startswith("inferprof"):
                own = (each for each in value.__mro__ if each.__module__.startswith("inferprof"))
                for member in {n for each in own for n in vars(each) if not n.startswith("_")}:
                    found[f"{path}.{member}"] = _parameters(getattr(value, member))
    return dict(sorted(found.items()))


def _parameters(value):
    ours = str(getattr(value, "__module__", "")).startswith("inferprof")
    try:
        parameters = inspect.signature(value).parameters.values() if ours else ()
    except (TypeError, ValueError):
        return None
    return [f"{each.kind.name.lower()} {each.name}{_default(each)}" for each in parameters]


def _default(parameter):
    if parameter.default is parameter.empty:
        return ""
    plain = parameter.default is None or type(parameter.default) in (bool, int, float, str, tuple)
    return f"={parameter.default!r}" if plain else "=..."
