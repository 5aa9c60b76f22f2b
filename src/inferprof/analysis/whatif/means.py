"""Mean steps: those of a capture, and a replay's on the same footing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from inferprof.analysis.whatif.measured import IDLE, MeasuredStep, Times
from inferprof.analysis.whatif.ranks import MeasuredRank
from inferprof.analysis.whatif.speedups import Factors

_ALIKE_SHARE = 0.1
Means = dict[str, dict[str | None, float]]
"""By phase and module. None is the whole step."""


def means(steps: Iterable[tuple[str, float, Times, float]]) -> Means:
    sums: Means = defaultdict(lambda: defaultdict(float))
    counts: dict[str, float] = defaultdict(float)
    for phase, count, times_us, length_us in steps:
        counts[phase] += count
        sums[phase][None] += count * length_us
        for module, time_us in times_us.items():
            sums[phase][module] += count * time_us
    return {p: {name: total / counts[p] for name, total in own.items()} for p, own in sums.items()}


def means_with(steps: Iterable[tuple[MeasuredStep, Times]]) -> Means:
    """Of measured steps, each with these times of its modules."""
    return means((s.phase, s.repeats, times_us, s.length_us(times_us)) for s, times_us in steps)


def as_measured(
    replayed: Means, ranks: Sequence[MeasuredRank], factors: Factors | None = None
) -> Means:
    """A replay's times come from medians, so they lack the slow steps that measured means have."""
    steps = [(s, rank.times_us(s.batch)) for rank in ranks for s in rank.steps if s.batch]
    measured, usual = means_with((step, step.times_us) for step, _ in steps), means_with(steps)
    found = dict(replayed)
    for phase in replayed.keys() & measured.keys():
        times_us: dict[str | None, float] = {}
        for module in filter(None, replayed[phase] | measured[phase]):
            own_us, new_us = measured[phase].get(module, 0), replayed[phase].get(module, 0)
            usual_us = usual[phase].get(module, 0)
            if usual_us and module != IDLE:
                times_us[module] = own_us * new_us / usual_us
            else:  # the host's stalls, and kernels that most steps lack, do not grow with the rest
                left = factors.get((phase, module), 1) if factors else 1
                times_us[module] = max(new_us + left * (own_us - usual_us), 0)
        exposed_us = measured[phase][None] - measured[phase].get(IDLE, 0)
        exposed_share = exposed_us / (_kernels_us(measured[phase]) or 1)
        times_us[None] = times_us.get(IDLE, 0) + exposed_share * _kernels_us(times_us)
        found[phase] = times_us
    return found


def unlike(measured: Means, unchanged: Means) -> Iterator[str]:
    """`unchanged` is of the replay with no change."""
    figures = [
        f"{unchanged[phase][None]:,.0f} us for {phase}"
        for phase, own in measured.items()
        if phase in unchanged and abs(unchanged[phase][None] / own[None] - 1) > _ALIKE_SHARE
    ]
    if figures:
        yield (
            "The replay forms other steps than the recorded ones, so compare its steps with "
            f"those that it has with no change: {', '.join(figures)}."
        )


def _kernels_us(times_us: dict[str | None, float]) -> float:
    return sum(time_us for module, time_us in times_us.items() if module not in (None, IDLE))
