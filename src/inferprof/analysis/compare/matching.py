"""Which steps of two captures did the same work."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inferprof.analysis.compare.samples import Samples
from inferprof.analysis.compare.statistics import Floats, Pairing, Run
from inferprof.capture.intervals import Integers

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
    warm_ups: int

    def records(self, key: str) -> bool:
        return not np.isnan(self.keys[key]).all()


class Match(NamedTuple):
    old: Integers
    new: Integers
    """The samples that have their like in the other capture."""
    pairing: Pairing
    pairs: int
    keys: list[str]


def steps_of(samples: Samples, chosen: Integers, time_us: Floats) -> Steps:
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
    }
    series = samples.largest("series")[chosen]
    batch = _groups(np.column_stack([series, keys["size"][chosen], keys["tokens"][chosen]]))
    firsts = np.unique(series, return_index=True)[1]
    slow = [first for first in firsts if _warms_up(time_us[chosen[batch == batch[first]]])]
    kept, warm_ups = np.delete(chosen, slow), len(slow)
    return Steps(kept, samples.step[kept], {name: keys[name][kept] for name in keys}, warm_ups)


def _warms_up(times_us: Floats) -> bool:
    return len(times_us) > 2 and bool(times_us[0] > _WARM_UP_RATIO * np.median(times_us[1:]))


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
