"""The engine's torch backend beside transformers on one GPU, with 128 tokens in and 64 out.

    python benchmarks/gpu.py CONFIG.json... [--traces FOLDER]

The weights are random, so no model is downloaded. `--traces` leaves, for each model, the engine's
recording and the PyTorch profiler's trace of the same requests.
"""

import argparse
import gc
import json
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
import transformers

from inferprof.engine import Engine, EngineSettings, SamplingSettings

PROMPT_TOKENS, OUTPUT_TOKENS, CONCURRENT, ROUNDS = 128, 64, 16, 3
RANDOM = np.random.default_rng(0)


def prompts(count):
    """Always new ones, so that the prefix cache has nothing to give."""
    return RANDOM.integers(100, 40_000, (count, PROMPT_TOKENS)).tolist()


def exactly(tokens, **settings):
    return SamplingSettings(max_tokens=tokens, ignore_eos=True, **settings)


def random_model(config, device):
    torch.manual_seed(0)
    with torch.device(device):
        config = transformers.AutoConfig.for_model(**json.loads(config.read_text()))
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def with_engine(engine, ids, tokens):
    engine.generate(ids, exactly(tokens))


def with_recording(engine, ids, tokens):
    with tempfile.TemporaryDirectory() as folder:
        engine.start_recording(folder)
        with_engine(engine, ids, tokens)
        engine.stop_recording()


def with_transformers(model, ids, tokens, **options):
    ids = torch.tensor(ids, device=model.device)
    options |= {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
    model.generate(ids, attention_mask=torch.ones_like(ids), **options).tolist()


def seconds_of(generate, requests, tokens):
    ids, started = prompts(requests), time.perf_counter()
    generate(ids, tokens)
    return time.perf_counter() - started


def speed(contenders):
    print(f"  {'Output tokens/s':28} {'16 requests':>24} {'One stream':>24}  First use")
    for name, generate in contenders.items():
        cells, first = [], 0
        for requests in (CONCURRENT, 1):
            seconds = [seconds_of(generate, requests, OUTPUT_TOKENS) for _ in range(1 + ROUNDS)]
            first += seconds[0] - median(seconds[1:])
            rates = sorted(requests * OUTPUT_TOKENS / each for each in seconds[1:])
            cells.append(f"{median(rates):,.0f} ({rates[0]:,.0f} to {rates[-1]:,.0f})")
        print(f"  {name:28} {cells[0]:>24} {cells[1]:>24}  {first:+.1f} s")


@torch.no_grad()
def accuracy(engine, model):
    """It leaves `model` in fp32."""
    ids = prompts(CONCURRENT)
    outputs = [each for [each] in engine.generate(ids, exactly(OUTPUT_TOKENS, logprobs=True))]
    texts = [prompt + each.token_ids for prompt, each in zip(ids, outputs, strict=True)]
    texts = torch.tensor(texts, device=model.device)

    def logprobs():
        scores = model(texts[:, :-1]).logits[:, PROMPT_TOKENS - 1 :].float().log_softmax(-1)
        return scores.gather(2, texts[:, PROMPT_TOKENS:, None])[..., 0].cpu().numpy()

    rounded = {"inferprof": [each.logprobs for each in outputs], "transformers": logprobs()}
    model.float()
    exact = logprobs()
    for name, values in rounded.items():
        print(f"  Mean error of a logprob against fp32, {name}: {abs(values - exact).mean():.4f}")


def trace(engine, folder):
    for requests in (1, CONCURRENT):
        serve = partial(seconds_of, partial(with_engine, engine), requests, 8)
        serve()
        with torch.profiler.profile() as profile:
            serve()
        folder.mkdir(parents=True, exist_ok=True)
        profile.export_chrome_trace(str(folder / f"profile-{requests}.json"))
        with tempfile.TemporaryDirectory() as warm_up:
            for destination in (warm_up, folder / f"recording-{requests}"):
                engine.start_recording(destination)
                serve()
                engine.stop_recording()


def measure(config, options):
    print(config.stem, flush=True)
    model = random_model(config, options.device)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        started = time.perf_counter()
        engine, plain = (
            Engine(folder, EngineSettings(backend="torch", device=options.device, graphs=graphs))
            for graphs in (True, False)
        )
        print(f"  An engine loads in {(time.perf_counter() - started) / 2:.1f} s")
    contenders = {
        "inferprof": partial(with_engine, engine),
        "inferprof --record": partial(with_recording, engine),
        "inferprof --no-graphs": partial(with_engine, plain),
        "transformers": partial(with_transformers, model),
    }
    if options.compile:
        contenders["transformers, compiled"] = partial(
            with_transformers, model, cache_implementation="static"
        )
    speed(contenders)
    if options.traces:
        trace(engine, options.traces / config.stem)
    accuracy(engine, model)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("configs", type=Path, nargs="+")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--compile", action="store_true", help="also transformers as graphs")
    parser.add_argument("--traces", type=Path)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    for config in options.configs:
        measure(config, options)
        gc.collect()


if __name__ == "__main__":
    main()
