import pytest
from support.kineto import Kineto, codes, picked

import inferprof
from inferprof.errors import InputError


def worker(rank, start=0, duration=10, mark="step[DECODE bs=1]"):
    return Kineto(rank).range(mark, start, 5).kernel("k", start + 2, duration, at=start + 1)


def test_ranks_come_from_the_content_then_the_name_then_the_order(tmp_path):
    worker(5, duration=1).save(tmp_path / "rank0.json")
    worker(None, duration=2).save(tmp_path / "deep/er/id-TP-1.trace.json.gz")
    worker(None, duration=4).save(tmp_path / "worker10.json")
    worker(None, duration=3).save(tmp_path / "worker9.json")
    found = picked(inferprof.open(tmp_path).ranks(), "rank", "busy_us")
    assert found == [(0, 3), (1, 2), (2, 4), (5, 1)]


def test_a_merged_trace_or_a_copy_beside_its_ranks_is_read_once(tmp_path):
    merged = Kineto()
    for rank in (0, 1):
        trace = worker(rank)
        trace.save(tmp_path / f"7-TP-{rank}.trace.json.gz")
        merged.events += [each | {"pid": f"[TP0{rank}] {each['pid']}"} for each in trace.events]
    worker(0).save(tmp_path / "unpacked.json")
    merged.save(tmp_path / "merged-7.trace.json.gz")
    merged.save(tmp_path / "renamed.json")
    assert picked(inferprof.open(tmp_path).ranks(), "rank", "kernels") == [(0, 1), (1, 1)]


def test_two_recordings_of_one_rank_continue_its_steps_and_the_pause_is_not_idle(tmp_path):
    worker(0, 10**6).save(tmp_path / "1-TP-0-DECODE.json")
    worker(0, 0, 50, "step[EXTEND bs=1 toks=9]").save(tmp_path / "1-TP-0-EXTEND.json")
    profile = inferprof.open(tmp_path)
    steps = picked(profile.steps(), "step", "phase", "duration_us")
    assert steps == [(0, "prefill", 50), (1, "decode", 10)]
    assert picked(profile.ranks(), "kernels", "idle_us") == [(2, None)]


def test_replicas_that_share_a_rank_stay_apart(tmp_path):
    worker(0, duration=10).save(tmp_path / "dp0.json")
    worker(0, 1, duration=20).save(tmp_path / "dp1.json")
    profile = inferprof.open(tmp_path)
    assert picked(profile.ranks(), "rank", "busy_us") == [(0, 10), (1, 20)]
    assert "rank_clash" not in codes(profile)
    assert picked(profile.sql("FROM devices ORDER BY rank"), "instance") == [("dp0",), ("dp1",)]


def test_ranks_that_clash_with_nothing_to_tell_their_servers_apart_are_warned_of(tmp_path):
    for number in range(4):
        worker(number % 2, duration=10 + number).save(tmp_path / f"{number}.json")
    assert codes(inferprof.open(tmp_path))["rank_clash"] == 2


def test_an_unusable_file_is_named_and_the_others_are_read(cli, tmp_path):
    worker(0).save(tmp_path / "0.pt.trace.json")
    (tmp_path / "1.pt.trace.json").write_text("")
    (tmp_path / "2.json").write_text('{"traceEvents": []}')
    run = cli("ranks", tmp_path, "--format", "json")
    assert len(run.json) == 1
    assert "1.pt.trace.json is empty" in run.err
    assert "2.json is a Chrome trace, but" in run.err


def test_nothing_readable_exits_2_naming_what_is_there(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for path, cause in ((tmp_path, "holds notes.txt"), (tmp_path / "gone", "does not exist")):
        run = cli("report", path)
        assert (run.status, run.out) == (2, "")
        assert cause in run.err


def api_server(*operators):
    trace = Kineto().event("python_function", "vllm/v1/engine/async_llm.py(9): run", -500, 900)
    for operator in operators:
        trace.operator(operator, 0, 300)
    return trace


@pytest.mark.parametrize("operators", [(), ("aten::to",)])
def test_a_trace_of_the_api_server_beside_the_workers_is_no_rank(tmp_path, operators):
    api_server(*operators).save(tmp_path / "a.pt.trace.json.gz")
    worker(None).save(tmp_path / "b.pt.trace.json.gz")
    profile = inferprof.open(tmp_path)
    assert picked(profile.calls(), "rank", "name", "start_us") == [(0, "k", 2)]
    assert picked(profile.ranks(), "rank") == [(0,)]
    assert codes(profile).keys() == {"host_only_trace", "shapes_missing"}


def test_cpu_workers_are_ranks_and_their_api_server_is_not(tmp_path):
    api_server("aten::to").save(tmp_path / "host_7.async_llm.1.pt.trace.json")
    for rank in (0, 1):
        Kineto(rank).operator("aten::mm", 0, 5).save(tmp_path / f"{rank}.json")
    assert picked(inferprof.open(tmp_path).ops(), "type", "count") == [("aten::mm", 2)]


def test_a_trace_of_python_frames_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"api\.json is a PyTorch trace with no kernel"):
        inferprof.open(api_server().save(tmp_path / "api.json"))


