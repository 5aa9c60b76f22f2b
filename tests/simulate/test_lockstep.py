"""Groups that share experts, held against a plain simulation of every group and step."""

import random
from statistics import fmean

import pytest
from support.limits import toy_model

import inferprof
from inferprof.simulate.case import Arrival, Case
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.lockstep import LockstepScheduler, Prompt
from inferprof.simulate.scheduler import Flight, Policy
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
    # The first request's decode adds a token to the mean, which is rounded up.
    assert waits[2][0] == pytest.approx(alone_us - 2000 + alone_us + 10)
    assert waits[0] == pytest.approx((alone_us, alone_us), rel=0.01)


@pytest.mark.parametrize("framework", ["vllm", "sglang"])
def test_a_recorded_burst_has_its_prompts_read_only_as_places_come_free(case, framework):
    ended = all_groups([[0] * 400] * GROUPS, framework == "sglang")
    rng = random.Random(2)
    arrivals = [Arrival(0, PROMPT, ANSWER + rng.randint(-2, 2), 0) for _ in range(400 * GROUPS)]
    simulation = simulate(Case(**case, framework=framework), Catalogue(), arrivals)
    first_us, rest_us = map(fmean, zip(*waits_us(simulation), strict=True))
    assert first_us == pytest.approx(fmean(first for _, first, _ in ended), rel=0.04)
    assert rest_us == pytest.approx(fmean(end - first for _, first, end in ended), rel=0.04)


def test_the_end_of_a_long_prompt_can_be_slower_than_a_fuller_chunk():
    class ByAttention(RoundTimer):
        def among(self, prefill, decodes, kv_tokens, mean_tokens):
            return prefill.pairs

    other = Prompt(due=0, group=1, cached_tokens=1000, input_tokens=1010)
    scheduler = LockstepScheduler(Policy(PLACES, 100), ByAttention(), 2, [other])
    scheduler.serve([Flight(0, 100, 1)])
    # Ten tokens see 1,001 to 1,010 others, and a hundred see 1 to 100.
    assert scheduler.finished[0].first_token_us == max(10 * 1005.5, 100 * 50.5)


def test_chunks_of_the_other_groups_count_towards_the_limit_on_steps(case):
    load = {"dp": 256, "ep": 4, "input_len": 2000, "max_step_tokens": 8, "rate": 1e-3}
    with pytest.raises(inferprof.InputError, match="2,000,000 simulated steps"):
        simulate(Case(**case | load), Catalogue())


@pytest.mark.parametrize(("slower", "within"), [(2, 0.2), (3, 0.4)])
def test_a_fit_to_runs_at_a_rate_gives_them_back_and_overloads_none(
    cli, shared, tmp_path, slower, within
):
    def predicted(chip, rate):
        (row,) = inferprof.predict(**shared | {"chip": chip}, rate=rate, max_batch_size=PLACES)
        return row["predicted_ttft_ms"], row["predicted_tpot_ms"]

    most = capacity_per_s(Case(**shared, rate=1e5, max_batch_size=PLACES), Catalogue())
    rates = [share * most for share in (0.1, 0.3, 0.5)]
    measured = {rate: [slower * ms for ms in predicted(shared["chip"], rate)] for rate in rates}
    lines = [
        f"{GROUPS},{GROUPS},{PLACES},{PROMPT},{ANSWER},{rate},{ttft_ms},{tpot_ms}"
        for rate, (ttft_ms, tpot_ms) in measured.items()
    ]
    runs, fitted = tmp_path / "runs.csv", tmp_path / "fitted.toml"
    head = "dp,ep,max_batch_size,input_len,output_len,rate,ttft_ms,tpot_ms"
    runs.write_text("\n".join([head, *lines]))
    where = ("--model", shared["model"], "--chip", shared["chip"], "--output", fitted)
    # No constants give three times the latencies without overloading the highest rate.
    assert ("stopped early" in cli("calibrate", runs, *where).err) == (slower == 3)
    for rate in rates:
        assert predicted(fitted, rate) == pytest.approx(measured[rate], rel=within)


def test_one_odd_run_at_a_rate_does_not_hold_back_the_fit_to_many_others(cli, toy, tmp_path):
    def tpot_ms(**load):
        (row,) = inferprof.predict(**toy | load, max_batch_size=PLACES)
        return row["predicted_tpot_ms"]

    names = {"model": str(toy["model"]), "chip": str(toy["chip"])}
    rate = 0.9 * capacity_per_s(Case(**toy | names, rate=1e5, max_batch_size=PLACES), Catalogue())
    (odd,) = inferprof.predict(**toy, rate=rate, max_batch_size=PLACES)
    loads = [f"{each},,{1.6 * tpot_ms(concurrency=each)}," for each in [*range(1, PLACES + 1)] * 3]
    runs, fitted = tmp_path / "runs.csv", tmp_path / "fitted.toml"
    loads.append(f",{rate},{odd['predicted_tpot_ms']},{odd['predicted_ttft_ms']}")
    lines = [f"{PROMPT},{ANSWER},{PLACES},{each}" for each in loads]
    head = "input_len,output_len,max_batch_size,concurrency,rate,tpot_ms,ttft_ms"
    runs.write_text("\n".join([head, *lines]))
    cli("calibrate", runs, "--model", toy["model"], "--chip", toy["chip"], "--output", fitted)
    assert tpot_ms(concurrency=4, chip=fitted) == pytest.approx(
        1.6 * tpot_ms(concurrency=4), rel=0.05
    )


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
