"""Searches for the deployments that meet a target for TTFT and TPOT."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil, gcd, sqrt
from typing import NamedTuple

from inferprof.errors import InputError
from inferprof.limits.layout import MAX_DEVICES, Layout
from inferprof.simulate.capacity import STEADY_SHARE
from inferprof.simulate.case import MAX_CLIENTS, Case
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.prediction import Prediction, prediction
from inferprof.simulate.prefill_pool import PrefillPool
from inferprof.simulate.server_limits import split_blocks
from inferprof.simulate.simulation import AS_IF_ROOM, capacity_per_s, simulate

_TP_SIZES, _DP_SIZES = (1, 2, 4, 8, 16), (2, 4, 8, 16, 32, 64)
_CLOSE_ENOUGH = 1.12
"""The search for the most clients ends when its bounds are within this ratio."""
_MOST_CLIENTS_PER_GROUP = 1024
_REFINED = 2
"""How many of a chip's best layouts are also tried with shorter steps and a prefill pool."""
_SHORT_STEP_TOKENS = 2048
_TRIES = 5


class Tried(NamedTuple):
    case: Case
    predicted: Prediction


@dataclass
class Search:
    catalogue: Catalogue
    ttft_ms: float
    tpot_ms: float
    max_devices: int
    misses: list[Tried] = field(default_factory=list)
    """Deployments that miss the target with one client in each group."""
    _units: list[list[Tried]] = field(default_factory=list)
    """For each chip, those that meet it, at their fullest."""
    _refusal: str = ""
    _load: Case = field(default_factory=Case)

    def deployments(self, asked: Sequence[Case]) -> list[Tried]:
        """`asked` has a case for each chip and precision, with the load and any fixed settings."""
        found: list[Tried] = []
        self._load = asked[0]
        for chip in dict.fromkeys(case.chip for case in asked):
            units = [
                unit
                for case in asked
                if case.chip == chip
                for each in self._layouts(replace(case, concurrency=None, rate=None))
                if (unit := self._fullest(each))
            ]
            units.sort(key=lambda unit: -unit.predicted["tokens_per_s_per_device"])
            others = [other for unit in units[:_REFINED] for other in self._variants(unit, units)]
            units += filter(None, map(self._fullest, others))
            self._units.append(units)
            found += self._loaded(units, self.max_devices)
        return found

    def meets(self, tried: Tried) -> bool:
        predicted = tried.predicted
        return (
            predicted["fits"]
            and predicted["predicted_ttft_ms"] <= self.ttft_ms
            and (predicted["predicted_tpot_ms"] or 0) <= self.tpot_ms
        )

    def _try(self, case: Case) -> Tried:
        return Tried(case, prediction(simulate(case, self.catalogue), self.catalogue))

    def _layouts(self, case: Case) -> Iterator[Case]:
        """Those in which the weights fit. Pipelines are for models that no node holds.

        MindIE gets none, as `launch` knows no key for them.
        """
        whole = self.catalogue.replica(case, Layout(), case.kv_dtype)
        heads = self.catalogue.config(case.model).size("num_attention_heads", default=1)
        layouts = [Layout(tp) for tp in _TP_SIZES if not heads % tp]
        widest = max(each.tp for each in layouts if each.tp <= 8)
        if whole.has_experts:
            layouts += [Layout(each.tp, ep=each.tp) for each in layouts[1:]]
            layouts += [Layout(1, dp, dp) for dp in _DP_SIZES]
        usable_bytes = self.catalogue.memory_share(case, whole) * whole.chip.memory_bytes
        needed = whole.fullest.weight_bytes / usable_bytes
        if needed > 0.8 * widest and self.catalogue.framework(case).name != "mindie":
            layouts += [Layout(widest, pp=pp) for pp in (2, 4, 8)]
        allowed = [each for each in layouts if each.devices <= self.max_devices]
        roomy = [each for each in allowed if needed <= each.devices <= max(16 * needed, 8)]
        for layout in roomy or [max(allowed, key=lambda each: each.devices)]:
            with suppress(InputError):  # this model cannot be divided so
                replica = self.catalogue.replica(case, layout, case.kv_dtype)
                if refusal := split_blocks(case, replica, self.catalogue):
                    self._refusal = refusal
                else:
                    yield replace(case, **layout._asdict())

    def _fullest(self, case: Case) -> Tried | None:
        """The deployment with about the most clients that meets the target."""
        groups = case.dp * case.pp * case.replicas
        best = self._try(replace(case, concurrency=groups))
        if not self.meets(best):
            self.misses.append(best)
            return None
        replica = self.catalogue.replica(case, case.layout, best.predicted["served_kv_dtype"])
        framework = self.catalogue.framework(case)
        length = (case.input_len or 0) + (case.output_len or 0)
        fitting = replica.requests_that_fit(length, self.catalogue.memory_share(case, replica))
        places = min(
            framework.max_batch_size // case.pp, _MOST_CLIENTS_PER_GROUP, MAX_CLIENTS // groups
        )
        low, high = 1, int(min(fitting / case.pp, places)) + 1
        unbounded = high
        while high > max(low + 1, low * _CLOSE_ENOUGH):
            middle = min(max(round(sqrt(low * high)), low + 1), high - 1)
            if high == unbounded and high <= 8 * low:
                middle = high - 1  # a lax target is met by all that fit, and large trials are slow
            tried = self._try(replace(case, concurrency=middle * groups))
            if self.meets(tried):
                best, low = tried, middle
            else:
                high = middle
        return Tried(replace(best.case, max_batch_size=low * case.pp), best.predicted)

    def _variants(self, unit: Tried, units: Sequence[Tried]) -> Iterator[Case]:
        case = replace(unit.case, max_batch_size=None)
        if case.max_step_tokens is None and not self.catalogue.framework(case).prefill_first:
            yield replace(case, max_step_tokens=_SHORT_STEP_TOKENS)
        # The pools are balanced for a decode pool that prompts no longer hold up.
        alike = (each.case for each in units if each.case.precision == case.precision)
        reader = max(alike, key=lambda each: self._prompts_per_s(each) / each.devices)
        decoded_per_s = 1.5 * unit.predicted["output_tokens_per_s"] / (case.output_len or 1)
        ratio = decoded_per_s / (0.7 * self._prompts_per_s(reader))
        pool = {f"prefill_{name}": size for name, size in reader.layout._asdict().items()}
        splits = [(1, max(int(1 / ratio), 1))] if ratio < 1 else [(ceil(ratio), 1)]
        for readers, decoders in (*splits, (ceil(2 * ratio), 2)):
            room = (self.max_devices - readers * reader.devices) // case.layout.devices
            if room >= 1:
                yield replace(case, **pool, prefill_replicas=readers, replicas=min(decoders, room))

    def _prompts_per_s(self, case: Case) -> float:
        replica = self.catalogue.replica(case, case.layout, case.kv_dtype)
        return PrefillPool(replica, replica, case, self.catalogue, 1).capacity_per_s(case)

    def _loaded(self, units: Sequence[Tried], most_devices: int) -> list[Tried]:
        """Those that carry the load, each with as many copies as that takes."""
        if not (self._load.concurrency or self._load.rate):
            return list(units)
        found = {unit.case: self._for_load(unit, most_devices) for unit in units}
        if self._load.rate:
            # Only a layout that can have as few devices as the best so far is searched further.
            most_devices = min([most_devices, *(e.case.devices for e in found.values() if e)])
            for case, known in found.items():
                below = min(most_devices, known.case.devices - 1) if known else most_devices
                if fewest := self._fewest(case, below):
                    found[case], most_devices = fewest, fewest.case.devices
        return sorted(filter(None, found.values()), key=lambda each: each.case.devices)

    def _copies_needed(self, unit: Tried) -> float:
        """By the clients that it held, or the requests that it ended for them."""
        load = self._load
        if load.rate:
            return load.rate * (load.output_len or 1) / unit.predicted["output_tokens_per_s"]
        return (load.concurrency or 1) / (unit.case.concurrency or 1)

    def _strain(self, case: Case) -> float:
        """Its rate over the highest that it keeps up with. A short load hides a strain over 1."""
        return case.rate / STEADY_SHARE / capacity_per_s(case, self.catalogue) if case.rate else 0

    def _for_load(self, unit: Tried, most_devices: int) -> Tried | None:
        """With the batch limit that keeps it within the target."""
        needed = self._copies_needed(unit)
        loaded = replace(unit.case, concurrency=self._load.concurrency, rate=self._load.rate)
        # A copy may hold a few more clients than the search for its fullest found.
        copies = ceil(needed if loaded.rate else needed / _CLOSE_ENOUGH)
        for _ in range(_TRIES):
            if copies * loaded.devices > most_devices:
                return None
            strain = self._strain(case := _copied(loaded, copies))
            if strain <= 1 and self.meets(tried := self._try(case)):
                return tried
            more = ceil(strain * copies) if strain > 1 else round(1.1 * copies)
            copies = max(copies + 1, ceil(needed), more)
        return None

    def _fewest(self, unit: Case, most_devices: int) -> Tried | None:
        """Random arrivals may need fewer copies than clients that start together suggest."""
        common = gcd(unit.replicas, unit.prefill_replicas or 0)
        one = replace(
            unit,
            replicas=unit.replicas // common,
            prefill_replicas=unit.prefill_replicas and unit.prefill_replicas // common,
            max_batch_size=None,
            concurrency=None,
            rate=self._load.rate,
        )
        best, copies = None, most_devices // one.devices
        low, high = 0, copies + 1
        while copies > low:
            case = _copied(one, copies)
            if self._strain(case) <= 1 and self.meets(tried := self._try(case)):
                best, high = tried, copies
            else:
                low = copies
            copies = (low + high) // 2
        return best

    def obstacle(self) -> str:
        """Which limit is in the way, when no deployment was found."""
        if units := [unit for each in self._units for unit in each]:
            enough = (each for own in self._units for each in self._loaded(own, MAX_DEVICES))
            guess = min(ceil(self._copies_needed(unit)) * unit.case.devices for unit in units)
            fewest = min((each.case.devices for each in enough), default=guess)
            if fewest <= self.max_devices:
                return "The target is met for a few clients, but by no deployment at this load."
            untried = " Larger replicas were not tried, and may need fewer."
            return (
                f"--max-devices is in the way: this load needs about {fewest:,} devices."
                + untried * (self.max_devices < max(_TP_SIZES))
            )
        fitting = [each for each in self.misses if each.predicted["fits"]]
        if not fitting:
            reason = self.misses[-1].predicted["reason"] if self.misses else None
            why = (reason or "").replace(AS_IF_ROOM, ".")
            why = f"{why} {self._refusal}".strip()
            return f"Memory is in the way, with --max-devices {self.max_devices}. {why}".strip()
        found = []
        for name, target_ms in (("ttft", self.ttft_ms), ("tpot", self.tpot_ms)):
            best_ms, (case, predicted) = min(
                ((_latency_ms(each.predicted, name), each) for each in fitting),
                key=lambda pair: pair[0],
            )
            if best_ms > target_ms:
                bound = f", and its steps are bound by {predicted['bound']}" * (name == "tpot")
                found.append(
                    f"{name.upper()} is in the way: with one request at a time the best is "
                    f"{best_ms:,.1f} ms, on {case.chip} with TP {case.tp}{bound}."
                )
        return " ".join(found) or "TTFT and TPOT can each be met, but not by the same deployment."


def _copied(case: Case, copies: int) -> Case:
    """With a place in the batch for each client."""
    groups = case.dp * case.pp * case.replicas * copies
    needed = case.pp * ceil((case.concurrency or 0) / groups)
    places = case.max_batch_size and max(case.max_batch_size, needed)
    return replace(
        case,
        replicas=case.replicas * copies,
        prefill_replicas=case.prefill_replicas and case.prefill_replicas * copies,
        max_batch_size=places,
    )


def _latency_ms(predicted: Prediction, name: str) -> float:
    return predicted["predicted_ttft_ms"] if name == "ttft" else predicted["predicted_tpot_ms"] or 0
