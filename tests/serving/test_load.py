"""The load generator's arithmetic, on made-up times."""

import asyncio
import json
import random
from array import array

import numpy as np
import pytest
from scipy import stats

from inferprof.serving.load.arrivals import Concurrency, Rate
from inferprof.serving.load.measurement import Goal, Measurement
from inferprof.serving.load.outcome import Outcome
from inferprof.serving.load.stream import _take_chunk, _take_usage, _Usage
from inferprof.serving.load.sweep import search_rates
from inferprof.text.slo import Slo

MS = 1_000_000


def answered(sent_ms, *chunks_ms, **fields):
    fields = {"input_tokens": 10, "output_tokens": len(chunks_ms)} | fields
    text_ns = array("q", [ms * MS for ms in chunks_ms])
    return Outcome(sent_ns=sent_ms * MS, end_ns=text_ns[-1], text_ns=text_ns, **fields)


def test_the_figures_of_a_worked_run():
    outcomes = [
        answered(0, 100, 110, 120),  # TTFT 100, TPOT 10
        answered(100, 400, 500, output_tokens=5),  # TTFT 300, TPOT 25
        Outcome(sent_ns=499 * MS, end_ns=500 * MS, failure="http_500"),
    ]
    row = Measurement(Concurrency(2), outcomes, Goal(Slo(ttft_ms=300, tpot_ms=20), 0.9)).row()
    expected = {
        "duration_s": 0.5,
        "requests_per_s": 4,
        "output_tokens_per_s": 16,
        "ttft_p50_ms": 200,
        "ttft_p90_ms": 280,
        "tpot_mean_ms": 17.5,
        "itl_mean_ms": 40,
        "e2e_mean_ms": 260,
        "slo_share": 1 / 3,
        "goodput_per_s": 2,
        "meets_slo": False,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_an_unknown_tpot_meets_no_bound_unless_there_was_one_token():
    goal = Goal(Slo(tpot_ms=1000), 1)
    assert goal.met_by(answered(0, 5))
    assert not goal.met_by(answered(0, 5, output_tokens=50))
    assert not goal.met_by(answered(0, 5, 6, output_tokens=None))
    row = Measurement(Concurrency(1), [answered(0, 5, 6, output_tokens=None)], goal).row()
    assert (row["slo_share"], row["goodput_per_s"], row["meets_slo"]) == (None, None, None)


def test_reasoning_in_chunks_of_several_tokens_is_not_hidden():
    outcome = answered(0, *range(50, 550, 15), words=100)  # 34 chunks, with no wait before them
    _take_usage(_Usage(prompt_tokens=10, completion_tokens=100, reasoning_tokens=75), outcome)
    assert (outcome.hidden_tokens, outcome.tpot_ms) == (0, pytest.approx(495 / 99))


@pytest.mark.parametrize(("service_ms", "keeps_up"), [(100, True), (120, False)])
def test_a_rate_that_builds_a_queue_is_not_met_however_loose_the_bound(service_ms, keeps_up):
    outcomes = [answered(100 * number, service_ms * (number + 1)) for number in range(20)]
    assert Measurement(Rate(10), outcomes, Goal(Slo(ttft_ms=9000), 0.9)).meets_goal == keeps_up


def test_what_would_mislead_is_warned_of():
    outcome = answered(0, 1, 2, cached_tokens=8, late_ns=90 * MS)
    warnings = " ".join(Measurement(Rate(1), [outcome]).warnings(10, 64))
    for expected in ("output_tokens were 2 to 2", "80% of the prompt", "90.00 ms late"):
        assert expected in warnings


@pytest.mark.parametrize(("cached_tokens", "warned"), [(None, True), (2, True), (0, False)])
def test_a_repeated_prompt_is_doubted_unless_nothing_was_cached(cached_tokens, warned):
    outcomes = [answered(0, 1, 2), answered(0, 1, 2, repeated=True, cached_tokens=cached_tokens)]
    warnings = " ".join(Measurement(Rate(1), outcomes).warnings(None, None))
    assert ("1 of 2 prompts had been sent before" in warnings) == warned


def test_arrivals_are_poisson_at_the_stated_rate():
    gaps_s = np.diff(Rate(50).offsets_s(5000, random.Random(1)))
    assert gaps_s.mean() == pytest.approx(0.02, rel=0.01)
    assert stats.kstest(gaps_s, stats.expon(scale=0.02).cdf).pvalue > 0.05


@pytest.mark.parametrize("limit", [0.3, 1, 7.7, 900])
def test_the_search_ends_within_a_tenth_of_the_limit(limit):
    tried = []

    async def meets(rate):
        tried.append(rate)
        return rate <= limit

    asyncio.run(search_rates(1, meets, may_lower=True))
    assert limit / 1.1 <= max(rate for rate in tried if rate <= limit)
    assert len(tried) == len(set(tried)) <= 15


@pytest.mark.parametrize(
    ("first_ms", "text", "tpot_ms"),
    [
        (820, " word", None),  # The wait had room for the 40 tokens that the text lacks.
        (50, " word", 180 / 49),  # It had not, so the chunks held them.
        (820, " five words in a chunk", 180 / 49),
    ],
)
def test_tpot_is_unknown_where_uncounted_tokens_may_precede_the_first(first_ms, text, tpot_ms):
    outcome = Outcome(sent_ns=0, end_ns=(first_ms + 180) * MS, output_tokens=50)
    for chunk in range(10):
        outcome.add_text(text, (first_ms + 20 * chunk) * MS)
    assert outcome.tpot_ms == pytest.approx(tpot_ms)
    warnings = " ".join(Measurement(Rate(1), [outcome]).warnings(None, None))
    assert ("TPOT is unknown" in warnings) == (tpot_ms is None)


@pytest.mark.parametrize(
    ("chunks", "word", "counts", "too_low"),
    [
        ([16] * 4, " the", False, "24%"),  # 15 / 63
        ([16] + [1] * 48, " the", False, "24%"),
        ([32] * 2, "ab", True, "49%"),  # 31 / 63, where only the running count tells
        ([5] + [1] * 59, " the", False, "6%"),  # 4 / 63
        ([4] * 16, " the", False, None),  # 3 / 63 is under 5%
        ([1] + [21] * 3, " the", False, None),
        ([1] * 8, "你好吗", False, None),
    ],
)
def test_a_first_chunk_that_biases_tpot_is_warned_of(monkeypatch, chunks, word, counts, too_low):
    outcome, made = Outcome(sent_ns=0), 0
    for tokens in chunks:
        made += tokens
        chunk = {"choices": [{"text": word * tokens}]}
        if counts or made == sum(chunks):
            chunk["usage"] = {"completion_tokens": made}
        with monkeypatch.context() as patch:  # A token takes 20 ms.
            patch.setattr("time.perf_counter_ns", lambda made=made: 20 * MS * made)
            _take_chunk(json.dumps(chunk).encode(), outcome)
    assert outcome.tpot_ms == pytest.approx(20 * (made - chunks[0]) / (made - 1))
    warnings = " ".join(Measurement(Rate(1), [outcome]).warnings(None, None))
    if too_low:
        assert f"about {too_low} too low" in warnings and "took 20.00 ms each" in warnings
    else:
        assert not warnings
