"""A closed loop on two pools, against a simulation of every step of every group."""

from heapq import heappop, heappush
from itertools import count
from statistics import fmean

import pytest

import inferprof
from inferprof.limits.model import Requests
from inferprof.simulate import loads
from inferprof.simulate.deployment import Catalogue

PROMPT, ANSWER, TOGETHER = 1000, 40, 4
SENDING_US = PROMPT * 1600 / 50e3  # at 50 GB/s


def step_us(prefill, decodes, kv_tokens):
    return 1013 + 1.7 * prefill.tokens + 31 * decodes


def mean_ttft_us(clients, readers, decoders):
    events, order, ttfts_us = [], count(), []
    queue, ready, running = [], [[] for _ in range(decoders)], [[] for _ in range(decoders)]
    busy = set()

    def later(at_us, action, *arguments):
        heappush(events, (at_us, next(order), action, arguments))

    def send(now, group, turn):
        queue.append({"sent": now, "group": group, "turn": turn, "left": ANSWER})
        read(now, 0)

    def read(now, freed):
        nonlocal readers
        readers += freed
        if readers and queue:
            readers, taken, queue[:] = readers - 1, queue[:TOGETHER], queue[TOGETHER:]
            end = now + step_us(Requests(tokens=PROMPT * len(taken)), 0, 0)
            later(end, read, 1)
            for request in taken:
                later(end + SENDING_US, arrive, request)

    def arrive(now, request):
        ready[group := request["group"]].append(request)
        if group not in busy:
            busy.add(group)
            later(now, decode, group)

    def decode(now, group):
        ttfts_us.extend(now - request["sent"] for request in ready[group])
        batch, ready[group] = running[group] + ready[group], []
        for request in batch:
            request["left"] -= 1
            if not request["left"] and request["turn"] < 10:
                send(now, group, request["turn"] + 1)
        running[group] = [request for request in batch if request["left"]]
        if running[group]:
            later(now + step_us(Requests(), len(running[group]), 0), decode, group)
        else:
            busy.remove(group)

    for client in range(clients):
        send(0, client % decoders, 1)
    while events:
        now, _, action, arguments = heappop(events)
        action(now, *arguments)
    return fmean(ttfts_us)


@pytest.mark.parametrize(
    ("clients", "readers", "decoders", "error"),
    [
        (8, 1, 1, 0.01),
        (16, 1, 4, 0.01),
        (30, 2, 8, 0.01),
        (32, 3, 32, 0.01),
        (400, 2, 40, 0.05),  # not all of these groups are simulated
    ],
)
def test_ttft(toy, ideal, monkeypatch, clients, readers, decoders, error):
    monkeypatch.setattr(Catalogue, "timer", lambda *_: step_us)
    monkeypatch.setattr(loads, "OUTPUT_SPREAD", 0)
    (row,) = inferprof.predict(
        **toy | {"input_len": PROMPT, "output_len": ANSWER},
        constants=ideal,
        concurrency=clients,
        prefill_replicas=readers,
        replicas=decoders,
        max_step_tokens=TOGETHER * PROMPT,
    )
    expected_us = mean_ttft_us(clients, readers, decoders)
    assert 1e3 * row["predicted_ttft_ms"] == pytest.approx(expected_us, rel=error)


def test_long_prompts_are_no_steps_of_the_decode_groups(toy, ideal, monkeypatch):
    monkeypatch.setattr(Catalogue, "timer", lambda *_: step_us)
    monkeypatch.setattr(loads, "MAX_STEPS", 50)
    load = {"input_len": PROMPT, "output_len": ANSWER, "concurrency": 1, "max_step_tokens": 100}
    (row,) = inferprof.predict(**toy | load, constants=ideal, prefill_replicas=1)
    # The prompt's ten steps, and the sending of its cache.
    assert 1e3 * row["predicted_ttft_ms"] == pytest.approx(10 * 1013 + 1700 + SENDING_US)


@pytest.mark.parametrize("budget", [300, 7])
def test_the_chunks_of_a_prompt_attend_to_all_before_them(toy, ideal, monkeypatch, budget):
    monkeypatch.setattr(Catalogue, "timer", lambda *_: lambda prefill, *_: 100 + prefill.pairs)
    load = {"input_len": PROMPT, "prefix_hit": 0.2, "concurrency": 1, "max_step_tokens": budget}
    (row,) = inferprof.predict(**toy | load, constants=ideal, prefill_replicas=1)
    steps = {300: 3, 7: 115}[budget]
    pairs = sum(range(201, 1001))
    assert 1e3 * row["predicted_ttft_ms"] == pytest.approx(100 * steps + pairs + SENDING_US)


@pytest.mark.parametrize(("sender", "receiver", "share"), [(2, 1, 1), (1, 2, 1), (2, 2, 0.5)])
def test_the_cache_moves_at_the_pace_of_the_pool_with_fewer_links(
    toy, ideal, monkeypatch, sender, receiver, share
):
    monkeypatch.setattr(Catalogue, "timer", lambda *_: step_us)
    load = {"input_len": PROMPT, "concurrency": 1, "prefill_tp": sender, "tp": receiver}
    (row,) = inferprof.predict(**toy | load, constants=ideal)
    assert 1e3 * row["predicted_ttft_ms"] == pytest.approx(1013 + 1700 + share * SENDING_US)
