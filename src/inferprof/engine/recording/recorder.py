"""What the engine puts in a recording. Token ids and text never are."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from inferprof import __version__
from inferprof.engine.backends.timing import Timing
from inferprof.engine.loop import STAGES, Step
from inferprof.engine.model import Model
from inferprof.engine.outputs import Statistics
from inferprof.engine.recording.operators import DRAFT, OperatorSpans
from inferprof.engine.recording.writer import TraceWriter
from inferprof.engine.scheduler import Chunk
from inferprof.engine.settings import EngineSettings

_log = logging.getLogger(__name__)

# Several steps are written at a third of the cost of each alone. A crash loses this much at most.
_WRITE_EVERY_NS = 250_000_000


class Recorder:
    def __init__(self, folder: Path, name: str, settings: EngineSettings, model: Model) -> None:
        self._model = model
        self._writer = TraceWriter(folder, "engine", _metadata(name, settings, model))
        self._operators = OperatorSpans(model.backend.dtype)
        self._backlog: list[tuple[Step, Statistics, Timing | None]] = []
        self._due_ns = 0
        self._failed = False
        self.path = self._writer.path
        model.timed = True

    def add(self, step: Step, statistics: Statistics) -> None:
        if self._failed:
            return
        self._backlog.append((step, statistics, self._model.timing if step.marks_ns else None))
        idle = not statistics.running and not statistics.waiting
        if idle or perf_counter_ns() >= self._due_ns:
            with self._surviving_a_full_disk():
                self._write_backlog()

    def close(self) -> Path:
        self._model.timed = False
        with self._surviving_a_full_disk(), closing(self._writer):
            self._write_backlog()
        return self.path

    @contextmanager
    def _surviving_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._failed:
                _log.warning("%s: the recording ends here (%s).", self.path, error.strerror)
            self._failed = True
            self._model.timed = False

    def _write_backlog(self) -> None:
        backlog, self._backlog = self._backlog, []
        self._due_ns = perf_counter_ns() + _WRITE_EVERY_NS
        for step, statistics, timing in backlog:
            if timing:
                # They come before their step, so a cut file has no step that lacks some.
                if step.drafted_ns:
                    self._writer.span(
                        "operator", "ngram_draft", step.marks_ns[0], step.drafted_ns, DRAFT
                    )
                self._writer.spans(self._operators.template(timing.calls), timing.marks_ns)
                self._write_step(step, timing, number=statistics.steps - 1)
            self._write_requests(step)
            self._write_counters(step, statistics)
        self._writer.flush()

    def _write_step(self, step: Step, timing: Timing, number: int) -> None:
        members = [_member(chunk, step) for chunk in step.schedule.chunks]
        phases = {member["phase"] for member in members}
        phase = phases.pop() if len(phases) == 1 else "mixed"
        marks, numbered = step.marks_ns, {"step": number}
        facts = {"members": members} | ({"host_bound": True} if timing.host_bound else {})
        self._writer.span("step", phase, marks[0], marks[-1], {**numbered, **facts})
        for stage, (start_ns, end_ns) in zip(STAGES, pairwise(marks), strict=True):
            self._writer.span("stage", stage, start_ns, end_ns, numbered)

    def _write_requests(self, step: Step) -> None:
        note = self._writer.request
        for request in step.arrived:
            facts = {"input_tokens": len(request.prompt), "sequences": request.settings.width}
            note("arrival", request.id, request.arrival_ns, **facts)
        for request in step.requests.values() if step.marks_ns else ():
            start_ns, end_ns = step.marks_ns[0], step.marks_ns[-1]
            if request.scheduled_ns == start_ns:
                note("scheduled", request.id, start_ns, cached_tokens=request.cached_tokens)
            if request.first_token_ns and start_ns < request.first_token_ns <= end_ns:
                note("first_token", request.id, request.first_token_ns)
        for request, end_ns, output_tokens, reason in step.ended:
            facts = {"input_tokens": len(request.prompt), "output_tokens": output_tokens}
            note("end", request.id, end_ns, status=reason, **facts)

    def _write_counters(self, step: Step, statistics: Statistics) -> None:
        times_ns = [*step.marks_ns, *(ending.time_ns for ending in step.ended)]
        if not times_ns:
            return
        values = {
            "kv_blocks_used": statistics.total_blocks - statistics.free_blocks,
            "kv_blocks_total": statistics.total_blocks,
            "waiting_requests": statistics.waiting,
            "running_requests": statistics.running,
            "preemptions": len(step.schedule.preempted),
        }
        self._writer.counters("engine", max(times_ns), values)


def _member(chunk: Chunk, step: Step) -> dict[str, Any]:
    """Computing a preempted sequence again is prefill too."""
    request = step.requests[chunk.sequence.request_id]
    decodes = (
        chunk.count == 1 + len(chunk.draft) and chunk.samples and chunk.start >= len(request.prompt)
    )
    return {
        "request": request.id,
        "phase": "decode" if decodes else "prefill",
        "tokens": chunk.count,
        "kv_tokens": chunk.start + chunk.count,
    }


def _metadata(name: str, settings: EngineSettings, model: Model) -> dict[str, Any]:
    device = {"host": socket.gethostname()} | model.backend.device_facts()
    metadata = {
        "inferprof": __version__,
        "model": name,
        "model_config": model.config_file,
        "weight_dtype": model.head.dtype,
        "activation_dtype": model.backend.dtype,
        "settings": asdict(settings)
        | {"kv_blocks": model.kv_blocks, "threads": model.backend.threads},
        "device": device,
    }
    if model.head.input_dtype:
        metadata["product_dtype"] = model.head.input_dtype
    if device["platform"] == "cpu":
        # No table lists CPUs, so this one's measured limits travel with the recording.
        from inferprof.limits.chips.files import chip_to_toml, host_chip_for

        chip = host_chip_for(model.weight_bytes)
        device["chip"] = chip.description
        metadata["chip_toml"] = chip_to_toml(chip)
    return metadata
