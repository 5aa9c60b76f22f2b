"""`inferprof.open`, and a method for each analysis command."""

import gzip
import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from inferprof.analysis.kernels.calls import calls
from inferprof.analysis.kernels.ops import ops
from inferprof.analysis.kernels.selection import KernelQuery, Selection
from inferprof.analysis.tables.notices import capture_notices, kernel_notices, name_notices
from inferprof.analysis.tables.sql import sql
from inferprof.capture.notices import Notice
from inferprof.importer import open_capture
from inferprof.limits.target import Target
from inferprof.system.paths import replacing, require_none_of
from inferprof.system.resources import DEFAULT_MEMORY_LIMIT, Resources
from inferprof.table import Table
from inferprof.text.escapes import printable_json
from inferprof.text.slo import Slo
from inferprof.views import Views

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
    dp: int | None = None,
    ep: int | None = None,
    pp: int | None = None,
    weight_dtype: str | None = None,
    kv_dtype: str | None = None,
    memory_limit: str = DEFAULT_MEMORY_LIMIT,
    scheduler: str | None = None,
) -> "Profile":
    """Read the files or folders that together form one capture, or find them in the cache.

    Raises InputError if they hold nothing usable. The keywords are the commands' options of the
    same names; those for limits are checked when a limit is first needed.
    """
    target = Target.of(
        chip=chip,
        model=model,
        tp=tp,
        dp=dp,
        ep=ep,
        pp=pp,
        weight_dtype=weight_dtype,
        kv_dtype=kv_dtype,
    )
    paths = [Path(each) for each in (path, *more_paths)]
    return Profile(Views(open_capture(paths, resources=Resources(memory_limit, scheduler)), target))


