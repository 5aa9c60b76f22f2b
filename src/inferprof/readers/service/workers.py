"""Which scheduler each worker serves, and which step each of its rounds of work was."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from inferprof.capture.database import literal
from inferprof.capture.intervals import Integers
from inferprof.readers.base import Part
from inferprof.readers.service.attributes import Process
from inferprof.readers.service.frameworks import (
    ARRIVALS,
    MODEL_CALLS,
    REQUEST_EVENTS,
    Framework,
    among,
)
from inferprof.readers.service.identities import lineage

NO_KEY = NO_BATCH = -1
# How far a scheduler may run ahead of its workers, pipeline stages included.
_MAX_STEPS_IN_FLIGHT = 8
_USUAL_STEPS_IN_FLIGHT = 2


@dataclass(frozen=True)
class Scheduler:
    """A thread that opens steps, and its batches in time order."""

    lane: int
    process: int
    first_batch: int
    start_ns: Integers
    key: Integers
    """A hash of the batch's request ids."""
    calls_model: bool
    """Whether it is its own worker, so that all its spans follow one another."""


@dataclass(frozen=True)
class Worker:
    """A thread that runs the model, and its rounds: one pass through the stages each."""

    lane: int
    process: int
    start_ns: Integers
    end_ns: Integers
    called_ns: Integers
    """When the model call began; where it is missing, when the round's last stage did."""
    returned_ns: Integers
    key: Integers

    @property
    def free_since_ns(self) -> Integers:
        """When the round before each ended."""
        return np.append(0, self.end_ns[:-1])


def find_model_call(part: Part, names: Collection[str]) -> str:
    """A known span, or else the longest of the processes that neither receive nor schedule."""
    known = next((name for name in MODEL_CALLS if name in names), None)
    model_call: str | None = known or part.value(
        f"""SELECT name FROM log
        WHERE duration_ns > 0 AND NOT {among(REQUEST_EVENTS)} AND process NOT IN (
            SELECT process FROM batches UNION SELECT process FROM log WHERE {among(ARRIVALS)})
        GROUP BY name ORDER BY sum(duration_ns) DESC, name"""
    )
    return model_call or MODEL_CALLS[0]


def read_schedulers(part: Part, model_call: str) -> list[Scheduler]:
    calling = {lane for lane, _, _ in _calling_lanes(part, model_call)}
    schedulers = []
    for lane, process, first in part.rows(
        "SELECT lane, process, min(batch) FROM batches GROUP BY ALL ORDER BY 1"
    ):
        columns = part.execute(
            f"""SELECT start_ns, coalesce(key, {NO_KEY}) AS key FROM batches
            WHERE lane = {lane} ORDER BY batch"""
        ).fetchnumpy()
        start_ns, key = map(np.asarray, columns.values())
        schedulers.append(Scheduler(lane, process, first, start_ns, key, lane in calling))
    return schedulers


def read_workers(part: Part, framework: Framework, model_call: str) -> list[Worker]:
    scheduling = {lane for (lane,) in part.rows("SELECT DISTINCT lane FROM batches")}
    lanes = (each for each in _calling_lanes(part, model_call) if each[0] not in scheduling)
    return [_read_rounds(part, framework, model_call, *lane) for lane in lanes]


def _calling_lanes(part: Part, model_call: str) -> list[tuple[int, int, str]]:
    return part.rows(
        f"""SELECT DISTINCT lane, process, thread FROM log JOIN lanes USING (process, thread)
        WHERE name = {literal(model_call)} ORDER BY 1"""
    )


