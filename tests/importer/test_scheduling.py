import os
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest
from distributed import LocalCluster
from support.kineto import Kineto, picked

import inferprof
from inferprof.system import resources
from inferprof.system.resources import Resources

RANKS = 18
# Its worker hangs in the middle of its first import, and says so.
STALLING = """
import os, pathlib, time
from inferprof.readers.gpu import linking
def stall(*_, **__):
    pathlib.Path(os.environ["STALLED"]).touch()
    time.sleep(600)
linking.link = stall
"""


def save(folder, rank, duration):
    trace = Kineto(rank).range("step[DECODE bs=1]", 0, 5).kernel("k", 2, duration, at=1)
    trace.save(folder / f"{rank}.json")


def cluster_of(folder, ranks):
    for rank in range(ranks):
        save(folder, rank, 10 + rank)
    return [(rank, 10 + rank) for rank in range(ranks)]


def durations(folder, **options):
    return picked(inferprof.open(folder, **options).steps(), "rank", "duration_us")


def test_a_pool_reads_many_files_and_names_the_bad_one(cli, tmp_path):
    expected = cluster_of(tmp_path, RANKS)
    (tmp_path / "bad.json").write_text('{"traceEvents": []}')
    run = cli("steps", tmp_path, "--memory-limit", "2GB", "--format", "json")
    assert picked(run.json, "rank", "duration_us") == expected
    assert "bad.json" in run.err


def test_the_memory_limit_bounds_the_processes(cli, tmp_path):
    tight = Resources("500MB")
    assert (tight.pool_size(), tight.alone().database_mb) == (0, 250)
    for limit, cause in (("100MB", "too low"), ("lots", "no size")):
        run = cli("ops", tmp_path, f"--memory-limit={limit}")
        assert run.status == 2
        assert cause in run.err


def test_a_source_that_outgrows_its_allowance_gets_the_whole_limit(cli, tmp_path, monkeypatch):
    trace = Kineto().kernel("k", 0, 1, note="x" * 2**21).save(tmp_path / "t.json")
    monkeypatch.setattr(resources, "_DATABASE_MB", (1, 1))
    run = cli("ranks", trace, "--memory-limit=251MB")
    assert (run.status, "t.json needs more memory to import" in run.err) == (2, True)
    assert cli("ranks", trace, "--format=json").json[0]["kernels"] == 1


@pytest.fixture
def scheduler():
    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True
    ) as local:
        yield local.scheduler_address


@pytest.fixture
def start_worker(scheduler, tmp_path):
    workers = []

    def start(*options):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler, "--nthreads=1"]
        command += ["--no-nanny", "--no-dashboard", "--host=127.0.0.1", *options]
        # Workers are told where the cache is by their task, not by their environment.
        environment = os.environ | {
            "STALLED": str(tmp_path / "stalled"),
            "INFERPROF_CACHE": "/none",
        }
        workers.append(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def test_a_scheduler_that_goes_away_is_named(tmp_path, monkeypatch):
    def cancelled(*_):
        raise CancelledError

    cluster_of(tmp_path, 2)
    monkeypatch.setattr("inferprof.importer.scheduling.as_completed", cancelled)
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as local,
        pytest.raises(inferprof.InputError, match="went away"),
    ):
        durations(tmp_path, scheduler=local.scheduler_address)


def test_a_cluster_survives_a_killed_worker_and_rereads_only_what_changed(
    scheduler, start_worker, tmp_path, monkeypatch
):
    traces, cache = tmp_path / "traces", tmp_path / "cache"
    expected = cluster_of(traces, 4)
    local = list(inferprof.open(traces).calls())
    monkeypatch.setenv("INFERPROF_CACHE", str(cache))
    doomed = start_worker("--preload", STALLING)
    with ThreadPoolExecutor(1) as thread:
        importing = thread.submit(durations, traces, scheduler=scheduler)
        while not (tmp_path / "stalled").exists() and not importing.done():
            time.sleep(0.05)
        start_worker()
        doomed.send_signal(signal.SIGKILL)
        assert importing.result() == expected
    assert list(inferprof.open(traces).calls()) == local

    def built():
        return {path: path.stat().st_mtime_ns for path in cache.glob("entries/*/spans*")}

    before = built()
    save(traces, 3, 99)
    assert durations(traces, scheduler=scheduler) == [*expected[:3], (3, 99)]
    assert built().items() > before.items()
    assert len(built()) == len(before) + 1
