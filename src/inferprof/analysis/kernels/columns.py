"""What `ops` and `calls` share: columns beside a baseline's, and the order of rows."""

from collections.abc import Iterable, Mapping, Sequence

from inferprof.analysis.kernels.selection import KernelQuery
from inferprof.analysis.tables.choices import Sort
from inferprof.capture.database import identifier
from inferprof.capture.schema import ARGUMENT_COLUMNS
from inferprof.views.kernels.groups import LIMIT_TEXTS

# What a side lacks took no time; its average and extremes do not exist.
ZERO_WHEN_ABSENT = ("count", "total_us", "share", "duration_us")
TEXTS = (
    *("name", "type", "unit", *ARGUMENT_COLUMNS, *LIMIT_TEXTS),
    *("class", "kind", "operator", "suspect_counters", "module"),
)
Cells = Mapping[str, str]
"""SQL, by the name of its column."""


def compared(figures: Iterable[str]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for name in figures:
        new, old = (f"{side}.{identifier(name)}" for side in ("new", "old"))
        if name in ZERO_WHEN_ABSENT:
            new, old = f"coalesce({new}, 0)", f"coalesce({old}, 0)"
        cells |= {name: new, f"baseline_{name}": old, f"diff_{name}": f"{new} - {old}"}
    return cells


def of_one_side(column: str) -> str:
    """The figure that a column of `compared` is made of."""
    return column.removeprefix("baseline_").removeprefix("diff_")


def listed(cells: Cells) -> str:
    return ", ".join(f"{cell} AS {identifier(name)}" for name, cell in cells.items())


def order_clause(
    wanted: KernelQuery, default_sort: str, columns: Sequence[str], ties: Sequence[str]
) -> str:
    """The ORDER BY, LIMIT and OFFSET clauses."""
    order = ", ".join([Sort.parse(wanted.sort or default_sort, columns, TEXTS).sql, *ties])
    limit = "" if wanted.top is None or wanted.top < 0 else f"LIMIT {wanted.top:d}"
    return f"ORDER BY {order} {limit} OFFSET {wanted.skip:d}"
