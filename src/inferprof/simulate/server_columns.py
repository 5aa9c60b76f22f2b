"""Columns under a server's own names that mean something else than the option they stand for."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any

from inferprof.errors import InputError
from inferprof.limits.dtypes import find_dtype
from inferprof.simulate.frameworks import VLLM_RUNTIME_SHARE

COUNTS = ("attn_dp_size", "max_running_requests", "chunked_prefill_size", "num_speculative_tokens")
SHARES = ("gpu_memory_utilization", "mem_fraction_static")
WORDS = ("quantization", "enable_expert_parallel")
_ALL_GROUPS = {"max_running_requests": "max_batch_size", "chunked_prefill_size": "max_step_tokens"}
_UNCHUNKED, _UNCHUNKED_STEP_TOKENS = ("chunked_prefill_size", -1), 16_384
"""SGLang then reads each prompt whole, and fills a step up to its --max-prefill-tokens."""
CHECKPOINT_FORMATS = ("compressed-tensors", "modelopt", "quark")
"""Kinds of quantised checkpoint, whose configuration has the type."""
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")


def translated(
    row: Mapping[str, Any], own: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The case's values. `row` has the cells of these columns, and `own` those of the options.

    An option's own column comes first, then the server's, then what is `given` for all rows.
    """
    values = {**given, **own}

    def wanted(column: str, option: str) -> bool:
        return column in row and option not in own

    if wanted("attn_dp_size", "dp"):
        # SGLang's TP counts the devices of all attention groups.
        values["dp"] = groups = row["attn_dp_size"]
        if groups < 1 or own.get("tp", 0) % groups:
            raise InputError(f"attn_dp_size is {groups}; it must be above 0 and divide tp_size.")
        if "tp" in own:
            values["tp"] = own["tp"] // groups
    for column, option in _ALL_GROUPS.items():
        if wanted(column, option) and (column, row[column]) == _UNCHUNKED:
            values[option] = max(values.get("input_len") or 0, _UNCHUNKED_STEP_TOKENS)
        elif wanted(column, option):
            if row[column] < 1:
                raise InputError(f"{column} is {row[column]}; it must be above 0.")
            values[option] = ceil(row[column] / max(values.get("dp", 1), 1))
    if wanted("enable_expert_parallel", "ep"):
        if (word := row["enable_expert_parallel"].casefold()) not in (*_YES, *_NO):
            raise InputError(f"enable_expert_parallel is '{word[:40]}'; it must be true or false.")
        values["ep"] = values.get("tp", 1) * values.get("dp", 1) if word in _YES else 1
    if wanted("num_speculative_tokens", "draft_tokens"):
        values["draft_tokens"] = row["num_speculative_tokens"]
    for column, runtime_share in zip(SHARES, (VLLM_RUNTIME_SHARE, 0), strict=True):
        if wanted(column, "memory_share"):
            if not 0.05 <= row[column] <= 1:
                raise InputError(f"{column} is {row[column]:g}; it must be from 0.05 to 1.")
            values["memory_share"] = round(row[column] - runtime_share, 6)
    if wanted("quantization", "precision"):
        values["precision"] = _precision(row["quantization"]) or given.get("precision")
    if kv_dtype := own.get("kv_dtype", "").casefold().removesuffix("_per_token_head"):
        values["kv_dtype"] = None if kv_dtype == "auto" else kv_dtype
    return values


def _precision(method: str) -> str | None:
    """As in `fp8_per_tensor` or `modelopt_fp4`. A method such as `awq` leaves the type open."""
    if method.casefold() in ("auto", *CHECKPOINT_FORMATS):
        return None
    named = set(map(find_dtype, re.split(r"[\W_]", method))) - {None}
    # In a name such as `w4a8_fp8`, the type may be the activations', or only the experts'.
    if len(named) != 1 or re.search(r"w4|a16|experts", method.casefold()):
        raise InputError(f"quantization '{method[:40]}' names no type. Add the column precision.")
    return named.pop()
