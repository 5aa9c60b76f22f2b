"""Eager steps, whose kernels run while the host launches the next. Times are microseconds."""

import pytest
from support.kineto import Kineto
from support.layers import DENSE, numbered
from support.limits import CHIP, step_name, toy_model

import inferprof

KERNELS = [kernel for _, kernel in numbered([DENSE] * 2)]
ATTENTION_US, SAMPLING_US = 2 * 20, 8
DECODE = step_name(contexts=[4000] * 4)


def profile_of(path, *, apart=200, slower=None, waits_for=(), by=None, runs=None, **target):
    """A host and a device that follow their own rules, so that a rerun is the right answer.

    The host launches every `apart`, and goes on 30 after a kernel that it waits for. `runs` has
    each step's batch and its own `apart`.
    """
    trace, host, device = Kineto(), 1000, 0
    for batch, apart_us in runs or [(4, apart)] * 4:
        began = host
        for name, module, length in KERNELS:
            length *= (slower or {}).get(module, 1)
            start = max(host + 5, device)
            trace.kernel(name, start, length, at=host)
            device = start + length
            if module in (*waits_for, "sampling"):
                trace.event("cuda_runtime", by or "cudaStreamSynchronize", host + 2, device - host)
                host = device + 30
            else:
                host += apart_us
        trace.range(step_name(contexts=[4000] * batch), began - 1, host - began - 10)
    return inferprof.open(trace.save(path), **target)


def step_us(profile, changes=None):
    return next(iter(inferprof.whatif(profile, changes)))["predicted_us"]


def test_quicker_kernels_leave_longer_gaps_unless_the_host_waits_for_them(tmp_path):
    profile = profile_of(tmp_path / "trace.json")
    rows = inferprof.whatif(profile, {"speedup.attention": 2})
    changes = {row["module"]: row["predicted_us"] - row["measured_us"] for row in rows}
    assert changes[None] == pytest.approx(0)
    assert changes["idle"] == pytest.approx(ATTENTION_US / 2) == -changes["attention"]
    assert "In decode steps, 98% of the kernels' time" in rows.assumptions[0]
    saved_us = step_us(profile) - step_us(profile, {"speedup.sampling": 2})
    assert saved_us == pytest.approx(SAMPLING_US / 2)


@pytest.mark.parametrize("times", [0.5, 1.5, 40])
@pytest.mark.parametrize("waits_for", [(), ("attention",)])
def test_a_prediction_is_a_rerun_with_those_kernels(tmp_path, times, waits_for):
    slower = {module: times for _, module, _ in KERNELS}
    profile = profile_of(tmp_path / "trace.json", waits_for=waits_for)
    rerun = profile_of(tmp_path / "rerun.json", slower=slower, waits_for=waits_for)
    predicted_us = step_us(profile, {f"speedup.{module}": 1 / times for module in slower})
    assert predicted_us == pytest.approx(step_us(rerun), rel=0.01)


def test_a_host_that_is_ahead_hides_nothing(tmp_path):
    profile = profile_of(tmp_path / "trace.json", apart=2)
    rows = inferprof.whatif(profile, {"speedup.attention": 2})
    assert step_us(profile) - next(iter(rows))["predicted_us"] == pytest.approx(ATTENTION_US / 2)
    assert not rows.assumptions


@pytest.mark.parametrize("apart", [4, 8])
def test_much_quicker_kernels_catch_up_with_a_host_that_was_ahead(tmp_path, apart):
    quicker = {module: 1 / 50 for _, module, _ in KERNELS}
    long = {module: 5 for _, module, _ in KERNELS}
    profile = profile_of(tmp_path / "trace.json", apart=5 * apart, slower=long)
    rerun = profile_of(tmp_path / "rerun.json", apart=5 * apart, slower=quicker)
    changes = {f"speedup.{module}": 250 for module in quicker}
    assert step_us(profile, changes) == pytest.approx(step_us(rerun), rel=0.1)
    twice_us = step_us(profile, changes | {"speedup.idle": 2})
    assert twice_us == pytest.approx(step_us(profile, changes) / 2, rel=0.05)


def even_profile(path, steps, *, apart, waits=None):
    """Each step is its name, its number of kernels and their length. The queue holds 1,024.

    The host `waits` for the step "before" after its first launch, or for its "own" after the last.
    """
    trace, host, device, starts = Kineto(), 1000, 0, []
    for name, kernels, length in steps:
        began, before = host, device
        for at in range(kernels):
            host = max([host, *starts[-1024:-1023]])
            starts.append(start := max(host + 5, device))
            trace.kernel("rms_norm_kernel", start, length, at=host)
            host, device = host + apart, start + length
            if (waits, at) in (("before", 0), ("own", kernels - 1)):
                wait = max((before if waits == "before" else device) - host, 0) + 2
                trace.event("cuda_runtime", "cudaEventSynchronize", host, wait)
                host += wait + 2
        trace.range(name, began - 1, host - began - 1)
    return inferprof.open(trace.save(path))


