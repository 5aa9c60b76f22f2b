"""The fitted constants of the cost model, and the files that hold them."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from inferprof.errors import InputError
from inferprof.limits.chips import Chip
from inferprof.limits.chips.files import FORMAT_VERSION, MAX_FILE_BYTES
from inferprof.text.bounded import read_at_most

FITTED_FILE = Path(__file__).parent / "data" / "fitted.toml"
SHARED = "default"
"""The table for a framework without one of its own."""
INTERVAL = "interval"

TYPICAL = {
    # Kernels timed alone miss their limit by a fixed time, and by a loss that grows with the work.
    # These say how much of each a server's step shows.
    "matmul_latency_factor": 1.0,
    "matmul_loss_factor": 1.0,
    "experts_latency_factor": 1.0,
    "experts_loss_factor": 1.0,
    "attention_latency_factor": 1.0,
    "decode_attention_loss_factor": 1.0,
    "prefill_attention_loss_factor": 1.0,
    "collective_latency_factor": 1.0,
    "collective_loss_factor": 1.0,
    "limit_loss_factor": 0.05,
    "routing_skew_share": 0.5,
    "expert_imbalance_factor": 1.0,
    "quantising_us": 1.0,
    "small_kernel_us": 2.0,
    "small_kernel_passes": 2.0,
    "group_wait_share": 0.1,
    "host_step_us": 300.0,
    "host_request_us": 5.0,
    "eager_launch_us": 60.0,
    "front_request_us": 20_000.0,
    "front_token_us": 3.0,
    "front_steps": 2.0,
    "lockstep_share": 0.1,
    "handover_us": 100_000.0,
}
"""Where a fit starts, and what it leans to. docs/prediction.md explains each."""

Constants = Mapping[str, float]


def stack_of(framework: str, chip: Chip) -> str:
    """A framework has other kernels for each generation of NVIDIA's chips: `vllm-sm9`."""
    generation = (chip.compute_capability or "").partition(".")[0]
    return f"{framework}-sm{generation}" if generation and is_nvidia(chip) else framework


def is_nvidia(chip: Chip) -> bool:
    return chip.kind == "gpu" and "NVIDIA" in f"{chip.description} {chip.device_names}"


def lineage(stack: str) -> list[str]:
    """The tables that may stand for a stack, the most general first."""
    return list(dict.fromkeys((SHARED, stack.partition("-")[0], stack)))


def constants_of(by_stack: Mapping[str, Constants], stack: str) -> Constants:
    return next(by_stack[name] for name in reversed(lineage(stack)) if name in by_stack)


@dataclass(frozen=True)
class Fitted:
    by_stack: Mapping[str, Constants]
    tpot_low_factor: float
    tpot_high_factor: float
    """Measured over predicted TPOT, at the 10th and 90th percentile of held-out runs."""
    chips: tuple[str, ...]
    """Those of the runs behind it."""

    def of(self, stack: str) -> Constants:
        return constants_of(self.by_stack, stack)

    def tables(self) -> dict[str, dict[str, float]]:
        """What a file has under `serving`."""
        interval = {"low_factor": self.tpot_low_factor, "high_factor": self.tpot_high_factor}
        return {
            name: {key: float(f"{value:.4g}") for key, value in table.items()}
            for name, table in {**self.by_stack, INTERVAL: interval}.items()
        }


@cache
def built_in() -> Fitted:
    return read_fitted(FITTED_FILE)


def read_fitted(path: Path) -> Fitted:
    try:
        content = read_at_most(path, MAX_FILE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the constants in {path}: {error.strerror}.") from None
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None
    chips = document.get("serving_chips", [])
    if str(document.get("version")) != str(FORMAT_VERSION) or not isinstance(chips, list):
        raise InputError(f"{path} must start with `version = {FORMAT_VERSION}`.")
    return from_tables(document.get("serving"), tuple(map(str, chips)), str(path))


def from_tables(tables: Any, chips: tuple[str, ...], origin: str) -> Fitted:
    if not isinstance(tables, dict) or not {SHARED, INTERVAL} <= tables.keys():
        raise InputError(
            f"{origin} lacks [serving.{SHARED}] or [serving.{INTERVAL}]. "
            "`inferprof calibrate` writes them from a file of runs."
        )
    for name, table in tables.items():
        wanted = {"low_factor", "high_factor"} if name == INTERVAL else TYPICAL.keys()
        if odd := wanted ^ (table.keys() if isinstance(table, dict) else set()):
            cause = "lacks" if min(odd) in wanted else "has the unknown key"
            raise InputError(f"{origin}: [serving.{name}] {cause} {min(odd)}.")
        for key, value in table.items():
            most = 1 if key.endswith("_share") else 1e9
            if not isinstance(value, int | float) or math.isnan(value) or not 0 <= value <= most:
                raise InputError(
                    f"{origin}: serving.{name}.{key} must be a number from 0 to {most:g}."
                )
    own = {name: table for name, table in tables.items() if name != INTERVAL}
    return Fitted(own, tables[INTERVAL]["low_factor"], tables[INTERVAL]["high_factor"], chips)
