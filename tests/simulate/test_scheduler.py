"""The simulated scheduler, by hand and beside the engine's."""

from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferprof.engine import EngineSettings
from inferprof.engine import scheduler as engine
from inferprof.engine.blocks import BlockPool
from inferprof.simulate.scheduler import Flight, Policy, Scheduler


def timer(prefill, decodes, kv_tokens):
    """100 us a step, and 1 us for each prompt token."""
    return 100 + prefill.tokens


def served(policy, *flights):
    scheduler = Scheduler(policy, timer)
    scheduler.serve(flights)
    return scheduler


def steps_of(scheduler):
    return [(run.prefill.tokens, run.decodes) for run in scheduler.runs for _ in range(run.steps)]


def engine_steps(lengths, batch_size, step_tokens, drafted=0, accepted=0):
    limits = EngineSettings(
        max_batch_size=batch_size, max_step_tokens=step_tokens, prefix_caching=False
    )
    scheduler, asked = engine.Scheduler(BlockPool(100), limits), {}
    for number, (prompt, answer) in enumerate(lengths):
        asked[sequence := engine.Sequence(str(number), [0] * prompt)] = prompt, answer
        scheduler.add(sequence)
    while chunks := scheduler.schedule().chunks:
        reading = [chunk for chunk in chunks if chunk.start < asked[chunk.sequence][0]]
        yield sum(chunk.count for chunk in reading), len(chunks) - len(reading)
        for chunk in (chunk for chunk in chunks if chunk.samples):
            sequence = chunk.sequence
            sequence.tokens += [0, *chunk.draft[:accepted]]
            scheduler.keep_draft(sequence)
            sequence.draft = [0] * drafted
            if len(sequence.tokens) >= sum(asked[sequence]):
                scheduler.remove(sequence)


@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 12)), min_size=1, max_size=8),
    st.integers(1, 5),
    st.integers(1, 50),
)
def test_it_forms_the_same_steps_as_the_engine(lengths, batch_size, step_tokens):
    scheduler = served(Policy(batch_size, step_tokens), *(Flight(0, *each) for each in lengths))
    assert steps_of(scheduler) == list(engine_steps(lengths, batch_size, step_tokens))


@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 12)), min_size=1, max_size=8),
    st.integers(1, 4),
    st.integers(16, 50),
    st.integers(0, 3),
)
def test_it_speculates_in_the_same_steps_as_the_engine(lengths, batch_size, step_tokens, accepted):
    """While the budget has room for every request's whole draft."""
    policy = Policy(batch_size, step_tokens, draft_tokens=3, tokens_per_decode=1 + accepted)
    scheduler = served(policy, *(Flight(0, *each) for each in lengths))
    assert steps_of(scheduler) == list(engine_steps(lengths, batch_size, step_tokens, 3, accepted))


@pytest.mark.parametrize(
    ("prefill_first", "steps", "end_us"),
    [
        (False, [(50, 0), (0, 1), (30, 1), (0, 2)], 150 + 100 + 130 + 100),
        (True, [(50, 0), (0, 1), (30, 0), (0, 2), (0, 1)], 150 + 100 + 130 + 100 + 100),
    ],
)
def test_a_late_prompt_shares_a_step_or_stalls_decoding(prefill_first, steps, end_us):
    early, late = Flight(0, 50, 4), Flight(200, 30, 2, ready_us=200)
    scheduler = served(Policy(8, 64, prefill_first=prefill_first), early, late)
    assert steps_of(scheduler) == steps
    assert (early.first_token_us, late.first_token_us, early.end_us) == (150, 380, end_us)


def test_the_newest_request_is_preempted_and_computed_again():
    first, second = Flight(0, 10, 10), Flight(0, 10, 10)
    scheduler = served(Policy(8, 64, kv_tokens=30), first, second)
    # With five tokens each the cache is full. The second then reads its 15 tokens again.
    assert steps_of(scheduler) == [(20, 0), *[(0, 2)] * 4, *[(0, 1)] * 5, (15, 0), *[(0, 1)] * 4]
    assert (scheduler.preemptions, scheduler.peak_kv_tokens, second.first_token_us) == (1, 30, 120)


def test_a_framework_that_reserves_answers_queues_instead():
    policy = Policy(8, 64, kv_tokens=30, reserves_output=True)
    scheduler = served(policy, Flight(0, 10, 10), Flight(0, 10, 10))
    assert steps_of(scheduler) == [(10, 0), *[(0, 1)] * 9] * 2
    assert scheduler.short_of_kv
    assert not scheduler.preemptions


def test_cached_prefixes_and_draft_tokens_save_steps():
    policy = Policy(8, 64, draft_tokens=3, tokens_per_decode=2.5)
    scheduler = served(policy, Flight(0, 100, 11, cached_tokens=80))
    assert steps_of(scheduler) == [(20, 0), *[(0, 1)] * 4]
    # Tokens 81 to 100 each see all that is before them.
    assert scheduler.runs[0].prefill == (1, 20, 100, sum(range(81, 101)))


def test_a_prompt_waits_if_it_would_take_the_room_of_the_others_drafts():
    # Two requests hold 22 tokens and grow by 5 a step. The third's 20 would leave them only 3.
    policy = Policy(8, 16, kv_tokens=45, prefill_first=True, draft_tokens=3, tokens_per_decode=2.5)
    scheduler = Scheduler(policy, timer)
    flights = [Flight(0, 10, 6), Flight(0, 10, 6), Flight(220, 20, 1, ready_us=220)]
    assert len(list(islice(scheduler.serving(flights, lambda _: None), 100))) < 100
    assert (len(scheduler.finished), scheduler.preemptions) == (3, 0)
