import gc
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue
from statistics import mean

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.models import tiny_model

from inferprof import InputError
from inferprof.engine import (
    Engine,
    EngineSettings,
    SamplingSettings,
    SettingError,
    join_updates,
    watermark_z_score,
)
from inferprof.engine.backends.cpu.backend import CpuBackend

PROMPT = "The quick brown fox jumps over the lazy dog."
LONG = SamplingSettings(max_tokens=400, ignore_eos=True)
MIXED = [
    SamplingSettings(max_tokens=30, logprobs=True, ignore_eos=True, seed=seed, **settings)
    for seed, settings in enumerate(
        [
            {"repetition_penalty": 1.2},
            {"temperature": 1.3, "top_k": 50, "frequency_penalty": 0.4},
            {"top_p": 0.9, "watermark": True, "top_logprobs": 3},
            {"typical_p": 0.8, "n": 3},
            {"n": 2, "best_of": 3},
            {"n": 2, "use_beam_search": True},
        ]
    )
]


def run_together(engine, requests):
    streams = [[] for _ in requests]
    for (prompt, settings), stream in zip(requests, streams, strict=True):
        engine.submit(prompt, settings, on_update=stream.append)
    while engine.busy:
        engine.step()
    return [join_updates(stream) for stream in streams]


def one(engine, **settings):
    return engine.generate([PROMPT], SamplingSettings(**{"max_tokens": 20} | settings))[0][0]


def test_a_seeded_request_gives_the_same_bits_alone_in_a_crowd_and_after_preemption(make_engine):
    requests = [(PROMPT[: 20 + 4 * number], settings) for number, settings in enumerate(MIXED)]
    lonely = make_engine(threads=1, prefix_caching=False, graphs=False)
    alone = [lonely.generate([prompt], settings)[0] for prompt, settings in requests]
    assert run_together(make_engine(threads=3), requests) == alone
    cramped = make_engine(kv_blocks=9, max_step_tokens=7)
    assert run_together(cramped, requests) == alone
    assert cramped.statistics().preemptions > 0
    assert cramped.statistics().free_blocks == 9


def test_the_torch_backend_forks_and_preempts_alike(make_engine):
    requests = [(PROMPT, settings) for settings in MIXED]
    tokens = [
        [output.token_ids for outputs in run_together(engine, requests) for output in outputs]
        for engine in (make_engine(), make_engine(backend="torch", kv_blocks=9))
    ]
    assert tokens[0] == tokens[1]


def test_other_seeds_and_other_outputs_differ(engine):
    seeded = [one(engine, seed=seed, temperature=2).token_ids for seed in (1, 2, None, None)]
    assert len({tuple(tokens) for tokens in seeded}) == 4
    [outputs] = engine.generate(
        [PROMPT], SamplingSettings(n=3, seed=1, temperature=2, max_tokens=20)
    )
    assert len({tuple(output.token_ids) for output in outputs}) == 3


def test_best_of_returns_the_draws_with_the_highest_mean_logprob(engine):
    settings = SamplingSettings(n=5, seed=3, max_tokens=9, logprobs=True)
    [drawn] = engine.generate([PROMPT], settings)
    [best] = engine.generate([PROMPT], replace(settings, n=2, best_of=5))
    drawn.sort(key=lambda output: -mean(output.logprobs))
    assert best == [replace(output, index=index) for index, output in enumerate(drawn[:2])]


@pytest.mark.parametrize("beams", [False, True])
def test_sequences_share_their_prompts_blocks(make_engine, beams):
    engine = make_engine(prefix_caching=False)
    engine.submit([1] * 160, replace(LONG, n=4, use_beam_search=beams))
    engine.step()
    engine.step()
    assert 128 - 10 - 4 <= engine.statistics().free_blocks <= 128 - 10 - 1


def test_the_prefix_cache_outlives_a_request(engine):
    first = one(engine, logprobs=True)
    assert one(engine, logprobs=True) == first
    statistics = engine.statistics()
    assert (statistics.prompt_tokens, statistics.cached_tokens) == (2 * len(PROMPT), 32)


