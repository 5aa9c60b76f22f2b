import json

import pytest
from support.kineto import Kineto
from support.layers import DENSE, numbered, write_replays
from support.limits import CHIP, H100, step_name, toy_model

import inferprof
from inferprof.engine.demo import SHIPPED_RECORDING

# Two layers of 206 us, 117 us around them, and no gaps.
STEP_US = 2 * 206 + 117


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whatif")
    write_replays(
        folder / "trace.json", [numbered([DENSE] * 2)] * 3, step_name(contexts=[4000] * 4)
    )
    return folder


def chip_file(path, memory_tb_per_s):
    """Kernels that run at their limit, so that times change exactly as the bytes do."""
    kernel = (
        "launch_us = 0, compute_efficiency = 1, memory_efficiency = 1, overlap = 16, "
        "step_ns = 0, wave_us = 0, activation_passes = 0"
    )
    kinds = "".join(f"{kind}_bf16 = {{ {kernel} }}\n" for kind in ("linear", "decode_attention"))
    figures = f"memory_tb_per_s = {memory_tb_per_s}\nlink_gb_per_s = 100"
    path.write_text(CHIP.replace("memory_tb_per_s = 1", figures) + f"[kernels]\n{kinds}")
    return path


@pytest.fixture(scope="module")
def profile(folder):
    chip = chip_file(folder / "slow.toml", 0.1)
    return inferprof.open(folder / "trace.json", model=toy_model(folder), chip=chip)


def ratios(profile, changes):
    rows = inferprof.whatif(profile, changes)
    return {r["module"]: r["predicted_us"] / r["measured_us"] for r in rows if r["measured_us"]}


def test_a_gap_in_the_recording_is_no_part_of_a_step(tmp_path):
    trace = Kineto().range(step_name(contexts=[9]), 0, 60_000).kernel("gemm", 10, 5, at=5)
    trace.event("cuda_runtime", "cudaStreamSynchronize", 20, 50_000)
    trace.kernel("gemm", 50_100, 7, at=50_050)
    whole, *_ = inferprof.whatif(inferprof.open(trace.save(tmp_path / "trace.json")))
    assert whole["measured_us"] == 5 + 7


def test_no_change_gives_the_capture_back(profile):
    rows = {row["module"]: row for row in inferprof.whatif(profile)}
    assert all(row["predicted_us"] == row["measured_us"] for row in rows.values())
    assert rows[None]["measured_us"] - rows["idle"]["measured_us"] == pytest.approx(STEP_US)
    assert rows["gate_up_proj"]["measured_us"] == 160


@pytest.mark.parametrize(
    ("changes", "matmul", "attention"),
    [
        ({"context": 8000}, 1, 2),
        ({"batch": 8}, 1, 2),
        ({"kv_dtype": "fp8"}, 1, 0.5),
        ({"weight_dtype": "fp8"}, 0.5, 1),
        ({"tp": 2}, 0.5, 0.5),
        ({"speedup.attention": "4x"}, 1, 0.25),
    ],
)
def test_only_what_is_asked_changes(profile, changes, matmul, attention):
    found = ratios(profile, changes)
    assert (found["gate_up_proj"], found["attention"]) == pytest.approx(
        (matmul, attention), rel=0.01
    )


def test_a_faster_chip_and_new_collectives(profile, folder):
    found = ratios(profile, {"chip": chip_file(folder / "fast.toml", 0.2)})
    assert (found["down_proj"], found["attention"]) == pytest.approx((0.5, 0.5), rel=0.01)
    (added,) = (row for row in inferprof.whatif(profile, tp=2) if row["module"] == "all_reduce")
    # Five all-reduces, each with the usual 7 us of latency and little else.
    assert (added["measured_us"], added["predicted_us"]) == (0, pytest.approx(5 * 7.5, rel=0.05))


def test_a_cache_that_would_not_fit_is_named(profile):
    def notes(**changes):
        return " ".join(inferprof.whatif(profile, changes).assumptions)

    # Of 90% of the memory the weights leave 889 MB, and a request's 4,000 tokens take 6.4 MB.
    assert "does not fit" not in notes(batch=135)
    assert "does not fit" in notes(batch=140)
    assert "does not fit" not in notes(batch=140, kv_dtype="fp8")


def test_steps_that_are_mostly_idle_are_named(profile, folder):
    def notes(profile):
        return " ".join(inferprof.whatif(profile, kv_dtype="fp8").assumptions)

    trace = json.loads((folder / "trace.json").read_text())
    for event in trace["traceEvents"]:
        if event.get("cat") == "kernel":
            event["dur"] /= 4
    (folder / "idle.json").write_text(json.dumps(trace))
    idle = inferprof.open(folder / "idle.json", model=folder, chip=folder / "slow.toml")
    assert "has no kernel" in notes(idle)
    assert "has no kernel" not in notes(profile)


