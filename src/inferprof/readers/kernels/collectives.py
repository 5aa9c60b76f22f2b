"""What kind of exchange a communication kernel is, and the sizes of the types that it moves."""

from inferprof.capture.database import literal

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


def operation_of(*names: str) -> str:
    """SQL for `kernels.operation`, from the first of these SQL texts that tells it."""
    cases = " ".join(
        f"WHEN regexp_matches(told, {literal(pattern)}, 'i') THEN '{operation}'"
        for operation, pattern in _OPERATIONS.items()
    )
    each = f"list_transform([{', '.join(names)}], lambda told: CASE {cases} END)"
    return f"coalesce(list_any_value({each}), 'other')"


def is_send_or_receive(name: str) -> str:
    """SQL, for a communication kernel."""
    return f"regexp_matches({name}, {literal(_OPERATIONS['send_recv'])}, 'i')"


def bytes_of_type(dtype: str) -> str:
    """SQL for an element's size, from PyTorch's or HCCL's name for its type."""
    cases = (
        f"WHEN regexp_matches({dtype}, '{pattern}', 'i') THEN {size}"
        for size, pattern in _BYTES_OF_TYPE.items()
    )
    return f"CASE {' '.join(cases)} END"


def is_kv_transfer(name: str) -> str:
    """SQL. Few names hold these words, and looking for them is quicker than the pattern."""
    words = " OR ".join(f"contains({name}, '{word}')" for word in ("kv", "KV", "disagg", "nixl"))
    return f"CASE WHEN {words} THEN regexp_matches({name}, {literal(KV_TRANSFER)}) END"