def _read_rounds(
    part: Part, framework: Framework, model_call: str, lane: int, process: int, thread: str
) -> Worker:
    """A round ends where the stages start over, so a missing stage does not shift the others."""
    order = framework.order(model_call)
    columns = part.execute(
        f"""SELECT start_ns, end_ns,
            list_position([{", ".join(map(literal, order))}], name) - 1 AS place,
            CASE WHEN name = {literal(model_call)} AND is_list(rid) THEN key_of(ids_of(rid))
                ELSE {NO_KEY} END AS key
        FROM log WHERE process = {process} AND thread = {literal(thread)} AND {among(order)}
        ORDER BY start_ns, place"""
    ).fetchnumpy()
    start_ns, end_ns, place, key = map(np.asarray, columns.values())
    call = order.index(model_call)
    # What precedes the first call or its preparation is the tail of a step before the recording.
    begun = int(np.argmax(place <= call))
    firsts = begun + np.flatnonzero(np.diff(place[begun:], prepend=len(order)) <= 0)
    last_start_ns = np.maximum.reduceat(start_ns, firsts)

    def of_call(time_ns: Integers) -> Integers:
        found = np.maximum.reduceat(np.where(place == call, time_ns, 0), firsts)
        return np.where(found > 0, found, last_start_ns)

    ends, keys = np.maximum.reduceat(end_ns, firsts), np.maximum.reduceat(key, firsts)
    return Worker(lane, process, start_ns[firsts], ends, of_call(start_ns), of_call(end_ns), keys)


def assign(
    workers: Sequence[Worker], schedulers: Sequence[Scheduler], processes: Sequence[Process]
) -> dict[int, list[Worker]]:
    """The workers of each scheduler's lane. Those that fit no one scheduler are left out."""
    served = defaultdict(list)
    for worker in workers:
        line = lineage(processes, worker.process)
        families = ([each for each in schedulers if each.process == process] for process in line)
        candidates = next(filter(None, families), schedulers)
        shared = [_shared_batches(worker, each) for each in candidates]
        if len(candidates) == 1 or any(shared):
            served[candidates[int(np.argmax(shared))].lane].append(worker)
    return served


def _shared_batches(worker: Worker, scheduler: Scheduler) -> int:
    return int(np.isin(worker.key[worker.key != NO_KEY], scheduler.key).sum())


def match_rounds(worker: Worker, scheduler: Scheduler) -> Integers:
    """The batch of each round, or NO_BATCH."""
    steps = np.fromiter(_steps_of_rounds(worker, scheduler), np.int64)
    return np.where(steps == NO_BATCH, NO_BATCH, steps + scheduler.first_batch)


def _steps_of_rounds(worker: Worker, scheduler: Scheduler) -> Iterator[int]:
    """A worker takes the oldest step that is open and has its requests.

    It is not always the newest, as a scheduler may run ahead. A step that was open for half a
    round while the worker did nothing is one whose round is missing from the recording.
    """
    opened_ns, step_keys = scheduler.start_ns.tolist(), scheduler.key.tolist()
    # Under data parallelism with one scheduler, a worker lists only its own share of the batch.
    keys_tell = _shared_batches(worker, scheduler) * 2 > len(worker.key)
    keys = worker.key if keys_tell else np.full_like(worker.key, NO_KEY)
    patience_ns = np.median(worker.end_ns - worker.start_ns) / 2
    open_counts = np.searchsorted(scheduler.start_ns, worker.called_ns, side="right")
    open_counts[: _rounds_of_earlier_steps(keys, scheduler.key)] = 0
    taken = NO_BATCH
    columns = (worker.start_ns, worker.free_since_ns, keys, open_counts)
    for start_ns, free_ns, key, count in zip(*(each.tolist() for each in columns), strict=True):
        found = NO_BATCH
        for step in range(max(taken + 1, count - _MAX_STEPS_IN_FLIGHT), count):
            if key in (NO_KEY, step_keys[step]) or step_keys[step] == NO_KEY:
                found = taken = step
                if start_ns - max(opened_ns[step], free_ns) <= patience_ns:
                    break
        # With no new step open, this is a further pass of the last one, as in drafting.
        continues = found == NO_BATCH != taken and key in (NO_KEY, step_keys[taken])
        yield taken if continues else found


def _rounds_of_earlier_steps(round_keys: Integers, step_keys: Integers) -> int:
    """Steps that opened just before the recording have rounds in it, and may look like its first.

    They show as more rounds than steps before the batch first changes.
    """

    def run_length(keys: Integers) -> int:
        changes = np.flatnonzero((keys != step_keys[0]) & (keys != NO_KEY))
        same = np.flatnonzero(keys[: changes[0] if len(changes) else None] == step_keys[0])
        return int(same[-1]) + 1 if len(same) and step_keys[0] != NO_KEY else 0

    extra = run_length(round_keys) - run_length(step_keys)
    return extra if 0 < extra <= _USUAL_STEPS_IN_FLIGHT else 0
