"""One capture's steps as samples: each once, however many ranks ran it, with its parts."""

from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from inferprof.analysis.compare.statistics import Floats
from inferprof.analysis.modules.notices import misnamed_notices
from inferprof.analysis.modules.table import has_layers
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags
from inferprof.views import Views
from inferprof.views.steps.rows import has_step_limits, step_keys
from inferprof.views.steps.stages import Kind, stage_times

_SHARED_BY_RANKS = "series, scheduler, step, phase, requests, prefill_tokens"
_FIGURES = (
    *("requests", "prefill_tokens", "decode_tokens", "prefill_kv_tokens", "decode_kv_tokens"),
    *("kernels", "duration_us", "busy_us", "idle_us", "limit_us"),
    *("fullest_tokens", "lacks_groups", "is_last", "is_blind", "series"),
)


@dataclass(frozen=True)
class Timings:
    """A stage's or an operator's times, each with the sample that it lies in."""

    sample: Integers
    time_us: Floats

    def within(self, samples: Integers, count: int) -> Floats | None:
        """Its time in each of `samples`, out of `count` in all; None if it is in none of them."""
        if not np.bincount(self.sample, minlength=count)[samples].any():
            return None
        return np.asarray(np.bincount(self.sample, self.time_us, count)[samples], np.float64)


class Samples:
    """Ordered by step number. A figure that was not recorded is NaN."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._columns = found = views.arrays(_numbered_steps(views))
        self._sample = found["sample"]
        keys = step_keys(found["rank"], found["step"])
        self._order = np.argsort(keys, kind="stable")
        self._sorted_keys = keys[self._order]
        firsts = np.unique(self._sample, return_index=True)[1]
        self.count, self.misnamed = len(firsts), bool(misnamed_notices(views))
        self.phase = np.asarray(found["phase"], object)[firsts]
        self.ranks = set(np.unique(found["rank"]).tolist())
        self.step = found["step"][firsts]

    @property
    def identity(self) -> list[object]:
        """All but the limits. Another chip, and most models and layouts, change nothing else."""
        figures = (self._columns[name] for name in ("sample", *_FIGURES) if name != "limit_us")
        digest = sha256(np.column_stack(list(figures)).data).hexdigest()
        return [digest, *self._views.identity_for("FROM module_times")]

    def largest(self, column: str) -> Floats:
        """Over the ranks of each step, which ends when the slowest is through."""
        found = np.full(self.count, np.nan)
        np.fmax.at(found, self._sample, self._columns[column])
        return found

    def total(self, *columns: str) -> Floats:
        """Every step does some work, so a total of 0 was not recorded."""
        total = np.nansum([self.largest(column) for column in columns], axis=0)
        return np.where(total > 0, total, np.nan)

    def blind(self) -> tuple[Flags, Flags]:
        """Whether work may be unrecorded on any of a step's devices, and whether on all."""
        on_any = self.largest("is_blind") > 0
        return on_any, on_any & np.isnan(self.largest("idle_us"))

    def _devices(self) -> Integers:
        with_kernels = self._sample[self._columns["kernels"] > 0]
        return np.maximum(np.bincount(with_kernels, minlength=self.count), 1)

    def idle(self) -> Timings:
        """The mean over a step's devices."""
        idle_us = self._columns["idle_us"]
        sample = self._sample[known := ~np.isnan(idle_us)]
        return Timings(sample, idle_us[known] / self._devices()[sample])

    def operators(self, by: str) -> dict[str, Timings]:
        """The mean over a step's devices."""
        # Of misnamed layers, only the total time is true.
        weighted = """(SELECT * REPLACE (duration_ns * weight AS duration_ns)
            FROM kernels JOIN (SELECT id, weight FROM kernel_modules) USING (id))"""
        return self._timings(f"coalesce({by}, name, '')", weighted if self.misnamed else "kernels")

    def modules(self) -> dict[str, Timings]:
        return self._timings("module", "module_times") if has_layers(self._views) else {}

    def _timings(self, label: str, source: str) -> dict[str, Timings]:
        found = self._views.arrays(
            f"""WITH summed AS (
                SELECT rank, step, {label} AS label, sum(duration_ns) / 1000 AS us FROM {source}
                WHERE step NOT NULL AND duration_ns NOT NULL GROUP BY ALL)
            SELECT label, list(rank) AS ranks, list(step) AS steps, list(us) AS times_us
            FROM summed GROUP BY label"""
        )
        devices, parts = self._devices(), {}
        for name, ranks, steps, times_us in zip(*found.values(), strict=True):
            sample = self._find(ranks, steps)
            known = sample >= 0
            parts[name] = Timings(sample[known], np.asarray(times_us / devices[sample])[known])
        return parts

    def stages(self) -> dict[str, Timings]:
        """Stages and the gaps between them, less the time in which the server had no request."""
        times = stage_times(self._views)
        pieces = times.pieces[np.isin(times.pieces.kind, (Kind.STAGE, Kind.GAP, Kind.IDLE))]
        sample = self._find(times.iterations["rank"], times.iterations["step"])
        # Ranks whose clocks disagree each bring their own pieces of one step.
        copies = np.bincount(sample[sample >= 0], minlength=self.count)
        pieces = pieces[sample[pieces.iteration] >= 0]
        sample, is_idle = sample[pieces.iteration], pieces.kind == Kind.IDLE
        name = np.where(is_idle, pieces.parent, pieces.name)
        time_us = np.where(is_idle, -1, 1) * (pieces.end_ns - pieces.start_ns) / 1000
        time_us /= copies[sample]
        return {
            times.names[code]: Timings(sample[name == code], time_us[name == code])
            for code in np.unique(name)
        }

    def _find(self, ranks: Integers, steps: Integers) -> Integers:
        """Their samples, or -1 for a step of unknown length."""
        keys = np.asarray(step_keys(ranks, steps))
        places = np.searchsorted(self._sorted_keys, keys).clip(max=len(self._order) - 1)
        return np.where(self._sorted_keys[places] == keys, self._sample[self._order[places]], -1)


def _numbered_steps(views: Views) -> str:
    """Those of known length, each with its sample. A series is a data-parallel group's steps."""
    steps = (
        "step_limits" if has_step_limits(views) else "(SELECT *, NULL AS limit_us FROM step_times)"
    )
    figures = ", ".join(f"coalesce({name}::DOUBLE, 'nan') AS {name}" for name in _FIGURES)
    return f"""
        SELECT rank, step, phase, {figures}, dense_rank() OVER (ORDER BY first) - 1 AS sample
        FROM (SELECT *, min(place) OVER (PARTITION BY {_SHARED_BY_RANKS}) AS first
            FROM (
                SELECT *, row_number() OVER (ORDER BY step, rank, start_ns, device) AS place,
                    dense_rank() OVER (ORDER BY instance, dp_group) AS series,
                    step = max(step) OVER (PARTITION BY instance, dp_group) AS is_last,
                    busy_us NOT NULL AND idle_us IS NULL AS is_blind,
                    groups < max(groups) OVER (PARTITION BY instance) AS lacks_groups
                FROM {steps} JOIN (SELECT rank, instance FROM rank_layouts) USING (rank)
                LEFT JOIN group_steps USING (rank, step) WHERE duration_us NOT NULL))
        ORDER BY place"""