def test_stop_ids_eos_and_the_end_of_the_context(make_engine, tmp_path):
    tokens = one(make_engine()).token_ids
    until_stop = tokens[: tokens.index(tokens[5]) + 1]
    stopped = one(make_engine(), stop_token_ids=[tokens[5]], ignore_eos=True)
    assert (stopped.token_ids, stopped.finish_reason) == (until_stop, "stop")
    engine = make_engine(tiny_model(tmp_path, eos_token_id=[256, tokens[5]]), kv_blocks=4)
    assert one(engine).token_ids == until_stop
    endless = one(engine, ignore_eos=True, max_tokens=None)
    assert (len(endless.token_ids), endless.finish_reason) == (64 - len(PROMPT), "length")


def test_the_detector_finds_the_watermark_and_only_there(engine):
    settings = {"max_tokens": 200, "temperature": 1.5, "seed": 0, "ignore_eos": True}
    assert watermark_z_score(one(engine, watermark=True, **settings).token_ids) > 8
    assert abs(watermark_z_score(one(engine, **settings).token_ids)) < 3


def test_cancelling_ends_a_request_once_and_frees_its_id_and_blocks(make_engine):
    engine = make_engine(max_batch_size=1)
    for name in ("running", "waiting"):
        engine.submit(PROMPT, LONG, request_id=name)
    engine.step()
    assert (engine.statistics().running, engine.statistics().waiting) == (1, 1)
    with pytest.raises(SettingError, match="request_id 'running' is still in use"):
        engine.submit(PROMPT, request_id="running")
    assert engine.cancel("running") and engine.cancel("waiting") and engine.cancel("waiting")
    endings = [(u.request_id, u.finished, u.outputs[0].finish_reason) for u in engine.step()]
    assert endings == [("running", True, "cancelled"), ("waiting", True, "cancelled")]
    assert not engine.cancel("running")
    assert engine.statistics().free_blocks == 128


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("", {}, "prompt is empty"),
        ([], {}, "prompt_token_ids is empty"),
        ("x" * 512, {}, "prompt is too long: it has 512 tokens.* 511"),
        ("x" * 10**7, {}, "prompt is too long: it has 10,000,000 characters"),
        ("\ud800", {}, "prompt is not valid Unicode"),
        ([257], {}, "prompt_token_ids holds 257"),
        ([-1], {}, "prompt_token_ids holds -1"),
        ([1.0], {}, "prompt_token_ids holds 1.0"),
        ([[1]], {}, "prompt_token_ids holds"),
        ([1], {"stop_token_ids": [2**70]}, "stop_token_ids holds"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_refused_request_harms_no_other(engine, prompt, settings, message):
    expected, updates = one(engine), []
    engine.submit(PROMPT, SamplingSettings(max_tokens=20), on_update=updates.append)
    engine.step()
    with pytest.raises(SettingError, match=message):
        engine.submit(prompt, SamplingSettings(**settings))
    while engine.busy:
        engine.step()
    assert join_updates(updates) == [expected]


def test_logits_that_are_not_numbers_fail_only_their_request(make_engine, tmp_path):
    path = tiny_model(tmp_path, dtype=np.float32) / "model.safetensors"
    weights = load_file(path)
    weights["model.embed_tokens.weight"][0] = np.nan
    save_file(weights, path)
    engine = make_engine(tmp_path, kv_blocks=2, prefix_caching=False)
    [[failed], [healthy]] = engine.generate([[0] * 9, [5]], SamplingSettings(max_tokens=3))
    assert (failed.finish_reason, healthy.finish_reason) == ("error", "length")
    assert engine.generate([[5], [5]], SamplingSettings(max_tokens=3)) == [[healthy]] * 2


def test_many_threads_share_a_started_engine(engine):
    expected = one(engine)
    engine.start()
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda _: one(engine), range(24))) == [expected] * 24


