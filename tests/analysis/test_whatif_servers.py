"""The same kernels on several groups, in a pipeline, or with a draft model, and their requests."""

import json
import re

import pytest
from fastapi.testclient import TestClient
from support.kineto import Kineto
from support.layers import ATTENTION, CLOSING, DENSE, EXPERTS, OPENING, numbered, write_replays
from support.limits import H100, step_name, toy_chip, toy_model
from support.served import Served

import inferprof
from inferprof.analysis.whatif.measured import measured_steps
from inferprof.engine.demo import SHIPPED_RECORDING
from inferprof.web.app import application
from inferprof.web.workspace import Workspace

LAYERS, CLIENTS, ROUNDS = 4, 4, 6
PREFILL = f"step[EXTEND bs={CLIENTS} toks={100 * CLIENTS}]"


def write_ranks(folder, names, stages=1, drafts=0, phases=("prefill", "decode"), slow_us=0):
    """Two waves of requests, on each pipeline. A stage waits, idle, while the others work."""
    traces = [
        Kineto(deviceProperties=[H100], distributedInfo={"rank": rank, "world_size": len(names)})
        for rank in range(len(names))
    ]
    now, requests, tokens = 1000, [], CLIENTS * (drafts + 1)

    def step(mark, layers=LAYERS, slow_us=0):
        nonlocal now
        for stage in range(stages):
            kernels = OPENING * (stage == 0) + DENSE * (layers // stages)
            kernels += CLOSING * (stage == stages - 1)
            for trace in traces[stage::stages]:
                replay, at = trace.range(mark, now - 2, 1).launch(now - 1.5, "cudaGraphLaunch"), now
                for name, module, usual in kernels:
                    length = usual + slow_us * (module == "lm_head")
                    trace.kernel(name, at, length, by=replay)
                    at += length
            now = at

    for _ in range(2):
        start = now
        if "prefill" in phases:
            step(PREFILL)
        first = now
        for number in range(ROUNDS * ("decode" in phases)):
            if drafts:
                step("draft", layers=1)
            kind = "TARGET_VERIFY" if drafts else "DECODE"
            mark = f"step[{kind} bs={CLIENTS} g_sq={tokens} g_sk={110 * CLIENTS}]"
            step(mark, slow_us=slow_us * (number == 2))
        requests += [(start, first - start, now - first - 1)] * CLIENTS * (len(names) // stages)
    folder.mkdir(parents=True)
    for name, trace in zip(names, traces, strict=True):
        trace.save(folder / f"{name}.json")
    return requests


def served(folder, names, unrecorded=0, **kind):
    requests, later = write_ranks(folder, names, **kind), ROUNDS * (2 if "drafts" in kind else 1)
    requests *= 1 + unrecorded
    result = {
        "backend": "sglang",
        "duration": 1,
        "input_lens": [100] * len(requests),
        "output_lens": [later + 1] * len(requests),
        "ttfts": [ttft_us / 1e6 for _, ttft_us, _ in requests],
        "itls": [[rest_us / later / 1e6] * later for *_, rest_us in requests],
        "start_times": [start_us / 1e6 for start_us, *_ in requests],
    }
    (folder / "result.json").write_text(json.dumps(result))
    return inferprof.open(folder, model=toy_model(folder.parent, num_hidden_layers=LAYERS))


def decode_step(profile, changes):
    rows = inferprof.whatif(profile, changes)
    return next(row for row in rows if (row["phase"], row["module"]) == ("decode", None))


def latencies(profile, changes):
    row = decode_step(profile, changes)
    return row["predicted_ttft_ms"], row["predicted_tpot_ms"], row["predicted_tokens_per_s"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return served(tmp_path_factory.mktemp("plain") / "run", ["rank0"])


def test_unrecorded_contexts_are_no_longer_than_the_requests(tmp_path):
    served(tmp_path / "run", ["rank0"])
    trace = tmp_path / "run" / "rank0.json"
    # The steps lose their lengths, and these requests cannot be played through them.
    trace.write_text(re.sub(r" g_sk=\d+", "", trace.read_text()))
    result = json.loads((path := tmp_path / "run" / "result.json").read_text())
    path.write_text(json.dumps(result | {"input_lens": [90] * len(result["input_lens"])}))
    profile = inferprof.open(tmp_path / "run", model=toy_model(tmp_path, num_hidden_layers=LAYERS))
    notes = " ".join(inferprof.whatif(profile, batch=2).assumptions)
    assert f"the requests allow is {90 + ROUNDS + 1}," in notes


def test_data_parallel_groups_each_serve_their_share(plain, tmp_path):
    both = served(tmp_path / "run", [f"dp{n}_pp0_tp0_rank{n}" for n in (0, 1)])
    for of_one, of_both in (
        ({"max_batch_size": 8}, {"max_batch_size": 8}),
        ({"max_batch_size": 2}, {"max_batch_size": 2}),
        ({"concurrency": 8}, {"concurrency": 16}),
    ):
        ttft_ms, tpot_ms, tokens_per_s = latencies(plain, of_one)
        assert latencies(both, of_both) == pytest.approx((ttft_ms, tpot_ms, 2 * tokens_per_s))


def test_more_groups_keep_their_load_or_share_a_given_one(plain):
    ttft_ms, tpot_ms, tokens_per_s = latencies(plain, {})
    for changes in ({"dp": 2}, {"dp": 2, "concurrency": 2 * CLIENTS}):
        assert latencies(plain, changes) == pytest.approx((ttft_ms, tpot_ms, 2 * tokens_per_s))


def test_requests_that_the_recorded_steps_do_not_hold_are_on_other_servers(plain, tmp_path):
    one_of_three = served(tmp_path / "run", ["rank0"], unrecorded=2)
    ttft_ms, tpot_ms, tokens_per_s = latencies(plain, {})
    found = latencies(one_of_three, {"max_batch_size": 64})
    assert found == pytest.approx((ttft_ms, tpot_ms, 3 * tokens_per_s))
    assert "3 times as many" in " ".join(inferprof.whatif(one_of_three, batch=2).assumptions)


def test_separate_pools_are_not_replayed_as_one_server(tmp_path):
    write_ranks(tmp_path / "run/p", ["rank0"], phases=["prefill"])
    served(tmp_path / "run/d", ["rank0"], phases=["decode"])
    profile = inferprof.open(tmp_path / "run", model=toy_model(tmp_path, num_hidden_layers=LAYERS))
    with pytest.raises(inferprof.InputError, match="in one pool"):
        inferprof.whatif(profile, concurrency=8)


def test_a_token_passes_through_every_stage(tmp_path):
    pipeline = served(tmp_path / "run", [f"dp0_pp{n}_tp0_rank{n}" for n in (0, 1)], stages=2)
    row = decode_step(pipeline, {"speedup.lm_head": 2, "speedup.attention": 2})
    # The head takes 100 us on the last stage, and attention 20 us in each of four layers.
    assert row["measured_tpot_ms"] - row["predicted_tpot_ms"] == pytest.approx(0.09, rel=0.01)


def test_a_stage_waits_less_for_a_faster_one(tmp_path):
    write_ranks(tmp_path / "run", [f"dp0_pp{n}_tp0_rank{n}" for n in (0, 1)], stages=2)
    pipeline = inferprof.open(tmp_path / "run", model=toy_model(tmp_path, num_hidden_layers=LAYERS))
    row = decode_step(pipeline, {"speedup.lm_head": 2})
    assert row["measured_us"] - row["predicted_us"] == pytest.approx(50)
    rows = inferprof.whatif(pipeline, chip="b200")
    saved_us = {
        r["module"]: r["measured_us"] - r["predicted_us"] for r in rows if r["phase"] == "decode"
    }
    # With one batch in flight, each of two stages saves as much waiting as the other saves work.
    assert saved_us[None] > 100
    assert saved_us["idle"] == pytest.approx(saved_us[None] / 2)


def test_stages_that_hand_over_without_a_kernel_have_a_bubble(tmp_path):
    write_ranks(tmp_path / "run", [f"dp0_pp{n}_tp0_rank{n}" for n in range(4)], stages=4)
    pipeline = inferprof.open(tmp_path / "run", model=toy_model(tmp_path, num_hidden_layers=LAYERS))
    (bubble,) = (row for row in pipeline.findings() if row["id"] == "pipeline_bubble")
    # Between its 14 steps, a stage waits 13 times for three quarters of 941 us.
    assert bubble["saving_us"] == pytest.approx(13 * 941 * 3 / 4)
    assert "do not shorten" not in " ".join(inferprof.whatif(pipeline, chip="b200").assumptions)


def test_a_full_pipeline_keeps_the_pace_of_its_slowest_stage(tmp_path):
    for stage, kernels in enumerate((OPENING + DENSE * 2, DENSE * 2 + CLOSING)):
        trace = Kineto(distributedInfo={"rank": stage, "world_size": 2})
        # The stages work for 417 and 524 us, each on a new batch every 524 us.
        for at in range(1000, 1000 + 40 * 524, 524):
            replay = trace.range("step[DECODE bs=4]", at - 2, 1).launch(at - 1.5, "cudaGraphLaunch")
            for name, _, length in kernels:
                trace.kernel(name, at, length, by=replay)
                at += length
        trace.save(tmp_path / f"dp0_pp{stage}_tp0_rank{stage}.json")
    row = decode_step(inferprof.open(tmp_path), {"speedup.lm_head": 2})
    assert row["measured_us"] - row["predicted_us"] == pytest.approx(50)


def test_replayed_steps_are_means_as_the_measured_ones_are(tmp_path):
    profile = served(tmp_path / "run", ["rank0"], slow_us=600)
    table = inferprof.whatif(profile, {"max_batch_size": 64, "speedup.attention": 2})
    found = {row["module"]: row["predicted_us"] for row in table if row["phase"] == "decode"}
    # One head in six takes 600 us more, and attention saves 10 us in each of four layers.
    assert (found["lm_head"], found[None]) == pytest.approx((200, 941 + 100 - 40), rel=0.005)
    assert "other steps" not in " ".join(table.assumptions)


def test_a_replay_reads_the_first_two_prompts_together_as_the_engine_did():
    assert inferprof.whatif(inferprof.open(SHIPPED_RECORDING), max_batch_size=1).assumptions == []


def test_a_replay_that_forms_other_steps_gives_its_own_figure_to_compare_with(tmp_path):
    # The server read two waiting prompts in turn, and the replay reads them together.
    served = Served().arrive("a", "b").step({"a": 200}).step({"b": 200}).step(None, "ab", times=3)
    path = served.save(tmp_path / "r.json", input_tokens=200)
    profile = inferprof.open(path, chip=toy_chip(tmp_path), model=toy_model(tmp_path))
    prefill, *_ = inferprof.whatif(profile, max_batch_size=64)  # more places than requests
    notes = inferprof.whatif(profile, max_batch_size=1).assumptions
    (note,) = (each for each in notes if "other steps" in each)
    assert f"with no change: {prefill['predicted_us']:,.0f} us for prefill" in note


def test_experts_change_with_the_tokens_of_all_groups(tmp_path):
    for group, requests in enumerate((2, 30)):
        header = {"distributedInfo": {"rank": group, "world_size": 2}}
        steps = [numbered([ATTENTION + EXPERTS] * 2)] * 3
        mark = step_name(contexts=[100] * requests)
        write_replays(tmp_path / f"dp{group}_pp0_tp0_rank{group}.json", steps, mark, **header)
    (folder := tmp_path / "model").mkdir()
    experts = {"model_type": "mixtral", "num_local_experts": 64, "num_experts_per_tok": 2}
    profile = inferprof.open(
        *sorted(tmp_path.glob("dp*")), model=toy_model(folder, **experts), chip="h100"
    )
    rows = {row["module"]: row for row in inferprof.whatif(profile, batch=16)}
    # Two batches of 16 are as many tokens as 2 and 30.
    assert rows["experts_gate_up_proj"]["predicted_us"] == pytest.approx(2 * 90)
    assert rows["experts_down_proj"]["predicted_us"] == pytest.approx(2 * 50)
    alone = inferprof.open(min(tmp_path.glob("dp*")), model=folder, chip="h100", dp=2)
    assert "batches are not known" in " ".join(inferprof.whatif(alone, batch=16).assumptions)
    assert "batches are not known" not in " ".join(inferprof.whatif(profile, batch=16).assumptions)


def test_a_slow_module_of_one_stage_is_not_averaged_over_all(tmp_path):
    pipeline = served(tmp_path / "run", [f"dp0_pp{n}_tp0_rank{n}" for n in (0, 1)], stages=2)
    found = (row for row in pipeline.findings() if row["evidence"].get("module") == "lm_head")
    head = next(found)
    assert "It takes 100.00 us a step" in head["detail"]
    assert head["saving_us"] == pytest.approx(1200 - head["evidence"]["reachable_us"])


def test_replayed_steps_verify_as_many_tokens_as_the_measured_ones(tmp_path):
    profile = served(tmp_path / "run", ["rank0"], drafts=3)
    by_scheduler = decode_step(profile, {"concurrency": 2 * CLIENTS})
    by_hand = decode_step(profile, {"batch": 2 * CLIENTS})
    assert by_scheduler["predicted_us"] == pytest.approx(by_hand["predicted_us"], rel=0.01)
    rows = inferprof.whatif(profile, max_batch_size=2)
    assert [
        r["predicted_us"] for r in rows if (r["phase"], r["module"]) == ("prefill", "draft")
    ] == [0]


def test_the_viewer_s_point_is_per_device_of_the_decode_pool(tmp_path):
    write_ranks(tmp_path / "run/p", [f"rank{n}" for n in range(2)], phases=["prefill"])
    write_ranks(tmp_path / "run/d", ["rank0"], phases=["decode"])
    profile = inferprof.open(tmp_path / "run", model=toy_model(tmp_path, num_hidden_layers=LAYERS))
    client = TestClient(application(Workspace("run", profile, tokenizer="")), "http://localhost")
    measured, predicted = client.get("/api/whatif?set=batch=1,000").json()["points"]
    # Four layers of 206 us, and 117 us around them.
    assert measured["tokens_per_s_per_device"] == pytest.approx(CLIENTS * 1e6 / 941)
    assert predicted["tokens_per_s_per_device"] == 1000 * predicted["tokens_per_s_per_user"]


def test_a_saving_whose_place_is_unknown_shortens_no_named_module(tmp_path):
    trace = Kineto()
    for step, length_us in enumerate([100] * 10 + [5000] + [100] * 10):
        start = 500 * step + 20_000 * (step > 10)
        trace.range("step[DECODE bs=1]", start, 9).kernel(
            "gemm", start + 10, length_us, at=start + 1
        )
        trace.kernel("rms_norm", start + 10 + length_us, 50, at=start + 3)
    table = inferprof.whatif(inferprof.open(trace.save(tmp_path / "t.json")), fix="outlier_steps")
    whole, *modules = table
    assert whole["predicted_us"] < whole["measured_us"]
    assert {row["predicted_us"] for row in modules} == {None}
    assert table.assumptions == ["It is not known which modules outlier_steps would shorten."]


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize(
    "changes", [{"chip": "h200"}, {"batch": 2}, {"speedup.attention": 2}, {"concurrency": 8}]
)
def test_merged_steps_count_as_often_as_they_ran(tmp_path, monkeypatch, stages, changes):
    names = [f"dp0_pp{n}_tp0_rank{n}" for n in range(stages)]
    profile = served(tmp_path / "run", names, stages=stages, slow_us=60)
    apart = list(inferprof.whatif(profile, changes))
    monkeypatch.setattr("inferprof.analysis.whatif.measured._MOST_STEPS_APART", 0)
    profile = inferprof.open(tmp_path / "run", model=toy_model(tmp_path, num_hidden_layers=LAYERS))
    assert len(measured_steps(profile._views)) == 2 * stages
    for merged, row in zip(inferprof.whatif(profile, changes), apart, strict=True):
        assert (merged["phase"], merged["module"]) == (row["phase"], row["module"])
        assert merged["measured_us"] == pytest.approx(row["measured_us"])
        # A replay rounds contexts of 440 tokens in all to 448.
        for name in ("predicted_us", "predicted_tpot_ms"):
            assert (merged[name] or 0) == pytest.approx(row[name] or 0, rel=0.02)


def test_one_change_leaves_nothing_behind_for_the_next(plain, tmp_path):
    for changes in ({"chip": "h200"}, {"speedup.attention": 2}, {"concurrency": 8}):
        inferprof.whatif(plain, changes)
    fresh = served(tmp_path / "run", ["rank0"])
    assert latencies(plain, {"batch": 2}) == pytest.approx(latencies(fresh, {"batch": 2}))
