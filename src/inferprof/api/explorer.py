"""What the viewer asks of a capture, beyond the commands' tables."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferprof.analysis import timeline
from inferprof.analysis.kernels.calls import calls, count_calls, prepare_pairs
from inferprof.analysis.kernels.charts import operator_charts
from inferprof.analysis.kernels.executions import require_rows
from inferprof.analysis.kernels.selection import KernelQuery
from inferprof.analysis.ranks.charts import steps_by_rank, waits
from inferprof.analysis.requests.charts import gauges, histograms
from inferprof.analysis.requests.summary import serving
from inferprof.analysis.requests.table import require_requests
from inferprof.analysis.requests.waterfall import waterfall
from inferprof.analysis.steps.chart import step_points
from inferprof.analysis.steps.details import step_details
from inferprof.analysis.timeline import HostDetail, Scope, Source, StepPath
from inferprof.api.profile import Profile
from inferprof.limits.chips import Chip
from inferprof.limits.target import Target
from inferprof.table import Table
from inferprof.views import Views, cached_per_capture, per_capture
from inferprof.views.kernels.groups import has_shapes
from inferprof.views.target.chips import chips
from inferprof.views.target.named_model import chosen_dtypes

__all__ = ["Explorer", "HostDetail", "Scope", "Source", "StepPath"]

_ANSWER_TOKENS = 256
"""Where no request is recorded. A decode step's context is then half way through the answer."""


