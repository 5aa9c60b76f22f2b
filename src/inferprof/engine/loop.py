"""One step of the engine: schedule, prepare, forward, sample, detokenize."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter_ns
from typing import Any, NamedTuple, Protocol

import numpy as np

from inferprof.engine import scheduler
from inferprof.engine.batch import ForwardBatch, make_batch
from inferprof.engine.blocks import BlockPool
from inferprof.engine.outputs import NOT_NUMBERS, FinishReason, Output, Update
from inferprof.engine.request import Request
from inferprof.engine.sampling.sampler import NO_TOKEN, Draw, Picked
from inferprof.engine.sampling.search import BeamSearch, Drawing, Search
from inferprof.engine.scheduler import Schedule, Scheduler
from inferprof.engine.settings import EngineSettings

STAGES = ("schedule", "prepare", "forward", "sample", "detokenize")
_log = logging.getLogger(__name__)


class Forward(Protocol):
    """What the loop needs of a model."""

    def copy_blocks(self, copies: list[tuple[int, int]]) -> None: ...

    def marking(self, batch: ForwardBatch) -> AbstractContextManager[object]: ...

    def forward(self, batch: ForwardBatch) -> Any: ...

    def pick(self, logits: Any, draws: Iterable[Draw | None]) -> Sequence[Picked]: ...


class Ending(NamedTuple):
    request: Request
    time_ns: int
    output_tokens: int
    reason: FinishReason


@dataclass
class Step:
    """All that happened since the step before."""

    schedule: Schedule = field(default_factory=Schedule)
    marks_ns: list[int] = field(default_factory=list)
    """The start of each of the STAGES, then the end. Empty if nothing was computed."""
    drafted_ns: int | None = None
    """When the drafting ended, with which the step began. None if there was none."""
    requests: dict[str, Request] = field(default_factory=dict)
    arrived: list[Request] = field(default_factory=list)
    ended: list[Ending] = field(default_factory=list)
    updates: list[tuple[Request, Update]] = field(default_factory=list)


@dataclass
class Totals:
    steps: int = 0
    preemptions: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0


class Loop:
    """The engine's state. One thread at a time may change it."""

    def __init__(self, model: Forward, pool: BlockPool, settings: EngineSettings) -> None:
        self.totals = Totals()
        self.running_requests = 0
        self._model = model
        self._draft_tokens = settings.draft_tokens
        self._scheduler = Scheduler(pool, settings)
        self._open: dict[str, tuple[Request, Search]] = {}
        self._step = Step()

    def add(self, request: Request) -> None:
        kind = BeamSearch if request.settings.use_beam_search else Drawing
        prompt = scheduler.Sequence(request.id, request.prompt[:])
        search = kind(self._scheduler, request.settings, prompt, request.blank_answer)
        self._open[request.id] = request, search
        self._step.arrived.append(request)

    def abort(self, request: Request, reason: FinishReason) -> None:
        """End a request, unless it has ended already."""
        if request.id in self._open and self._open[request.id][0] is request:
            self._report(request.id, self._open[request.id][1].abort(reason))

    def compute(self) -> None:
        """Advance the open requests by one step."""
        if not self._open:
            return
        marks = [perf_counter_ns()]
        most = self._draft_tokens
        if most and sum(search.draft(most) for _, search in self._open.values()):
            self._step.drafted_ns = perf_counter_ns()
        schedule = self._step.schedule = self._scheduler.schedule()
        self._count(schedule, marks[0])
        marks.append(perf_counter_ns())
        self._model.copy_blocks(schedule.copies)
        batch = make_batch(schedule.chunks)
        marks.append(perf_counter_ns())
        with self._model.marking(batch):
            logits = self._model.forward(batch)
            marks.append(perf_counter_ns())
            sampled = self._sample(schedule, logits)
        marks.append(perf_counter_ns())
        self._settle(sampled)
        self._step.marks_ns = [*marks, perf_counter_ns()]

    def take_step(self) -> Step:
        step, self._step = self._step, Step()
        self.running_requests = self._scheduler.running_requests()
        return step

    def _count(self, schedule: Schedule, start_ns: int) -> None:
        self.totals.steps += 1
        self.totals.preemptions += len(schedule.preempted)
        self.running_requests = self._scheduler.running_requests()
        for chunk in schedule.chunks:
            request, _ = self._open[chunk.sequence.request_id]
            self._step.requests[request.id] = request
            self.totals.drafted_tokens += len(chunk.draft)
            if request.scheduled_ns is None:
                request.scheduled_ns = start_ns
                request.cached_tokens = chunk.start
                self.totals.prompt_tokens += len(request.prompt)
                self.totals.cached_tokens += chunk.start

    def _sample(self, schedule: Schedule, logits: Any) -> list[str]:
        """Hand each row of logits to its request. Returns the requests that got one."""
        chunks = [
            (chunk, *self._open[chunk.sequence.request_id])
            for chunk in schedule.chunks
            if chunk.samples
        ]
        draws = (draw for chunk, _, search in chunks for draw in search.draws(chunk))
        picked = iter(self._model.pick(logits, draws) if chunks else ())
        sampled: dict[str, None] = {}
        for chunk, request, search in chunks:
            rows = list(islice(picked, 1 + len(chunk.draft)))
            if request.id not in self._open:
                continue
            if all(map(_is_sound, rows)):
                self.totals.accepted_tokens += search.choose(chunk, rows)
                sampled[request.id] = None
            else:
                _log.info("Request %r failed: the model %s", request.id, NOT_NUMBERS)
                self.abort(request, "error")
        return [request_id for request_id in sampled if request_id in self._open]

    def _settle(self, sampled: list[str]) -> None:
        for request_id in sampled:
            request, search = self._open[request_id]
            outputs = search.settle()
            request.first_token_ns = request.first_token_ns or perf_counter_ns()
            if outputs:
                self._report(request_id, outputs)

    def _report(self, request_id: str, outputs: list[Output]) -> None:
        request, search = self._open[request_id]
        self.totals.generated_tokens += sum(len(output.token_ids) for output in outputs)
        update = Update(
            request_id,
            outputs,
            search.finished,
            len(request.prompt),
            request.cached_tokens,
            request.scheduled_ns and request.scheduled_ns - request.arrival_ns,
            len(self._step.schedule.chunks),
        )
        self._step.updates.append((request, update))
        if search.finished:
            del self._open[request_id]
            reason = outputs[-1].finish_reason or "stop"
            self._step.ended.append(
                Ending(request, perf_counter_ns(), search.longest_output, reason)
            )


def _is_sound(row: Picked) -> bool:
    return row != NO_TOKEN if isinstance(row, int) else bool(np.isfinite(row).all())