def test_a_batch_that_the_load_cannot_fill_is_named():
    table = inferprof.whatif(inferprof.open(SHIPPED_RECORDING), batch=64)
    assert any(
        "set max_batch_size and concurrency in its place" in each for each in table.assumptions
    )


def test_the_engines_integer_arithmetic_is_said_to_be_left_out(cli):
    for dtype, is_said in (("INT8", True), ("fp16", False)):
        run = cli("whatif", SHIPPED_RECORDING, "--set", f"weight_dtype={dtype}")
        assert (run.status, "multiplies in integers" in " ".join(run.err.split())) == (0, is_said)


def test_a_fixed_finding_saves_what_it_promised(folder):
    profile = inferprof.open(folder / "trace.json", model=toy_model(folder), chip="h100")
    saved_us = sum(f["saving_us"] for f in profile.findings() if f["id"] == "slow_module")
    whole = next(iter(inferprof.whatif(profile, fix="slow_module")))
    assert whole["measured_us"] - whole["predicted_us"] == pytest.approx(saved_us / 3)


def test_requests_are_replayed(cli):
    def whole(*settings):
        words = [word for each in settings for word in ("--set", each)]
        return cli("whatif", SHIPPED_RECORDING, *words, "--format", "json").json[0]

    same, alone = whole(), whole("max_batch_size=1")
    requests = list(inferprof.open(SHIPPED_RECORDING).requests())
    assert same["measured_ttft_ms"] == pytest.approx(sum(r["ttft_ms"] for r in requests) / 8)
    for name in ("ttft_ms", "tpot_ms", "tokens_per_s"):
        assert same[f"predicted_{name}"] == same[f"measured_{name}"]
    assert alone["predicted_ttft_ms"] > same["measured_ttft_ms"]
    assert alone["predicted_tpot_ms"] < same["measured_tpot_ms"]
    assert "Mean TPOT" in cli("whatif", SHIPPED_RECORDING).out


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("batch", "KEY=VALUE"),
        ("colour=red", "Unknown key 'colour'"),
        ("batch=0", "a whole number from 1"),
        ("batch=2", "needs the capture's model and chip. Give --model"),
        ("speedup.nothing=2", "Unknown module 'nothing'"),
    ],
)
def test_bad_settings(cli, folder, setting, message):
    run = cli("whatif", folder / "trace.json", "--set", setting)
    assert run.status == 2
    assert message in run.err


def test_calibrate_fits_a_captures_steps(cli, folder):
    words = ("--model", toy_model(folder), "--chip", "h100", "-o", folder / "mine.toml")
    before, after = cli("calibrate", folder / "trace.json", *words, "--format", "json").json
    assert after["median_error_percent"] < 3 < before["median_error_percent"]
    load = {"concurrency": 4, "input_len": 3500, "output_len": 1000}
    (row,) = inferprof.predict(model=toy_model(folder), chip=folder / "mine.toml", **load)
    assert 1e3 * row["predicted_tpot_ms"] == pytest.approx(STEP_US, rel=0.05)


def test_one_more_request_beside_a_long_prompt_adds_one_token_s_work(tmp_path):
    mixed = step_name([(2048, 2048)], [1000] * 64)
    trace = write_replays(tmp_path / "trace.json", [numbered([DENSE] * 2)] * 3, mixed)
    profile = inferprof.open(
        trace, model=toy_model(tmp_path), chip=chip_file(tmp_path / "chip.toml", 0.1)
    )
    assert 1 < ratios(profile, {"batch": 65})["norm"] <= 2113 / 2112 + 1e-9


def test_merged_steps_keep_their_contexts_and_their_usual_times(tmp_path, monkeypatch):
    def assumptions(name, mark):
        slow = [(n, m, us * (20 if m == "attention" else 1)) for n, m, us in DENSE]
        steps = [numbered([slow if at == 2 else DENSE] * 2) for at in range(5)]
        trace = write_replays(tmp_path / f"{name}.json", steps, mark, deviceProperties=[H100])
        model = toy_model(tmp_path, max_position_embeddings=4096)
        return inferprof.whatif(inferprof.open(trace, model=model), chip="h200").assumptions

    marks = {"known": step_name(contexts=[4090] * 67), "unknown": "step[DECODE bs=8]"}
    apart = [assumptions(*each) for each in marks.items()]
    monkeypatch.setattr("inferprof.analysis.whatif.measured._MOST_STEPS_APART", 0)
    assert [assumptions(*each) for each in marks.items()] == apart
