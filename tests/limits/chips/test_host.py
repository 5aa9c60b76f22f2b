import os

import pytest

from inferprof.limits.chips import host, load_chip, probes
from inferprof.limits.chips.files import host_chip, host_chip_for

MIB = 2**20


@pytest.fixture
def readings(monkeypatch, tmp_path):
    """A core of 100 GFLOP/s, with a cache of 256 MiB that is thrice as fast as its memory."""
    sizes = []

    def read(threads, total_bytes):
        sizes.append(total_bytes // MIB)
        return 12e10 if total_bytes <= 256 * MIB else 4e10

    monkeypatch.setenv("INFERPROF_CACHE", str(tmp_path))
    monkeypatch.setattr(probes, "core_flops", lambda: 1e11)
    monkeypatch.setattr(probes, "read_bytes_per_s", read)
    monkeypatch.setattr(host, "_cache_mib", lambda: 256)
    return sizes


def test_the_measurement_is_in_the_range_of_real_cpus():
    chip = load_chip("host")
    assert 1e9 < chip.peak_flops("fp32") / chip.cores < 500e9
    assert 1e8 < chip.memory_bytes_per_s / chip.cores < 200e9
    assert chip.peak_flops("int8") >= chip.peak_flops("fp32")


@pytest.mark.parametrize(
    ("measured", "clock", "peak"),
    [(6.0, 3.0, 6.0), (4.5, 3.0, 6.0), (3.7, 3.0, 6.0), (6.0, 2.7, 6.0), (2.9, 3.0, 3.0)],
)
def test_a_core_that_was_shared_gets_whole_instructions_per_cycle(measured, clock, peak):
    assert probes.unshared_rate(measured * 1e9, clock * 1e9) == peak * 1e9


@pytest.mark.parametrize(("movable", "rate"), [(False, 58e9), (True, 2 * 46e9)])
def test_cores_that_may_be_moved_apart_each_read_as_one_alone(monkeypatch, movable, rate):
    monkeypatch.setattr(probes, "may_be_moved_apart", lambda _: movable)
    monkeypatch.setattr(probes, "_read_rate", lambda own, *_: {1: 46e9, 2: 58e9}[len(own)])
    assert probes.read_bytes_per_s(2, MIB) == rate


def test_one_core_also_reads_while_a_neighbour_is_kept_off_the_others(monkeypatch):
    cores = os.sched_getaffinity(0)
    monkeypatch.setattr(probes, "may_be_moved_apart", lambda _: True)
    monkeypatch.setattr(
        probes,
        "_read_rate",
        lambda own, *_: 46e9 if len(os.sched_getaffinity(0)) == len(own) == 1 else 28e9,
    )
    assert probes.read_bytes_per_s(2, MIB) == 2 * 46e9
    assert os.sched_getaffinity(0) == cores


def test_the_memory_is_measured_where_threads_may_not_be_kept_to_a_core(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "sched_setaffinity", refuse)
    monkeypatch.setattr(probes, "may_be_moved_apart", lambda _: True)
    monkeypatch.setattr(probes, "_read_rate", lambda own, *_: {1: 46e9, 2: 58e9}[len(own)])
    assert probes.read_bytes_per_s(2, MIB) == 2 * 46e9


def test_a_busy_spell_does_not_count_and_hyperthreads_are_one_core(readings, monkeypatch, tmp_path):
    for cpu, siblings in enumerate(["0,2", "1,3", "0,2", "1,3"]):
        (tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{cpu}/topology/thread_siblings_list").write_text(siblings)
    monkeypatch.setattr(host, "_CPUS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(probes, "core_flops", iter([4e10, 1e11]).__next__)
    assert (host_chip().cores, host_chip().peak_flops("fp32")) == (3, 2e11)


def test_weights_that_fit_the_cache_are_held_against_its_rate(readings):
    rates = [host_chip_for(mib * MIB).memory_bytes_per_s for mib in (257, 300, 600, 2048)]
    assert rates == pytest.approx([12e10, 12e10, 4e10, 4e10])
    assert readings == [2048, 256, 512]
    assert "256 MiB" in host_chip_for(257 * MIB).sources["memory_tb_per_s"]


def test_the_cpu_is_measured_once_unless_asked_again(readings):
    for again in (False, False, True):
        host_chip(measure_again=again)
        host_chip_for(64 * MIB)
    assert readings == [2048, 64, 2048, 64]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: bytes(len(text)),
        lambda text: text.replace(b"= 0.04", b"= 0.84"),
        lambda text: text.partition(b"\n")[2],
    ],
    ids=["emptied", "zeroed", "a flipped bit", "of an earlier release"],
)
def test_a_measurement_that_is_damaged_or_outdated_is_made_again(readings, tmp_path, damage):
    host_chip()
    [path] = tmp_path.rglob("*.toml")
    path.write_bytes(damage(path.read_bytes()))
    assert (host_chip().memory_bytes_per_s, readings) == (4e10, [2048, 2048])


def test_a_size_that_the_system_does_not_tell_is_called_an_estimate(readings, monkeypatch):
    monkeypatch.delattr("os.sysconf")
    assert "memory_gib" in host_chip().estimates