class Explorer(Profile):
    """A profile with the charts and details of the viewer's pages. It is no public interface."""

    @classmethod
    def of(cls, profile: Profile, target: Target | None = None) -> "Explorer":
        """What `target` gives replaces the profile's own."""
        views = profile._views
        return cls(views.under(views.target.overridden_by(target or Target())))

    @property
    def target(self) -> Target:
        return self._views.target

    @property
    def model_name(self) -> str | None:
        return self.target.model or self._views.metadata.get("model")

    def usual_types(self) -> dict[str, str | None]:
        """The weights' and the KV cache's, under the names of `predict`'s options."""
        chosen = chosen_dtypes(self._views)
        return {"precision": chosen.weights, "kv_dtype": chosen.kv}

    def chips(self) -> list[Chip]:
        return [found.chip for found in chips(self._views).values()]

    def kept_report(self, slo: Sequence[str] | None) -> dict[str, Any]:
        # A finding's command names the paths as they were typed.
        question = ["report", slo, self._views.capture.paths]
        return dict(json.loads(self.kept(question, lambda: json.dumps(self.report(slo=slo)))))

    def kept(
        self, question: Sequence[object], answer: Callable[[], str], baseline: Profile | None = None
    ) -> str:
        """An answer that takes seconds on millions of kernels. It stays in the capture's cache."""
        identity = list(question)
        for views in (each._views for each in (self, baseline) if each):
            # The names of a capture's stored files tell it from any other.
            identity += [views.capture.scan("sources"), views.target, *views.target.contents()]
        path = self._views.capture.derive(identity, lambda path: _write(path, answer()))
        return path.read_text("utf-8")

    def prepare_for_other_targets(self) -> None:
        """Makes, or loads, the passes over all kernels that all chips' and models' limits share."""
        from inferprof.views.kernels.bands import sorted_durations
        from inferprof.views.modules.costs import modules_of_steps
        from inferprof.views.modules.likeness import step_kinds
        from inferprof.views.modules.reuse import placed
        from inferprof.views.modules.runs import runs_of
        from inferprof.views.steps.batch_arrays import step_batches

        for shared in (placed, runs_of, step_kinds):
            shared(self._views)
        if step_batches(self._views) and self.contents()["kernels"]:
            modules_of_steps(self._views)
            self._views.cursor("FROM kernels JOIN step_attention JOIN step_groups").close()
        if has_shapes(self._views):
            sorted_durations(self._views)
            self._views.cursor("FROM module_calls").close()

    def connect_ahead(self) -> None:
        self._views.connect_ahead()

    def prepare_for_other_readings(self) -> None:
        """Labels the steps as any model would have them, in case one moves the kernels."""
        from inferprof.views.modules.labelling import label_for_all_models

        label_for_all_models(self._views)

    def store_modules(self) -> None:
        """Each kernel's, which only the pages that list or draw kernels need."""
        self._views.cursor("FROM kernel_durations JOIN rank_modules").close()

    def contents(self) -> dict[str, Any]:
        return _contents(self._views)

    def devices_with_kernels(self) -> int:
        """Findings are about the mean of these."""
        return sum(bool(row["kernels"]) for row in self.ranks())

    def usual_load(self) -> dict[str, int]:
        """The recorded mean decode batch and lengths, under the names of `predict`'s options."""
        [found] = self._views.rows(
            f"""SELECT avg(requests) AS concurrency,
                coalesce((SELECT avg(input_tokens) FROM requests),
                    avg(decode_kv_tokens / nullif(requests, 0)) - {_ANSWER_TOKENS // 2})
                    AS input_len,
                coalesce((SELECT avg(output_tokens) FROM requests), {_ANSWER_TOKENS}) AS output_len
            FROM steps WHERE phase = 'decode'"""
        )
        return {name: max(round(mean), 1) for name, mean in found.items() if mean is not None}

    def count_calls(self, baseline: Profile | None = None, **selectors: Any) -> int:
        old = baseline._views if baseline else None
        return count_calls(self._views, KernelQuery.of(**selectors), old)

    def prepare_pairs(self, baseline: Profile, **selectors: Any) -> None:
        prepare_pairs(self._views, KernelQuery.of(**selectors), baseline._views)

    def store_limits(self) -> None:
        """Working out both sides' limits for each sort of compared executions takes a second."""
        self._views.cursor("FROM limit_figures").close()

    def some_calls(self, rows: range, baseline: Profile | None, **selectors: Any) -> Table:
        """Those at these places in the order of `calls`."""
        wanted = replace(KernelQuery.of(top=len(rows), **selectors), skip=rows.start)
        return calls(self._views, wanted, baseline._views if baseline else None)

    def operator_charts(self, **selectors: Any) -> dict[str, Any]:
        require_rows(self._views, None, wanted := KernelQuery.of(**selectors))
        return operator_charts(self._views, wanted)

    def load(self) -> dict[str, Any]:
        return _load(self._views)

    def waterfall(self, request_ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        return waterfall(self._views, request_ids)

    def request_fields(self, request_id: str) -> dict[str, Any]:
        require_requests(self._views, request_id)
        return next(row for row in self.requests() if row["id"] == request_id)

    def stages(self, rank: int | None = None) -> list[dict[str, Any]]:
        """The rows of `split`, or none if the capture marks no steps on the host."""
        from inferprof.analysis.split import split

        everywhere = _stages(self._views)
        return (
            list(split(self._views, rank=rank)) if everywhere and rank is not None else everywhere
        )

    def rank_charts(self, phase: str | None) -> dict[str, Any]:
        layouts = self._views.rows(
            """SELECT instance, tp, dp, ep, pp, source, assumed, count(*) AS ranks
            FROM rank_layouts GROUP BY ALL ORDER BY min(rank)"""
        )
        return {
            "layouts": layouts,
            "waits": waits(self._views),
            "devices": self.devices_with_kernels(),
            **steps_by_rank(self._views, phase),
        }

    def typical_steps(self) -> dict[str, dict[str, int]]:
        """For each phase with kernels, the rank and number of a step of middling length."""
        rows = self._views.rows(
            """SELECT phase, list({'rank': rank, 'step': step} ORDER BY measured_us, rank, step)
                [(count(*) + 1) // 2] AS example
            FROM step_times WHERE kernels > 0 GROUP BY phase ORDER BY phase"""
        )
        return {row["phase"]: row["example"] for row in rows}

    def layer_extent_ns(self, rank: int, step: int, layer: int) -> tuple[int, int] | None:
        return timeline.layer_extent_ns(self._views, rank, step, layer)

    def step_path(self, rank: int, step: int) -> StepPath:
        return timeline.step_path(self._views, rank, step)

    def within_range(self, scope: Scope, from_ns: int, to_ns: int) -> list[dict[str, Any]]:
        return timeline.within_range(self._views, scope, from_ns, to_ns)

    def step_points(self, axis: str | None, rank: int | None, phase: str | None) -> dict[str, Any]:
        return step_points(self._views, axis, rank, phase)

    def step_details(self, step: int, rank: int | None) -> dict[str, Any]:
        return step_details(self._views, step, rank)

    def extent_ns(self) -> tuple[int, int] | None:
        return timeline.extent_ns(self._views)

    def window(self, scope: Scope, from_ns: int, to_ns: int, pixels: int) -> dict[str, Any]:
        return timeline.window(self._views, scope, from_ns, to_ns, pixels)

    def find(self, scope: Scope, from_ns: int, *, backwards: bool) -> dict[str, Any]:
        return timeline.find(self._views, scope, from_ns, backwards=backwards)

    def event(
        self, source: Source, rank: int | None, tag: str, start_ns: int, duration_ns: int
    ) -> dict[str, Any]:
        which = (self._views, source, rank, tag, start_ns, duration_ns)
        return timeline.details(*which) | {"launches": timeline.launches(*which)}


def _write(path: Path, text: str) -> None:
    path.write_text(text, "utf-8")


@cached_per_capture
def _contents(views: Views) -> dict[str, Any]:
    return views.rows(
        """SELECT EXISTS (FROM requests) AS requests, EXISTS (FROM steps) AS steps,
            EXISTS (FROM kernels) AS kernels, (SELECT count(*) FROM kernels) AS kernel_count,
            EXISTS (FROM devices WHERE platform = 'ascend') AS units,
            (SELECT coalesce(list(DISTINCT rank), []).list_sort() FROM devices) AS ranks,
            (SELECT coalesce(list(DISTINCT phase), []).list_sort() FROM steps) AS phases"""
    )[0]


@per_capture
def _load(views: Views) -> dict[str, Any]:
    return {"serving": serving(views), "histograms": histograms(views), "gauges": gauges(views)}


@per_capture
def _stages(views: Views) -> list[dict[str, Any]]:
    from inferprof.analysis.split import has_stages

    return list(Profile(views).split()) if has_stages(views) else []
