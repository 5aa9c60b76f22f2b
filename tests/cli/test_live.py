"""`record` and `watch`, against our own server and against one that answers as others do."""

import asyncio
import gzip
import json
import os
import shlex
import signal
from contextlib import ExitStack
from itertools import count

import pytest
from support.background import serving
from support.models import tiny_model
from support.scripted_server import ScriptedServer

import inferprof
from inferprof.engine import Engine, EngineSettings
from inferprof.output import live
from inferprof.readers.files import File
from inferprof.serving.live import profilers, traces
from inferprof.serving.server.app import RUNNER_OPTIONS, application
from inferprof.serving.server.routes import Routes

LOAD = ("-n", 2, "--input-len", 12, "--output-len", 3, "--warmup", 0)
SMALL = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 256}
KERNEL = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 5, "dur": 9}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(traces, "_LOOK_EVERY_S", 0.01)
    monkeypatch.setattr(traces, "_PATIENCE_S", 0)
    monkeypatch.setattr(profilers, "_CONFIG_NOTICED_S", 0)


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(owner, routes, root="org/absent"):
            listing = {"data": [{"id": "m", "owned_by": owner, "root": str(root)}]}
            server = ScriptedServer(routes={"/v1/models": listing, **routes})
            server.url = stack.enter_context(serving(server.application()))
            return server

        yield start


def metadata(folder):
    return {row["key"]: row["value"] for row in inferprof.open(folder).sql("FROM metadata")}


def test_our_own_server_is_recorded_with_no_further_option(tmp_path, cli):
    engine = Engine(tiny_model(tmp_path / "model"), EngineSettings(kv_blocks=64, threads=1))
    app = application(engine, Routes(engine, "tiny", 8, tmp_path / "profiles"), "s3cret")
    with serving(app, **RUNNER_OPTIONS) as url:
        options = ("--api-key", "s3cret", "--format", "json", *LOAD)
        report = cli("record", url, "--output", tmp_path / "run", *options).json
        assert not engine.recording
        told = json.loads(metadata(tmp_path / "run")["metrics_summary"])  # still in the cache
        again = cli("bench", url, "--profile", "--record", tmp_path / "run", *options)
    assert "already holds a run" in again.err
    both = inferprof.open(
        tmp_path / "run", max((tmp_path / "profiles").iterdir(), key=os.path.getmtime)
    )
    [message] = (each["message"] for each in both.notices() if each["code"] == "several_runs")
    runs = [shlex.split(files) for files in message.rpartition(": ")[2].split(" ; ")]
    assert [len(files) for files in runs] == [2, 2]
    assert [row["outside_ms"] > 0 for row in inferprof.open(*runs[1]).requests()] == [True] * 2
    assert (report["requests"]["complete"], report["requests"]["outside_ms"]["count"]) == (2, 2)
    assert report["requests"]["kv_cache"]["blocks"] == 64
    assert (told["complete"], told["tpot_ms"]["count"]) == (2, 2)


def test_sglangs_settings_and_new_traces_are_kept_but_not_its_key(
    tmp_path, cli, start, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "s3cret")
    config = {"model_type": "llama", "num_attention_heads": 4, **SMALL}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (folder := tmp_path / "server").mkdir()
    (folder / "old-TP-0.trace.json.gz").write_bytes(b"")
    asked = []

    def stop(_):
        trace = json.dumps({"traceEvents": [KERNEL]}).encode()
        (folder / "new-TP-0.trace.json.gz").write_bytes(gzip.compress(trace))
        (folder / "unrelated.txt").write_text("x")
        return 200

    info = {"model_path": str(tmp_path), "api_key": "s3cret", "enable_dp_attention": True}
    routes = {"/start_profile": lambda body: asked.append(body) or 200, "/stop_profile": stop}
    server = start("sglang", routes | {"/get_server_info": info | {"tp_size": 4, "dp_size": 2}})
    run = cli("record", server.url, "-o", tmp_path / "run", "--trace-dir", folder, *LOAD)
    assert run.status == 0 and "Only 1 of 4 ranks" in run.err
    assert (asked[0]["output_dir"], asked[0]["record_shapes"]) == (str(folder), True)
    assert server.keys == {"Bearer s3cret"}
    assert [path.name for path in (tmp_path / "run/traces").iterdir()] == ["new-TP-0.trace.json.gz"]
    facts = metadata(tmp_path / "run")
    layout = cli("report", tmp_path / "run", "--format", "json").json["layout"]
    assert (layout["tp"], layout["dp"]) == (2, 2)
    assert json.loads(facts["model_config"])["hidden_size"] == 64
    files = [File(path) for path in (tmp_path / "run").rglob("*.*")]
    assert len(files) == 3 and not any(b"s3cret" in b"".join(file.blocks()) for file in files)


