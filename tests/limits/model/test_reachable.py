import numpy as np
import pytest
from msgspec.structs import replace

from inferprof.limits.chips import load_chip
from inferprof.limits.matmul import Matmul, predict
from inferprof.limits.model.architecture import Attention, Batch, Linear, Requests, Scan
from inferprof.limits.model.precision import Precision
from inferprof.limits.model.reachable import reachable_us

BF16, FP8 = Precision("bf16", "bf16", "bf16"), Precision("fp8", "fp8", "bf16", block_scaled=True)
ATTENTION = Attention(None, 2048, 16384, 16384, BF16, heads=32, kv_heads=8)
OPERATORS = (
    ATTENTION,
    Attention(None, 128, 16384, 16384, FP8, 64, compression=4, selected=512),
    Linear("o_proj", 4096, 4096, FP8),
    Linear("experts_down_proj", 2048, 7168, FP8, 256, 8, ep=64, dp=64),
    Scan("gated_delta", 2e6, 3_000_000, 12288, BF16),
)
PROMPT, ANSWERS = Requests.alike(1, 4096, 4096), Requests.alike(8, 8, 8 * 2048)


@pytest.mark.parametrize("name", ["h100", "b200", "mi300x", "ascend-910b3"])
def test_nothing_is_under_its_limit(name):
    chip = load_chip(name)
    for batch in (Batch(PROMPT), Batch(decode=Requests.alike(1, 1, 1)), Batch(PROMPT, ANSWERS)):
        for operator in OPERATORS:
            limit_us = operator.work(batch, chip).limit(chip).limit_us
            assert 0 < limit_us <= reachable_us(operator, batch, chip) < 100 + 10 * limit_us


@pytest.mark.parametrize("name", ["h100", "ascend-910b3"])
def test_many_steps_as_arrays_cost_what_each_does_alone(name):
    chip = load_chip(name)
    sizes = [(1, 1, 1), (1, 100, 5000), (3, 700, 700), (2, 4096, 9001), (64, 64, 10**6)]
    own = [Requests.alike(*each) for each in sizes]
    together = Requests(*np.array(own, float).T)
    windows = [Attention(512, 2048, 16384, 16384, BF16, 32, 8, chunked=c) for c in (False, True)]
    for operator in (*OPERATORS, *windows):
        for phases in (["prefill"], ["decode"], ["prefill", "decode"]):
            alone = [reachable_us(operator, Batch(**dict.fromkeys(phases, r)), chip) for r in own]
            found = reachable_us(operator, Batch(**dict.fromkeys(phases, together)), chip)
            assert found == pytest.approx(alone, rel=1e-12)


def test_a_mixed_step_launches_attention_once():
    batches = (Batch(PROMPT), Batch(decode=ANSWERS), Batch(PROMPT, ANSWERS))
    prefill, decode, mixed = (reachable_us(ATTENTION, each, load_chip("h100")) for each in batches)
    assert max(prefill, decode) < mixed < prefill + decode


def test_a_calibration_overrules_the_built_in_constants():
    h100 = load_chip("h100")
    chip = replace(h100, tuning={"bf16": replace(h100.tuning["default"], launch_us=500)})
    planned = predict(Matmul(m=8, n=4096, k=4096, dtype="bf16", trans_b=True), chip).predicted_us
    found = reachable_us(Linear("o_proj", 4096, 4096, BF16), Batch(decode=ANSWERS), chip)
    assert found == pytest.approx(planned)
