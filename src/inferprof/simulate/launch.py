"""The flags that start a deployment's servers, as of vLLM 0.32 and SGLang 1.0."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from inferprof.limits.dtypes import BITS
from inferprof.limits.layout import Layout
from inferprof.simulate.case import Case
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.frameworks import VLLM_RUNTIME_SHARE, Framework
from inferprof.simulate.loads import OUTPUT_SPREAD
from inferprof.simulate.server_limits import most_states, shorter_context

_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
_MOST_NPUS_IN_A_MACHINE = 16
_KV_WORDS = {
    "vllm": {
        "bf16": "bfloat16",
        "fp16": "float16",
        "fp8": "fp8",
        "fp4": "nvfp4",
        "int8": "int8_per_token_head",
        "int4": "int4_per_token_head",
    },
    "sglang": {"bf16": "bf16", "fp8": "fp8_e4m3", "fp4": "nvfp4"},
    "trtllm": {"fp8": "fp8"},
    "mindie": {},
}


class Caps(NamedTuple):
    """What vLLM must be held to, or it does not start."""

    length: int | None = None
    places: int | None = None


def launch_with_notes(case: Case, catalogue: Catalogue) -> tuple[str, list[str]]:
    """The notes say what the prediction assumes and the flags cannot set."""
    framework, notes = catalogue.framework(case), []
    replica = catalogue.replica(case, case.layout, case.kv_dtype)
    # Pools of one layout share the decode pool's caps, which are the tighter.
    pools = filter(None, (catalogue.reader(case, case.kv_dtype), replica))
    caps = {
        each.layout: Caps(
            shorter_context(case, each, catalogue), most_states(case, each, catalogue)
        )
        for each in pools
    }
    own_kv = catalogue.replica(case, case.layout, None).kv_dtype
    if catalogue.needs_nvfp4_checkpoint(case):
        own_kv = "fp8"
    if case.kv_dtype == own_kv != "fp8":
        case = replace(case, kv_dtype=None)
    elif case.kv_dtype != own_kv and not _kv_word(case, framework.name):
        notes.append(f"No flag is known that gives {framework.name} a KV cache in {case.kv_dtype}.")
    own, dtype = catalogue.own_precision(case.model or ""), case.precision
    quantises = False
    if own and dtype and dtype != own and min(BITS[own], BITS[dtype]) < 16:
        quantises = dtype == "fp8" and BITS[own] > 8 and framework.name in ("vllm", "sglang")
        if not quantises:
            # The model's own name would start a server that is not the predicted one.
            case = replace(case, model=f"{dtype.upper()}_CHECKPOINT")
            notes.append(f"This checkpoint is in {own}. Replace {case.model} with one in {dtype}.")
    if framework.name == "vllm" and (case.memory_share or 0) > 1 - VLLM_RUNTIME_SHARE:
        notes.append(
            f"vLLM needs about {VLLM_RUNTIME_SHARE:.0%} of a device beside --memory-share."
        )
    return launch(case, framework, quantises, replica.has_experts, caps), notes


def launch(
    case: Case,
    framework: Framework,
    quantises: bool,
    has_experts: bool,
    caps: Mapping[Layout, Caps] | None = None,
) -> str:
    """For one replica of each pool. `quantises`: the precision is not the checkpoint's own."""
    words = {"vllm": _vllm, "sglang": _sglang, "trtllm": _trtllm, "mindie": _mindie}[framework.name]
    case = replace(
        case,
        precision=case.precision if quantises else None,
        max_batch_size=case.max_batch_size or framework.max_batch_size,
        max_step_tokens=case.max_step_tokens or framework.max_step_tokens,
    )
    roles = {"": (case, case.layout)}
    if case.prefill_layout:
        # The batch limit that was searched for is the decode pool's.
        reader = replace(case, max_batch_size=framework.max_batch_size)
        roles = {"prefill": (reader, case.prefill_layout), "decode": (case, case.layout)}
    commands = []
    for role, (own, layout) in roles.items():
        pool = _Pool(own, layout, role, has_experts, (caps or {}).get(layout, Caps()))
        commands.append(f"{role}: " * bool(role) + shlex.join(map(str, words(pool))))
    return "; ".join(commands)


class _Pool(NamedTuple):
    case: Case
    layout: Layout
    role: str
    has_experts: bool
    caps: Caps


