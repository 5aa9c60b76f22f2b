"""Which kernels are asked about, and how they are filtered and sorted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from inferprof.analysis.tables.choices import values_in
from inferprof.capture.database import identifier, literal
from inferprof.capture.schema import KINDS, PHASES
from inferprof.errors import InputError, one_of
from inferprof.views import Views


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

    def of_groups(self, groups: str) -> str:
        """The selected rows of `kernel_groups` or the like. They have a phase, but no step."""
        phase = "true" if self.phase is None else f"phase = {literal(self.phase)}"
        return f"FROM ({groups}) WHERE {replace(self, phase=None).where} AND {phase}"

    def require_kernels(self, views: Views, what: str = "The capture") -> None:
        """Raise, naming what is there, if nothing is selected."""
        if views.value(f"SELECT true FROM kernels WHERE {self.where} LIMIT 1"):
            return
        kept = "kernels"
        if not views.value("SELECT true FROM kernels LIMIT 1"):
            raise InputError(f"{what} holds no kernels. Record it with a device profiler.")
        for selector, condition in self.conditions().items():
            if not views.value(f"SELECT true FROM {kept} WHERE {condition} LIMIT 1"):
                there = f"{kept} JOIN steps USING (rank, step)" if selector == "phase" else kept
                raise InputError(
                    f"{what} has no kernels with {selector} {getattr(self, selector)} in this "
                    f"selection. It has {selector}: {values_in(views, selector, there)}."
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
        cell, text = f"{identifier(self.column)}::VARCHAR", literal(self.text)
        if not self.text:  # Else the cell stands alone, so that the store can skip rows by it.
            cell = f"coalesce({cell}, '')"
        return f"{cell} = {text}" if self.exact else f"contains(lower({cell}), lower({text}))"


@dataclass(frozen=True)
class KernelQuery:
    """Which rows are wanted, and in what order."""

    selection: Selection = field(default_factory=Selection)
    filters: Sequence[Filter] = ()
    sort: str | None = None
    top: int | None = None
    skip: int = 0
    """How many of the first rows to leave out, before the `top`."""

    @classmethod
    def of(
        cls,
        filters: Mapping[str, str] | Iterable[str] = (),
        sort: str | None = None,
        top: int | None = None,
        **selection: Any,
    ) -> "KernelQuery":
        """From the arguments of `Profile.ops`."""
        if isinstance(filters, Mapping):
            parsed = [Filter(column, str(text), exact=False) for column, text in filters.items()]
        else:
            parsed = [*map(Filter.parse, [filters] if isinstance(filters, str) else filters)]
        return cls(Selection(**selection), parsed, sort, top)


def filtered(query: str, filters: Sequence[Filter]) -> str:
    return f"FROM ({query}) WHERE {' AND '.join(['true', *(f.condition for f in filters)])}"
