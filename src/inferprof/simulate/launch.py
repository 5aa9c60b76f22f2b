"""The flags that start a deployment's servers, as of vLLM 0.32 and SGLang 1.0."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from inferprof.limits.layout import Layout
from inferprof.simulate.case import Case
from inferprof.simulate.frameworks import Framework
from inferprof.simulate.loads import OUTPUT_SPREAD

_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
_MOST_NPUS_IN_A_MACHINE = 16


def launch(case: Case, framework: Framework, quantises: bool, has_experts: bool) -> str:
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
    commands = {
        role: shlex.join(map(str, words(*pool, role, has_experts))) for role, pool in roles.items()
    }
    return "; ".join(f"{role}: {text}" if role else text for role, text in commands.items())


def _set(**flags: object) -> Iterator[object]:
    for name, value in flags.items():
        if value is not None:
            yield from (f"--{name.replace('_', '-')}", value)


def _over_one(size: int) -> int | None:
    return size if size > 1 else None


def _online(case: Case, method: str) -> str | None:
    """Only fp8 is made from wider weights at start-up. Other types need their own checkpoint."""
    return method if case.precision == "fp8" else None


def _vllm(case: Case, layout: Layout, role: str, has_experts: bool) -> Iterator[object]:
    yield from ("vllm", "serve", case.model)
    yield from _set(
        tensor_parallel_size=layout.tp,
        data_parallel_size=_over_one(layout.dp),
        pipeline_parallel_size=_over_one(layout.pp),
        max_num_seqs=case.max_batch_size,
        max_num_batched_tokens=max(case.max_step_tokens or 0, case.max_batch_size or 0),
        gpu_memory_utilization=case.memory_share,
        quantization=_online(case, "fp8_per_tensor"),
        kv_cache_dtype="fp8" if case.kv_dtype == "fp8" else None,
    )
    if layout.ep > 1:
        yield "--enable-expert-parallel"
    if role:
        transfer = f'{{"kv_connector":"NixlConnector","kv_role":"{_KV_ROLES[role]}"}}'
        yield from _set(kv_transfer_config=transfer)


def _sglang(case: Case, layout: Layout, role: str, has_experts: bool) -> Iterator[object]:
    """Its TP counts the devices of all attention groups, and so do its limits."""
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
        kv_cache_dtype="fp8_e4m3" if case.kv_dtype == "fp8" else None,
        disaggregation_mode=role or None,
    )


def _trtllm(case: Case, layout: Layout, role: str, has_experts: bool) -> Iterator[object]:
    yield from ("trtllm-serve", case.model, "--tp_size", layout.tp * layout.dp)
    yield from ("--pp_size", layout.pp, *(("--ep_size", layout.ep) if has_experts else ()))
    each_batch = ceil((case.max_batch_size or 0) / layout.pp)  # of those in flight in a pipeline
    yield from ("--max_batch_size", each_batch, "--max_num_tokens", case.max_step_tokens)
    yield "--enable_chunked_prefill"
    if case.kv_dtype == "fp8":
        yield from ("--kv_cache_dtype", "fp8")
    if layout.dp > 1:
        yield "--enable_attention_dp"


def _mindie(case: Case, layout: Layout, role: str, has_experts: bool) -> Iterator[object]:
    """It has no flags. These are keys of its conf/config.json."""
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
