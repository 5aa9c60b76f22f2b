"""Real traces of transformers' models with random weights, in which each kernel's truth is known.

Hooks put a range around every `torch.nn.Module`. The ranges are taken out before inferprof reads
the trace, which then has no shapes, stacks or step marks.
"""

import json
import re
from collections import Counter
from typing import NamedTuple
from unittest.mock import patch

import torch
import transformers

import inferprof

STEPS = 4
_MARK = "module:"
_WRITES = "SELECT launch_ns, module FROM kernels WHERE name IN ('aten::cat', 'aten::index_copy_')"
_SMALL = {
    "hidden_size": 256,
    "vocab_size": 2000,
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 4),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 16),
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "ffn_dim"), 512),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 128),
}
# By a matmul's module in transformers. The first that matches counts.
_PROJECTIONS = {
    r"(lm_head|embed_out)$": {"lm_head"},
    r"\.experts\b|\.(in|out)put_linear$": {"experts_gate_up_proj", "experts_down_proj"},
    r"\.(gate|router|shared_expert_gate)\b": {"router"},
    r"attn\.(gate_proj|g_proj|output_gate)$": {"qkv_proj"},
    r"mamba\.(x|dt)_proj$": {"linear_attention"},
    r"shared\w*\.(gate|up|gate_up)_proj$": {"shared_gate_up_proj"},
    r"shared\w*\.down_proj$": {"shared_down_proj"},
    **{
        rf"\.{name}$": {name}
        for name in ("q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj")
    },
    r"\.([qkv]_proj|qkv_proj|in_proj\w*|c_attn|query_key_value|Wqkv)$": {"qkv_proj"},
    r"\.(o_proj|out_proj|dense|attn\.c_proj)$": {"o_proj"},
    r"\.((gate|up|gate_up)_proj|fc1|c_fc|fc_in|dense_h_to_4h|w[13])$": {"gate_up_proj"},
    r"\.(down_proj|fc2|c_proj|fc_out|dense_4h_to_h|w2)$": {"down_proj"},
}


class Score(NamedTuple):
    steps: int
    known: float
    """The share of the time that is in matmuls whose module is known."""
    right: float
    """Of that, the share with the right module and layer."""
    wrong: Counter
    warned: bool
    """Whether `modules` says that matmuls may be misnamed."""


def random_model(model_type, device="cpu", *, small=True, **fields):
    """Of eight layers, unless `fields` say otherwise, and else as its default configuration."""
    usual = transformers.AutoConfig.for_model(model_type)
    known = {*usual.to_dict(), *usual.attribute_map}
    shrunk = {name: value for name, value in _SMALL.items() if small and name in known}
    config = transformers.AutoConfig.for_model(
        model_type, **shrunk | {"num_hidden_layers": 8} | fields
    )
    torch.manual_seed(0)
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def score(model, path, prompt_tokens=16):
    ranges, base_ns = _record(model, path, prompt_tokens)
    profile = inferprof.open(path)
    times_ns, wrong = Counter(), Counter()
    for kernel in profile.sql("SELECT *, module, layer FROM kernels"):
        times_ns["all"] += kernel["duration_ns"]
        if kernel["class"] != "matmul" and "grouped_mm" not in kernel["type"]:
            continue
        at_us = (kernel["launch_ns"] - base_ns) / 1000
        name = next((name for start, end, name in ranges if start <= at_us <= end), "")
        if truth := next((of for key, of in _PROJECTIONS.items() if re.search(key, name)), None):
            if "prepare_grouped_gemm_data" in kernel["name"]:  # It multiplies nothing.
                truth = {"experts_other"}
            layer = re.search(r"\.(\d+)\.", name)
            times_ns["known"] += kernel["duration_ns"]
            if kernel["module"] not in truth or kernel["layer"] != (layer and int(layer[1])):
                wrong[re.sub(r".*?\.\d+\.", "", name), kernel["module"]] += kernel["duration_ns"]
    known = times_ns["known"]
    steps = len(list(profile.sql("FROM steps")))
    warned = any(each["code"] == "unusual_layers" for each in profile.limit_notices("modules"))
    return Score(steps, known / times_ns["all"], 1 - wrong.total() / known, wrong, warned)


def cache_modules(model, path):
    """How many of the cache's own writes each module has, and of any others that count as such."""
    update = transformers.Cache.update

    def marked(*arguments, **keywords):
        with torch.profiler.record_function(_MARK + "cache"):
            return update(*arguments, **keywords)

    with patch.object(transformers.Cache, "update", marked):
        ranges, base_ns = _record(model, path, 16)
    found = Counter()
    for kernel in inferprof.open(path).sql(_WRITES):
        at_us = (kernel["launch_ns"] - base_ns) / 1000
        if any(start <= at_us <= end for start, end, name in ranges if name == "cache"):
            found[kernel["module"]] += 1
        elif kernel["module"] == "kv_cache":
            found["not the cache's"] += 1
    return found


def _record(model, path, prompt_tokens):
    """Returns the modules' ranges, the innermost first, and the time from which they count."""
    opened = []
    for name, module in model.named_modules():

        def enter(*_, name=name):
            opened.append(torch.profiler.record_function(_MARK + name).__enter__())

        module.register_forward_pre_hook(enter)
        module.register_forward_hook(lambda *_: opened.pop().__exit__(None, None, None))
    ids = torch.randint(1, 1000, (2, prompt_tokens), device=model.device)
    options = {"attention_mask": torch.ones_like(ids), "pad_token_id": 0}
    options |= {"min_new_tokens": STEPS, "max_new_tokens": STEPS}
    model.generate(ids, **options)
    with torch.profiler.profile() as profile:
        model.generate(ids, **options).tolist()
    profile.export_chrome_trace(str(path))
    trace = json.loads(path.read_text())
    events = trace["traceEvents"]
    trace["traceEvents"] = [each for each in events if not each.get("name", "").startswith(_MARK)]
    path.write_text(json.dumps(trace))
    ranges = [
        (each["ts"], each["ts"] + each["dur"], each["name"].removeprefix(_MARK))
        for each in events
        if each.get("cat") == "user_annotation" and each["name"].startswith(_MARK)
    ]
    return sorted(ranges, reverse=True), trace.get("baseTimeNanoseconds", 0)
