"""What the torch backend does on a device, as far as CPU tensors can show it."""

import json
import time
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support.fake_cuda import FakeCuda
from support.kineto import codes, picked
from support.models import tokens

import inferprof
from inferprof import InputError
from inferprof.engine import SamplingSettings
from inferprof.engine.backends.torch.clock import Clock
from inferprof.engine.backends.torch.operators import TorchOperators
from inferprof.engine.backends.torch.sampling import pick
from inferprof.engine.sampling.sampler import NO_TOKEN, Draw, Sampler


@pytest.fixture
def cuda(monkeypatch):
    fake = FakeCuda()
    monkeypatch.setattr(torch, "get_device_module", lambda device: fake)
    return fake


def test_padded_graphs_give_the_tokens_of_the_cpu_backend(make_engine, cuda):
    # Three rows are padded to four, and the longest context grows from two blocks to three.
    prompts, settings = [[1] * 3, [2] * 14, [3] * 28], tokens(9, temperature=0.9, top_k=20, seed=1)
    outputs = make_engine(backend="torch").generate(prompts, settings)
    assert outputs == make_engine().generate(prompts, settings)
    # One of each is the warm-up's.
    assert (cuda.captures, cuda.replays) == (1 + 2, 1 + 8)


def test_on_rocm_a_graph_is_warmed_up_on_its_own_stream(make_engine, cuda, monkeypatch):
    entered = []
    monkeypatch.setattr(torch.version, "hip", "7.0")
    cuda.Stream = lambda device: "the graphs'"
    cuda.stream = lambda stream: nullcontext(entered.append(stream))
    make_engine(backend="torch")
    assert entered == ["the graphs'"]


def test_drafts_are_verified_in_graphs(make_engine, cuda):
    engine, prompts = make_engine(backend="torch", draft_tokens=2), ["ab" * 9, "abc" * 5]
    settings = tokens(12, repetition_penalty=0.2)
    assert engine.generate(prompts, settings) == make_engine().generate(prompts, settings)
    assert engine.statistics().accepted_tokens > 0
    assert cuda.replays == engine.statistics().steps


@pytest.mark.parametrize("graphs", [True, False])
def test_a_recorded_step_waits_for_the_device_once(make_engine, cuda, tmp_path, graphs):
    engine = make_engine(backend="torch", graphs=graphs)
    engine.start_recording(tmp_path)
    before = cuda.waits - cuda.captures
    engine.generate(["hello"], tokens(4))
    assert cuda.waits - cuda.captures - before == 4
    events = json.loads(engine.stop_recording().read_text())
    operators = [(each["ts"], each["dur"]) for each in events if each.get("cat") == "operator"]
    for forward in (each for each in events if each["name"] == "forward"):
        start, end = forward["ts"], forward["ts"] + forward["dur"]
        assert sum(start <= at < at + duration <= end for at, duration in operators) == 22


@pytest.mark.parametrize("waking_s", [0, 0.05])
def test_times_that_are_the_hosts_do_not_count_as_the_devices(
    make_engine, cuda, tmp_path, waking_s
):
    """This device ends each operator as it is launched. Another thread may delay the host."""
    cuda.synchronize = lambda device=None: time.sleep(waking_s)
    engine = make_engine(backend="torch")
    engine.start_recording(tmp_path)
    engine.generate(["hello"], tokens(4))
    profile = inferprof.open(engine.stop_recording(), chip="h100")
    assert picked(profile.steps(), "phase", "kernels") == [("prefill", None), *[("decode", 22)] * 3]
    assert codes(profile)["host_bound"] == 1
    first = next(iter(profile.steps()))
    assert first["duration_us"] >= first["host_us"] > 0
    assert picked(profile.report()["verdict"], "phase", "bound")[0] == ("prefill", "host")


def test_a_device_that_lags_behind_the_launches_gives_its_own_times(
    make_engine, cuda, monkeypatch, tmp_path
):
    engine, embedding = make_engine(backend="torch"), TorchOperators.embedding
    waits_when_launched = []

    def index_select(self, x, rows):
        waits_when_launched.append(cuda.waits)
        cuda.work(0.02)
        return x[rows]

    monkeypatch.setattr(TorchOperators, "embedding", lambda *own: cuda.work(1) or embedding(*own))
    monkeypatch.setattr(TorchOperators, "index_select", index_select)
    before = cuda.waits
    engine.start_recording(tmp_path)
    engine.generate(["hello"], tokens(1))
    profile = inferprof.open(engine.stop_recording())
    assert waits_when_launched == [before]
    longest = profile.sql("SELECT name, duration_ns FROM kernels ORDER BY 2 DESC LIMIT 2").rows()
    assert [tuple(row) for row in longest][1] == ("index_select", 20_000_000)


