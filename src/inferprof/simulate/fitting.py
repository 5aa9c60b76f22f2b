"""Fits the constants to measured runs.

A simulated run's mean TPOT and TTFT are sums over a few typical steps, whose times are linear in
the constants, so the fit itself needs no further simulation.

The runs of a deployment share what no column records, such as the server's version and settings,
so they miss together. Each deployment therefore has an offset while the fit lasts. How its runs
differ from each other counts in full, and how fast it is as a whole counts about once.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferprof.simulate.constants import TYPICAL, Constants, constants_of, lineage
from inferprof.simulate.latencies import (
    Floats,
    front_terms,
    latencies,
    lockstep_term,
    typical_steps,
)
from inferprof.simulate.loads import ServedGroup
from inferprof.simulate.simulation import Simulation
from inferprof.simulate.terms import EAGER, LIMIT, Term

_NAMES = (*TYPICAL, LIMIT)
_PLACE = {name: at for at, name in enumerate(_NAMES)}
_SHARES = np.array([name.endswith("_share") for name in TYPICAL])
_TPOT_NOISE, _TTFT_NOISE = 0.07, 0.25
"""In logarithms: the errors beyond which a run counts for less and less."""
_OFFSET_PULL = 10.0
"""On a deployment's offsets, which are logarithms too."""
_DEPLOYMENTS_FOR_FULL_OFFSETS = 100
"""What a user's few deployments have in common must go into the constants."""
_PULLS = (5.0, 12.0, 4.0)
"""On the changes of the shared constants, of a framework's, and of a stack's."""
_MOST_STEPS, _SETTLED = 40, 1e-5
_RUNS_FOR_FULL_PULL = 1000
"""A user's few runs are of one stack, and may move its constants far."""
_LOOSENESS = np.array(
    [3 if name.startswith(("front", "handover", "lockstep")) else 1 for name in TYPICAL]
)
"""No physics says how long a server's front end takes, or how its clients keep time."""


class Evidence(NamedTuple):
    """A measured run, as amounts of each constant in its typical steps."""

    stack: str
    amounts: Floats
    """For each kind of group: a row for each step, one for the front end and one for lockstep."""
    in_tpot: Floats
    in_ttft: Floats
    tpot_us: float | None
    ttft_us: float | None
    deployment: Hashable = None


def amounts_of(terms: Sequence[Term]) -> Floats:
    amounts = np.zeros(len(_NAMES))
    for _, name, amount in terms:
        amounts[_PLACE[name]] += amount
    return amounts


def evidence(
    simulation: Simulation,
    stack: str,
    constants: Constants,
    tpot_ms: float | None,
    ttft_ms: float | None,
) -> Evidence:
    """`constants` are those that it was simulated with."""
    rows, in_tpots, in_ttfts = [], [], []
    for served in simulation.served:
        share = served.groups * served.clients / (simulation.case.concurrency or 1) or 1
        amounts, in_tpot, in_ttft = _of_group(simulation, served, constants)
        rows += amounts
        in_tpots += [share * each for each in in_tpot]
        in_ttfts += [share * each for each in in_ttft]
    return Evidence(
        stack,
        np.array(rows),
        np.array(in_tpots),
        np.array(in_ttfts),
        1e3 * tpot_ms if tpot_ms and max(in_tpots) > 0 else None,
        1e3 * ttft_ms if ttft_ms else None,
    )


def _of_group(
    simulation: Simulation, served: ServedGroup, constants: Constants
) -> tuple[list[Floats], list[float], list[float]]:
    terms, steps = simulation.replica.terms, typical_steps(simulation, served)
    drafts = simulation.policy.draft_tokens
    rows = [
        amounts_of([*terms.whole(each.batch, drafts, each.mean_tokens), terms.eager(each.batch)])
        for each in steps
    ]
    outside = front_terms(simulation, served, simulation.case.input_len or 0)
    in_ttft = [each.in_ttft for each in steps]
    if simulation.prefill_replica or not simulation.case.concurrency:
        # The wait depends on the constants through queues, so it is taken as it was simulated.
        flights = served.scheduler.finished
        waits_us = np.array([each.first_token_us - each.arrival_us for each in flights])
        outside.append(
            Term("front", LIMIT, latencies(simulation, served, constants).mean(waits_us))
        )
        in_ttft = [0.0] * len(steps)
    later_tokens = max((simulation.case.output_len or 0) - 1, 1)
    return (
        [*rows, amounts_of(outside), amounts_of([lockstep_term(simulation, served)])],
        [*(each.in_tpot for each in steps), 0, -1 / later_tokens],
        [*in_ttft, 1, 1],
    )


