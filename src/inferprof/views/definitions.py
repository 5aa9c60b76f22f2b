"""Reads a view's `.sql` file: its query, its documentation and how it is built.

The file begins with a comment on the view, and each column has a comment at the end of its line.
These lines of the first comment are settings:

    -- Cached: yes               Its rows are computed once and kept with the capture.
    -- Cached: by Arrow          The same for millions of rows that a function yields in parts.
    -- Only if: groups.is_so     That function says whether it can have rows. Planning takes time.
    -- Extends: kernels          A query of the user's may name its columns as that table's.
    -- Filled by: costs.of_step  That function, in the same folder, gives the rows. The file is
                                 then a CREATE TABLE that only lists the columns.
    -- Needs: model              The function reads the model, its layout or its types.
    -- Needs: target             It may also read the chip.
    -- Needs: reuse.reading      Its rows are the same for all models for which this function's
                                 result is.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path

from inferprof.capture.schema import TABLES

_SETTING = re.compile(r"-- (Cached|Only if|Extends|Filled by|Needs): (.*)")
_SELECTED = re.compile(r"(\*|\w+)(?: EXCLUDE \(.*\))?,? +-- (.*)$", re.MULTILINE)
_DECLARED = re.compile(r"^ +(\w+) (\S+?),? +-- (.*)$", re.MULTILINE)
_COMMENT = re.compile(r"--.*")
_SOURCE = re.compile(r"\b(?:FROM|JOIN)\s+(\w+)")


@dataclass(frozen=True)
class View:
    name: str
    comment: str
    query: str
    cached: bool
    written_by_arrow: bool
    extends: str | None
    filler: str | None
    """`module:function`."""
    reads: str | None
    condition: str | None

    @cached_property
    def columns(self) -> dict[str, str]:
        """Each one's comment. `*` stands for all those of another table."""
        if self.filler:
            return {name: comment for name, _, comment in _DECLARED.findall(self.query)}
        return dict(_SELECTED.findall(self.query))

    @cached_property
    def types(self) -> dict[str, str]:
        """Of a filled view's columns."""
        return {name: kind for name, kind, _ in _DECLARED.findall(self.query) if self.filler}

    @cached_property
    def needs(self) -> list[str]:
        return [name for name in sources_of(_COMMENT.sub("", self.query)) if name in known_views()]

    @cached_property
    def depends_on(self) -> set[str]:
        """What it, or any view that it reads, needs: `model`, `target` or `module:function`."""
        own = {self.reads} if self.reads else set()
        return own.union(*(known_views()[name].depends_on for name in self.needs))

    def over(self, **sources: str) -> str:
        """Its query, with these queries in place of the tables or views of the same names."""
        for name in sources:
            assert re.search(rf"\bFROM {name}\b", self.query), f"{self.name} does not read {name}"
        return re.sub(
            rf"\bFROM ({'|'.join(sources)})\b",
            lambda found: f"FROM ({sources[found[1]]}) AS {found[1]}",
            _COMMENT.sub("", self.query),
        )


@cache
def known_views() -> dict[str, View]:
    return {path.stem: _read(path) for path in sorted(Path(__file__).parent.glob("*/*.sql"))}


def sources_of(query: str) -> list[str]:
    """The tables and views that one of our own queries reads, each after a FROM or a JOIN."""
    named = dict.fromkeys(_SOURCE.findall(query))
    return [name for name in named if name in TABLES or name in known_views()]


def _read(path: Path) -> View:
    lines = path.read_text("utf-8").splitlines()
    head = list(takewhile(lambda line: line.startswith("--"), lines))
    query = "\n".join(lines[len(head) :]) + "\n"
    settings = {found[1]: found[2] for line in head if (found := _SETTING.fullmatch(line))}
    return View(
        name=path.stem,
        comment=" ".join(line[3:] for line in head if not _SETTING.fullmatch(line)),
        query=query,
        cached="Cached" in settings,
        written_by_arrow=settings.get("Cached") == "by Arrow",
        extends=settings.get("Extends"),
        filler=_in_folder(settings.get("Filled by"), path),
        reads=_in_folder(settings.get("Needs"), path),
        condition=_in_folder(settings.get("Only if"), path),
    )


def _in_folder(setting: str | None, view: Path) -> str | None:
    """The whole name of a `module.function` beside the view. Any other setting stays as it is."""
    if not setting or "." not in setting:
        return setting
    return f"{__package__}.{view.parent.name}.{setting.replace('.', ':')}"