def _kv_word(case: Case, server: str) -> str | None:
    return _KV_WORDS[server].get(case.kv_dtype or "")


def _set(**flags: object) -> Iterator[object]:
    for name, value in flags.items():
        if value is not None:
            yield from (f"--{name.replace('_', '-')}", value)


def _over_one(size: int) -> int | None:
    return size if size > 1 else None


def _online(case: Case, method: str) -> str | None:
    """Only fp8 is made from wider weights at start-up. Other types need their own checkpoint."""
    return method if case.precision == "fp8" else None


def _vllm(pool: _Pool) -> Iterator[object]:
    case, layout, role, _, caps = pool
    share = case.memory_share and min(round(case.memory_share + VLLM_RUNTIME_SHARE, 6), 1)
    yield from ("vllm", "serve", case.model)
    yield from _set(
        tensor_parallel_size=layout.tp,
        data_parallel_size=_over_one(layout.dp),
        pipeline_parallel_size=_over_one(layout.pp),
        max_num_seqs=min(filter(None, (case.max_batch_size, caps.places))),
        max_num_batched_tokens=max(case.max_step_tokens or 0, case.max_batch_size or 0),
        max_model_len=caps.length,
        gpu_memory_utilization=share,
        quantization=_online(case, "fp8_per_tensor"),
        kv_cache_dtype=_kv_word(case, "vllm"),
    )
    if layout.ep > 1:
        yield "--enable-expert-parallel"
    if role:
        transfer = f'{{"kv_connector":"NixlConnector","kv_role":"{_KV_ROLES[role]}"}}'
        yield from _set(kv_transfer_config=transfer)


def _sglang(pool: _Pool) -> Iterator[object]:
    """Its TP counts the devices of all attention groups, and so do its limits."""
    case, layout, role, _, _ = pool
    yield from ("sglang", "serve")
    yield from _set(
        model_path=case.model,
        tp_size=layout.tp * layout.dp,
        attn_dp_size=_over_one(layout.dp),
        ep_size=_over_one(layout.ep),
        pp_size=_over_one(layout.pp),
        max_running_requests=(case.max_batch_size or 0) * layout.dp,
        chunked_prefill_size=(case.max_step_tokens or 0) * layout.dp,
        mem_fraction_static=case.memory_share,
        quantization=_online(case, "fp8"),
        kv_cache_dtype=_kv_word(case, "sglang"),
        disaggregation_mode=role or None,
    )


def _trtllm(pool: _Pool) -> Iterator[object]:
    case, layout, _, has_experts, _ = pool
    yield from ("trtllm-serve", case.model, "--tp_size", layout.tp * layout.dp)
    yield from ("--pp_size", layout.pp, *(("--ep_size", layout.ep) if has_experts else ()))
    each_batch = ceil((case.max_batch_size or 0) / layout.pp)  # of those in flight in a pipeline
    yield from ("--max_batch_size", each_batch, "--max_num_tokens", case.max_step_tokens)
    yield "--enable_chunked_prefill"
    if word := _kv_word(case, "trtllm"):
        yield from ("--kv_cache_dtype", word)
    if layout.dp > 1:
        yield "--enable_attention_dp"


def _mindie(pool: _Pool) -> Iterator[object]:
    """It has no flags. These are keys of its conf/config.json."""
    case, layout, role, has_experts, _ = pool
    keys = {"modelWeightPath": case.model, "worldSize": layout.devices, "tp": layout.tp}
    if has_experts:
        keys |= {"dp": layout.dp, "moe_ep": layout.ep, "moe_tp": layout.expert_tp}
    # It refuses longer requests, and by default reads each prompt whole.
    prompt, answer = case.input_len or 0, ceil((case.output_len or 0) * (1 + OUTPUT_SPREAD))
    keys |= {"maxBatchSize": case.max_batch_size, "maxPrefillBatchSize": case.max_batch_size}
    keys |= {"maxPrefillTokens": max(case.max_step_tokens or 0, prompt)}
    if prompt:
        keys |= {"maxInputTokenLen": prompt, "maxIterTimes": answer, "maxSeqLen": prompt + answer}
    if layout.devices <= _MOST_NPUS_IN_A_MACHINE:  # Across machines, a rank table names them.
        keys |= {"npuDeviceIds": f"[[{','.join(map(str, range(layout.devices)))}]]"}
    yield from (f"{key}={value}" for key, value in keys.items())
    if role:
        yield "inferMode=dmi"
