"""Which steps of two captures did the same work."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inferprof.analysis.compare.samples import Samples
from inferprof.analysis.compare.statistics import Floats, Pairing, Run
from inferprof.capture.intervals import Integers
from inferprof.capture.lookups import Flags

_TOKENS_RATIO = 1.05
_CONTEXT_RATIO = 1.2
_OUTWEIGHED_RATIO = 1.2
_WARM_UP_RATIO = 2
# Coarser keys are tried where a finer one would leave out more than this share of the pairs.
_TOLERATED_LOSS = 0.5
_WORK = ("size", "tokens", "outweighed")
_KEY_SETS = ((*_WORK, "last", "context"), (*_WORK, "last"), _WORK)


@dataclass(frozen=True)
class Steps:
    """Those of one phase in one capture."""

    sample: Integers
    moment: Integers
    keys: dict[str, Floats]

    def __getitem__(self, kept: Flags) -> "Steps":
        keys = {name: each[kept] for name, each in self.keys.items()}
        return Steps(self.sample[kept], self.moment[kept], keys)

    def records(self, key: str) -> bool:
        return not np.isnan(self.keys[key]).all()


class Match(NamedTuple):
    old: Integers
    new: Integers
    """The samples that have their like in the other capture."""
    pairing: Pairing
    pairs: int
    keys: list[str]


def steps_of(samples: Samples, chosen: Integers) -> Steps:
    tokens = samples.total("prefill_tokens", "decode_tokens")
    fullest = samples.largest("fullest_tokens")
    outweighed = np.where(
        fullest > _OUTWEIGHED_RATIO * tokens, _bucket(fullest, _OUTWEIGHED_RATIO), 0
    )
    keys = {
        "size": samples.largest("requests"),
        "tokens": _bucket(tokens, _TOKENS_RATIO),
        # A data-parallel group waits for the fullest one, if they share their experts.
        "outweighed": np.where(samples.largest("lacks_groups") > 0, -1, outweighed),
        "context": _bucket(samples.total("prefill_kv_tokens", "decode_kv_tokens"), _CONTEXT_RATIO),
        # It lacks the gap that follows every other step, which would favour a short capture.
        "last": samples.largest("is_last"),
        "series": samples.largest("series"),
    }
    return Steps(chosen, samples.step[chosen], {name: keys[name][chosen] for name in keys})


def without_warm_up(*runs: tuple[Steps, Floats]) -> list[Steps]:
    """If a first step is slow in either run, the other's may be too, by less. Both then go."""
    firsts = [dict(_first_steps(steps, time_us[steps.sample])) for steps, time_us in runs]
    warms_up = any(ratio > _WARM_UP_RATIO for own in firsts for ratio in own.values())
    return [
        steps[~np.isin(np.arange(len(steps.sample)), list(own))] if warms_up else steps
        for (steps, _), own in zip(runs, firsts, strict=True)
    ]


def _first_steps(steps: Steps, time_us: Floats) -> Iterator[tuple[int, float]]:
    """Each series' first, with its length over the usual one of its batch, if that is known."""
    batch = _groups(np.column_stack([steps.keys[key] for key in ("series", "size", "tokens")]))
    for first in np.unique(steps.keys["series"], return_index=True)[1].tolist():
        if len(later_us := time_us[batch == batch[first]][1:]) > 1:
            yield first, time_us[first] / (np.median(later_us) or math.inf)


def match(old: Steps, new: Steps) -> Match | None:
    """By the finest keys that both record. None if no batch is in both."""
    recorded = [key for key in old.keys if old.records(key) and new.records(key)]
    found = [_match_by(old, new, [key for key in keys if key in recorded]) for keys in _KEY_SETS]
    matches = [each for each in found if each is not None]
    enough = (each for each in matches if each.pairs >= (1 - _TOLERATED_LOSS) * matches[-1].pairs)
    return next(enough, None)


def _match_by(old: Steps, new: Steps, keys: list[str]) -> Match | None:
    columns = [np.append(old.keys[key], new.keys[key]) for key in keys]
    columns.append(np.zeros(len(old.sample) + len(new.sample)))
    old_group, new_group = np.split(_groups(np.column_stack(columns)), [len(old.sample)])
    if not len(shared := np.intersect1d(old_group, new_group)):
        return None
    in_old, in_new = np.isin(old_group, shared), np.isin(new_group, shared)
    old_run = Run(np.searchsorted(shared, old_group[in_old]), old.moment[in_old])
    new_run = Run(np.searchsorted(shared, new_group[in_new]), new.moment[in_new])
    pairs = int(np.minimum(old_run.counts, new_run.counts).sum())
    return Match(old.sample[in_old], new.sample[in_new], Pairing(old_run, new_run), pairs, keys)


def _groups(keys: Floats) -> Integers:
    """Numbers the distinct rows in their order, which `np.unique` does ten times as slowly."""
    group = np.zeros(len(keys), np.int64)
    for column in np.nan_to_num(keys, nan=-1).T:
        values, places = np.unique(column, return_inverse=True)
        group = np.unique(group * len(values) + places, return_inverse=True)[1]
    return group


def _bucket(count: Floats, ratio: float) -> Floats:
    return np.log1p(count) // math.log(ratio)
