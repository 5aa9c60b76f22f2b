"""The server that a capture's requests met: its scheduler, its groups and its pipeline's stages."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from math import ceil, inf
from operator import attrgetter
from statistics import median_low
from typing import Any

from inferprof.analysis.deployment.speculation import speculation
from inferprof.analysis.whatif.changed import ChangedRank
from inferprof.analysis.whatif.changes import Changes
from inferprof.analysis.whatif.measured import IDLE, WAITS, Times, repeated
from inferprof.analysis.whatif.ranks import MeasuredRank
from inferprof.analysis.whatif.replay import MOST_REQUESTS, Served, most_decoding, most_in_flight
from inferprof.analysis.whatif.speedups import Factors, sped
from inferprof.limits.model import Batch, Requests
from inferprof.simulate.loads import batches_in_flight
from inferprof.simulate.scheduler import Policy, Run, Scheduler
from inferprof.system.defaults import BLOCK_TOKENS
from inferprof.views import Views
from inferprof.views.target.layout import rank_layouts


class Server:
    """As it was measured. A pipeline is a data-parallel group, which may have a single stage."""

    def __init__(
        self, views: Views, ranks: Sequence[MeasuredRank], requests: Sequence[Served]
    ) -> None:
        self.stages = list({rank.stage: rank for rank in reversed(ranks)}.values())[::-1]
        steps = [step for step in self.stages[0].steps if step.batch]
        batches = [step.batch for step in steps if step.batch]
        largest = max(batch.prefill.requests + batch.decode.requests for batch in batches)
        instances, recorded = _instances_and_pipelines(views, ranks)
        self.dp = recorded / instances
        full_batches = max(round(most_decoding(requests) / recorded / largest), 1)
        self.in_flight = min(full_batches, rank_layouts(views)[steps[0].rank].layout.pp)
        """The batches in each pipeline."""
        self.copies = 1 if _lists_requests(views) else round(full_batches / self.in_flight)
        """How many times as many requests decode at once as the recorded steps hold."""
        self.pipelines = recorded * self.copies
        drafts = speculation(views)
        self._verified = (drafts and drafts["verified_tokens"]) or 1
        queued = most_in_flight(requests) > largest * self.pipelines * self.in_flight
        longest, tokens = max(r.input_tokens for r in requests), max(b.tokens for b in batches)
        self.policy = Policy(
            max_batch_size=largest if queued else MOST_REQUESTS,
            max_step_tokens=tokens if tokens < longest else max(tokens, 8192),
            prefill_first=not any(step.phase == "mixed" for step in steps),
            draft_tokens=round(self._verified) - 1,
            tokens_per_decode=(drafts and drafts["accepted_tokens"]) or 1,
        )._replace(**_engine_settings(views))
        self.between_us = cache(self._between_us)

    def assumptions(self) -> Iterator[str]:
        if self.copies > 1:
            yield (
                f"{self.copies} times as many requests decode at once as the recorded steps hold, "
                "so more such servers are assumed. If there are none, profile the fullest steps."
            )

    def formed(self, prefill: Requests, decodes: int, kv_tokens: float) -> Batch:
        """A scheduler's step."""
        tokens = round(decodes * self._verified)
        return Batch(prefill, Requests.alike(decodes, tokens, max(kv_tokens, tokens)))

    def working_us(self, times_us: Sequence[Times]) -> float:
        return sum(map(MeasuredRank.working_us, self.stages, times_us))

    def _between_us(self, prefills: bool) -> float:
        """The part of a usual step's way through a pipeline in which no stage works on it."""
        first = self.stages[0]
        batches = (step.batch for step in repeated(first.steps) if step.batch)
        alike = (batch for batch in batches if bool(batch.prefill.tokens) == prefills)
        batch = median_low(alike)
        times_us = [stage.times_us(batch) for stage in self.stages]
        return max(self.in_flight * first.length_us(times_us[0]) - self.working_us(times_us), 0)


