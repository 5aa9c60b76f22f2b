"""Groups that share experts, held against a plain simulation of every group and step."""

import random
from statistics import fmean

import pytest
from support.limits import toy_model

import inferprof
from inferprof.simulate.case import Arrival, Case
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.simulation import capacity_per_s, simulate

GROUPS, PLACES, PROMPT, ANSWER = 4, 8, 200, 20


class RoundTimer:
    """1 ms, 20 us for each prompt token of the slowest group, and 10 for each of the mean."""

    def __call__(self, prefill, decodes, kv_tokens):
        return self.among(prefill, decodes, kv_tokens, prefill.tokens + decodes)

    def among(self, prefill, decodes, kv_tokens, mean_tokens):
        return step_us(prefill.tokens, mean_tokens)


def step_us(most_prompt_tokens, mean_tokens):
    return 1000 + 20 * most_prompt_tokens + 10 * mean_tokens


@pytest.fixture
def shared(toy, tmp_path):
    model = toy_model(tmp_path, model_type="mixtral", num_local_experts=4, num_experts_per_tok=2)
    return toy | {"model": str(model), "chip": str(toy["chip"]), "dp": GROUPS, "ep": GROUPS}


@pytest.fixture
def case(shared, monkeypatch):
    monkeypatch.setattr(Catalogue, "timer", lambda *_: RoundTimer())
    return shared | {"max_batch_size": PLACES}


def all_groups(arrivals_us, prompts_apart):
    """Each request's arrival, first token and end. `arrivals_us` has a list for each group."""
    rng, now_us, ended = random.Random(0), 0, []
    waiting = [sorted(own, reverse=True) for own in arrivals_us]
    running = [[] for _ in waiting]
    while any(waiting) or any(running):
        if not any(running):
            now_us = max(now_us, min(own[-1] for own in waiting if own))
        read = [[] for _ in waiting]
        for queue, batch, new in zip(waiting, running, read, strict=True):
            while queue and queue[-1] <= now_us and len(batch) + len(new) < PLACES:
                new.append(queue.pop())
        decoding = [
            [] if new and prompts_apart else batch for batch, new in zip(running, read, strict=True)
        ]
        mean_tokens = PROMPT * fmean(map(len, read)) + fmean(map(len, decoding))
        now_us += step_us(PROMPT * max(map(len, read)), mean_tokens)
        for batch, stepping, new in zip(running, decoding, read, strict=True):
            for request in stepping:
                request[0] -= 1
            ended += [(arrival, first, now_us) for left, arrival, first in batch if not left]
            batch[:] = [request for request in batch if request[0]]
            batch += [[ANSWER - 1 + rng.randint(-2, 2), arrival, now_us] for arrival in new]
    return ended


def waits_us(simulation):
    flights = [each for served in simulation.served for each in served.scheduler.finished]
    return [(f.first_token_us - f.arrival_us, f.end_us - f.first_token_us) for f in flights]


@pytest.mark.parametrize("framework", ["vllm", "sglang"])
@pytest.mark.parametrize("rate", [20, 100])
def test_random_arrivals_stall_all_groups(case, framework, rate):
    rng = random.Random(1)
    span_us = 1e6 * 1000 * GROUPS / rate
    arrivals = [[rng.uniform(0, span_us) for _ in range(1000)] for _ in range(GROUPS)]
    ended = all_groups(arrivals, framework == "sglang")
    simulation = simulate(Case(**case, framework=framework, rate=rate), Catalogue())
    first_us, rest_us = map(fmean, zip(*waits_us(simulation), strict=True))
    assert first_us == pytest.approx(fmean(first - at for at, first, _ in ended), rel=0.08)
    assert rest_us == pytest.approx(fmean(end - first for _, first, end in ended), rel=0.08)


@pytest.mark.parametrize("framework", ["vllm", "sglang"])
def test_the_capacity_is_that_of_groups_out_of_step(case, framework):
    ended = all_groups([[0] * 2000] * GROUPS, framework == "sglang")
    per_s = 4000 / (ended[7000][2] - ended[3000][2]) * 1e6
    asked = Case(**case, framework=framework, rate=1e5)
    assert capacity_per_s(asked, Catalogue()) == pytest.approx(per_s, rel=0.08)


def test_recorded_arrivals_wait_for_the_prompts_of_their_own_replica_alone(case):
    # They are dealt to two replicas in turn, so only the first and the third meet.
    arrivals = [Arrival(ms, PROMPT, 2, 0) for ms in (0, 1, 2, *range(1000, 6000, 1000))]
    waits = waits_us(simulate(Case(**case, replicas=2), Catalogue(), arrivals))
    alone_us = 1000 + 20 * 200 + 10 * 50
    assert waits[1] == pytest.approx((alone_us, 1010))
    assert waits[2][0] == pytest.approx(alone_us - 2000 + alone_us)
    assert waits[0] == pytest.approx((alone_us, alone_us), rel=0.01)


def test_a_lone_prompt_has_the_experts_of_all_groups_to_itself(shared, ideal):
    def prefill_us(**load):
        rows = inferprof.predict(**shared | {"input_len": 40_000}, **load, **settings)
        return {row["module"]: row["predicted_us"] for row in rows if row["phase"] == "prefill"}

    settings = {"constants": ideal, "max_step_tokens": 40_000, "explain": True}
    alone, in_step = prefill_us(rate=1e-3), prefill_us(concurrency=GROUPS)
    assert alone["experts_down_proj"] == pytest.approx(in_step["experts_down_proj"] / GROUPS, 0.01)
    assert alone["o_proj"] == pytest.approx(in_step["o_proj"])
    (row,) = inferprof.predict(
        **shared | {"input_len": 40_000}, rate=1e-3, **settings | {"explain": False}
    )
    assert 1e3 * row["predicted_ttft_ms"] == pytest.approx(sum(alone.values()), rel=0.03)