def test_a_folder_named_after_the_parallel_size_names_no_rank(tmp_path):
    worker(None).save(tmp_path / "llama-tp-8/trace.json")
    assert picked(inferprof.open(tmp_path).ranks(), "rank") == [(0,)]


@pytest.mark.parametrize(
    "trace",
    [
        Kineto(baseTimeNanoseconds=2**61).kernel("a", 4e15, 1),
        Kineto().kernel("a", -4.6e15, 1).kernel("b", 1, 1),
    ],
)
def test_times_too_large_to_add_or_subtract_are_refused_by_name(tmp_path, trace):
    with pytest.raises(InputError, match=r"huge\.json has values that make no sense"):
        inferprof.open(trace.save(tmp_path / "huge.json"))


def save_all_reduces(folder, hosts, devices, starts_s, length_s=0.001):
    for rank, (host, device, start_s) in enumerate(zip(hosts, devices, starts_s, strict=True)):
        trace, name = Kineto(rank, host_name=host), "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"
        trace.kernel(name, 1e6 * start_s, 1e6 * length_s, device=device)
        trace.save(folder / f"rank{rank}.json")


def apart_and_paired(folder):
    profile = inferprof.open(folder)
    paired = sum(row["paired"] or 0 for row in profile.collectives())
    return codes(profile).keys() & {"ranks_apart", "clocks_apart"}, paired


@pytest.mark.parametrize(
    ("hosts", "devices", "starts_s", "warned", "paired"),
    [
        ("aa", (0, 1), (0, 0), set(), 2),
        ("aa", (0, 1), (0, 60), {"ranks_apart"}, 0),
        ("ab", (0, 1), (0, 60), {"clocks_apart"}, 2),
        ("baa", (0, 0, 1), (0, 5, 60), {"ranks_apart"}, 0),
        # Two machines of one name.
        ("aa", (0, 0), (0, 5), {"clocks_apart"}, 2),
        ("aaaa", (0, 1, 0, 1), (0, 0.1, 5, 5.1), {"clocks_apart"}, 4),
    ],
)
def test_ranks_that_were_recorded_apart(tmp_path, hosts, devices, starts_s, warned, paired):
    save_all_reduces(tmp_path, hosts, devices, starts_s)
    assert apart_and_paired(tmp_path) == (warned, paired)


def test_stages_that_follow_each_other_are_not_apart(tmp_path):
    save_all_reduces(tmp_path, "aaaa", range(4), (0, 1.2, 2.4, 3.6), length_s=1.2)
    assert apart_and_paired(tmp_path)[0] == set()


def test_only_the_server_whose_ranks_are_apart_loses_its_pairs(tmp_path):
    save_all_reduces(tmp_path / "prefill", "aa", (0, 1), (0, 60))
    save_all_reduces(tmp_path / "decode", "aa", (2, 3), (0, 0))
    assert apart_and_paired(tmp_path) == ({"ranks_apart"}, 2)


@pytest.mark.parametrize(("apart", "healthy"), [("prefill", "decode"), ("decode", "prefill")])
def test_exports_keep_the_pairs_of_the_healthy_server(tmp_path, apart, healthy):
    raw, exports = tmp_path / "raw", tmp_path / "exports"
    save_all_reduces(raw / apart, "aaa", (0, 1, 4), (0, 60, 60))
    save_all_reduces(raw / healthy, "aa", (2, 3), (0, 0))
    inferprof.open(raw).export(tmp_path / "whole.json")
    for name in (apart, healthy):
        (exports / name).mkdir(parents=True)
        inferprof.open(raw / name).export(exports / name / "server.json")
    for path in (tmp_path / "whole.json", exports):
        assert apart_and_paired(path) == ({"ranks_apart"}, 2)