class Profile:
    """An open capture, as `open` returns it. Each method gives the rows of its command."""

    # Analyses that need NumPy are imported when called, which keeps `ops` and `sql` instant.

    def __init__(self, views: Views) -> None:
        self._views = views

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the database. A table that is read afterwards opens it again."""
        self._views.close()

    def report(self, *, slo: Objectives = None) -> dict[str, Any]:
        """What `report --format json` prints. `slo` is such as `"ttft:200 tpot:50"`, in ms."""
        from inferprof.analysis.report import report

        return deepcopy(report(self._views, Slo.parse(slo) if slo else None))

    def findings(self) -> list[dict[str, Any]]:
        """What to fix, the largest possible saving first."""
        from inferprof.analysis.findings import findings

        return [dict(finding) for finding in findings(self._views)]

    def ledger(self) -> Table:
        """Each phase's step time, summed over the ranks, in parts that add up to it."""
        from inferprof.analysis.ledger import LedgerRow, ledger

        return Table.of(LedgerRow, ledger(self._views))

    def request_ledger(self) -> Table:
        """TTFT and TPOT in parts, for all, for the median and for the slowest requests."""
        from inferprof.analysis.ledger.requests import RequestLedgerRow, request_ledger

        return Table.of(RequestLedgerRow, request_ledger(self._views))

    def notices(self) -> Table:
        """What is missing, mended or guessed in this capture."""
        return Table.of(Notice, capture_notices(self._views))

    def limit_notices(
        self, about: Literal["chips", "kernels", "steps", "modules", "collectives"]
    ) -> Table:
        """What the limits of that table assume or contradict. `chips` is for `ranks`."""
        if about == "kernels":
            return Table.of(Notice, kernel_notices(self._views) + name_notices(self._views))
        from inferprof.analysis.steps.notices import step_notices
        from inferprof.views.target.chips import chip_notices

        if about == "collectives":
            from inferprof.analysis.ranks.collectives import collective_notices

            return Table.of(Notice, chip_notices(self._views) + collective_notices(self._views))
        found = chip_notices(self._views) + ([] if about == "chips" else step_notices(self._views))
        if about == "modules":
            from inferprof.analysis.modules.notices import module_notices

            found += module_notices(self._views)
        return Table.of(Notice, found)

    def as_baseline_of(self, profile: "Profile", **differences: Any) -> "Profile":
        """This capture with the other's target, but for its chip if this one ran on another.

        The keywords are those of `open` for limits, as the `--baseline-` options give them.
        """
        target = profile._views.target
        if target.chip is not None:
            from inferprof.views.target.chips import baseline_target

            target = baseline_target(profile._views, self._views)
        views = self._views.under(target.overridden_by(Target.of(**differences)))
        return self if views is self._views else Profile(views)

    def ranks(self) -> Table:
        """Compute, communication and idle time per rank and device."""
        from inferprof.analysis.ranks import ranks

        return ranks(self._views)

    def collectives(self, *, rank: int | None = None, phase: str | None = None) -> Table:
        """Communication per phase, operation and size, summed over the ranks."""
        from inferprof.analysis.ranks.collectives import collectives

        return collectives(self._views, Selection("all", rank, phase=phase))

    def critical_path(
        self, *, rank: int | None = None, step: int | None = None, phase: str | None = None
    ) -> Table:
        """What the steps of `rank`, or else of each server's slowest, depend on, by phase."""
        from inferprof.analysis.critical_path import PathRow, critical_path

        return Table.of(PathRow, critical_path(self._views, Selection("all", rank, step, phase)))

    def critical_path_notices(
        self, *, rank: int | None = None, step: int | None = None, phase: str | None = None
    ) -> Table:
        """What that path adds up to, and where it is sampled or guessed."""
        from inferprof.analysis.critical_path import path_notices

        return Table.of(Notice, path_notices(self._views, Selection("all", rank, step, phase)))

    def critical_kernels(self, rank: int, step: int) -> Table:
        """The kernels, of any rank, on the critical path of one rank's step."""
        from inferprof.analysis.critical_path import PathKernel, path_kernels

        return Table.of(PathKernel, path_kernels(self._views, rank, step))

    def steps(self, *, rank: int | None = None, phase: str | None = None) -> Table:
        """Batch and times per rank and step. Raises InputError if a selector matches nothing."""
        from inferprof.analysis.steps.table import steps

        return steps(self._views, rank, phase)

    def modules(
        self,
        by: str = "module",
        *,
        rank: int | None = None,
        step: int | None = None,
        phase: str | None = None,
        baseline: "Profile | None" = None,
    ) -> Table:
        """Time and limit for each phase and part of the model, or `by` layer as well."""
        from inferprof.analysis.modules.table import modules

        selection = Selection("all", rank, step, phase)
        return modules(self._views, by, selection, baseline._views if baseline else None)

    def requests(self, *, slo: Objectives = None, sort: str | None = None) -> Table:
        """Latencies and token counts per request, by arrival. `slo` adds `meets_slo`."""
        from inferprof.analysis.requests.table import requests

        return requests(self._views, Slo.parse(slo) if slo else None, sort)

    def request(self, request_id: str) -> Table:
        """What one request did: its own steps, those that it waited for, and the time between."""
        from inferprof.analysis.requests.activity import request_activity

        return request_activity(self._views, request_id)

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
        return split(self._views, selectors)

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
        wanted = KernelQuery.of(filters, sort, top, kind=kind, rank=rank, step=step, phase=phase)
        return ops(self._views, by, wanted, baseline._views if baseline else None)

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
        wanted = KernelQuery.of(filters, sort, top, kind=kind, rank=rank, step=step, phase=phase)
        return calls(self._views, wanted, baseline._views if baseline else None)

    def compare(self, baseline: "Profile", *, by: str | None = None) -> Table:
        """What changed since `baseline`. Operators are grouped `by` type, name or class."""
        from inferprof.analysis.compare import compare

        return compare(self._views, baseline._views, by)

    def calibrate(self, chip: str | None = None) -> "Calibration":
        """Fit a chip, by default the capture's own, to the matmuls whose shapes are recorded."""
        from inferprof.analysis.kernels.calibration import calibrate_on

        return calibrate_on(self._views, chip)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace for Perfetto, which `open` also reads. `.gz` compresses it."""
        from inferprof.analysis.tables.export import trace_lines

        require_none_of(map(Path.resolve, self._views.capture.inputs), Path(path))
        with (
            replacing(Path(path)) as partial,
            gzip.open(partial, "wt", compresslevel=1, encoding="utf-8")
            if Path(path).suffix.lower() == ".gz"
            else partial.open("w", encoding="utf-8") as file,
        ):
            lines = trace_lines(self._views)
            file.writelines(map(printable_json, lines) if file.isatty() else lines)

    def sql(self, query: str) -> Table:
        """One read-only query over the capture's tables and views."""
        return sql(self._views, query)