def _vllm_info(**parallel):
    return {"vllm_config": {"parallel_config": {"tensor_parallel_size": 2, **parallel}}}


@pytest.mark.parametrize(
    ("owner", "info", "tp_dp_ep"),
    [
        # SGLang 1.0 still reports enable_dp_attention, but its dp_size counts only replicas.
        (
            "sglang",
            {"tp_size": 8, "dp_size": 1, "attn_dp_size": 4, "enable_dp_attention": True},
            ["2", "4", "1"],
        ),
        ("sglang", {"tp_size": 8, "dp_size": 2, "attn_dp_size": 1}, ["8", "1", "1"]),
        ("vllm", _vllm_info(data_parallel_size=4, enable_expert_parallel=True), ["2", "4", "8"]),
        ("vllm", _vllm_info(data_parallel_size=4), [None] * 3),
    ],
)
def test_the_layout_is_read_from_the_servers_settings(tmp_path, cli, start, owner, info, tp_dp_ep):
    routes = {"/server_info": info, "/metrics": f"{owner}:prompt_tokens_total 1"}
    url = start(owner, routes).url
    cli("watch", url, "--record", tmp_path, "--interval", 0.1, "--duration", 0.1)
    facts = metadata(tmp_path)
    assert [facts.get(name) for name in ("tp", "dp", "ep")] == tp_dp_ep


