"""The scheduler and the searches, over a stand-in model that checks the KV cache as it reads it."""

import zlib
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from inferprof.engine import EngineSettings, SamplingSettings, join_updates
from inferprof.engine.blocks import BlockPool
from inferprof.engine.loop import Loop
from inferprof.engine.request import Admission
from inferprof.engine.scheduler import Scheduler, Sequence

VOCABULARY = 12


class TokenCache:
    """Caches tokens in place of keys, and makes logits of all the tokens that a row can see."""

    def __init__(self, blocks):
        self.cache = np.full((blocks, 16), -1)

    marking = nullcontext

    def copy_blocks(self, copies):
        for source, destination in copies:
            self.cache[destination] = self.cache[source]

    def forward(self, batch):
        assert len(set(batch.slots)) == len(batch.slots)
        self.cache.flat[batch.slots] = batch.tokens
        logits = []
        for row in batch.sampled_rows:
            table = batch.block_tables[np.searchsorted(batch.first_rows, row, side="right") - 1]
            seen = self.cache[table].ravel()[: batch.positions[row] + 1]
            logits.append(np.random.default_rng(zlib.crc32(seen)).normal(size=VOCABULARY))
            logits[-1][seen[-1]] += 2  # It tends to repeat itself, so that drafts often hold.
        return np.array(logits, np.float32)

    def pick(self, logits, draws):
        return logits


def serve(limits, timeline):
    """Each item is a prompt, its settings, its step of arrival, and steps until it is cancelled."""
    pool = BlockPool(limits.kv_blocks)
    loop = Loop(TokenCache(pool.total), pool, limits)
    admission = Admission(VOCABULARY, 64, frozenset({0}), None)
    requests = [admission.accept(str(n), *item[:2]) for n, item in enumerate(timeline)]
    updates = {request.id: [] for request in requests}
    for now in range(20_000):
        for request, (_, _, arrival, patience) in zip(requests, timeline, strict=True):
            if now == arrival:
                loop.add(request)
            if patience is not None and now == arrival + patience:
                loop.abort(request, "cancelled")
        loop.compute()
        step = loop.take_step()
        assert len(step.schedule.chunks) <= limits.max_batch_size
        assert sum(chunk.count for chunk in step.schedule.chunks) <= limits.max_step_tokens
        for _, update in step.updates:
            updates[update.request_id].append(update)
        if now > 40 and not step.marks_ns:
            break
    assert pool.free == pool.total
    return list(updates.values())


prompts = st.builds(
    lambda shared, own: [1] * shared + own,
    st.sampled_from([0, 15, 16, 32]),
    st.lists(st.integers(1, VOCABULARY - 1), min_size=1, max_size=20),
)
samplings = st.builds(
    lambda max_tokens, seed, kind: SamplingSettings(max_tokens=max_tokens, seed=seed, **kind),
    st.integers(1, 24),
    st.integers(0, 3),
    st.sampled_from(
        [
            {"ignore_eos": True},
            {"temperature": 1.0},
            {"n": 3},
            {"n": 2, "best_of": 4, "ignore_eos": True},
            {"n": 3, "use_beam_search": True},
            {"best_of": 5, "use_beam_search": True, "ignore_eos": True},
        ]
    ),
)
timelines = st.lists(
    st.tuples(prompts, samplings, st.integers(0, 20), st.none() | st.integers(0, 20)),
    min_size=1,
    max_size=7,
)
tight_limits = st.builds(
    EngineSettings,
    kv_blocks=st.integers(4, 9),
    max_batch_size=st.integers(1, 8),
    max_step_tokens=st.sampled_from([1, 5, 16, 100]),
    prefix_caching=st.booleans(),
    draft_tokens=st.sampled_from([0, 2, 20]),
)


