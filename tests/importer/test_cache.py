import errno
import json
import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.kineto import Kineto, picked

import inferprof
from inferprof.capture import cache, database, in_use, upkeep
from inferprof.capture.writer import TableWriter
from inferprof.engine.demo import SHIPPED_RECORDING
from inferprof.readers.chrome import dialects

TOTAL_NS = "SELECT sum(duration_ns) FROM kernels"
KILLED_BEFORE_PUBLISHING = """
import os, sys, inferprof
from inferprof.capture import cache
cache._publish = lambda *_: os._exit(9)
inferprof.open(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("it's a [cache]")
    monkeypatch.setenv("INFERPROF_CACHE", str(folder))
    return folder


@pytest.fixture
def reads(monkeypatch):
    names, read = [], dialects.read

    def counted(source, part):
        names.append(source.path.name)
        read(source, part)

    monkeypatch.setattr(dialects, "read", counted)
    return names


def save(folder, rank, duration):
    return Kineto(rank).kernel("k", 0, duration).save(folder / f"{rank}.json")


def busy(folder):
    return [time for (time,) in picked(inferprof.open(folder).ranks(), "busy_us")]


def test_only_a_changed_file_is_read_again_even_with_its_size_and_date_kept(tmp_path, reads):
    save(tmp_path, 0, 1)
    before = save(tmp_path, 1, 2).stat()
    assert busy(tmp_path) == busy(tmp_path) == [1, 2]
    os.utime(save(tmp_path, 1, 3), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert busy(tmp_path) == [1, 3]
    assert reads == ["0.json", "1.json", "1.json"]


def test_a_killed_import_leaves_nothing_that_passes_for_complete(tmp_path, reads):
    save(tmp_path, 0, 5)
    killed = subprocess.run([sys.executable, "-c", KILLED_BEFORE_PUBLISHING, tmp_path])
    assert killed.returncode == 9
    assert busy(tmp_path) == [5]
    assert reads == ["0.json"]


def test_imports_at_the_same_time_read_once_and_agree(tmp_path, reads):
    save(tmp_path, 0, 5)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(busy, [tmp_path] * 4)) == [[5]] * 4
    assert reads == ["0.json"]


def test_a_damaged_cache_is_rebuilt(tmp_path, cache_folder):
    save(tmp_path, 0, 5)
    assert busy(tmp_path) == [5]
    next(cache_folder.rglob("kernels*.parquet")).write_bytes(b"")
    assert busy(tmp_path) == [5]


def test_a_cache_that_cannot_be_written_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("INFERPROF_CACHE", str(save(tmp_path, 0, 5) / "cache"))
    run = cli("ops", tmp_path)
    assert run.status == 2
    assert "INFERPROF_CACHE" in run.err


def test_a_full_disk_is_an_error_and_leaves_nothing_behind(
    cli, tmp_path, monkeypatch, cache_folder
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(tmp_path, 0, 5)
    with monkeypatch.context() as patch:
        patch.setattr(TableWriter, "new_file", full)
        run = cli("ops", tmp_path)
    assert run.status == 2
    assert "No space left. Free some room, or name another folder in INFERPROF_CACHE" in run.err
    assert not list(cache_folder.glob("entries/*/"))
    assert busy(tmp_path) == [5]


def test_the_cap_removes_what_was_not_used_and_clear_removes_all(cli, tmp_path, monkeypatch):
    def sources():
        rows = cli("cache", "--format", "json").json
        return {row["source"] for row in rows if row["source"].endswith(".json")}

    first, second, third = (save(tmp_path, rank, 5) for rank in range(3))
    assert busy(first) == busy(second) == [5]
    assert sources() == {str(first), str(second)}
    monkeypatch.setenv("INFERPROF_CACHE_LIMIT", "1kB")
    assert busy(third) == [5]
    assert sources() == {str(third)}
    assert cli("cache", "--clear").status == 0
    assert sources() == set()
    assert busy(third) == [5]


@pytest.mark.parametrize("changed", ["text/delimited.py", "views/macros.sql", "__init__.py"])
def test_any_change_to_the_package_makes_the_cache_stale(tmp_path, monkeypatch, changed):
    copy = shutil.copytree(
        cache.PACKAGE, tmp_path / "p", ignore=shutil.ignore_patterns("__pycache__")
    )
    installed = cache.code_version()
    monkeypatch.setattr(cache, "PACKAGE", copy)
    before = cache.code_version.__wrapped__()
    (copy / changed).write_text("changed")
    assert before == installed != cache.code_version.__wrapped__()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.parquet", flip_a_bit),
        ("*.parquet", lambda path: path.write_bytes(bytes(path.stat().st_size))),
        ("manifest.json", lambda path: path.write_text("{}")),
        ("manifest.json", flip_a_bit),
    ],
)
def test_a_damaged_cache_is_built_again(tmp_path, monkeypatch, pattern, damage):
    monkeypatch.setenv("INFERPROF_CACHE", str(tmp_path / "cache"))
    trace = Kineto().kernel("gemm", 0, 70).kernel("gemm", 100, 30).save(tmp_path / "t.json")
    list(inferprof.open(trace).ops())
    kept = {path: path.read_bytes() for path in (tmp_path / "cache").rglob(pattern)}
    for path in kept:
        damage(path)
    damaged = {path: path.read_bytes() for path in kept}
    profile = inferprof.open(trace)
    assert [row["total_us"] for row in profile.ops()] == [100]
    assert [row["ns"] for row in profile.sql("SELECT sum(duration_ns) AS ns FROM kernels")] == [
        100_000
    ]
    assert all(path.read_bytes() != damaged[path] for path in kept)


def test_a_large_table_is_checked_when_it_is_read(cli, tmp_path, cache_folder, monkeypatch):
    def flip_a_bit():
        path = next(cache_folder.rglob("kernels*.parquet"))
        content = bytearray(path.read_bytes())
        content[10] ^= 1
        path.write_bytes(content)

    monkeypatch.setattr("inferprof.capture.cache.LARGE_BYTES", 0)
    trace = save(tmp_path, 0, 5)
    inferprof.open(trace)
    flip_a_bit()
    assert cli("report", trace, "--format", "json").json["time"]["busy_us"] == 5
    flip_a_bit()
    with pytest.raises(inferprof.InputError, match="Open the capture again"):
        list(inferprof.open(trace).calls())
    assert [row["duration_us"] for row in inferprof.open(trace).calls()] == [5]


@pytest.fixture
def overwritten(tmp_path, cache_folder, monkeypatch):
    """A trace with a kernel of 5 us, and a profile of it whose cache now says 7."""
    with monkeypatch.context() as patch:
        patch.setenv("INFERPROF_CACHE", str(tmp_path / "other"))
        inferprof.open(save(tmp_path, 0, 7))
    monkeypatch.setattr(database, "SMALL_BYTES", 0)
    profile = inferprof.open(trace := save(tmp_path, 0, 5))
    assert profile._views.value(TOTAL_NS) == 5000
    theirs, ours = (next(each.rglob("kernels*")) for each in (tmp_path / "other", cache_folder))
    shutil.copyfile(theirs, ours)
    return trace, profile


def test_a_file_that_is_overwritten_in_use_is_refused_from_then_on(overwritten, monkeypatch):
    monkeypatch.setattr(in_use, "_SECONDS_BETWEEN_LOOKS", 0)
    trace, profile = overwritten
    for _ in range(2):
        with pytest.raises(inferprof.InputError, match="overwritten while in use"):
            profile.report()
    assert inferprof.open(trace).report()["time"]["busy_us"] == 5


def test_an_overwritten_file_is_noticed_without_its_manifest(
    overwritten, cache_folder, monkeypatch
):
    monkeypatch.setattr(in_use, "_SECONDS_BETWEEN_LOOKS", 0)
    for manifest in cache_folder.rglob(cache.MANIFEST):
        manifest.write_text("")
    with pytest.raises(inferprof.InputError, match="overwritten while in use"):
        overwritten[1]._views.value(TOTAL_NS)


def test_a_file_that_another_process_builds_again_is_not_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(in_use, "_SECONDS_BETWEEN_LOOKS", 0)
    first = inferprof.open(trace := save(tmp_path, 0, 5))
    first.report()
    upkeep.shrink(0)
    for ask in (first.ops, lambda: first.sql(TOTAL_NS)):
        with pytest.raises(inferprof.InputError, match="Open the capture again"):
            list(ask())
    monkeypatch.setattr("inferprof.capture.writer._PAGED_OPTIONS", "COMPRESSION zstd")
    for profile in (inferprof.open(trace), first):
        assert [row["total_us"] for row in profile.ops()] == [5]
        assert [row["duration_us"] for row in profile.calls()] == [5]


def test_a_derived_file_that_was_evicted_may_come_back_in_other_bytes(tmp_path):
    capture = inferprof.open(save(tmp_path, 0, 5))._views.capture
    for text in ("a, b", "b, a"):
        path = capture.derive(["rows"], lambda path, text=text: path.write_text(text))
        assert path.read_text() == text
        shutil.rmtree(path.parent)


def test_what_was_worked_out_of_an_overwritten_file_is_not_kept(overwritten, monkeypatch):
    monkeypatch.setattr(in_use, "_SECONDS_BETWEEN_LOOKS", math.inf)
    trace, profile = overwritten
    assert profile._views.value(TOTAL_NS) == 7000
    with pytest.raises(inferprof.InputError, match="overwritten while in use"):
        profile._views.stored(TOTAL_NS)
    later = inferprof.open(trace)._views
    assert later.value(later.stored(TOTAL_NS)) == 5000


def test_what_one_chip_worked_out_of_a_large_capture_holds_for_another(tmp_path, monkeypatch):
    def report(chip):  # threads add floats up in any order
        text = json.dumps(inferprof.open(SHIPPED_RECORDING, chip=chip).report())
        return json.loads(text, parse_float=lambda figure: pytest.approx(float(figure)))

    monkeypatch.setattr(database, "SMALL_BYTES", 0)
    alone = report("h100")
    monkeypatch.setenv("INFERPROF_CACHE", str(tmp_path))
    report("v100")
    monkeypatch.delattr("inferprof.analysis.ledger.steps.breakdown")
    later = inferprof.open(SHIPPED_RECORDING, chip="h100").report()
    assert json.loads(json.dumps(later)) == alone