def test_without_a_profiler_the_flags_are_named_and_no_run_is_mixed_with_another(
    tmp_path, cli, start
):
    server = start("vllm", {"/start_profile": 404, "/metrics": "vllm:num_requests_running 1"})
    for _ in range(2):
        run = cli("record", server.url, "-o", tmp_path, "--format", "json", *LOAD)
        assert run.json["requests"]["complete"] == 2
    assert "--profiler-config" in run.err and "--model org/absent" in run.err
    assert "run-2" in run.err and "/stop_profile" not in server.calls
    first = shlex.split(run.err.partition("alone: inferprof report ")[2].splitlines()[0])
    assert first == sorted(str(path) for path in tmp_path.glob("*-*.*")) and len(first) == 2
    assert set(run.json["capture"]["formats"]) == {"inferprof client recording", "vLLM metrics"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_profiler_even_while_it_starts(tmp_path, cli, start, number):
    server = start("vllm", {"/start_profile": lambda _: os.kill(os.getpid(), number) or 200})
    run = cli("record", server.url, "-o", tmp_path, "--no-load", "--duration", 60)
    assert (run.status, server.calls[-1], server.bodies) == (130, "/stop_profile", [])


def test_a_signal_while_the_profiler_stops_says_where_the_traces_go(tmp_path, cli, start):
    server = start("vllm", {"/stop_profile": lambda _: os.kill(os.getpid(), signal.SIGINT) or 200})
    run = cli("record", server.url, "-o", tmp_path, "--no-load", "--duration", 0)
    assert (run.status, f"Copy them from the server into {tmp_path}" in run.err) == (130, True)


def test_the_first_trace_tells_how_many_ranks_to_wait_for(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "_PATIENCE_S", 60)
    trace = json.dumps({"distributedInfo": {"rank": 0, "world_size": 2}, "traceEvents": []})
    new, looks = traces.NewTraces(tmp_path, {}, 1), count()
    for name in ("rank0", "host.async_llm"):
        (tmp_path / f"{name}.trace.json").write_text(trace)

    def now():
        if next(looks) == 4:
            (tmp_path / "rank1.trace.json").write_text(trace)
        return traces.stamps(tmp_path)

    monkeypatch.setattr(new, "now", now)
    assert asyncio.run(new.wait(60)) == []
    assert (new.ranks, (tmp_path / "rank1.trace.json").exists()) == (2, True)


def test_mindies_profiler_is_switched_by_its_file(tmp_path, cli, start):
    path, seen = tmp_path / "profiler.json", []
    path.write_text(original := json.dumps({"enable": 0, "prof_dir": str(tmp_path / "prof")}))

    def metrics(_):
        seen.append(json.loads(path.read_text())["enable"])
        return "npu_cache_usage_perc 0.5"

    other_port = start("", {"/metrics": metrics}).url
    options = ("--profiler-config", path, "--metrics-url", other_port, *LOAD)
    run = cli("record", start("MindIE Server", {}).url, "-o", tmp_path / "run", *options)
    assert (run.status, seen[0], seen[-1], path.read_text()) == (0, 0, 1, original)
    assert f"No new trace appeared in {tmp_path / 'prof'}" in run.err


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_trace_is_whole_only_with_its_last_byte(tmp_path, pack):
    data = pack(b'{"traceEvents": [{"name": "a}]}\\"", "args": {}}, {}]}')
    closed = []
    for size in range(len(data) + 1):
        (path := tmp_path / "trace.json").write_bytes(data[:size])
        closed.append(traces._is_closed(File(path)))
    assert closed[-1] and not any(closed[2:-1])


def test_watch_outlives_an_outage_and_a_restart_and_leaves_a_capture(
    tmp_path, cli, start, monkeypatch
):
    # A busy machine must not make an answer count as slow.
    monkeypatch.setattr("inferprof.readers.metrics.period._PROMPT_CALL_S", 60)
    turns = count()

    def metrics(_):
        turn = next(turns)
        if turn == 4:
            os.kill(os.getpid(), signal.SIGINT)
        tokens = {0: 500, 1: 600, 2: None}.get(turn, 30)
        running = 'vllm:num_requests_running{model_name="\x1b"} 4'
        return f"vllm:generation_tokens_total {tokens}\n{running}" if tokens else 503

    server = start("vllm", {"/metrics": metrics})
    run = cli("watch", server.url, "--interval", 0.01, "--format", "json", "--record", tmp_path)
    first, lost, again = map(json.loads, run.out.splitlines()[:3])
    assert (run.status, first["running"], lost["running"], again["restarted"]) == (0, 4, None, True)
    tokens = [each["output_tokens_per_s"] * each["window_s"] for each in (first, again)]
    assert tokens == pytest.approx([100, 30])
    assert "4 running" in live.screen(first) and "\x1b" not in live.screen(first)
    assert "HTTP 503" in live.line(lost)
    said = {each["code"]: each["message"] for each in inferprof.open(tmp_path).notices()}
    assert "130 generated tokens" in said["server_metrics"] and "server_restarted" in said


def test_watch_and_its_recording_know_how_long_an_answer_took(tmp_path, cli, start, monkeypatch):
    # Any answer is slow by these, however fast the machine.
    monkeypatch.setattr("inferprof.readers.metrics.period._PROMPT_CALL_S", 0)
    monkeypatch.setattr("inferprof.readers.metrics.period._MOST_CALL_SHARE", 0)
    url = start("vllm", {"/metrics": "vllm:generation_tokens_total 5"}).url
    now = cli("watch", url, "--duration", 0, "--format", "json", "--record", tmp_path).json
    assert (now["output_tokens_per_s"], "/metrics took" in now["verdict"]) == (None, True)
    assert "slow_answer" in {each["code"] for each in inferprof.open(tmp_path).notices()}


def test_watch_ends_with_its_duration_and_refuses_unknown_metrics(cli, start, tmp_path):
    url = start("", {"/metrics": "llamacpp:requests_deferred 2"}).url
    first, run = (cli("watch", url, "--duration", 0, "--record", tmp_path) for _ in range(2))
    assert ["already holds a run" in each.err for each in (first, run)] == [False, True]
    assert run.out.endswith("2 waiting. There is a queue: 2 waiting.\n")
    run = cli("watch", start("", {"/metrics": "go_goroutines 5"}).url, "--record", tmp_path)
    assert (run.status, "--enable-metrics" in run.err) == (2, True)
    assert len(list(tmp_path.iterdir())) == 2
