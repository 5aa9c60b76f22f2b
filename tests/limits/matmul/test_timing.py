"""The timing model against calculations by hand."""

import pytest
from msgspec.structs import replace

from inferprof.limits.chips import load_chip
from inferprof.limits.chips.chip import Tuning
from inferprof.limits.matmul import Matmul, explain, predict

ROUND = Tuning(
    launch_us=2,
    compute_efficiency=1,
    memory_efficiency=1,
    serial_share=0.1,
    cache_tb_per_s=5,
    core_gb_per_s=165,
    command_ns=50,
    sync_us=3,
)


def tuned(name="ascend-950pr", **changes):
    return replace(load_chip(name), tuning={"default": replace(ROUND, **changes)})


def batched(batch, m, n, k):
    return Matmul(m, n, k, "fp16", (batch,), (batch,))


def test_asw():
    # 32 tiles of 256 x 256, one a core, in 16 fills of L1
    timing = predict(Matmul(1024, 2048, 4096, "fp16"), tuned()).timing
    compute_us = 16 * 16 * 256 / 1650
    first_reads, all_reads = 3072 * 4096 * 2, 32 * 512 * 4096 * 2
    load_us = first_reads / 1.6e6 + (all_reads - first_reads) / 5e6
    write_us = 1024 * 2048 * 2 / 5e6
    assert (timing.compute_us, timing.load_us) == pytest.approx((compute_us, load_us))
    assert (timing.write_us, timing.command_us) == pytest.approx((write_us, 2 * 16 * 0.05))
    assert timing.total_us == pytest.approx(2 + compute_us + 0.1 * (load_us + write_us))


@pytest.mark.parametrize(
    ("problem", "share"),
    [
        (Matmul(64, 64, 1024, "fp16", trans_b=True), 0),
        (Matmul(64, 64, 1056, "fp16", trans_b=True), 1 / 2),  # every other row starts on 128 B
        (Matmul(64, 64, 1025, "fp16", trans_b=True), 63 / 64),
        (Matmul(64, 64, 1025, "fp16"), 63 / 128),  # only A's rows are K long
        (Matmul(1, 1000, 1025, "fp16", b_nz=True), 0),
    ],
)
def test_rows_that_start_off_a_line_load_slower(problem, share):
    free, costly = (predict(problem, tuned(misaligned_cost=cost)).timing for cost in (0, 0.5))
    assert costly.load_us == pytest.approx(free.load_us * (1 + 0.5 * share))


@pytest.mark.parametrize(
    ("problem", "share"),
    [
        (Matmul(64, 64, 16384, "bf16", trans_b=True), 1),
        (Matmul(64, 64, 24576, "bf16", trans_b=True), 0),  # longer, but no multiple of 32 KiB
        (Matmul(64, 192, 16384, "bf16"), 1 / 4),  # only A's rows are K long
        (Matmul(1, 16384, 64, "bf16", b_nz=True), 0),
    ],
)
def test_rows_whose_addresses_conflict_load_slower(problem, share):
    free, costly = (predict(problem, tuned(conflict_cost=cost)).timing for cost in (0, 0.5))
    assert costly.load_us == pytest.approx(free.load_us * (1 + 0.5 * share))


def test_a_kernel_pays_for_the_cores_that_it_starts():
    chip = tuned(core_start_us=8)
    assert predict(Matmul(16, 16, 64, "fp16"), chip).timing.launch_us == 2 + 8 / 32
    assert predict(Matmul(1024, 2048, 4096, "fp16"), chip).timing.launch_us == 2 + 8


def test_stream_k_pays_for_its_partial_sums():
    timing = predict(batched(4, 64, 64, 4096), tuned()).timing
    outputs = 4 * 64 * 64
    assert timing.compute_us == pytest.approx(4 * 4 * (512 / 16) / 1650)
    assert timing.reduce_us == pytest.approx((8 * 4 * outputs + 2 * outputs) / 5e6 + 3)


def test_tiny_batches_wait_for_moves_into_l0():
    # A core's 64 batches reach L0 in one move an operand: 32 KiB at 256 B a cycle, after 30.
    timing = predict(batched(2048, 16, 8, 16), tuned()).timing
    assert timing.compute_us == pytest.approx(2 * (128 + 30) / 1650)


def test_a_gpus_last_wave_costs_a_whole_one():
    chip = tuned("h100", smallest_tile=128)
    full, over = (predict(batched(batch, 128, 128, 256), chip) for batch in (132, 133))
    assert (full.plan.rounds, over.plan.rounds) == (1, 2)
    assert full.timing.compute_us == pytest.approx(132 * 2 * 128 * 128 * 256 / 989e6)
    assert over.timing.compute_us == pytest.approx(2 * full.timing.compute_us)


def test_a_gpu_splits_a_long_k():
    assert predict(Matmul(16, 64, 65536, "bf16"), tuned("h100")).plan.split_k > 1


def test_data_in_the_cache_does_not_take_a_prediction_under_the_limit():
    prediction = predict(Matmul(1, 4096, 4096, "fp16"), tuned(resident_share=1))
    assert prediction.timing.total_us < prediction.predicted_us == prediction.limit_us


def test_narrow_weights_halve_a_decode_matmuls_limit():
    wide, narrow = (
        predict(Matmul(1, 8192, 8192, "bf16", weight_dtype=dtype), tuned("h100"))
        for dtype in ("bf16", "int8")
    )
    assert narrow.limit_us == pytest.approx((8192**2 + 4 * 8192) / 3.35e6)
    assert narrow.predicted_us < 0.6 * wide.predicted_us


def test_the_boundary_rule():
    # Four batches of 16 cube cycles and 256 bytes of output each, against a 50 ns command
    verdict = predict(batched(256, 2, 64, 64), tuned()).arbitration
    assert verdict.boundary_batches == pytest.approx(4 * (16 + 2) / 1.65 / 50)
    assert (verdict.batch_per_core, verdict.boundary_winner) == (8, "merge_batch")


def test_a_k_that_l1_cuts_loses_by_the_rule():
    verdict = predict(batched(128, 2, 16, 512), tuned()).arbitration
    assert (verdict.whole_k_in_l1, verdict.boundary_winner) == (False, "iter_batch")


def test_the_model_overrules_the_boundary_and_says_so():
    explanation = explain(batched(4096, 16, 16, 64), tuned())
    verdict = explanation.prediction.arbitration
    assert verdict.iter_batch_us < verdict.merge_batch_us
    assert (verdict.boundary_winner, explanation.prediction.branch) == ("merge_batch", "iter_batch")
    assert any("disagree" in sentence for sentence in explanation.reasoning)


def test_a_verdict_that_turns_on_the_command_cost_is_reported():
    problem = batched(256, 2, 8, 256)
    explanation = explain(problem, tuned())
    flips_at_ns = explanation.prediction.arbitration.flips_at_command_ns
    assert predict(problem, tuned(command_ns=flips_at_ns)).branch != explanation.prediction.branch
    assert any(f"flips at {flips_at_ns} ns" in sentence for sentence in explanation.reasoning)


def test_with_neither_batch_branch_legal_both_refusals_are_given():
    reasoning = " ".join(explain(batched(64, 1024, 512, 1024), tuned()).reasoning)
    assert "MergeBatch is not legal. It needs: M is at most N" in reasoning
    assert "IterBatch is not legal. It needs: a batch's operands fit half of L1" in reasoning
