"""Comparisons of captures with several servers, or with data-parallel groups."""

import pytest
from support.limits import step_name
from support.runs import decode, prefill, write_steps

import inferprof

SCATTER = "ncclDevKernel_ReduceScatter"


def step_row(folder, baseline, **layout):
    rows = inferprof.open(folder, **layout).compare(inferprof.open(baseline, **layout))
    return next(row for row in rows if row["level"] == "step")


def write_servers(folder, *lengths_us):
    for number, length_us in enumerate(lengths_us):
        (own := folder / f"server{number}").mkdir(parents=True)
        steps = [decode({"gemm": length_us}, context=100 * 10**number)] * 9
        write_steps(own / "rank0.json", steps, rank=0, gap_us=0)
    return folder


def test_a_slower_server_does_not_hide_behind_one_with_longer_steps(tmp_path):
    baseline = write_servers(tmp_path / "a", 100, 1000)
    row = step_row(write_servers(tmp_path / "b", 300, 1000), baseline)
    assert (row["diff_us"], row["verdict"]) == (pytest.approx(200 / 2), "slower")


def write_groups(folder, *batches, joining=SCATTER):
    """Each group takes 10 us a request, and then waits for the fullest."""
    folder.mkdir()
    for rank, batch in enumerate(batches):
        kernels = {"gemm": 10 * batch, joining: 5 + 10 * (max(batches) - batch)}
        steps, job = [decode(kernels, batch)] * 9, {"rank": rank, "world_size": len(batches)}
        write_steps(folder / f"dp{rank}_pp0_tp0_rank{rank}.json", steps, distributedInfo=job)
    return folder


def test_waiting_for_a_fuller_group_is_other_work_and_no_slowdown(tmp_path):
    row = step_row(write_groups(tmp_path / "b", 8, 32), write_groups(tmp_path / "a", 8, 8))
    assert row["verdict"] == "not comparable"
    assert "tokens in the fullest data-parallel group 32" in row["note"]


def test_a_large_comparison_that_was_kept_is_not_another_layout_s(tmp_path, monkeypatch):
    monkeypatch.setattr("inferprof.capture.database.SMALL_BYTES", 0)
    runs = write_groups(tmp_path / "b", 8, 32), write_groups(tmp_path / "a", 8, 8)
    assert step_row(*runs, tp=2, dp=1)["verdict"] == "slower"
    assert step_row(*runs, tp=1, dp=2)["verdict"] == "not comparable"


def test_groups_that_share_nothing_are_compared_whatever_the_others_do(tmp_path):
    own = {"joining": "cross_device_reduce_1stage"}
    baseline = write_groups(tmp_path / "a", 8, 8, **own)
    assert step_row(write_groups(tmp_path / "b", 8, 32, **own), baseline)["verdict"] == "slower"


def test_each_server_s_slow_first_step_is_left_out(tmp_path):
    for run, first_us, later_us in (("a", 9000, 100), ("b", 150, 150)):
        for batch in (8, 16):
            (own := tmp_path / run / f"server{batch}").mkdir(parents=True)
            steps = [decode({"gemm": us}, batch) for us in (first_us, *[later_us] * 9)]
            write_steps(own / "rank0.json", steps, rank=0, gap_us=0)
    assert step_row(tmp_path / "b", tmp_path / "a")["diff_us"] == pytest.approx(50)


def test_one_much_slower_prefill_fails_the_gate_beside_unchanged_decode_steps(cli, tmp_path):
    old, new = (
        write_steps(
            tmp_path / f"{us}.json", [prefill({"gemm": us}, 500), *[decode({"gemm": 50})] * 9]
        )
        for us in (1000, 3000)
    )
    assert cli("compare", old, new, "--fail-over", 5).status == 1
    later_chunk = step_name(prompts=[(500, 30_000)]), {"gemm": 3000}
    other = write_steps(tmp_path / "other.json", [later_chunk, *[decode({"gemm": 50})] * 9])
    assert cli("compare", old, other, "--fail-over", 5).status == 0