class Rerun:
    """Such a server, ready for a replay: as it was or, given `ranks`, with the changes."""

    def __init__(
        self,
        server: Server,
        changes: Changes,
        ranks: Sequence[ChangedRank] = (),
        factors: Factors | None = None,
    ) -> None:
        self._server, self._factors = server, factors or {}
        changed = {rank.measured: rank for rank in ranks}
        self._stages = [changed.get(stage, stage) for stage in server.stages]
        growth = changes.dp / server.dp if changes.dp else 1
        shares_load = changes.among("concurrency", "rate")
        pipelines = max(round(server.pipelines * growth), 1) if shares_load else server.pipelines
        self.copies = 1 if shares_load else growth
        """Unless a load is given, each data-parallel group keeps its own."""
        filled = ceil(changes.concurrency / pipelines) if changes.concurrency else inf
        limit = changes.max_batch_size or server.in_flight * (
            changes.batch or server.policy.max_batch_size
        )
        self._in_flight, places = batches_in_flight(min(server.in_flight, filled), limit)
        self.policy = server.policy._replace(
            max_batch_size=places,
            max_step_tokens=changes.max_step_tokens or server.policy.max_step_tokens,
        )
        self.groups = [
            Scheduler(self.policy, self._step_us) for _ in range(pipelines * self._in_flight)
        ]

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    def assumptions(self) -> Iterator[str]:
        if any(group.short_of_kv for group in self.groups):
            yield (
                f"The KV cache is taken to stay at {self.policy.kv_tokens:,.0f} tokens. That is "
                "too few for this load, so batches are smaller. A request that is longer than the "
                "whole cache is replayed alone, though the engine would refuse it."
            )

    def fullest_batches(self) -> list[Batch]:
        """That with the most decoding requests, and that with the longest contexts."""
        fullest = (max(self.runs, key=attrgetter(name)) for name in ("decodes", "kv_tokens"))
        return [self._server.formed(run.prefill, run.decodes, run.kv_tokens) for run in fullest]

    def steps(self) -> Iterator[tuple[str, float, Times, float]]:
        """For each run and stage: its phase, its number of steps, and their times and length."""
        for run in self.runs:
            batch = self._server.formed(run.prefill, run.decodes, run.kv_tokens)
            length_us = run.step_us / self._in_flight
            for stage, times_us in zip(self._server.stages, self._times_us(batch), strict=True):
                if len(self._server.stages) > 1:
                    times_us = _waiting(times_us, max(length_us - stage.working_us(times_us), 0))
                yield batch.phase, run.steps, times_us, stage.length_us(times_us)

    def _step_us(self, prefill: Requests, decodes: int, kv_tokens: float) -> float:
        """A step passes through every stage."""
        server = self._server
        batch = server.formed(prefill, decodes, kv_tokens)
        times_us = self._times_us(batch)
        if len(times_us) == 1:
            return server.stages[0].length_us(times_us[0])
        left = self._factors.get((batch.phase, IDLE), 1)
        return server.working_us(times_us) + left * server.between_us(bool(prefill.tokens))

    def _times_us(self, batch: Batch) -> list[Times]:
        return [sped(batch.phase, stage.times_us(batch), self._factors) for stage in self._stages]


def _waiting(times_us: Times, wait_us: float) -> Times:
    """A stage's times if it waits that long for the others, in the ways that it did."""
    waited_us = sum(times_us.get(name, 0) for name in WAITS)
    if not waited_us:
        return times_us | {IDLE: wait_us}
    return times_us | {n: times_us[n] * wait_us / waited_us for n in WAITS if n in times_us}


def _lists_requests(views: Views) -> bool:
    """A scheduler's record lists its own requests. A client's has those of all groups."""
    return views.capture.has_files("step_requests")


def _instances_and_pipelines(views: Views, ranks: Sequence[MeasuredRank]) -> tuple[int, int]:
    layouts = rank_layouts(views)
    own = (layouts[rank] for rank in {step.rank for each in ranks for step in each.steps})
    sizes = {each.instance: each.layout.dp for each in own}
    if not _lists_requests(views):
        return len(sizes), sum(sizes.values())
    schedulers = "SELECT count(DISTINCT scheduler) FROM steps WHERE decode_tokens > 0"
    return len(sizes), views.value(schedulers) or 1


def _engine_settings(views: Views) -> dict[str, Any]:
    """The engine records them. Of another server's, its steps show the least."""
    settings = json.loads(views.metadata.get("settings", "{}"))
    if not {"max_batch_size", "max_step_tokens", "kv_blocks"} <= settings.keys():
        return {}
    limits = {name: settings[name] for name in ("max_batch_size", "max_step_tokens")}
    return limits | {"kv_tokens": settings["kv_blocks"] * BLOCK_TOKENS, "prefill_first": False}
