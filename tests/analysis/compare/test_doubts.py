"""Runs in which a slowdown could hide, or could be made up. Times are microseconds."""

import pytest
from support.kineto import Kineto
from support.layers import DENSE, numbered, write_replays
from support.limits import step_name
from support.runs import decode, prefill, write_benchmark, write_steps

GATE = ("--fail-over", 5, "--require-verdict")


def step_row(cli, old, new):
    return next(
        row for row in cli("compare", old, new, "--format", "json").json if row["level"] == "step"
    )


def write_losing(path, lost, gemm_us=100, gap_us=20, rank=None):
    """Ten steps of three kernels, of which the steps in `lost` lack the second."""
    trace, now = Kineto(rank), 1000
    for step in range(10):
        trace.range(step_name(contexts=[100] * 4), now - 1, 3 * gemm_us)
        for kernel in range(3):
            if step in lost and kernel == 1:
                trace.launch(now - 0.5)
            else:
                trace.kernel("gemm", now, gemm_us, at=now - 0.5)
            now += gemm_us
        now += gap_us
    return trace.save(path)


@pytest.mark.parametrize(("change", "diff_us"), [({"gap_us": 120}, 100), ({"gemm_us": 110}, 30)])
def test_a_step_that_lost_kernels_hides_no_slowdown_of_the_others(tmp_path, cli, change, diff_us):
    paths = (
        write_losing(tmp_path / "a.json", []),
        write_losing(tmp_path / "b.json", [3, 9], **change),
    )
    row = step_row(cli, *paths)
    assert (row["name"], row["diff_us"]) == ("step time", pytest.approx(diff_us))
    assert "0 in the baseline, 2 in the capture" in row["note"]
    assert cli("compare", *paths, *GATE).status == 1


def test_a_rank_that_lost_most_steps_leaves_them_to_the_others(tmp_path, cli):
    for rank, lost in enumerate(([], range(2, 10))):
        write_losing(tmp_path / f"old/{rank}.json", [], rank=rank)
        write_losing(tmp_path / f"new/{rank}.json", lost, gemm_us=120, rank=rank)
    row = step_row(cli, tmp_path / "old", tmp_path / "new")
    assert (row["compare_samples"], row["diff_us"]) == (10, pytest.approx(3 * 20))


def test_busy_time_alone_passes_no_gate(tmp_path, cli):
    old = write_losing(tmp_path / "a.json", range(10))
    new = write_losing(tmp_path / "b.json", range(10), gap_us=120)
    assert step_row(cli, old, new)["name"] == "busy time"
    run = cli("compare", old, new, *GATE)
    assert run.status == 3 and "a slower host would not show" in run.err


def test_warm_up_is_left_out_of_both_runs_or_neither(tmp_path, cli):
    old, new = (
        write_steps(
            tmp_path / f"{later}.json",
            [decode({"gemm": us}) for us in (first, *[later] * 9)],
            gap_us=0,
        )
        for first, later in ((190, 100), (230, 110))
    )
    assert step_row(cli, old, new)["diff_share"] == pytest.approx(0.1)


def test_a_few_matching_steps_do_not_speak_for_the_rest(tmp_path, cli):
    same = [decode({"gemm": 100}, batch=8)] * 4
    old = write_steps(tmp_path / "a.json", same + [decode({"gemm": 100}, 16)] * 8, gap_us=0)
    new = write_steps(tmp_path / "b.json", same + [decode({"gemm": 200}, 15)] * 8, gap_us=0)
    run = cli("compare", old, new, *GATE)
    assert run.status == 3 and "Only 20% of the time" in run.out


def test_a_rise_in_failures_passes_no_gate(tmp_path, cli):
    old = write_benchmark(tmp_path / "a.json", [50, 52, 48, 50] * 5)
    new = write_benchmark(tmp_path / "b.json", [50, 52, 48, 50] * 5, failures=12)
    run = cli("compare", old, new, *GATE)
    assert run.status == 3 and "Failed requests rose from 0.0% to 60.0%." in run.out
    assert cli("compare", new, old, *GATE).status == 0


def write_model(path, context, attention=1, rest=1, batch=4, steps=10):
    """Of a step's 529 us, attention has 40 and the KV cache 4."""
    step = [
        (layer, (name, module, us * (attention if module == "attention" else rest)))
        for layer, (name, module, us) in numbered([DENSE] * 2)
    ]
    return write_replays(path, [step] * steps, step_name(contexts=[context] * batch))


@pytest.mark.parametrize(
    ("old", "new", "context_us", "status"),
    [
        ((100, 1, 1), (400, 4, 1), (160 + 4) * 3 / 4, 3),
        ((100, 1, 1), (400, 4, 1.1), (160 + 4.4) * 3 / 4, 1),
        ((400, 4, 1), (100, 1, 1.1), -(160 + 4) * 3 / 4, 3),
        ((400, 4, 1), (100, 1, 1), -(160 + 4) * 3 / 4, 0),
    ],
)
def test_other_contexts_neither_make_a_slowdown_nor_hide_one(
    tmp_path, cli, old, new, context_us, status
):
    paths = write_model(tmp_path / "a.json", *old), write_model(tmp_path / "b.json", *new)
    assert step_row(cli, *paths)["context_us"] == pytest.approx(context_us)
    assert cli("compare", *paths, *GATE).status == status


def test_a_lone_step_whose_context_explains_its_rise_fails_no_gate(tmp_path, cli):
    old = write_model(tmp_path / "a.json", 100, steps=1)
    new = write_model(tmp_path / "b.json", 2000, attention=20, steps=1)
    assert cli("compare", old, new, *GATE).status == 3


def test_other_ranks_are_named(tmp_path, cli):
    for side, ranks in (("old", 4), ("new", 2)):
        for rank in range(ranks):
            write_steps(tmp_path / side / f"{rank}.json", [decode({"gemm": 9})] * 3, rank=rank)
    note = step_row(cli, tmp_path / "old", tmp_path / "new")["note"]
    assert "4 in the baseline, 2 in the capture" in note


@pytest.mark.parametrize("command", ["modules", "ops", "calls"])
def test_tables_beside_a_baseline_warn_of_other_batches(tmp_path, cli, command):
    old, new = (write_model(tmp_path / f"{n}.json", 100, batch=n) for n in (4, 16))
    assert "decode: 16 tokens a step against 4" in cli(command, new, "--baseline", old).err
    assert "other work" not in cli(command, old, "--baseline", old).err


def test_a_phase_that_the_baseline_lacks_is_no_change_of_its_modules(tmp_path, cli):
    steps = [decode({"gemm": 100})] * 3
    old = write_steps(tmp_path / "a.json", steps)
    new = write_steps(tmp_path / "b.json", [prefill({"gemm": 900}, 64), *steps])
    run = cli("modules", new, "--baseline", old, "--format", "json")
    assert [(row["phase"], row["diff_per_step_us"]) for row in run.json] == [
        ("decode", 0),
        ("prefill", None),
    ]
    assert "only one run has get no difference: prefill" in run.err
    assert "3 steps of the baseline's ranks and 4" in cli("ops", new, "--baseline", old).err


def test_operators_of_misnamed_layers_are_doubted(shared_data, cli):
    folder = shared_data / "gpu/sglang-llama8b-decode-b300-vs-mi300x"
    run = cli("ops", folder / "B300", "--baseline", folder / "MI300")
    assert "warning: Baseline: In 20 layers" in run.err
