"""An operator capture beside a service capture."""

from contextlib import closing

import pytest
from support.service_files import write_raw, write_torch_trace
from support.service_simulation import EPOCH_NS, US, Scenario, Simulation

import inferprof
from inferprof.engine.recording.writer import TraceWriter


def open_both(folder, run, ranks, offset_us=0, host="host0"):
    """Each rank runs two kernels in each forward."""
    for rank in ranks:
        starts_us = [(step.forward_ns[rank][0] - EPOCH_NS) // US + offset_us for step in run.steps]
        kernels = [("gemm", start_us + at, 2000) for start_us in starts_us for at in (10, 3000)]
        write_torch_trace(folder / f"{rank}.json", kernels=kernels, rank=rank, host=host)
    return inferprof.open(folder)


@pytest.mark.parametrize("recorded_workers", [(300, 301), (300,)])
def test_kernels_join_the_steps_they_ran_in(tmp_path, monkeypatch, recorded_workers):
    monkeypatch.setattr("inferprof.importer.services._SLICE_KERNELS", 15)
    run = Simulation(Scenario(requests=6, tp=2, overlap=True))
    events = [each for each in run.events if each.pid in (100, *recorded_workers)]
    profile = open_both(write_raw(tmp_path, events, run.parents), run, ranks=(0, 1))
    assert [(r["rank"], r["phase"], r["kernels"], r["compute_us"]) for r in profile.steps()] == [
        (rank, step.phase, 2, 4000) for rank in (0, 1) for step in run.steps
    ]
    assert [row["kernels"] for row in profile.ranks()] == [2 * len(run.steps)] * 2
    codes = {notice["code"] for notice in profile.notices()}
    assert "kernels_joined" in codes
    assert not codes & {"steps_inferred", "no_steps", "outside_steps"}


def test_a_clients_recording_may_lie_beside_both(tmp_path):
    run = Simulation(Scenario(requests=6))
    with closing(TraceWriter(write_raw(tmp_path, run.events, run.parents), "client", {})) as client:
        client.request("arrival", "a", 0)
        client.request("end", "a", 10**7, status="stop")
    profile = open_both(tmp_path, run, ranks=(0,))
    assert [row["kernels"] for row in profile.steps()] == [2] * len(run.steps)


@pytest.mark.parametrize(
    ("difference", "cause"),
    [({"offset_us": 10**9}, "another clock"), ({"host": "host1"}, "another host")],
)
def test_kernels_on_another_clock_are_not_joined(tmp_path, difference, cause):
    run = Simulation(Scenario(requests=3))
    profile = open_both(write_raw(tmp_path, run.events, run.parents), run, (0,), **difference)
    (warning,) = (each for each in profile.notices() if each["code"] == "kernels_not_joined")
    assert cause in warning["message"]
    assert {row["kernels"] for row in profile.steps() if row["phase"] != "other"} == {None}
