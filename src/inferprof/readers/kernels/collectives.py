"""What kind of exchange a communication kernel is, and the sizes of the types that it moves."""

import re
from collections.abc import Mapping
from typing import TypeVar

from inferprof.capture.database import literal

Meaning = TypeVar("Meaning")

# The first that matches. DeepEP's and MORI's helpers count with the exchange that they prepare.
_OPERATIONS = {
    "combine": "combine",
    "dispatch": "dispatch",
    "reduce_scatter": "reduce_?scatter",
    "all_reduce": "all_?reduce|cross_device_reduce|quick_?reduce",
    "all_gather": "all_?gather",
    "all_to_all": "all_?to_?all",
    "broadcast": "broadcast",
    "send_recv": "send|recv|receive",
}
SEND_OR_RECEIVE = f"(?i){_OPERATIONS['send_recv']}"
_BYTES_OF_TYPE = {
    1: "float8|fp8|int8|char|byte|bool",
    2: "16|half|short",
    8: "64|double|long",
    4: "32|float|int",
}
KV_TRANSFER = (
    r"(kv_connector|kv_transfer|disaggregation)/.*: (start_load_kv|wait_for_layer_load"
    r"|save_kv_layer|wait_for_save|_read_blocks|send_kv\w*|_?transfer_(data|kv\w*)|send|recv"
    r"|(send|recv)_(tensor|sync))$"
    r"|^(?i:(pull|push|send|recv|transfer)_?kv_?(cache)?|kv_?(cache_?)?transfer|nixl_?\w*xfer\w*)$"
)
"""The names of the ranges and Python frames in which a KV cache moves between instances."""
KV_WORDS = ("kv", "KV", "disagg", "nixl")
"""Few names hold one of these, and looking for them is quicker than the pattern."""


def operation_of(*names: str) -> str:
    """SQL for `kernels.operation`, from the first of these SQL texts that tells it."""
    cases = " ".join(
        f"WHEN regexp_matches(told, {literal(pattern)}, 'i') THEN '{operation}'"
        for operation, pattern in _OPERATIONS.items()
    )
    each = f"list_transform([{', '.join(names)}], lambda told: CASE {cases} END)"
    return f"coalesce(list_any_value({each}), 'other')"


def operation_named(*names: str | None) -> str:
    """As `operation_of`, for texts at hand."""
    told = (_first_found(_OPERATIONS, name) for name in names)
    return next(filter(None, told), "other")


def element_bytes(dtype: str | None) -> int | None:
    """As `bytes_of_type`, for a text at hand."""
    return _first_found(_BYTES_OF_TYPE, dtype)


def _first_found(patterns: Mapping[Meaning, str], text: str | None) -> Meaning | None:
    found = (key for key, pattern in patterns.items() if re.search(pattern, text or "", re.I))
    return next(found, None)


def bytes_of_type(dtype: str) -> str:
    """SQL for an element's size, from PyTorch's or HCCL's name for its type."""
    cases = (
        f"WHEN regexp_matches({dtype}, '{pattern}', 'i') THEN {size}"
        for size, pattern in _BYTES_OF_TYPE.items()
    )
    return f"CASE {' '.join(cases)} END"


def is_kv_transfer(name: str) -> str:
    """SQL."""
    words = " OR ".join(f"contains({name}, '{word}')" for word in KV_WORDS)
    return f"CASE WHEN {words} THEN regexp_matches({name}, {literal(KV_TRANSFER)}) END"