def test_a_stall_within_an_events_launch_is_the_hosts(cuda):
    clock, event = Clock(cuda), cuda.Event
    clock.mark()
    cuda.Event = lambda **options: time.sleep(0.02) or event(**options)
    clock.mark()
    assert clock.timing(()).host_bound


def test_pytorchs_profiler_gets_each_steps_batch(make_engine, tmp_path):
    engine = make_engine(backend="torch", max_step_tokens=20)
    with torch.profiler.profile() as profile:
        engine.generate([[1] * 12, [2] * 15], tokens(3))
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    steps = inferprof.open(tmp_path / "trace.json").sql(
        """SELECT phase, requests, prefill_tokens, decode_tokens, prefill_kv_tokens,
            decode_kv_tokens, new_by_kv FROM steps ORDER BY step"""
    )
    assert [tuple(row) for row in steps.rows()] == [
        ("prefill", 2, 12 + 8, 0, 12 + 8, 0, 12 * 12 + 8 * 8),
        ("mixed", 2, 7, 1, 15, 13, 7 * 15 + 13),
        ("decode", 2, 0, 2, 0, 14 + 16, 14 + 16),
        ("decode", 1, 0, 1, 0, 17, 17),
    ]


def test_pytorchs_profiler_shows_the_gathering_of_blocks_as_attention(make_engine, tmp_path):
    engine = make_engine(backend="torch")
    with torch.profiler.profile() as profile:
        engine.generate([[1] * 12], tokens(3))
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    found = inferprof.open(tmp_path / "trace.json").sql(
        """SELECT name, module, count(*) FROM kernels WHERE layer = 1
        AND name IN ('aten::index', 'aten::index_put_', 'aten::cat') GROUP BY ALL ORDER BY ALL"""
    )
    # In each of three steps. Attention takes queries, keys and values, and puts its result back.
    assert [tuple(row) for row in found.rows()] == [
        ("aten::cat", "rope", 3 * 2),
        ("aten::index", "attention", 3 * 3),
        ("aten::index_put_", "attention", 3),
        ("aten::index_put_", "kv_cache", 3 * 2),
    ]


def test_the_device_draws_what_the_host_would():
    kinds = [
        {},
        {"temperature": 0.7},
        {"top_k": 1},
        {"top_k": 5, "temperature": 3},
        {"top_k": 10**6},
        {"top_p": 1e-9},
        {"top_p": 0.8},
        {"top_k": 30, "top_p": 0.6, "temperature": 2},
    ] * 25
    # Rounded, so that scores tie at the edges of the filters.
    logits = np.random.default_rng(0).normal(0, 2, (len(kinds), 300)).round(1).astype(np.float32)
    samplers = [Sampler(SamplingSettings(seed=n, **kind), 1) for n, kind in enumerate(kinds)]
    expected = [
        each.choose(row, [0], [0])[0].token for each, row in zip(samplers, logits, strict=True)
    ]
    assert pick(torch.from_numpy(logits), [each.draw(0, 1) for each in samplers]) == expected


def test_only_the_rows_that_the_host_needs_are_copied_and_a_nan_gives_no_token():
    logits = torch.tensor([[0, 1], [2, 3], [torch.nan, 0], [torch.inf, 0]])
    best, whole, *broken = pick(logits, [Draw(), None, Draw(), Draw(1, 0, 0.5, 0.5)])
    assert (best, whole.tolist(), broken) == (1, [2, 3], [NO_TOKEN] * 2)


@pytest.mark.parametrize(
    ("owner", "name", "message"),
    [
        (torch, "from_numpy", "weights do not fit in memory. Use a smaller model"),
        (np, "zeros", "kv_blocks 128 do not fit"),
        (TorchOperators, "silu_mul", "activations of .* do not fit .* Lower max_step_tokens"),
    ],
)
def test_running_out_of_device_memory_names_what_to_lower(
    make_engine, monkeypatch, owner, name, message
):
    def refuse(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    with monkeypatch.context() as patch, pytest.raises(InputError, match=message):
        patch.setattr(owner, name, refuse)
        make_engine(backend="torch")
