"""Opens a capture for a command: with progress, and with its warnings on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from inferprof.cli.emit import note, warn
from inferprof.errors import InputError
from inferprof.limits.target import Target
from inferprof.system.resources import Resources
from inferprof.table import Table

if TYPE_CHECKING:
    from inferprof.api import Profile
    from inferprof.api.commands import Advance

_QUICK_BYTES = 16 * 2**20
_SECONDS_BETWEEN_LINES = 5

resources: ContextVar[Resources] = ContextVar("resources")
"""What the global options allow an import."""


def title_of(paths: Sequence[Path]) -> str:
    """A capture's name without the folders above it, which a shared page need not show."""
    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return paths[0].resolve().name + more


def open_profile(
    paths: Sequence[Path],
    target: Target | None = None,
    *,
    warnings: bool = True,
    is_baseline: bool = False,
) -> "Profile":
    from inferprof.system.databases import start_ahead

    start_ahead()
    from inferprof.api.commands import OF_BASELINE, read

    profile = read(paths, target or Target(), _progress, resources.get(None))
    for notice in profile.notices() if warnings else ():
        if notice["level"] == "warning":
            warn(OF_BASELINE * is_baseline + notice["message"])
    return profile


def open_baseline(path: Path | None, profile: "Profile", differences: Target) -> "Profile | None":
    if path is None:
        require_baseline_for(differences)
        return None
    return open_profile([path], is_baseline=True).as_baseline_of(profile, **differences.given)


def require_baseline_for(differences: Target) -> None:
    for name in differences.given:
        raise InputError(f"--baseline-{name.replace('_', '-')} needs --baseline PATH.")


def tell(notices: Table) -> None:
    for notice in notices:
        note(f"{notice['level']}: {notice['message']}")


def tell_of_table(
    profile: "Profile",
    baseline: "Profile | None",
    about: Literal["kernels", "modules"],
    **selected: Any,
) -> None:
    from inferprof.api.commands import table_notices

    tell(table_notices(profile, baseline, about, **selected))


@contextmanager
def _progress(total_bytes: int) -> Iterator["Advance"]:
    if sys.stderr.isatty() and total_bytes > _QUICK_BYTES:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(f"Reading {total_bytes / 1e6:,.0f} MB", total=total_bytes * 1.1)
            yield lambda count: bar.advance(task, count)  # the last tenth is for linking
        return
    done_bytes, last_line = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done_bytes, last_line
        done_bytes = min(done_bytes + count, total_bytes)
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            note(f"Read {done_bytes / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB")
            last_line = time.monotonic()

    yield advance


def require_ranks(profile: "Profile") -> None:
    if not any(profile.sql("SELECT rank FROM devices LIMIT 1")):
        raise InputError(
            "The capture holds only requests: no ranks, steps or kernels. "
            "`inferprof requests` and `inferprof report` show them."
        )
