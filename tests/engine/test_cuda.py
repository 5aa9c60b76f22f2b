"""The torch backend on a real GPU. The tiny models name no type, so it computes in fp32."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.kineto import picked
from support.models import tiny_model, tokens

import inferprof
from inferprof import InputError
from inferprof.engine.backends.torch.operators import TorchOperators

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

CUDA = {"backend": "torch", "device": "cuda"}
PROMPTS = [[1] * 3, [2] * 14, [3] * 28, list(range(90)), [4, 5] * 20]


def ids(answers):
    return [[output.token_ids for output in outputs] for outputs in answers]


@pytest.mark.parametrize(
    "engine_settings", [{}, {"graphs": False}, {"draft_tokens": 3}, {"kv_blocks": 14}], ids=str
)
def test_it_gives_the_tokens_of_the_cpu_backend(make_engine, engine_settings):
    on_gpu, on_cpu = make_engine(**CUDA, **engine_settings), make_engine()
    for settings in (
        tokens(40),
        tokens(20, temperature=0.9, top_k=20, top_p=0.9, seed=1),
        tokens(20, n=3, seed=2),
        tokens(20, repetition_penalty=0.2),
        tokens(8, use_beam_search=True, best_of=3),
    ):
        assert ids(on_gpu.generate(PROMPTS, settings)) == ids(on_cpu.generate(PROMPTS, settings))


def test_graphs_are_captured_on_the_engines_own_thread(make_engine):
    engine = make_engine(**CUDA)
    engine.start()
    expected = make_engine().generate(PROMPTS, tokens(20))
    assert ids(engine.generate(PROMPTS, tokens(20))) == ids(expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_near_fp32(make_engine, tmp_path, dtype):
    folder, settings = tiny_model(tmp_path, torch_dtype=dtype), tokens(1, logprobs=True)
    half, full = (make_engine(folder, **each).generate(PROMPTS, settings) for each in (CUDA, {}))
    for [rounded], [exact] in zip(half, full, strict=True):
        assert rounded.logprobs == pytest.approx(exact.logprobs, abs=0.15)


@pytest.mark.parametrize("graphs", [True, False])
def test_a_recording_has_every_operator_within_its_step(make_engine, tmp_path, graphs):
    engine = make_engine(**CUDA, graphs=graphs)
    engine.start_recording(tmp_path)
    engine.generate(["hello"], tokens(4))
    events = json.loads(engine.stop_recording().read_text())
    assert events[0]["args"]["device"]["chip"] == torch.cuda.get_device_name()
    operators = [(each["ts"], each["dur"]) for each in events if each.get("cat") == "operator"]
    counts = [
        sum(step["ts"] <= at < at + length <= step["ts"] + step["dur"] for at, length in operators)
        for step in events
        if step["name"] == "forward"
    ]
    assert counts == [22] * 4


@pytest.mark.parametrize(("cycles", "kernels"), [(0, None), (10**9, 22)])
def test_operators_are_timed_only_where_the_device_does_not_wait(
    make_engine, monkeypatch, tmp_path, cycles, kernels
):
    """The tiny model's kernels take less than their launches, unless they queue behind a pause."""
    engine, embedding = make_engine(**CUDA), TorchOperators.embedding
    monkeypatch.setattr(
        TorchOperators, "embedding", lambda *own: torch.cuda._sleep(cycles) or embedding(*own)
    )
    engine.start_recording(tmp_path)
    engine.generate(["hello"], tokens(1))
    assert picked(inferprof.open(engine.stop_recording()).steps(), "kernels") == [(kernels,)]


def test_two_engines_leave_pytorchs_choice_of_kernels_as_it_was(make_engine):
    engines = [make_engine(**CUDA, graphs=False) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda each: each.generate(PROMPTS, tokens(40)), engines)
    assert ids(first) == ids(second)
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_graphs_outlive_the_workspaces_that_torch_compile_frees(make_engine, tmp_path):
    # At these sizes cuBLAS splits K, and so uses its workspace.
    folder = tiny_model(tmp_path, torch_dtype="bfloat16", hidden_size=1024, intermediate_size=3072)
    engine = make_engine(folder, **CUDA, prefix_caching=False)
    before = ids(engine.generate(PROMPTS, tokens(8)))
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    assert ids(engine.generate(PROMPTS, tokens(8))) == before


def test_a_cache_that_does_not_fit_is_named_and_its_memory_comes_back(make_engine, tmp_path):
    # A block takes 2 x 2 layers x 16 tokens x 6 heads x 256 x 4 bytes: 1.6 TB in all.
    folder = tiny_model(tmp_path, num_key_value_heads=6, head_dim=256)
    with pytest.raises(InputError, match="kv_blocks 4,194,304 do not fit in the memory of cuda"):
        make_engine(folder, **CUDA, kv_blocks=2**22)
    assert len(make_engine(folder, **CUDA).generate(PROMPTS, tokens(2))) == len(PROMPTS)


def test_activations_that_do_not_fit_are_named(make_engine, tmp_path):
    folder = tiny_model(tmp_path, intermediate_size=2**16, num_hidden_layers=1)
    engine = make_engine(folder, **CUDA)
    torch.cuda.empty_cache()
    # 500 tokens x 2 x 65,536 x 4 bytes are 262 MB.
    room = torch.cuda.memory_reserved() + 10**8
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(InputError, match=r"activations of 500 tokens .* Lower max_step_tokens"):
            engine.generate([[1] * 500], tokens(1))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_device_that_is_not_there_is_named(make_engine):
    with pytest.raises(InputError, match="device 'cuda:99' cannot be used"):
        make_engine(backend="torch", device="cuda:99")
