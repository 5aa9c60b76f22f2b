"""What HTTP costs, how the server takes overload, and how accurate the load generator is.

Usage: python benchmarks/serving.py [throughput] [overload] [accuracy]
       python benchmarks/serving.py peers URL...  (of other servers of the same model, on this CPU)
"""

import asyncio
import json
import random
import re
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import httpx

from inferprof.engine import Engine, SamplingSettings
from inferprof.serving.load.prompts import RandomPrompts

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.background import serving
from support.scripted_server import ScriptedServer

INFERPROF = [sys.executable, "-m", "inferprof"]
STREAMS, INPUT_TOKENS, OUTPUT_TOKENS, ROUNDS = 16, 128, 64, 7
CROWD = f"-n {STREAMS} --concurrency {STREAMS}"
CROWD += f" --input-len {INPUT_TOKENS} --output-len {OUTPUT_TOKENS}"
CLIENTS = 200


@contextmanager
def server(*flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*INFERPROF, "serve", "--port", str(port), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if "Ready" in line)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def bench(url, options):
    command = [*INFERPROF, "bench", url, "--format", "json", "--warmup", "0", *options.split()]
    [row] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert not row["failed"]
    return row


def prompts(count, words):
    return [RandomPrompts(random.Random()).words(words) for _ in range(count)]


def throughput():
    """Rounds alternate, so that a change in the machine's speed hits both sides."""
    settings = SamplingSettings(max_tokens=OUTPUT_TOKENS, ignore_eos=True)
    direct, served = [], []
    with Engine() as engine, server() as url:
        engine.start()  # On its own thread, as in the server.
        for _ in range(ROUNDS):
            batch, start = prompts(STREAMS, INPUT_TOKENS), time.perf_counter()
            engine.generate(batch, settings)
            direct.append(STREAMS * OUTPUT_TOKENS / (time.perf_counter() - start))
            served.append(bench(url, CROWD)["output_tokens_per_s"])
    ratios = [http / own for http, own in zip(served, direct, strict=True)]
    print(
        f"{STREAMS} streams, best of {ROUNDS} rounds: engine {max(direct):.0f} tokens/s, "
        f"over HTTP {max(served):.0f}, ratio {max(served) / max(direct):.1%}; round by round, "
        f"median {statistics.median(ratios):.1%} ({min(ratios):.1%} to {max(ratios):.1%})"
    )


def peers(urls, rounds=3):
    """All servers stay up and take turns. A first round warms each, and no prompt comes twice."""
    with server() as lossless, server("--bf16") as bf16, server("--int8") as int8:
        servers = {"inferprof": lossless, "inferprof --bf16": bf16, "inferprof --int8": int8}
        servers |= {url: url for url in urls}
        rates = {name: [] for name in servers}
        for seed in random.sample(range(10**6), 1 + rounds):
            for name, url in servers.items():
                rates[name].append(bench(url, f"{CROWD} --seed {seed}")["output_tokens_per_s"])
    best = max(urls, key=lambda url: statistics.median(rates[url][1:]))
    for name, (_, *own) in rates.items():
        ratios = [rate / peer for rate, peer in zip(own, rates[best][1:], strict=True)]
        print(
            f"{name:24} {statistics.median(own):.0f} tokens/s ({min(own):.0f} to {max(own):.0f}), "
            f"{statistics.median(ratios):.2f} of the best ({min(ratios):.2f} to {max(ratios):.2f})"
        )


async def visit(session, url, number, prompt):
    """Every third client asks for a long answer and hangs up, before or after its first token."""
    leaves = number % 3 == 0
    body = {"prompt": prompt, "max_tokens": 4000 if leaves else 32, "ignore_eos": True}
    async with session.post(f"{url}/v1/completions", json=body | {"stream": True}) as response:
        if not leaves:
            return (await response.text()).count('"text":') == 32
        if number % 2:
            await response.content.readline()
        response.close()
        return None


async def visit_all(url):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        visits = (visit(session, url, *each) for each in enumerate(prompts(CLIENTS, 32)))
        return await asyncio.gather(*visits)


def overload():
    with server() as url:
        start = time.perf_counter()
        results = asyncio.run(visit_all(url))
        elapsed_s = time.perf_counter() - start
        time.sleep(0.5)
        gauges = dict(re.findall(r"^inferprof_(\w+) (\S+)", httpx.get(f"{url}/metrics").text, re.M))
    print(
        f"{CLIENTS} clients in {elapsed_s:.1f} s: {results.count(None)} hung up, "
        f"{results.count(True)} answered in full, {results.count(False)} not; "
        f"{float(gauges['kv_blocks_free']):.0f} of {float(gauges['kv_blocks']):.0f} blocks free"
    )


def accuracy():
    with serving(ScriptedServer(first_token_s=0.1, next_chunk_s=0.02).application()) as url:
        for streams in (1, 16, 200):
            row = bench(url, f"--concurrency {streams} -n {4 * streams} --output-len 32")
            print(
                f"{streams} streams, server delays 100 and 20 ms: "
                f"TTFT p50 {row['ttft_p50_ms']:.1f} ms, TPOT p50 {row['tpot_p50_ms']:.1f} ms"
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["peers"]:
        sys.exit(peers(sys.argv[2:]))
    for part in (throughput, overload, accuracy):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
