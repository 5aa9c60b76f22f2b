"""What holds for every plan, under every policy."""

from math import prod

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from inferprof.errors import InputError
from inferprof.limits.chips import load_chip
from inferprof.limits.dtypes import element_bytes
from inferprof.limits.matmul import Matmul, explain, predict, predict_all
from inferprof.limits.matmul.policies import shortlist
from inferprof.limits.matmul.timing import stack, time_pipeline

POLICIES = ("tree", "cann", "best")
ASCENDS = ("ascend-950pr", "ascend-950pr", "ascend-950dt-9591", "ascend-910b3", "ascend-310p3")

sizes = st.one_of(
    st.integers(1, 40),
    st.integers(1, 700),
    st.integers(1, 20_000),
    st.sampled_from([64, 128, 256, 1024, 2304, 8192, 150_000]),
)
axes = st.lists(st.sampled_from([1, 2, 3, 8, 32, 33, 128, 1000]), min_size=1, max_size=3)


@st.composite
def cases(draw, chips=ASCENDS):
    chip = load_chip(draw(st.sampled_from(chips)))
    batch = tuple(draw(axes))
    partly = tuple(size if draw(st.booleans()) else 1 for size in batch)
    pairs = [(batch, batch)] * 3 + [((1,), (1,)), ((1,), batch), (batch, (1,)), (batch, partly)]
    flags = ("trans_a", "trans_b", "b_nz", "bias", "force_fp32_acc")
    try:
        problem = Matmul(
            draw(sizes),
            draw(sizes),
            draw(st.one_of(sizes, sizes, st.integers(0, 1))),
            draw(st.sampled_from(chip.dtypes)),
            *draw(st.sampled_from(pairs)),
            **{flag: draw(st.integers(0, 3)) == 3 for flag in flags},
        )
    except InputError:
        assume(False)
    return problem, chip


