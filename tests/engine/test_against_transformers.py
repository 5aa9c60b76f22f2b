"""transformers, in fp32, says what every model should give."""

import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from support.models import END_TOKEN, real_model, tiny_model

from inferprof.engine import SamplingSettings

BACKENDS = [("cpu", "cpu"), ("torch", "cpu")] + [("torch", "cuda")] * torch.cuda.is_available()
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 128}
VARIANTS = {
    "llama": {},
    "llama-tied-fp16": {"tie_word_embeddings": True, "dtype": np.float16},
    "llama-biased-fp32": {"attention_bias": True, "dtype": np.float32},
    "one-head-per-kv-head": {"num_key_value_heads": 6, "head_dim": 32},
    "rope-linear": {"rope_scaling": {"type": "linear", "factor": 2.0}},
    "rope-dynamic": {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
    "rope-llama3": {
        "rope_theta": 500.0,
        "rope_scaling": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        | STRETCH,
    },
    "rope-yarn": {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1000.0} | STRETCH},
    "mistral-window": {"model_type": "mistral", "sliding_window": 21},
    "qwen2": {"model_type": "qwen2", "sliding_window": 5},
    "qwen2-window-in-last-layer": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 5,
        "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", "num_key_value_heads": 1},
}


def load_reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def assert_greedy_like(reference, prompt, output):
    """One pass over prompt and output gives the reference's choice at every step."""
    with torch.no_grad():
        logits = reference(torch.tensor([prompt + output.token_ids[:-1]])).logits[0]
    best = logits[len(prompt) - 1 :].log_softmax(-1).max(-1)
    assert output.token_ids == best.indices.tolist()
    assert output.logprobs == pytest.approx(best.values.tolist(), abs=1e-3)


def random_prompts(*lengths):
    random = np.random.default_rng(1)
    return [random.integers(END_TOKEN, size=length).tolist() for length in lengths]


@pytest.mark.parametrize("variant", VARIANTS)
def test_tiny_models(make_engine, tmp_path, variant):
    folder = tiny_model(tmp_path, **VARIANTS[variant])
    prompts = random_prompts(1, 16, 90, 33)
    settings = SamplingSettings(max_tokens=10, logprobs=True, ignore_eos=True)
    reference = load_reference(folder)
    for backend, device in BACKENDS:
        engine = make_engine(folder, backend=backend, device=device, max_step_tokens=53)
        for prompt, [output] in zip(prompts, engine.generate(prompts, settings), strict=True):
            assert len(output.token_ids) == 10
            assert_greedy_like(reference, prompt, output)


def test_a_sharded_checkpoint_as_transformers_saves_it(make_engine, tiny, tmp_path):
    reference = load_reference(tiny)
    reference.save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    [prompt] = random_prompts(20)
    settings = SamplingSettings(max_tokens=5, logprobs=True)
    [[output]] = make_engine(tmp_path).generate([prompt], settings)
    assert_greedy_like(reference, prompt, output)
    assert output.text == ""  # The folder has no tokenizer.


def test_smollm2(make_engine):
    engine = make_engine(real_model())
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompts = [engine.tokenizer.encode_chat(question), engine.tokenizer.encode("def fibonacci(n):")]
    outputs = engine.generate(prompts, SamplingSettings(max_tokens=24, logprobs=True))
    reference = load_reference(real_model())
    for prompt, [output] in zip(prompts, outputs, strict=True):
        assert_greedy_like(reference, prompt, output)
    assert "Paris" in outputs[0][0].text
    assert outputs[0][0].finish_reason == "stop"


def test_int8_equals_the_reference_with_rounded_weights(make_engine, tmp_path):
    folder = tiny_model(tmp_path, model_type="qwen2", dtype=ml_dtypes.bfloat16)
    reference = load_reference(folder)
    for module in reference.modules():
        if isinstance(module, torch.nn.Linear):
            step = module.weight.abs().amax(1, keepdim=True) / 127
            module.weight.data = (module.weight / step).round() * step
    prompts = random_prompts(7, 60)
    settings = SamplingSettings(max_tokens=8, logprobs=True)
    outputs = make_engine(folder, int8=True).generate(prompts, settings)
    for prompt, [output] in zip(prompts, outputs, strict=True):
        assert_greedy_like(reference, prompt, output)


@pytest.mark.parametrize(
    ("beams", "returned", "penalty", "stop_ids"),
    [(3, 3, 1.0, []), (4, 2, 1.3, []), (2, 2, 1.0, range(0, 240, 8)), (4, 4, 1.0, range(40))],
)
def test_beam_search(engine, tiny, beams, returned, penalty, stop_ids):
    [prompt] = random_prompts(19)
    ends = [END_TOKEN, *stop_ids]
    expected = load_reference(tiny).generate(
        torch.tensor([prompt]),
        num_beams=beams,
        num_return_sequences=returned,
        max_new_tokens=12,
        repetition_penalty=penalty,
        eos_token_id=ends,
        pad_token_id=END_TOKEN,
    )
    settings = SamplingSettings(
        use_beam_search=True,
        best_of=beams,
        n=returned,
        max_tokens=12,
        repetition_penalty=penalty,
        stop_token_ids=list(stop_ids),
    )
    [outputs] = engine.generate([prompt], settings)
    for output, padded in zip(outputs, expected[:, len(prompt) :].tolist(), strict=True):
        length = next((at + 1 for at, token in enumerate(padded) if token in ends), len(padded))
        assert output.token_ids == padded[:length]
