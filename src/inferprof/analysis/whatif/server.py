"""The server that a capture's requests met: its scheduler, its groups and its pipeline's stages."""

import json
from collections.abc import Iterator, Sequence
from math import inf

from inferprof.analysis.deployment.speculation import speculation
from inferprof.analysis.whatif.curves import Times
from inferprof.analysis.whatif.ranks import ChangedRank
from inferprof.analysis.whatif.replay import MOST_REQUESTS, Served, most_in_flight
from inferprof.analysis.whatif.speedups import Factors, sped
from inferprof.limits.model import Batch, Requests
from inferprof.simulate.scheduler import Policy, Run, Timer
from inferprof.views import Views
from inferprof.views.target.layout import rank_layouts

_BLOCK_TOKENS = 16


class Server:
    def __init__(
        self, views: Views, ranks: Sequence[ChangedRank], requests: Sequence[Served]
    ) -> None:
        self._stages = list({rank.stage: rank for rank in reversed(ranks)}.values())[::-1]
        steps, drafts = self._stages[0].steps, speculation(views)
        batches = [step.batch for step in steps if step.batch]
        most = max(batch.prefill.requests + batch.decode.requests for batch in batches)
        self.pipelines = _pipelines(views, ranks)
        """Data-parallel groups, of all servers."""
        waiting = most_in_flight(requests) / self.pipelines / most
        layout = rank_layouts(views)[steps[0].rank].layout
        self.dp = layout.dp
        self.batches = min(max(round(waiting), 1), layout.pp)
        """In flight in each pipeline."""
        self._verified = (drafts and drafts["verified_tokens"]) or 1
        longest, tokens = max(r.input_tokens for r in requests), max(b.tokens for b in batches)
        # Of the settings that are not recorded, the steps show the least.
        self.policy = Policy(
            max_batch_size=most if waiting > self.batches else MOST_REQUESTS,
            max_step_tokens=tokens if tokens < longest else max(tokens, 8192),
            kv_tokens=inf,
            prefill_first=not any(step.phase == "mixed" for step in steps),
            draft_tokens=round(self._verified) - 1,
            tokens_per_decode=(drafts and drafts["accepted_tokens"]) or 1,
        )
        settings = json.loads(views.metadata.get("settings", "{}"))
        if {"max_batch_size", "max_step_tokens", "kv_blocks"} <= settings.keys():
            self.policy = self.policy._replace(
                max_batch_size=settings["max_batch_size"],
                max_step_tokens=settings["max_step_tokens"],
                kv_tokens=settings["kv_blocks"] * _BLOCK_TOKENS,
                prefill_first=False,
            )

    def formed(self, prefill: Requests, decodes: int, kv_tokens: float) -> tuple[str, Batch]:
        """A scheduler's step, with its phase."""
        phase = "decode" if not prefill.tokens else "mixed" if decodes else "prefill"
        tokens = round(decodes * self._verified)
        return phase, Batch(prefill, Requests.alike(decodes, tokens, max(kv_tokens, tokens)))

    def timer(self, factors: Factors | None = None) -> Timer:
        """As measured, or with all changes. A step passes through every stage."""

        def step_us(prefill: Requests, decodes: int, kv_tokens: float) -> float:
            phase, batch = self.formed(prefill, decodes, kv_tokens)
            own = [_times_us(stage, phase, batch, factors) for stage in self._stages]
            if len(own) == 1:
                return self._stages[0].length_us(own[0])
            old = [_times_us(stage, phase, batch, None) for stage in self._stages]
            # What the first stage waits beyond the others' work stays.
            between_us = max(self._stages[0].length_us(old[0]) - self._working_us(old), 0)
            return between_us + self._working_us(own)

        return step_us

    def _working_us(self, times_us: Sequence[Times]) -> float:
        return sum(map(ChangedRank.working_us, self._stages, times_us))

    def steps_of(
        self, runs: Sequence[Run], factors: Factors
    ) -> Iterator[tuple[str, float, Times, float]]:
        """For each stage: a run's phase, its number of steps, and their times and length."""
        for run in runs:
            phase, batch = self.formed(run.prefill, run.decodes, run.kv_tokens)
            for stage in self._stages:
                times_us = _times_us(stage, phase, batch, factors)
                yield phase, run.steps, times_us, stage.length_us(times_us)


def _times_us(stage: ChangedRank, phase: str, batch: Batch, factors: Factors | None) -> Times:
    if factors is None:
        return stage.times_us(batch, stage.before)
    return sped(phase, stage.times_us(batch, stage.after), factors)


def _pipelines(views: Views, ranks: Sequence[ChangedRank]) -> int:
    """A scheduler's record lists its own requests. A client's has those of all groups."""
    if views.capture.has_files("step_requests"):
        schedulers = "SELECT count(DISTINCT scheduler) FROM steps WHERE decode_tokens > 0"
        return views.value(schedulers) or 1
    sizes = {}
    for rank in {step.rank for own in ranks for step in own.steps if step.phase != "prefill"}:
        own = rank_layouts(views)[rank]
        sizes[own.instance] = own.layout.dp
    return sum(sizes.values()) or 1
