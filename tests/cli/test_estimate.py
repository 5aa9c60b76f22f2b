import json

import pytest
from support.limits import MODEL, toy_chip, toy_model


@pytest.fixture
def estimate(cli, tmp_path):
    def run(*arguments, model=None):
        model = model or toy_model(tmp_path)
        lengths = "--input-len", 900, "--output-len", 200
        return cli("estimate", "--model", model, "--chip", toy_chip(tmp_path), *lengths, *arguments)

    return run


def test_each_phase_has_a_limit_and_a_slower_prediction_for_each_operator(estimate):
    rows = estimate("--batch", 2, "--format", "json").json
    prefill_us, decode_us = (
        sum(row["limit_us"] for row in rows if row["phase"] == phase)
        for phase in ("prefill", "decode")
    )
    flops = 2 * 1800 * 28.8e6 + 2 * 2 * (900 * 901 / 2) * 4000
    assert prefill_us == pytest.approx(flops / 1e8 + 10)
    assert decode_us == pytest.approx(67.6 + 2 * 1000 * 0.0016)
    assert all(row["predicted_us"] > row["limit_us"] for row in rows)


def test_it_says_whether_the_batch_fits(estimate):
    # 0.9 GiB less 77.6 MB of weights holds 504.98 requests of 1,100 x 1,600 bytes.
    fitting, too_many = estimate("--batch", 504), estimate("--batch", 505, "--format", "json")
    assert "Fits in 90% of the 1.0 GiB" in fitting.out
    assert "504 requests of this length fit" in fitting.out
    assert too_many.err.startswith("warning: Does not fit")
    assert {row["fits"] for row in too_many.json} == {False}


def test_rows_repeat_a_ranks_memory_and_their_phases_rate(estimate):
    rows = estimate("--batch", 6, "--dp", 2, "--pp", 2, "--format", "json").json
    decode = [row for row in rows if row["phase"] == "decode"]
    # A stage has one layer and one of two vocabulary matrices; a group has 3 of the requests.
    assert {(row["weight_bytes"], row["kv_bytes"]) for row in rows} == {(38.8e6, 3 * 1100 * 800)}
    step_us = sum(row["predicted_us"] or 0 for row in decode)
    assert decode[0]["tokens_per_s"] == pytest.approx(6e6 / step_us)
    assert [row["stage"] for row in decode if row["operator"] == "lm_head"] == [1]


def test_communication_is_counted_where_the_link_is_known(estimate):
    rows = estimate("--tp", 2, "--chip", "h100", "--format", "json").json
    summing = next(row for row in rows if row["operator"] == "all_reduce")
    assert summing["count"] == 5
    assert summing["limit_us"] == pytest.approx(5 * 900 * 2000 / 450e3)
    assert "communication is not counted" in estimate("--tp", 2).err


def test_a_length_over_the_context_gets_a_warning(estimate, tmp_path):
    assert estimate(model=toy_model(tmp_path, max_position_embeddings=1100)).err == ""
    run = estimate(model=toy_model(tmp_path, max_position_embeddings=1099))
    assert run.status == 0
    assert "context of 1,099" in run.err


def test_a_folder_and_a_cached_hub_id_name_the_same_model(estimate, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / "models--someone--toy", "a" * 40
    folder = repository / "snapshots" / commit
    for each in (folder, repository / "refs"):
        each.mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    (folder / "config.json").write_text(json.dumps(MODEL), encoding="utf-8-sig")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert estimate(model=folder).out == estimate(model="someone/toy").out == estimate().out != ""


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("--batch", 0), "--batch"),
        (("--batch", 10**12), "Check the sizes"),
        (("--tp", 3), "--tp"),
        (("--pp", 3), "only 2 layers"),
        (("--dp", 10**9), "65,536 devices"),
        (("--kv-dtype", "fp5"), "--kv-dtype 'fp5'"),
        (("--weight-dtype", "bool"), "--weight-dtype 'bool'"),
    ],
)
def test_bad_arguments_exit_2(estimate, arguments, named):
    run = estimate(*arguments)
    assert (run.status, run.out) == (2, "")
    assert named in run.err


@pytest.mark.parametrize(
    ("text", "named"), [("{", "is not JSON"), ("[]", "no JSON object"), (None, "Cannot read")]
)
def test_a_folder_without_a_usable_config_exits_2(estimate, tmp_path, text, named):
    folder = tmp_path / "model"
    folder.mkdir()
    if text:
        (folder / "config.json").write_text(text)
    run = estimate(model=folder)
    assert run.status == 2
    assert named in run.err


@pytest.mark.parametrize(("batch", "prompts_a_rank"), [(1, 0.25), (4, 1), (5, 1.25)])
def test_experts_serve_only_the_requests_that_there_are(estimate, tmp_path, batch, prompts_a_rank):
    model = toy_model(tmp_path, model_type="mixtral", num_local_experts=16, num_experts_per_tok=2)
    rows = estimate("--dp", 4, "--ep", 4, "--batch", batch, "--format", "json", model=model).json
    prefill, decode = (row for row in rows if row["operator"] == "experts_down_proj")
    # In two layers, a token picks two experts of 4 M weights.
    assert prefill["flops"] == 2 * prompts_a_rank * 900 * 2 * 2 * 4e6
    # A token misses an expert with a chance of 7 in 8, and a rank has four of 8 MB.
    assert decode["moved_bytes"] == pytest.approx(2 * 4 * (1 - (7 / 8) ** batch) * 8e6)