def test_a_quicker_host_launches_sooner(tmp_path):
    profile = even_profile(tmp_path / "a.json", [(DECODE, 20, 50)] * 4, apart=48, waits="own")
    assert step_us(profile, {"speedup.norm": 4}) == pytest.approx(19 * 48)
    assert step_us(profile, {"speedup.norm": 4, "speedup.idle": 2}) == pytest.approx(19 * 48 / 2)
    assert not inferprof.whatif(profile, {"speedup.idle": 2}).assumptions


def test_a_full_queue_is_no_launch_time_beside_steps_of_longer_kernels(tmp_path):
    prefill = ("execute_context_1(8192)_generation_0(0)", 600, 400)
    profile = even_profile(tmp_path / "a.json", [*[(DECODE, 600, 20)] * 8, prefill], apart=5)
    rows = inferprof.whatif(profile, {"speedup.norm": 2})
    [decode] = (row for row in rows if (row["phase"], row["module"]) == ("decode", None))
    assert decode["predicted_us"] == pytest.approx(600 * 20 / 2, rel=0.01)


@pytest.mark.parametrize("steps", [8, 40])
def test_a_wait_for_the_step_before_is_no_launch_time_if_only_some_are_measured(tmp_path, steps):
    profile = even_profile(tmp_path / "a.json", [(DECODE, 20, 45)] * steps, apart=4, waits="before")
    assert step_us(profile, {"speedup.norm": 2}) == pytest.approx(20 * 45 / 2, rel=0.01)


def test_a_long_silence_of_the_host_is_taken_for_a_wait(tmp_path):
    unseen = {"slower": {"attention": 100}, "waits_for": ("attention",), "by": "cudaEventQuery"}
    trace = profile_of(tmp_path / "trace.json", **unseen)
    saved_us = step_us(trace) - step_us(trace, {"speedup.attention": 2})
    assert saved_us == pytest.approx(100 * ATTENTION_US / 2)


def test_a_quicker_host_and_quicker_kernels_together(tmp_path):
    profile = profile_of(tmp_path / "trace.json")
    measured = {row["module"]: row["measured_us"] for row in inferprof.whatif(profile)}
    idle_us = (measured["idle"] + ATTENTION_US / 2) / 4
    busy_us = measured[None] - measured["idle"] - ATTENTION_US / 2
    both = {"speedup.attention": 2, "speedup.idle": 4}
    assert step_us(profile, both) == pytest.approx(idle_us + busy_us)


def test_a_longer_context_fills_the_gaps_first(tmp_path):
    (chip := tmp_path / "chip.toml").write_text(CHIP)
    profile = profile_of(tmp_path / "trace.json", model=toy_model(tmp_path), chip=chip)
    rows = {row["module"]: row for row in inferprof.whatif(profile, {"context": 16_000})}
    assert rows["attention"]["predicted_us"] > 1.2 * ATTENTION_US
    assert rows[None]["predicted_us"] == pytest.approx(rows[None]["measured_us"])


@pytest.mark.parametrize("module", ["embedding", "o_proj", "lm_head"])
def test_a_slower_kernel_fills_only_the_gaps_that_follow_it(tmp_path, module):
    times = 30
    profile = profile_of(tmp_path / "trace.json")
    rerun = profile_of(tmp_path / "rerun.json", slower={module: times})
    predicted_us = step_us(profile, {f"speedup.{module}": 1 / times})
    assert predicted_us == pytest.approx(step_us(rerun), rel=0.02)


def test_steps_that_the_host_is_ahead_of_are_told_from_the_others(tmp_path):
    (chip := tmp_path / "chip.toml").write_text(CHIP)
    runs = [(64, 200)] * 4 + [(4, 2)] * 4
    profile = profile_of(tmp_path / "a.json", runs=runs, model=toy_model(tmp_path), chip=chip)
    for batch, saved_us in ((4, 2 * 80 / 2), (64, 0)):
        quicker_us = step_us(profile, {"batch": batch, "speedup.gate_up_proj": 2})
        assert step_us(profile, {"batch": batch}) - quicker_us == pytest.approx(saved_us, abs=1e-6)


def test_launches_that_block_hide_nothing(tmp_path):
    trace, now = Kineto(), 1000
    for step in range(4):
        began = now
        for at, (name, _, length) in enumerate(KERNELS):
            call = 1 + step * len(KERNELS) + at
            trace.event("cuda_runtime", "cudaLaunchKernel", now, length + 8, correlation=call)
            trace.kernel(name, now + 5, length, by=call)
            now += length + 30
        trace.range(step_name(contexts=[4000] * 4), began - 1, now - began - 10)
    profile = inferprof.open(trace.save(tmp_path / "trace.json"))
    saved_us = step_us(profile) - step_us(profile, {"speedup.attention": 2})
    assert saved_us == pytest.approx(ATTENTION_US / 2)


def test_a_real_host_that_is_only_just_ahead(shared_data):
    profile = inferprof.open(shared_data / "gpu/hf-qwen0.5b-h100")
    launches = "SELECT (max(launch_ns) - min(launch_ns)) / 1000 AS us FROM kernels WHERE step = 6"
    rows = inferprof.whatif(profile, {"speedup.norm": 100, "speedup.rope": 100})
    (span,) = profile.sql(launches)
    assert next(iter(rows))["predicted_us"] == pytest.approx(span["us"], rel=0.01)
    assert "of the time to launch the kernels" in rows.assumptions[0]
