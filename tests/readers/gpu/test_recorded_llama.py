"""Step inference on a trace that torch.profiler records here and now."""

import json

import torch
import transformers
from support.kineto import picked

import inferprof

MARKS = ["execute_context_1(12)_generation_0(0)"] + ["execute_context_0(0)_generation_1(1)"] * 4


def record(path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 100}
    config = transformers.LlamaConfig(num_hidden_layers=3, num_attention_heads=2, **sizes)
    model = transformers.LlamaForCausalLM(config)
    tokens, cache = torch.arange(12)[None], transformers.DynamicCache(config=config)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.inference_mode(), torch.profiler.profile(activities=activities) as profiler:
        for mark in MARKS:
            with torch.profiler.record_function(mark):
                # By position, since the cache's keyword differs between releases.
                tokens = model(tokens, None, None, cache).logits[:, -1:].argmax(-1)
    assert cache.get_seq_length() == 12 + 4
    profiler.export_chrome_trace(str(path))
    return path


def test_without_its_marks_the_same_steps_are_inferred(tmp_path):
    marked = inferprof.open(record(tmp_path / "marked.json"))
    trace = json.loads((tmp_path / "marked.json").read_text())
    trace["traceEvents"] = [each for each in trace["traceEvents"] if each["name"] not in MARKS]
    (tmp_path / "stripped.json").write_text(json.dumps(trace))
    stripped = inferprof.open(tmp_path / "stripped.json")

    assert picked(marked.steps(), "phase") == [("prefill",)] + [("decode",)] * 4
    assert picked(stripped.steps(), "inferred") == [(True,)] * 5
    columns = ("step", "kernels", "duration_us", "busy_us")
    assert picked(stripped.steps(), *columns) == picked(marked.steps(), *columns)
