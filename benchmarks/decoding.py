"""One stream's decoding as inferprof itself reads it: its share of the limit, and speculation.

Usage: python benchmarks/decoding.py [limit] [speculation]
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics
from statistics import median
from threading import Barrier
from unittest.mock import patch

import numpy as np

import inferprof
from inferprof.engine import Engine, EngineSettings, SamplingSettings, join_updates
from inferprof.limits.chips import probes
from inferprof.limits.chips.files import host_chip
from inferprof.limits.chips.host import uncached_bytes

PROMPT_TOKENS, OUTPUT_TOKENS, ROUNDS, DRAFT_TOKENS = 128, 64, 9, 4
PASSES = 12
CODE = """def mean(values):
    total = 0
    for value in values:
        total = total + value
    return total / len(values)


def variance(values):
    centre = mean(values)
    return mean([(value - centre) ** 2 for value in values])
"""
TASKS = {
    "Edit code": f"Add a docstring to each function, and give the whole code.\n\n{CODE}",
    "Correct a text": f"Fix any spelling in this text, and repeat it.\n\n{topics['pass']}",
    "Free text": "Tell a story about a lighthouse.",
}
DECODE_STEP = """SELECT median(measured_us) / 1000 AS step_ms, median(limit_us) / 1000 AS limit_ms,
    (SELECT median(1000 * limit_us / duration_ns) FROM kernel_limits WHERE name = 'lm_head') AS head
    FROM step_limits WHERE phase = 'decode'"""


def spread(figures, form):
    return f"{median(figures):{form}} ({min(figures):{form}} to {max(figures):{form}})"


def decode_step(engine, prompt):
    with tempfile.TemporaryDirectory() as folder:
        engine.start_recording(folder)
        engine.generate([prompt], SamplingSettings(max_tokens=OUTPUT_TOKENS, ignore_eos=True))
        with inferprof.open(engine.stop_recording()) as profile:
            [medians] = profile.sql(DECODE_STEP)
    return medians


def rate_at_once(loop, addresses, steps):
    """By the wall clock. The chip's rate is the most that the memory can give at any time."""
    start_line = Barrier(len(addresses))

    def timed(address):
        start_line.wait()
        start = time.perf_counter()
        loop(address, steps)
        return start, time.perf_counter()

    with ThreadPoolExecutor(len(addresses)) as pool:
        least_s = min(np.ptp(list(pool.map(timed, addresses))) for _ in range(PASSES))
    return len(addresses) * steps / least_s


def limit():
    """The memory is shared with other machines, so its rate is measured again in every round."""
    variants = {"default": {}, "--no-graphs": {"graphs": False}, "--int8": {"int8": True}}
    engines = {name: Engine(settings=EngineSettings(**each)) for name, each in variants.items()}
    rounds = {name: [] for name in engines}
    for prompt in np.random.default_rng(0).integers(100, 40_000, (ROUNDS, PROMPT_TOKENS)).tolist():
        chip = host_chip(measure_again=True)
        for name, engine in engines.items():
            with patch.multiple(
                probes, _best_rate=rate_at_once, may_be_moved_apart=lambda _: False
            ):
                now = probes.read_bytes_per_s(chip.cores, uncached_bytes(chip.cache_mib))
            medians = decode_step(engine, prompt).values()
            rounds[name].append([*medians, now / chip.memory_bytes_per_s])
    for name, times in rounds.items():
        measured, limits, head, given = np.transpose(times)
        print(
            f"{name:12} step {spread(measured, '.2f')} ms, limit {spread(limits, '.2f')} ms, "
            f"efficiency {spread(limits / measured, '.0%')}, "
            f"of lm_head alone {spread(head, '.0%')}, "
            f"against the rate just before {spread(limits / measured / given, '.0%')}"
        )


def race(engines, prompt):
    """The engines take steps in turn, the one behind first. Gives each one's decoding seconds."""
    seconds, updates = dict.fromkeys(engines, 0.0), {}
    for engine in engines:
        engine.submit(prompt, SamplingSettings(max_tokens=128))
        updates[engine] = engine.step()
    while busy := [engine for engine in engines if engine.busy]:
        engine = min(busy, key=lambda each: len(join_updates(updates[each])[0].token_ids))
        started = time.perf_counter()
        updates[engine] += engine.step()
        seconds[engine] += time.perf_counter() - started
    plain, drafting = map(join_updates, updates.values())
    assert plain == drafting
    return *seconds.values(), updates[engines[1]][1:]


def speculation():
    engines = [Engine(settings=EngineSettings(draft_tokens=count)) for count in (0, DRAFT_TOKENS)]
    print("| Task | Tokens per step | The report's | Speed-up | The report's estimate and bound |")
    for task, question in TASKS.items():
        prompt = engines[0].tokenizer.encode_chat([{"role": "user", "content": question}])
        races = [race(engines, prompt) for _ in range(3)]
        # Apart from the race, in which the gap after a step is the other engine's turn.
        with tempfile.TemporaryDirectory() as folder:
            engines[1].start_recording(folder)
            for _ in range(3):
                engines[1].generate([prompt], SamplingSettings(max_tokens=128))
            with inferprof.open(engines[1].stop_recording()) as profile:
                found = profile.report()["deployment"]["speculation"]
        plain_s, drafting_s, updates = zip(*races, strict=True)
        given = np.mean([len(update.outputs[0].token_ids) for update in updates[0]])
        print(
            f"| {task} | {given:.2f} | {found['accepted_tokens']:.2f} "
            f"| {sum(plain_s) / sum(drafting_s):.2f} "
            f"| {found['speedup']:.2f}, at most {found['most_speedup']:.2f} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["INFERPROF_CACHE"]:
        for part in (limit, speculation):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
