"""How each serving framework schedules by default."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from inferprof.errors import one_of

VLLM_RUNTIME_SHARE = 0.04
"""Of a device. Its `gpu_memory_utilization` counts this too: 0.92 is a `memory_share` of 0.88."""
_SPELLINGS = {"tensorrtllm": "trtllm", "vllmascend": "vllm"}


class Framework(NamedTuple):
    """The fields are explained in `data/frameworks.toml`."""

    name: str
    max_batch_size: int
    max_step_tokens: int
    memory_share: float
    shares_the_rest: bool
    prefill_first: bool
    reserves_output: bool


@cache
def frameworks() -> dict[str, Framework]:
    text = (Path(__file__).parent / "data" / "frameworks.toml").read_text("utf-8")
    return {name: Framework(name, **fields) for name, fields in tomllib.loads(text).items()}


def framework_named(spelling: str) -> Framework:
    name = re.sub(r"[\W_]", "", spelling.casefold())
    name = _SPELLINGS.get(name, name)
    one_of("framework", name if name in frameworks() else spelling, tuple(frameworks()))
    return frameworks()[name]