class Runs:
    """Many runs' evidence as arrays."""

    def __init__(self, runs: Sequence[Evidence]) -> None:
        self.stacks = sorted({run.stack for run in runs})
        self.stack = np.array([self.stacks.index(run.stack) for run in runs])
        places: dict[Hashable, int] = {}
        self.deployment = np.array([places.setdefault(run.deployment, len(places)) for run in runs])
        self.deployments = len(places)
        lengths = [len(run.amounts) for run in runs]
        self._starts = np.cumsum([0, *lengths[:-1]])
        self._step_stack = np.repeat(self.stack, lengths)
        self._amounts = np.concatenate([run.amounts for run in runs])
        self._counts = [np.concatenate([run[at] for run in runs]) for at in (2, 3)]
        self.measured_us = np.array([(run.tpot_us, run.ttft_us) for run in runs], float).T

    def parts_us(self, values: Floats) -> Floats:
        """By latency, run and constant, from a row of constants for each stack."""
        with_limit = np.column_stack([values, np.ones(len(values))])
        parts = self._amounts * with_limit[self._step_stack]
        launching_us = parts[:, _PLACE[EAGER]].copy()
        host_bound = 2 * launching_us > parts.sum(axis=1)
        parts[host_bound] = 0
        parts[:, _PLACE[EAGER]] = launching_us * host_bound
        return np.array([np.add.reduceat(parts * n[:, None], self._starts) for n in self._counts])

    def ratios(self, by_stack: dict[str, Constants]) -> Floats:
        """Predicted over measured TPOT and TTFT; NaN where there is none."""
        tables = [constants_of(by_stack, name) for name in self.stacks]
        values = np.array([[table[name] for name in TYPICAL] for table in tables])
        ratios: Floats = self.parts_us(values).sum(axis=2) / self.measured_us
        return ratios


def fit(evidence: Sequence[Evidence], start: Constants) -> dict[str, Constants]:
    """Constants for each stack among the runs, for each framework, and shared ones.

    Each is the one before it in that line times a change, which is pulled towards none.
    """
    runs, size = Runs(evidence), len(TYPICAL)
    tables = list(dict.fromkeys(name for stack in runs.stacks for name in lineage(stack)))
    descent = np.array([[name in lineage(table) for name in tables] for table in tables], float)
    of_stack = [tables.index(stack) for stack in runs.stacks]
    known = np.isfinite(runs.measured_us)
    noise = np.broadcast_to(np.array([[_TPOT_NOISE], [_TTFT_NOISE]]), known.shape)[known]
    stack = np.broadcast_to(runs.stack, known.shape)[known]
    pulls = np.outer([_PULLS[len(lineage(name)) - 1] for name in tables], 1 / _LOOSENESS).ravel()
    pulls *= min(len(evidence) / _RUNS_FOR_FULL_PULL, 1) ** 0.5
    offset_of = np.array([runs.deployment, runs.deployment + runs.deployments])[known]
    offset_pull = _OFFSET_PULL * max(_DEPLOYMENTS_FOR_FULL_OFFSETS / runs.deployments, 1)
    count, pulls = len(pulls), np.append(pulls, np.full(2 * runs.deployments, offset_pull))
    first = np.array([max(start[name], 1e-6) for name in TYPICAL])

    def values(changes: Floats) -> Floats:
        """A row for each table. Shares move as odds, so they stay under 1."""
        grown = np.exp(np.clip(descent @ changes[:count].reshape(-1, size), -20, 20))
        return np.asarray(first * grown / np.where(_SHARES, 1 + first * (grown - 1), 1))

    def cost_and_parts(changes: Floats) -> tuple[float, Floats, Floats]:
        """Cauchy's loss, which runs that speculated cannot pull far."""
        parts = runs.parts_us(values(changes)[of_stack])[known]
        errors = np.log(parts.sum(axis=1) / runs.measured_us[known])
        misses = (errors + changes[count:][offset_of]) / noise
        return np.log1p(misses**2).sum() + ((pulls * changes) ** 2).sum(), parts, misses

    # Gauss-Newton with the loss as weights. A step that does not help is halved.
    changes = np.zeros(len(pulls))  # of the constants, and then the offsets
    cost, parts, misses = cost_and_parts(changes)
    for _ in range(_MOST_STEPS):
        by_value = parts[:, :size] * np.where(_SHARES, 1 - values(changes)[of_stack], 1)[stack]
        by_value /= parts.sum(axis=1)[:, None]
        slopes = (descent[of_stack][stack, :, None] * by_value[:, None]).reshape(len(misses), -1)
        weights = 1 / (1 + misses**2) / noise**2
        step = _step(slopes, offset_of, misses * noise, weights, changes, pulls**2)
        step /= max(np.abs(step).max(), 1)
        trials = ((changes + step / 2**n, cost_and_parts(changes + step / 2**n)) for n in range(8))
        better = next((each for each in trials if each[1][0] < cost * (1 - _SETTLED)), None)
        if better is None:
            break
        changes, (cost, parts, misses) = better
    return {
        name: dict(zip(TYPICAL, map(float, row), strict=True))
        for name, row in zip(tables, values(changes), strict=True)
    }


def _step(
    slopes: Floats,
    offset_of: NDArray[np.intp],
    errors: Floats,
    weights: Floats,
    changes: Floats,
    stiffness: Floats,
) -> Floats:
    """Weighted least squares. An error has only one offset, so those are eliminated first."""
    count, weighted = slopes.shape[1], slopes * weights[:, None]
    offsets = len(changes) - count
    coupling = np.zeros((offsets, count))
    np.add.at(coupling, offset_of, weighted)
    own = np.bincount(offset_of, weights, offsets) + stiffness[count:]
    of_errors = np.append(errors @ weighted, np.bincount(offset_of, weights * errors, offsets))
    gradient = of_errors + stiffness * changes
    shared = coupling.T / own
    step = np.linalg.solve(
        weighted.T @ slopes + np.diag(stiffness[:count]) - shared @ coupling,
        shared @ gradient[count:] - gradient[:count],
    )
    return np.append(step, -(gradient[count:] + coupling @ step) / own)