def test_a_callback_may_fail_or_submit(engine, caplog):
    updates, brief = SimpleQueue(), SamplingSettings(max_tokens=1)
    engine.submit("a", brief, on_update=lambda _: 1 / 0)
    engine.submit("b", brief, on_update=lambda _: engine.submit("c", brief, on_update=updates.put))
    engine.start()
    assert updates.get(timeout=20).finished
    assert "ZeroDivisionError" in caplog.text


def test_closing_cancels_what_is_open(engine):
    updates = []
    for _ in range(20):
        engine.submit(PROMPT, replace(LONG, best_of=8))
    engine.submit(PROMPT, LONG, on_update=updates.append)
    engine.start()
    engine.close()
    assert updates[-1].outputs[0].finish_reason == "cancelled"
    assert not any(thread.name == "engine" for thread in threading.enumerate())
    with pytest.raises(RuntimeError, match="closed"):
        engine.submit(PROMPT)


def test_a_failing_step_ends_open_requests_with_an_error(engine, monkeypatch):
    monkeypatch.setattr(CpuBackend, "step", lambda *_, **__: 1 / 0)
    updates = SimpleQueue()
    engine.submit(PROMPT, on_update=updates.put)
    engine.start()
    assert updates.get(timeout=20).outputs[0].finish_reason == "error"
    assert engine.closed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel.* not sup"),
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, "'llava'.* not sup"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"hidden_act": "gelu"}, "'gelu' is not supported"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "'longrope' is not supported"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "low_freq_factor"),
        ({"vocab_size": 9999}, r"embed_tokens.weight is BF16 \[257, 72\].*\[9999, 72\]"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"num_key_value_heads": 4}, "heads must divide"),
        ({"hidden_size": 0}, "hidden_size"),
        ({"rope_theta": 0}, "rope_theta must be"),
    ],
)
def test_an_unusable_config_is_named(make_engine, tmp_path, changes, message):
    path = tiny_model(tmp_path) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        make_engine(tmp_path)


def test_layers_that_the_config_leaves_out_are_named(make_engine, tmp_path, caplog):
    make_engine(tiny_model(tmp_path))
    assert not caplog.text
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"num_hidden_layers": 1}))
    make_engine(tmp_path)
    assert "more layers than config.json's 1." in caplog.text


def test_cut_weights_and_pickles_are_refused(make_engine, tmp_path):
    weights = tiny_model(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"model\.safetensors: cannot be read"):
        make_engine(tmp_path)
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="never loaded"):
        make_engine(tmp_path)


def test_engine_settings_are_checked(make_engine):
    for settings in (
        {"kv_blocks": 0},
        {"backend": "jax"},
        {"device": "cuda"},
        {"draft_tokens": 65},
        {"bf16": True, "int8": True},
        {"bf16": True, "backend": "torch"},
    ):
        with pytest.raises(SettingError, match=f"^{next(iter(settings))} "):
            EngineSettings(**settings)
    with pytest.raises(SettingError, match="device 'abacus' cannot be used"):
        make_engine(backend="torch", device="abacus")


def test_a_dropped_engine_leaves_no_threads(tiny):
    before = set(threading.enumerate())
    engine = Engine(tiny, EngineSettings(threads=3))
    helpers = set(threading.enumerate()) - before
    del engine
    gc.collect()
    for helper in helpers:
        helper.join(timeout=20)
    assert [helper.is_alive() for helper in helpers] == [False, False]


def test_a_cache_that_does_not_fit_is_named(make_engine, monkeypatch):
    def refuse(*_):
        raise MemoryError

    monkeypatch.setattr(CpuBackend, "make_cache", refuse)
    with pytest.raises(SettingError, match="kv_blocks 128 do not fit"):
        make_engine()


def test_a_second_process_needs_neither_torch_nor_the_compiler(engine, tiny):
    script = f"""
import sys
from numba.core import event
from inferprof.engine import Engine, SamplingSettings
with event.install_recorder("numba:compile") as compilations:
    Engine({str(tiny)!r}).generate(["a" * 70, "b"], SamplingSettings(n=2, max_tokens=3))
print(len(compilations.buffer), "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 False\n"
