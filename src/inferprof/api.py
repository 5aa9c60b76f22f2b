"""The Python API: `inferprof.open`, and a method for each analysis command."""

import gzip
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from inferprof.analysis import notices, operators
from inferprof.analysis.kernel_limits import kernel_notices
from inferprof.analysis.selection import Filter, Selection, View
from inferprof.analysis.sql import sql
from inferprof.capture.setup import Setup
from inferprof.capture.store import Capture
from inferprof.importer import open_capture
from inferprof.paths import replacing
from inferprof.resources import DEFAULT_MEMORY_LIMIT, Resources
from inferprof.slo import Slo
from inferprof.table import Table

if TYPE_CHECKING:
    from inferprof.limits.calibration import Calibration

Filters = Mapping[str, str] | Iterable[str]
Objectives = str | Iterable[str] | None


def open(
    path: str | os.PathLike[str],
    *more_paths: str | os.PathLike[str],
    chip: str | os.PathLike[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    tp: int | None = None,
    weight_dtype: str | None = None,
    kv_dtype: str | None = None,
    memory_limit: str = DEFAULT_MEMORY_LIMIT,
    scheduler: str | None = None,
) -> "Profile":
    """Read the files or folders that together form one capture, or find them in the cache.

    Raises InputError if they hold nothing usable. The keywords are the commands' options of the
    same names; those for limits are checked when a limit is first needed.
    """
    chip, model = (None if name is None else os.fspath(name) for name in (chip, model))
    setup = Setup(chip, model, tp, weight_dtype, kv_dtype)
    paths = [Path(each) for each in (path, *more_paths)]
    return Profile(open_capture(paths, setup=setup, resources=Resources(memory_limit, scheduler)))


class Profile:
    """An open capture, as `open` returns it. Each method gives the rows of its command."""

    # Analyses that need NumPy are imported when called, which keeps `ops` and `sql` instant.

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._capture.close()

    def report(self, *, slo: Objectives = None) -> dict[str, Any]:
        """What `report --format json` prints. `slo` is such as `"ttft:200 tpot:50"`, in ms."""
        from inferprof.analysis.report import report

        return report(self._capture, Slo.parse(slo) if slo else None)

    def findings(self) -> list[dict[str, Any]]:
        """What to fix, the largest possible saving first."""
        from inferprof.analysis.findings import findings

        return self._capture.once(findings)

    def ledger(self) -> Table:
        """Each phase's step time, summed over the ranks, in parts that add up to it."""
        from inferprof.analysis.ledger import COLUMNS, ledger

        return Table.from_dicts(self._capture.once(ledger), COLUMNS)

    def request_ledger(self) -> Table:
        """TTFT and TPOT in parts, for all, for the median and for the slowest requests."""
        from inferprof.analysis.ledger.requests import COLUMNS, request_ledger

        return Table.from_dicts(self._capture.once(request_ledger), COLUMNS)

    def notices(self) -> Table:
        """What is missing, mended or guessed in this capture."""
        return Table.from_dicts(notices.notices(self._capture), notices.COLUMNS)

    def limit_notices(self, about: Literal["chips", "kernels", "steps"]) -> Table:
        """What the limits of `ranks`, of `ops` and `calls`, or of `steps` assume or contradict."""
        if about == "kernels":
            return Table.from_dicts(kernel_notices(self._capture), notices.COLUMNS)
        from inferprof.analysis.chips import chip_notices
        from inferprof.analysis.step_limits import step_notices
        from inferprof.analysis.steps import step_rows

        found = chip_notices(self._capture)
        if about == "steps":
            found += step_notices(self._capture, self._capture.once(step_rows))
        return Table.from_dicts(found, notices.COLUMNS)

    def as_baseline_of(self, profile: "Profile") -> "Profile":
        """This capture with the other's model, and its chip unless this one names another."""
        setup = profile._capture.setup
        if setup.chip is not None:
            from inferprof.analysis.chips import baseline_setup

            setup = baseline_setup(profile._capture, self._capture)
        return self if setup == self._capture.setup else Profile(self._capture.with_setup(setup))

    def ranks(self) -> Table:
        """Compute, communication and idle time per rank and device."""
        from inferprof.analysis.ranks import ranks

        return ranks(self._capture)

    def steps(self, *, rank: int | None = None, phase: str | None = None) -> Table:
        """Batch and times per rank and step. Raises InputError if a selector matches nothing."""
        from inferprof.analysis.steps import steps

        return steps(self._capture, rank, phase)

    def requests(self, *, slo: Objectives = None, sort: str | None = None) -> Table:
        """Latencies and token counts per request, by arrival. `slo` adds `meets_slo`."""
        from inferprof.analysis.requests import requests

        return requests(self._capture, Slo.parse(slo) if slo else None, sort)

    def request(self, request_id: str) -> Table:
        """One request's life: its own steps, those that it waited for, and the time between."""
        from inferprof.analysis.story import story

        return story(self._capture, request_id)

    def split(
        self,
        *,
        prefill_batch_size: int | None = None,
        prefill_number: int | None = None,
        prefill_rid: str | None = None,
        decode_batch_size: int | None = None,
        decode_number: int | None = None,
        decode_rid: str | None = None,
        mixed_batch_size: int | None = None,
    ) -> Table:
        """The stages of a step, per phase. Raises InputError if a selector matches nothing."""
        from inferprof.analysis.split import split
        from inferprof.analysis.split.selection import Selector

        selectors = (
            Selector("prefill", prefill_batch_size, prefill_rid, prefill_number),
            Selector("decode", decode_batch_size, decode_rid, decode_number),
            Selector("mixed", mixed_batch_size),
        )
        return split(self._capture, selectors)

    def ops(
        self,
        by: str = "type",
        *,
        kind: str = "compute",
        rank: int | None = None,
        step: int | None = None,
        phase: str | None = None,
        filters: Filters = (),
        sort: str | None = None,
        top: int | None = None,
        baseline: "Profile | None" = None,
    ) -> Table:
        """Kernel time grouped by `type`, `name`, `shape`, `unit` or `class`.

        `filters` maps columns to text that they must contain, or lists `COLUMN=TEXT` strings.
        """
        view = View(Selection(kind, rank, step, phase), _parse(filters), sort, top)
        return operators.ops(self._capture, by, view, baseline._capture if baseline else None)

    def calls(
        self,
        *,
        kind: str = "compute",
        rank: int | None = None,
        step: int | None = None,
        phase: str | None = None,
        filters: Filters = (),
        sort: str | None = None,
        top: int | None = None,
        baseline: "Profile | None" = None,
    ) -> Table:
        """Every execution, with its shapes and counters. The arguments are those of `ops`."""
        view = View(Selection(kind, rank, step, phase), _parse(filters), sort, top)
        return operators.calls(self._capture, view, baseline._capture if baseline else None)

    def compare(self, baseline: "Profile", *, by: str | None = None) -> Table:
        """What changed since `baseline`. Operators are grouped `by` type, name or class."""
        from inferprof.analysis.compare import compare

        return compare(self._capture, baseline._capture, by)

    def calibrate(self, chip: str | None = None) -> "Calibration":
        """Fit a chip, by default the capture's own, to the matmuls whose shapes are recorded."""
        from inferprof.analysis.measured_matmuls import calibrate_on

        return calibrate_on(self._capture, chip)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace for Perfetto, which `open` also reads. `.gz` compresses it."""
        from inferprof.analysis.export import trace_lines

        with (
            replacing(Path(path)) as partial,
            gzip.open(partial, "wt", compresslevel=1, encoding="utf-8")
            if Path(path).suffix.lower() == ".gz"
            else partial.open("w", encoding="utf-8") as file,
        ):
            file.writelines(trace_lines(self._capture))

    def sql(self, query: str) -> Table:
        """One read-only query over the capture's tables."""
        return sql(self._capture, query)


def _parse(filters: Filters) -> list[Filter]:
    if isinstance(filters, Mapping):
        return [Filter(column, str(text), exact=False) for column, text in filters.items()]
    return [Filter.parse(each) for each in ([filters] if isinstance(filters, str) else filters)]
