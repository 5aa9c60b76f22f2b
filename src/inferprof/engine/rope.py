"""Rotary position embeddings: the angles, with the scalings that stretch a model's context."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferprof.engine.batch import Indices, power_of_two_for
from inferprof.engine.config import ModelConfig
from inferprof.errors import InputError

Floats = NDArray[np.float32]


class Rope:
    def __init__(self, config: ModelConfig) -> None:
        defaults = {
            "rope_theta": config.rope_theta,
            "original_max_position_embeddings": config.max_position_embeddings,
        }
        scaling = defaults | (config.rope_scaling or config.rope_parameters or {})
        self.context_tokens = config.max_position_embeddings
        self._amplitude = 1.0
        self._table: Floats = np.empty((0, config.head_size), np.float32)
        try:
            if not 0 < scaling["rope_theta"] < math.inf:
                raise InputError("config.json: rope_theta must be a positive number.")
            exponents = np.arange(0, config.head_size, 2) / config.head_size
            frequencies = scaling["rope_theta"] ** -exponents
            self._frequencies = (frequencies * self._scale(frequencies, scaling)).astype(np.float32)
        except (KeyError, TypeError, ZeroDivisionError) as error:
            raise InputError(f"config.json: the RoPE settings are incomplete ({error}).") from None

    def rotations(self, positions: Indices) -> Floats:
        """Per position, the cosines and then the sines: [tokens, head size]."""
        if (needed := max(positions.tolist()) + 1) > len(self._table):
            # Models learnt their angles as rounded to 32 bits.
            known = np.arange(power_of_two_for(needed), dtype=np.float32)
            angles = np.outer(known, self._frequencies)
            self._table = np.hstack([np.cos(angles), np.sin(angles)]) * self._amplitude
        return self._table.take(positions, axis=0)

    def _scale(self, frequencies: NDArray[np.float64], scaling: dict[str, Any]) -> Any:
        """What each frequency is multiplied by."""
        kind = scaling.get("rope_type") or scaling.get("type") or "default"
        trained_tokens = scaling["original_max_position_embeddings"]
        # Dynamic scaling only begins past the context, where no request may go.
        if kind in ("default", "dynamic"):
            return 1
        if kind == "linear":
            stretched = 1
        elif kind == "llama3":
            turns = frequencies * trained_tokens / (2 * math.pi)
            stretched = 1 - _ramp(turns, scaling["low_freq_factor"], scaling["high_freq_factor"])
        elif kind == "yarn":
            stretched = _ramp(np.arange(len(frequencies)), *_yarn_range(len(frequencies), scaling))
            self._amplitude = scaling.get("attention_factor") or _yarn_amplitude(scaling)
            self.context_tokens = max(self.context_tokens, int(trained_tokens * scaling["factor"]))
        else:
            raise InputError(
                f"config.json: the RoPE scaling {kind!r} is not supported. "
                "The engine has linear, dynamic, llama3 and yarn."
            )
        return 1 - stretched + stretched / scaling["factor"]


def _ramp(values: NDArray[Any], low: float, high: float) -> Any:
    return np.clip((values - low) / (high - low or 0.001), 0, 1)


def _yarn_range(pairs: int, scaling: dict[str, Any]) -> tuple[float, float]:
    """The dimensions that turn `beta_fast` and `beta_slow` times over the trained context."""
    radians = scaling["original_max_position_embeddings"] / (2 * math.pi)
    low, high = (
        pairs * math.log(radians / turns, scaling["rope_theta"])
        for turns in (scaling.get("beta_fast") or 32, scaling.get("beta_slow") or 1)
    )
    if scaling.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    return max(low, 0), min(high, 2 * pairs - 1)


def _yarn_amplitude(scaling: dict[str, Any]) -> float:
    growth = 0.1 * math.log(max(scaling["factor"], 1))
    if scaling.get("mscale") and scaling.get("mscale_all_dim"):
        return float((1 + growth * scaling["mscale"]) / (1 + growth * scaling["mscale_all_dim"]))
    return 1 + growth
