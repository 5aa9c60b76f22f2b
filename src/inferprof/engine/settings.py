"""What a caller can set: once for the engine, and for each request."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from inferprof.errors import InputError
from inferprof.system.defaults import BLOCK_TOKENS as BLOCK_TOKENS

MAX_SEQUENCES = 128
MAX_TOP_LOGPROBS = 20
MAX_STOPS = 64
MAX_DRAFT_TOKENS = 64
MAX_STOP_CHARACTERS = 1024
# Dividing by less than this picks the best token anyway.
_GREEDY_TEMPERATURE = 1e-6


class SettingError(InputError):
    """A refused request or engine setting. `field` names the culprit."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field} {problem}.")
        self.field = field


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    """How the engine computes and how much it takes on at once."""

    backend: str = "cpu"
    """`cpu` (Numba kernels) or `torch`."""
    device: str = "cpu"
    """The torch backend's device, such as `cuda` or `npu:1`."""
    int8: bool = False
    """Have the cpu backend round weights to 8 bits and multiply in integers. Slightly lossy."""
    bf16: bool = False
    """Have the cpu backend multiply in bfloat16, which is faster only with AVX512-BF16."""
    threads: int | None = None
    """By default, one per available core, up to 16."""
    max_batch_size: int = 64
    """Sequences in one step."""
    max_step_tokens: int = 512
    """Tokens in one step. A longer prompt is computed in chunks."""
    kv_blocks: int | None = None
    """Size of the KV cache in blocks of 16 tokens. By default, what fits in 2 GiB."""
    prefix_caching: bool = True
    draft_tokens: int = 0
    """Tokens to guess from a sequence's earlier text and verify in a step. No output changes."""
    graphs: bool = True
    """Capture small steps once and replay them, instead of calling each operator."""

    def __post_init__(self) -> None:
        if self.backend not in ("cpu", "torch"):
            raise SettingError("backend", f"must be cpu or torch, not {self.backend!r}")
        if self.backend == "cpu" and self.device != "cpu":
            raise SettingError("device", f"{self.device!r} needs the torch backend")
        if self.backend == "torch" and (self.int8 or self.bf16):
            raise SettingError("int8" if self.int8 else "bf16", "needs the cpu backend")
        if self.int8 and self.bf16:
            raise SettingError("bf16", "cannot be combined with int8")
        _check_number(self, "draft_tokens", 0, MAX_DRAFT_TOKENS, whole=True)
        _check_number(self, "threads", 1, 1024, whole=True, optional=True)
        _check_number(self, "max_batch_size", 1, whole=True)
        _check_number(self, "max_step_tokens", 1, whole=True)
        _check_number(self, "kv_blocks", 1, 2**22, whole=True, optional=True)


@dataclass(frozen=True, kw_only=True)
class SamplingSettings:
    """How one request picks its tokens and when it ends. The defaults are greedy."""

    max_tokens: int | None = 256
    """None runs to the end of the context."""
    do_sample: bool | None = None
    """By default, on when `temperature`, `top_k`, `top_p` or `typical_p` is given."""
    temperature: float | None = None
    """0 is greedy."""
    top_k: int | None = None
    """0 and -1 keep every token."""
    top_p: float | None = None
    typical_p: float | None = None
    seed: int | None = None
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    watermark: bool = False
    logprobs: bool = False
    top_logprobs: int = 0
    n: int = 1
    """Outputs to return."""
    best_of: int | None = None
    """Sequences or beams to compute, `n` by default. More than one turns sampling on."""
    use_beam_search: bool = False
    ignore_eos: bool = False
    stop: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()

    def __post_init__(self) -> None:
        self._check_ranges()
        self._check_stops()
        if self.best_of is not None and self.best_of < self.n:
            raise SettingError("best_of", f"must be at least n ({self.n}), not {self.best_of}")
        if self.width > 1 and not (self.samples or self.use_beam_search):
            field = "n" if self.n > 1 else "best_of"
            raise SettingError(field, "above 1 needs a temperature above 0, or use_beam_search")

    @property
    def width(self) -> int:
        """The number of sequences that are computed."""
        return self.best_of or self.n

    @property
    def samples(self) -> bool:
        """Whether tokens are drawn at random."""
        cold = self.temperature is not None and self.temperature < _GREEDY_TEMPERATURE
        if cold or self.use_beam_search:
            return False
        shaped = (self.temperature, self.top_k, self.top_p, self.typical_p) != (None,) * 4
        return self.width > 1 or (shaped if self.do_sample is None else self.do_sample)

    @property
    def wants_logprobs(self) -> bool:
        return self.logprobs or self.top_logprobs > 0

    def _check_ranges(self) -> None:
        _check_number(self, "max_tokens", 1, whole=True, optional=True)
        _check_number(self, "temperature", 0, 1000, optional=True)
        _check_number(self, "top_k", -1, whole=True, optional=True)
        _check_number(self, "top_p", 1e-9, 1, optional=True)
        _check_number(self, "typical_p", 1e-9, 1, optional=True)
        _check_number(self, "seed", -(2**63), 2**64 - 1, whole=True, optional=True)
        _check_number(self, "repetition_penalty", 0.001, 1000)
        _check_number(self, "frequency_penalty", -2, 2)
        _check_number(self, "presence_penalty", -2, 2)
        _check_number(self, "top_logprobs", 0, MAX_TOP_LOGPROBS, whole=True)
        _check_number(self, "n", 1, MAX_SEQUENCES, whole=True)
        _check_number(self, "best_of", 1, MAX_SEQUENCES, whole=True, optional=True)
        for field in ("do_sample", "watermark", "logprobs", "use_beam_search", "ignore_eos"):
            if (value := getattr(self, field)) not in (True, False, None):
                raise SettingError(field, f"must be true or false, not {value!r:.40}")

    def _check_stops(self) -> None:
        stop = [self.stop] if isinstance(self.stop, str) else self.stop
        for field, values in (("stop", stop), ("stop_token_ids", self.stop_token_ids)):
            if not isinstance(values, list | tuple) or len(values) > MAX_STOPS:
                raise SettingError(field, f"must be a list of at most {MAX_STOPS}")
            object.__setattr__(self, field, tuple(values))
        if not all(isinstance(text, str) and 0 < len(text) <= MAX_STOP_CHARACTERS for text in stop):
            raise SettingError("stop", f"must hold texts of 1 to {MAX_STOP_CHARACTERS} characters")


def checked_token_ids(field: str, ids: Sequence[Any], vocab_size: int) -> list[int]:
    """`ids` as plain integers, all of which index the vocabulary."""
    for value in ids:
        if not (_is_number(value, Integral) and 0 <= value < vocab_size):
            raise SettingError(
                field, f"holds {value!r:.40}, which is no token id from 0 to {vocab_size - 1}"
            )
    return [int(value) for value in ids]


def _check_number(
    settings: object,
    field: str,
    low: float,
    high: float = math.inf,
    *,
    whole: bool = False,
    optional: bool = False,
) -> None:
    value = getattr(settings, field)
    if value is None and optional:
        return
    if not (_is_number(value, Integral if whole else Real) and low <= value <= high):
        kind = "a whole number" if whole else "a number"
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise SettingError(field, f"must be {kind} {bounds}, not {value!r:.40}")


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
