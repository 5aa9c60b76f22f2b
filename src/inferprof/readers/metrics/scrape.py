"""One answer of `/metrics`, in words common to all servers."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from inferprof.readers.metrics.names import GAUGES, HISTOGRAMS, PROCESS_START, SERVERS, Naming

# The ranks of one engine report the same requests.
_WITHIN_AN_ENGINE = {"tp_rank", "pp_rank", "moe_ep_rank", "attn_cp_rank", "attn_tp_rank"}
_ENGINE_LABELS = ("engine", "dp_rank", "instance", "pod")
_HISTOGRAM_ENDINGS = ("_bucket", "_sum", "_count")
_LONGEST_LINE = 2**16  # The parser takes a hundred bytes of memory for each character of a label.
_NAME = re.compile(r"[\w:]*")
_WANTED = {PROCESS_START} | {
    prefix + name.partition("=")[0] + ending
    for naming in SERVERS.values()
    for prefix in naming.prefixes
    for quantity, names in naming.names.items()
    for name in names.split()
    for ending in (_HISTOGRAM_ENDINGS if quantity in HISTOGRAMS else ("",))
}


class Series(NamedTuple):
    quantity: str
    """A histogram's are `ttft_bucket`, `ttft_sum` and `ttft_count`, and so on."""
    engine: tuple[str | None, ...]
    bound: float | None
    """A bucket's upper end."""
    labels: frozenset[tuple[str, str]]


SEVERAL_MODELS = "The server has several models, whose figures are pooled."


@dataclass
class Scrape:
    server: str | None = None
    """None if no name in it is known."""
    model: str | None = None
    has_other_models: bool = False
    kv_dtype: str | None = None
    """If the server says that its KV cache is quantised."""
    time_ns: int | None = None
    call_s: float = 0
    """How long the answer took. Its values may be from that long before `time_ns`."""
    started_s: float | None = None
    """When the server's process started."""
    gauges: dict[str, list[float]] = field(default_factory=dict)
    """Per quantity, a value for each engine; for `kv_blocks`, for each server."""
    counters: dict[Series, float] = field(default_factory=dict)
    unreadable_lines: int = 0
    may_be_cut: bool = False
    """If it was saved without the line break that ends every answer."""


def is_wanted(line: str) -> bool:
    """The parser is slow, and most lines are of no use."""
    name = _NAME.match(line)
    return bool(name and name[0] in _WANTED)


def parse(lines: Iterable[str], time_ns: int | None = None) -> Scrape:
    scrape = Scrape(time_ns=time_ns)
    samples: dict[str, list[Sample]] = defaultdict(list)
    for line in filter(is_wanted, lines):
        try:
            [family] = text_string_to_metric_families(line if len(line) <= _LONGEST_LINE else "")
            [sample] = family.samples
            float(sample.labels.get("le", 0))
        except (ValueError, IndexError, OverflowError):
            scrape.unreadable_lines += 1
            continue
        if 0 <= sample.value < 2**63:
            samples[sample.name].append(sample)
        if scrape.time_ns is None and 0 < float(sample.timestamp or 0) < 2**32:
            scrape.time_ns = round(float(sample.timestamp or 0) * 1e9)
        if model := sample.labels.get("model_name"):
            scrape.model = scrape.model or model
            scrape.has_other_models |= model != scrape.model
        if sample.labels.get("cache_dtype", "").startswith("fp8"):
            scrape.kv_dtype = "fp8"
    # Of several processes in one answer, one may restart while the others count on.
    starts = {each.value for each in samples[PROCESS_START]}
    scrape.started_s = starts.pop() if len(starts) == 1 else None
    for server, naming in SERVERS.items():
        if values := _values(naming, samples):
            scrape.server = server
            for series, value in values.items():
                if series.quantity in GAUGES:
                    scrape.gauges.setdefault(series.quantity, []).append(value)
                else:
                    scrape.counters[series] = value
            break
    return scrape


def _values(naming: Naming, samples: dict[str, list[Sample]]) -> dict[Series, float]:
    values: dict[Series, float] = {}
    for quantity, names in naming.names.items():
        for ending in _HISTOGRAM_ENDINGS if quantity in HISTOGRAMS else ("",):
            found = next(filter(None, _candidates(naming, names, ending, samples)), [])
            # SGLang repeats a gauge for each priority, beside the total.
            totals = [
                each for each in found if quantity in GAUGES and not each.labels.get("priority")
            ]
            for sample in totals or found:
                # vLLM sums the blocks of its engines, and repeats that sum for each of them.
                pooled = {"engine": ""} if sample.name.endswith("_info") else {}
                series = _series(quantity + ending, sample.labels | pooled)
                if (value := _value(sample)) is not None:
                    values[series] = max(value, values.get(series, 0))
    return values


def _candidates(
    naming: Naming, names: str, ending: str, samples: dict[str, list[Sample]]
) -> Iterator[list[Sample]]:
    for each in names.split():
        name, _, modes = each.partition("=")
        for prefix in naming.prefixes:
            found = samples.get(prefix + name + ending, [])
            yield [one for one in found if not modes or _mode(one) in modes.split(",")]


def _mode(sample: Sample) -> str | None:
    return sample.labels.get("mode") or sample.labels.get("finished_reason")


def _series(quantity: str, labels: dict[str, str]) -> Series:
    engine = tuple(labels.get(name) for name in _ENGINE_LABELS)
    bound = float(labels.get("le", math.inf)) if quantity.endswith("_bucket") else None
    kept = frozenset(pair for pair in labels.items() if pair[0] not in _WITHIN_AN_ENGINE)
    return Series(quantity, engine, bound, kept)


def _value(sample: Sample) -> float | None:
    if not sample.name.endswith("_info"):
        return sample.value
    blocks = sample.labels.get("num_gpu_blocks", "")
    return float(blocks) if blocks.isdecimal() else None