def padded(size):
    return -(-size // 16) * 16


def sides(problem, plan):
    """Batch, M and N as the kernel sees them."""
    folded = {side: problem.batch if plan.folded_into == side else 1 for side in "mn"}
    return (
        1 if plan.folded_into else problem.batch,
        problem.m * folded["m"],
        problem.n * folded["n"],
    )


def l1_elements(problem, plan):
    _, m, n = sides(problem, plan)
    if plan.variant == "asw_a_full_load":
        return padded(m) * padded(problem.k) + plan.l1_buffers * plan.n_l1 * plan.k_l1
    if plan.variant == "asw_b_full_load":
        return padded(n) * padded(problem.k) + plan.l1_buffers * plan.m_l1 * plan.k_l1
    copies_a = copies_w = plan.batch_l1 if plan.variant.startswith("iter_batch") else 1
    if plan.variant == "iter_batch_broadcast":  # the innermost batch axis may share an operand
        a, w = [pair for pair in problem.axis_pairs if pair != (1, 1)][-1]
        copies_a, copies_w = min(a, copies_a), min(w, copies_w)
    return plan.l1_buffers * plan.k_l1 * (copies_a * plan.m_l1 + copies_w * plan.n_l1)


def assert_fits(problem, chip, plan):
    size, buffers = element_bytes(problem.dtype), chip.ascend
    if plan.variant == "k_one_mul":
        piece = plan.base_m + plan.base_n + plan.base_m * plan.base_n
        assert plan.batch_l1 * piece * size <= buffers.ub_kib * 1024
    if plan.k_l1 is None:
        return
    together = plan.batch_l0 if plan.variant.startswith("iter_batch") else 1
    assert 2 * together * plan.base_m * plan.base_k * size <= buffers.l0a_kib * 1024
    assert 2 * together * plan.base_n * plan.base_k * size <= buffers.l0b_kib * 1024
    assert plan.l0c_buffers * together * plan.base_m * plan.base_n * 4 <= buffers.l0c_kib * 1024
    assert l1_elements(problem, plan) * size <= buffers.l1_kib * 1024
    assert plan.k_l1 >= plan.base_k > 0


def assert_covers(problem, chip, plan):
    batch, m, n = sides(problem, plan)
    most_cores = chip.ascend.vector_cores if chip.ascend and not plan.k_l1 else chip.cores
    assert 1 <= plan.used_cores <= most_cores
    if plan.base_m is None:
        return
    merged = plan.batch_l0 if plan.variant == "merge_batch" else 1
    assert plan.split_m * plan.base_m >= merged * m
    assert plan.split_n * plan.base_n >= merged * n
    assert plan.split_k * (plan.single_core_k or 1) >= problem.k
    pieces = 1 if plan.variant.startswith("iter_batch") else plan.split_m * plan.split_n
    assert plan.used_cores * plan.rounds * (plan.batch_l1 or 1) >= batch * pieces
    last_round = batch * pieces - (plan.rounds - 1) * plan.used_cores
    cuts = plan.split_k * (plan.m_tail_split or 1) * (plan.n_tail_split or 1)
    assert cuts == 1 or last_round * cuts <= plan.used_cores


def least_us(problem, chip):
    size = element_bytes(problem.dtype)
    operands = prod(problem.batch_a) * problem.m + prod(problem.batch_b) * problem.n
    outputs = problem.batch * problem.m * problem.n
    memory_s = (operands * problem.k * size + outputs * max(size, 2)) / chip.memory_bytes_per_s
    return 1e6 * max(memory_s, 2 * outputs * problem.k / chip.peak_flops(problem.dtype))


@settings(max_examples=400)
@given(cases())
def test_ascend_plans_fit_cover_and_respect_the_limit(case):
    problem, chip = case
    tree, cann, best = predictions = [predict(problem, chip, policy) for policy in POLICIES]
    for prediction in predictions:
        assert_fits(problem, chip, prediction.plan)
        assert_covers(problem, chip, prediction.plan)
        assert prediction.limit_us == pytest.approx(least_us(problem, chip))
        assert prediction.predicted_us >= prediction.limit_us
    assert best.predicted_us <= min(tree.predicted_us, cann.predicted_us)


@given(cases(chips=("h100", "a100-pcie", "mi300x")))
def test_gpu_plans_cover_and_respect_the_limit(case):
    problem, chip = case
    prediction = predict(problem, chip)
    assert_covers(problem, chip, prediction.plan)
    assert prediction.limit_us == pytest.approx(least_us(problem, chip))
    assert prediction.predicted_us >= prediction.limit_us
    assert prediction.branch is None


@given(cases(), st.sampled_from(POLICIES))
def test_the_chosen_plan_is_a_legal_candidate_with_that_time(case, policy):
    explanation = explain(*case, policy)
    plan, timing = explanation.prediction.plan, explanation.prediction.timing
    (chosen,) = [each for each in explanation.candidates if each.variant == plan.variant]
    assert chosen.legal
    assert chosen.total_us == pytest.approx(timing.total_us)


@pytest.mark.parametrize("name", ["ascend-950pr", "ascend-910b2"])
@settings(max_examples=10)
@given(data=st.data())
def test_planning_many_at_once_changes_nothing(name, data):
    drawn = 4 * data.draw(st.lists(cases(chips=(name,)), min_size=2, max_size=12))
    problems, chip = [problem for problem, _ in drawn], drawn[0][1]
    assert predict_all(problems, chip) == [predict(problem, chip) for problem in problems]


@given(cases(), st.sampled_from(POLICIES))
def test_a_policy_finds_the_plan_that_timing_every_one_would(case, policy):
    problem, chip = case
    every = shortlist(problem, chip, policy)
    work = stack([option.work for option in every])
    totals_us = time_pipeline(work, chip, chip.tuning_for(problem.dtype)).total_us
    assert predict(problem, chip, policy).timing.total_us == pytest.approx(totals_us.min())