@settings(max_examples=150)
@given(tight_limits, timelines)
def test_every_request_ends_once_as_it_would_alone_and_no_block_leaks(limits, timeline):
    roomy = EngineSettings(kv_blocks=100, prefix_caching=False)
    for (prompt, sampling, *_), updates in zip(timeline, serve(limits, timeline), strict=True):
        assert [update.finished for update in updates] == [False] * (len(updates) - 1) + [True]
        outputs = join_updates(updates)
        endings = [one.index for each in updates for one in each.outputs if one.finish_reason]
        assert sorted(endings) == list(range(len(outputs)))
        if all(output.finish_reason != "cancelled" for output in outputs):
            [alone] = serve(roomy, [(prompt, sampling, 0, None)])
            assert outputs == join_updates(alone)
            assert len(outputs) == sampling.n


def scheduler_with(*prompts, **limits):
    limits = replace(EngineSettings(kv_blocks=20), **limits)
    pool = BlockPool(limits.kv_blocks)
    scheduler = Scheduler(pool, limits)
    sequences = [Sequence(str(number), list(prompt)) for number, prompt in enumerate(prompts)]
    for sequence in sequences:
        scheduler.add(sequence)
    return scheduler, pool, sequences


def advance(scheduler):
    """Run a step, and give each chunk's request, start and count."""
    chunks = scheduler.schedule().chunks
    for chunk in chunks:
        if chunk.samples:
            chunk.sequence.tokens.append(7)
    return [(chunk.sequence.request_id, chunk.start, chunk.count) for chunk in chunks]


def test_a_long_prompt_goes_in_chunks_beside_decoding():
    scheduler, _, _ = scheduler_with([1] * 4, [2] * 20, max_step_tokens=10)
    assert advance(scheduler) == [("0", 0, 4), ("1", 0, 6)]
    assert advance(scheduler) == [("0", 4, 1), ("1", 6, 9)]
    assert advance(scheduler) == [("0", 5, 1), ("1", 15, 5)]


def test_whole_blocks_of_an_equal_prefix_are_shared_but_never_the_last_token():
    scheduler, pool, _ = scheduler_with([1] * 40, [1] * 35 + [2], [1] * 32, [2] * 16 + [1] * 24)
    assert advance(scheduler) == [("0", 0, 40), ("1", 32, 4), ("2", 16, 16), ("3", 0, 40)]
    assert pool.total - pool.free == 3 + 1 + 1 + 3


def test_the_newest_is_preempted_and_resumes_from_what_is_still_cached():
    scheduler, _, [old, _] = scheduler_with([1] * 16, [2] * 30, kv_blocks=3)
    assert advance(scheduler) == [("0", 0, 16), ("1", 0, 30)]
    assert advance(scheduler) == [("0", 16, 1)]
    scheduler.remove(old)
    assert advance(scheduler) == [("1", 16, 15)]


def test_forks_share_the_prompt_and_copy_only_the_block_that_they_write():
    scheduler, pool, [parent] = scheduler_with([1] * 40, prefix_caching=False)
    advance(scheduler)
    twins = [scheduler.fork(parent), scheduler.fork(parent)]
    assert len(scheduler.schedule().copies) == 2
    assert pool.total - pool.free == 2 + 3
    assert twins[0].blocks[:2] == twins[1].blocks[:2] == parent.blocks[:2]


def test_a_draft_leaves_the_other_decoders_their_tokens_and_blocks():
    scheduler, pool, [first, _] = scheduler_with(
        [1] * 14, [2] * 16, kv_blocks=3, max_step_tokens=30
    )
    advance(scheduler)
    first.draft = [5] * 9
    # The only free block is the second's, so the draft ends with the first's block.
    assert advance(scheduler) == [("0", 14, 2), ("1", 16, 1)]
    scheduler, pool, [first, _] = scheduler_with([1] * 14, [2] * 4, max_step_tokens=18)
    advance(scheduler)
    first.draft = [5] * 30
    assert advance(scheduler) == [("0", 14, 17), ("1", 4, 1)]
    assert pool.total - pool.free == 2 + 1
    scheduler.keep_draft(first)
    assert pool.total - pool.free == 1 + 1
