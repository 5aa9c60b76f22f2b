"""Which kernels a view is about, and how its rows are filtered and sorted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from inferprof.capture.database import identifier, literal
from inferprof.capture.schema import KINDS, PHASES
from inferprof.capture.store import Capture
from inferprof.errors import InputError

_VALUES_SHOWN = 12


@dataclass(frozen=True)
class Selection:
    """The whole of which shares are taken."""

    kind: str = "compute"
    rank: int | None = None
    step: int | None = None
    phase: str | None = None

    def __post_init__(self) -> None:
        one_of("kind", self.kind, (*KINDS, "all"))
        if self.phase is not None:
            one_of("phase", self.phase, PHASES)

    def conditions(self) -> dict[str, str]:
        """SQL over `kernels`, by the name of the selector."""
        found = {}
        if self.rank is not None:
            found["rank"] = f"rank = {self.rank:d}"
        if self.phase is not None:
            of_phase = f"SELECT rank, step FROM steps WHERE phase = {literal(self.phase)}"
            found["phase"] = f"(rank, step) IN ({of_phase})"
        if self.step is not None:
            found["step"] = f"step = {self.step:d}"
        if self.kind != "all":
            found["kind"] = f"kind = {literal(self.kind)}"
        return found

    @property
    def where(self) -> str:
        return " AND ".join(["true", *self.conditions().values()])

    def of_tallies(self, tallies: str) -> str:
        """The selected ones. They have a phase, but no step."""
        phase = "true" if self.phase is None else f"phase = {literal(self.phase)}"
        return f"FROM ({tallies}) WHERE {replace(self, phase=None).where} AND {phase}"

    def require_kernels(self, capture: Capture, what: str = "The capture") -> None:
        """Raise, naming what is there, if nothing is selected."""
        if capture.value(f"SELECT true FROM kernels WHERE {self.where} LIMIT 1"):
            return
        kept = "kernels"
        if not capture.value("SELECT true FROM kernels LIMIT 1"):
            raise InputError(f"{what} holds no kernels. Record it with a device profiler.")
        for selector, condition in self.conditions().items():
            if not capture.value(f"SELECT true FROM {kept} WHERE {condition} LIMIT 1"):
                there = f"{kept} JOIN steps USING (rank, step)" if selector == "phase" else kept
                raise InputError(
                    f"{what} has no kernels with {selector} {getattr(self, selector)} in this "
                    f"selection. It has {selector}: {values_in(capture, selector, there)}."
                )
            kept = f"(FROM {kept} WHERE {condition})"


@dataclass(frozen=True)
class Filter:
    """`COLUMN=TEXT` keeps rows that contain the text in any case; `COLUMN==TEXT` equal ones."""

    column: str
    text: str
    exact: bool

    @classmethod
    def parse(cls, written: str) -> "Filter":
        column, equals, text = written.partition("=")
        if not equals:
            raise InputError(f"The filter '{written}' is not of the form COLUMN=TEXT.")
        return cls(column.strip().lower(), text.removeprefix("="), text.startswith("="))

    @property
    def condition(self) -> str:
        cell, text = f"coalesce({identifier(self.column)}::VARCHAR, '')", literal(self.text)
        return f"{cell} = {text}" if self.exact else f"contains(lower({cell}), lower({text}))"


@dataclass(frozen=True)
class View:
    """Which rows are wanted, and in what order."""

    selection: Selection = field(default_factory=Selection)
    filters: Sequence[Filter] = ()
    sort: str | None = None
    top: int | None = None


def filtered(query: str, filters: Sequence[Filter]) -> str:
    return f"FROM ({query}) WHERE {' AND '.join(['true', *(f.condition for f in filters)])}"


def sort_column(sort: str) -> str:
    return sort.strip().lower().partition(":")[0]


def ordering(sort: str, columns: Sequence[str], text_columns: Sequence[str]) -> str:
    """SQL for `COLUMN`, `COLUMN:asc` or `COLUMN:desc`.

    Figures default to the largest first and differences to the largest of either sign; names and
    positions default to rising order.
    """
    column, direction = sort_column(sort), sort.strip().lower().partition(":")[2]
    one_of("sort column", column, columns)
    if direction:
        one_of("sort direction", direction, ("asc", "desc"))
    elif column.startswith("diff_"):
        return f"abs({identifier(column)}) DESC"
    rises = column in text_columns or column in ("rank", "step", "start_us")
    return f"{identifier(column)} {direction or ('asc' if rises else 'desc')}"


def one_of(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} '{value}'. Choose from: {', '.join(choices)}.")


def values_in(capture: Capture, column: str, source: str) -> str:
    """Some of a column's values, for a message."""
    name = identifier(column)
    found = capture.rows(
        f"""SELECT {name} AS value, count(*) OVER () AS total
        FROM (SELECT DISTINCT {name} FROM {source} WHERE {name} NOT NULL)
        ORDER BY 1 LIMIT {_VALUES_SHOWN}"""
    )
    more = found[0]["total"] - len(found) if found else 0
    shown = ", ".join(str(row["value"])[:60] for row in found) or "none"
    return f"{shown} and {more:,} more" if more else shown
