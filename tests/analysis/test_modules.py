"""The toy model's limits for 4 tokens are its weights' bytes over 1 million a microsecond."""

import json
import shlex
from collections import Counter

import pytest
from support.kineto import Kineto, picked
from support.layers import (
    ACT,
    ALL_REDUCE,
    ATTENTION,
    DENSE,
    EXPERTS,
    MLP,
    NORM,
    SCAN,
    astray,
    gemm,
    numbered,
    write_replays,
)
from support.limits import CHIP, step_name, toy_chip, toy_model

import inferprof
from inferprof.analysis.modules.table import ModuleRow
from inferprof.analysis.report.gains import gains
from inferprof.api.explorer import Explorer
from inferprof.limits.target import Target
from inferprof.output.modules import per_step_us
from inferprof.views.modules.hints import Hints
from inferprof.views.modules.layers import label_step
from inferprof.views.modules.names import MODULES

LAYERS = 8
MARK = step_name(contexts=[500] * 4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("modules")


@pytest.fixture(scope="module")
def trace(folder):
    return write_replays(folder / "trace.json", [numbered([DENSE] * LAYERS)] * 3, MARK)


@pytest.fixture(scope="module")
def target(folder):
    return {"chip": toy_chip(folder), "model": toy_model(folder, num_hidden_layers=LAYERS)}


@pytest.fixture(scope="module")
def report(trace, target):
    return inferprof.open(trace, **target).report()


def codes(profile):
    return {notice["code"] for notice in profile.limit_notices("modules")}


def test_a_module_has_its_time_its_limit_and_its_use_of_the_chip(report):
    rows = {row["module"]: row for row in report["modules"]}
    o_proj = rows["o_proj"]
    assert picked(
        [o_proj], "phase", "layers", "count", "total_us", "per_step_us", "per_layer_us"
    ) == [("decode", 8, 24, 480, 160, 20)]
    # 1 M weights of 2 bytes in each layer and step, and 8 MFLOP at 100 million a microsecond.
    assert (o_proj["limit_us"], o_proj["mbu"], o_proj["mfu"]) == pytest.approx((48, 0.1, 0.004))
    assert o_proj["limit_us"] < o_proj["reachable_us"] == pytest.approx(480 - o_proj["gain_us"])
    assert rows["attention"]["limit_us"] == pytest.approx(24 * 2000 * 400 * 2 / 1e6)
    assert sum(row["total_us"] for row in rows.values()) == 3 * (5 + LAYERS * 206 + 112)


def test_the_ledger_splits_by_module(report):
    parts = {row["part"]: row["per_step_us"] for row in report["ledger"]}
    assert parts["above limit: o_proj"] == pytest.approx(160 - 16)
    assert parts["above limit: norm"] == pytest.approx(17 * 4)
    assert parts["hardware limit"] == pytest.approx(report["phases"][0]["limit_us"])


def test_the_verdict_and_the_first_finding_name_the_module_with_most_to_gain(cli, report):
    [verdict], finding = report["verdict"], report["findings"][0]
    assert (verdict["bound"], verdict["modules"][0]) == ("memory", "gate_up_proj")
    assert finding["title"] == "gate_up_proj takes 5.0 times its limit in decode steps"
    assert "streams its weights" in finding["action"]
    evidence = cli(*shlex.split(finding["command"])[1:], "--format", "json").json[0]
    assert (evidence["module"], evidence["gain_us"]) == (
        "gate_up_proj",
        pytest.approx(finding["saving_us"]),
    )


def test_the_verdict_names_tiny_kernels_where_they_have_most_to_gain(report, target, tmp_path):
    layer = [each for each in DENSE for _ in range(60 if each[1] == "rope" else 1)]
    path = write_replays(tmp_path / "t.json", [numbered([layer] * LAYERS)] * 3, MARK)
    [verdict] = inferprof.open(path, **target).report()["verdict"]
    assert "The tiny kernels of rope, norm" in verdict["summary"]
    assert "tiny" not in report["verdict"][0]["summary"]


def test_limits_that_the_kernels_beat_do_not_say_that_little_is_left(trace, target, tmp_path):
    (slow := tmp_path / "slow.toml").write_text(CHIP.replace("per_s = 1", "per_s = 0.01"))
    [verdict] = inferprof.open(trace, **target | {"chip": slow}).report()["verdict"]
    assert "The largest shares of kernel time: gate_up_proj" in json.dumps(verdict)


def test_a_prompts_modules_are_held_against_what_such_kernels_do(target, tmp_path):
    layer = [(name, module, 5000 if module == "attention" else 500) for name, module, _ in DENSE]
    mark = step_name(prompts=[(8, 8)] * 200)
    path = write_replays(tmp_path / "t.json", [numbered([layer] * LAYERS)] * 3, mark)
    report = inferprof.open(path, **target).report()
    rows = {row["module"]: row for row in report["modules"]}
    # A norm moves the residual too, and rope turns 10 heads of queries beside 2 of keys.
    assert rows["norm"]["reachable_us"] > 2 * rows["norm"]["limit_us"]
    assert rows["rope"]["reachable_us"] > 6 * rows["rope"]["limit_us"]
    [finding] = (each for each in report["findings"] if each["title"].startswith("attention"))
    assert (rows["attention"]["bound"], "each prompt" in finding["action"]) == ("memory", True)


def test_layers_that_differ_have_their_own_limits(trace, target, tmp_path):
    kinds = ["sliding_attention", "full_attention"] * 4
    changes = {"model_type": "mistral", "layer_types": kinds, "sliding_window": 100}
    model = toy_model(tmp_path, num_hidden_layers=LAYERS, **changes)
    rows = inferprof.open(trace, chip=target["chip"], model=model).modules("layer", step=0)
    limits = {row["layer"]: row["limit_us"] for row in rows if row["module"] == "attention"}
    assert [limits[0], limits[1]] == pytest.approx([4 * 100 * 800 / 1e6, 4 * 500 * 800 / 1e6])


def test_modules_line_up_with_a_baseline_whose_kernels_have_other_names(trace, tmp_path):
    renamed = [
        ("Cijk_Alik", module, 2 * length) if module == "o_proj" else (name, module, length)
        for name, module, length in DENSE
    ]
    other = inferprof.open(
        write_replays(tmp_path / "t.json", [numbered([renamed] * LAYERS)] * 3, MARK)
    )
    baseline = inferprof.open(trace)
    first = next(iter(other.modules(baseline=baseline)))
    assert (first["module"], first["baseline_per_step_us"], first["diff_per_step_us"]) == (
        "o_proj",
        160,
        160,
    )
    changed = next(row for row in other.compare(baseline) if row["level"] == "module")
    assert (changed["name"], changed["diff_us"]) == ("o_proj", 160)


@pytest.mark.parametrize(
    "changes",
    [
        {"num_hidden_layers": 12},
        {
            "num_hidden_layers": LAYERS,
            "model_type": "mixtral",
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
        },
    ],
)
def test_another_model_gives_no_limits(trace, target, tmp_path, changes):
    profile = inferprof.open(trace, chip=target["chip"], model=toy_model(tmp_path, **changes))
    assert "model_mismatch" in codes(profile)
    assert {row["limit_us"] for row in (*profile.steps(), *profile.modules())} == {None}


@pytest.mark.parametrize("kept", [slice(27, None), slice(None, 57)])
def test_a_step_that_the_recording_cuts_does_not_contradict_the_model(target, tmp_path, kept):
    path = write_replays(tmp_path / "t.json", [numbered([DENSE] * LAYERS)[kept]], MARK)
    profile = inferprof.open(path, **target)
    [row] = (row for row in profile.modules() if row["module"] == "attention")
    layers = sum(kernel[1] == "attention" for _, kernel in numbered([DENSE] * LAYERS)[kept])
    assert row["limit_us"] == pytest.approx(layers * 2000 * 400 * 2 / 1e6)
    assert "model_mismatch" not in codes(profile)
    own = [row["limit_us"] for row in profile.modules("layer") if row["module"] == "attention"]
    assert own == pytest.approx([2000 * 400 * 2 / 1e6] * layers)


def test_steps_that_the_recording_cuts_are_not_held_against_a_whole_steps_limit(target, tmp_path):
    whole = numbered([DENSE] * LAYERS)
    steps = [whole[1 + 5 * len(DENSE) :], whole, whole[: 1 + 3 * len(DENSE)]]
    profile = inferprof.open(write_replays(tmp_path / "t.json", steps, MARK), **target)
    assert picked(profile.steps(), "limit_us", "limit_note") == [
        (None, "cut"),
        (pytest.approx(253.2), None),  # 8 x 14.4 M + 5 M weights, and 8 x 1.6 us of attention
        (None, "cut"),
    ]
    said = {notice["code"]: notice["count"] for notice in profile.report()["notices"]}
    assert (said["steps_cut"], "limit_exceeded" in said) == (2, False)
    calls = {
        row["layer"]: row["count"]
        for row in profile.modules("layer")
        if row["module"] == "attention"
    }
    assert [calls[layer] for layer in range(LAYERS)] == [2, 2, 2, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("modelled", [True, False])
def test_a_phase_s_layers_are_the_sums_of_its_steps_layers(target, tmp_path, modelled):
    """Steps hold different layers, and only some layers have a window."""
    whole = numbered([DENSE] * LAYERS)
    steps = [whole[1 + len(DENSE) :], whole, whole, whole[: 1 + 3 * len(DENSE)]]
    kinds = ["sliding_attention", "full_attention"] * (LAYERS // 2)
    model = toy_model(tmp_path, num_hidden_layers=LAYERS, layer_types=kinds, sliding_window=100)
    path = write_replays(tmp_path / "t.json", steps, MARK)
    profile = inferprof.open(path, chip=target["chip"], model=model if modelled else None)
    columns, sums = ("count", "total_us", "limit_us", "reachable_us", "limited_us"), {}
    for row in (row for step in range(4) for row in profile.modules("layer", step=step)):
        own = sums.setdefault((row["module"], row["layer"]), Counter())
        own.update({name: row[name] or 0 for name in columns})
    found = {
        (row["module"], row["layer"]): {name: row[name] or 0 for name in columns}
        for row in profile.modules("layer")
    }
    assert found == {key: pytest.approx(dict(own)) for key, own in sums.items()}
    # Layer 2 is in four steps and reads 4 x 100 tokens of 800 bytes, layer 3 in three, 4 x 500.
    limits_us = [found["attention", layer]["limit_us"] for layer in (2, 3)]
    assert limits_us == pytest.approx([4 * 0.32, 3 * 1.6] if modelled else [0, 0])


def test_a_layer_s_limit_is_held_against_the_steps_that_have_one(target, tmp_path):
    trace = Kineto()
    for start, has_shapes in ((0, True), (20_000, False)):
        trace.range("ProfilerStep#1", start, 5000)
        for place, (_, (name, module, length)) in enumerate(numbered([DENSE] * LAYERS)):
            if module == "o_proj" and has_shapes:
                trace.operator(
                    "aten::mm", 10 * place, 5, [[1, 1000], [1000, 1000]], ["c10::Half"] * 2
                )
            trace.kernel(name, start + 100 * place + 10, length, at=start + 10 * place + 1)
    rows = inferprof.open(trace.save(tmp_path / "t.json"), chip=target["chip"]).modules("layer")
    own = [row for row in rows if row["module"] == "o_proj"]
    # A million weights and 2,000 numbers in and out, of 2 bytes each.
    assert picked(own, "total_us", "limited_us", "limit_us") == [(40, 20, pytest.approx(2.004))] * 8


def test_a_rank_without_steps_is_in_no_phase(tmp_path):
    whole = [numbered([DENSE] * LAYERS)] * 3
    write_replays(tmp_path / "0.json", whole, "ProfilerStep#1", rank=0)
    write_replays(tmp_path / "1.json", whole[:1], "no step", rank=1)
    profile = inferprof.open(tmp_path)
    [head] = (row for row in profile.modules("layer", phase="other") if row["module"] == "lm_head")
    assert (head["total_us"], head["per_step_us"]) == (300, 100)


def test_a_step_with_tokens_but_no_requests_has_a_limit(target, tmp_path):
    path = write_replays(
        tmp_path / "t.json", [numbered([DENSE] * LAYERS)], "step[EXTEND bs=0 toks=8]"
    )
    [phase] = inferprof.open(path, **target).report()["phases"]
    assert phase["limit_us"] == pytest.approx(240.4, rel=1e-3)  # 8 x 14.4 M + 5 M weights


def test_another_chip_sees_a_model_that_was_edited(trace, target, tmp_path):
    def limit_us(profile):
        return next(iter(profile.steps()))["limit_us"]

    model = toy_model(tmp_path, num_hidden_layers=LAYERS)
    opened = inferprof.open(trace, chip="h100", model=model)
    limit_us(opened)
    toy_model(tmp_path, num_hidden_layers=LAYERS, vocab_size=10_000)
    picked_later = Explorer.of(opened, Target.of(chip=target["chip"]))
    assert limit_us(picked_later) == pytest.approx(253.2 + 10)  # 5 M more weights in the head


def test_a_step_with_more_layers_does_not_outweigh_those_that_fit(target, tmp_path):
    steps = [numbered([DENSE] * count) for count in (LAYERS + 3, LAYERS)]
    profile = inferprof.open(write_replays(tmp_path / "t.json", steps, MARK), **target)
    assert "model_mismatch" not in codes(profile)


def test_latent_attention_without_kv_b_proj_has_two_output_matmuls():
    labels = label_step("NMNMRKQMMNMaM" * 3, bytes(39), Hints(latent=True, expands=False))
    found = [MODULES[code] for code in labels.modules[13:22]]
    assert found[1::2][:2] + found[-2:] == ["q_a_proj", "q_b_proj", "o_proj", "o_proj"]


def test_recorded_shapes_are_checked_against_the_model(target, tmp_path):
    trace = Kineto().range(MARK, 0, 5000)
    for place, (_, (name, module, length)) in enumerate(numbered([DENSE] * LAYERS)):
        if module == "gate_up_proj":
            trace.operator(
                "aten::mm", 10 * place, 5, [[4, 1000], [1000, 4000]], ["c10::BFloat16"] * 2
            )
        trace.kernel(name, 100 * place + 10, length, at=10 * place + 1)
    [*_, notice] = (
        each
        for each in inferprof.open(trace.save(tmp_path / "t.json"), **target).limit_notices("steps")
    )
    assert (
        "gate_up_proj has 4,000,000 weights on a rank, and the model's 8,000,000"
        in notice["message"]
    )


def test_a_model_that_is_not_understood_leaves_the_rest_of_the_report(cli, trace, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "unheard_of"}))
    found = cli("report", trace, "--model", tmp_path, "--chip", "h100", "--format", "json").json
    assert "model_unreadable" in {notice["code"] for notice in found["notices"]}
    assert found["modules"][0]["module"] == "gate_up_proj"


def test_experts_may_take_anything_from_skewed_to_uniform_routing(target, tmp_path):
    quick = [
        (name, module, 20 if module == "experts_gate_up_proj" else length)
        for name, module, length in EXPERTS
    ]
    path = write_replays(tmp_path / "t.json", [numbered([ATTENTION + quick] * 2)], MARK)
    model = toy_model(tmp_path, model_type="mixtral", num_local_experts=8, num_experts_per_tok=1)
    profile = inferprof.open(path, chip=target["chip"], model=model)
    [row] = (row for row in profile.modules() if row["module"] == "experts_gate_up_proj")
    # An expert has 16 MB, and 4 tokens that pick at random find 8 (1 - (7/8)^4) of them.
    assert (row["skewed_limit_us"], row["limit_us"]) == pytest.approx(
        (32, 32 * 8 * (1 - (7 / 8) ** 4))
    )
    assert (row["total_us"], row["efficiency"]) == (40, None)
    assert "under_limit" not in {each["kind"] for each in profile.ledger()}


def test_durations_under_the_wrong_names_are_replaced_by_those_of_sound_layers(tmp_path):
    path = write_replays(tmp_path / "t.json", [numbered([astray(DENSE)] * 6 + [DENSE] * 4)], MARK)
    profile = inferprof.open(path)
    rows = {row["module"]: row for row in profile.modules()}
    assert "misnamed_kernels" in codes(profile)
    assert (rows["gate_up_proj"]["total_us"], rows["norm"]["total_us"]) == pytest.approx((800, 84))
    sound = write_replays(tmp_path / "sound.json", [numbered([DENSE] * 10)], MARK)
    changes = picked(
        inferprof.open(sound).modules("layer", baseline=profile), "layer", "diff_total_us"
    )
    assert {each for each in changes if each[0] is not None} == {
        *((layer, None) for layer in range(7)),  # The names come right somewhere in layer 6.
        *((layer, 0) for layer in range(7, 10)),
    }


def test_each_stretch_of_misnamed_layers_is_counted_by_its_kernels(tmp_path):
    two_as_one = [*ATTENTION, *[NORM] * len(DENSE), *MLP]
    stretch = [astray(DENSE), astray(two_as_one), astray(DENSE), *[DENSE] * 4]
    path = write_replays(tmp_path / "t.json", [numbered(stretch * 2)], MARK)
    rows = inferprof.open(path).modules("layer")
    # Each half has 8 layers: 4 misnamed, one doubted beside them, and one before the next.
    assert sorted(row["layer"] for row in rows if row["module"] == "o_proj") == [5, 6, 13, 14, 15]


def test_misnamed_layers_that_are_shorter_than_the_others_keep_their_count(tmp_path):
    layers = [astray(DENSE)] * 3 + [ATTENTION + EXPERTS] * 7
    rows = inferprof.open(write_replays(tmp_path / "t.json", [numbered(layers)])).modules("layer")
    assert sorted(row["layer"] for row in rows if row["module"] == "o_proj") == [*range(4, 10)]


def test_attention_is_not_misnamed_for_being_quicker_than_a_hybrid_s_other_mixers(tmp_path):
    mamba, slow_norm = [NORM, gemm("qkv_proj", 108), SCAN, gemm("o_proj")], (*NORM[:2], 35)
    layers = [mamba, MLP, mamba, ATTENTION, [slow_norm, *MLP[1:]]] * 4
    profile = inferprof.open(write_replays(tmp_path / "t.json", [numbered(layers)], MARK))
    assert "misnamed_kernels" not in codes(profile)
    assert dict(picked(profile.modules(), "module", "total_us"))["attention"] == 4 * 20


def test_what_has_no_place_is_other_and_is_said(tmp_path):
    odd = [*ATTENTION, NORM, *[gemm("other")] * 3, EXPERTS[2], *EXPERTS[3:]]
    profile = inferprof.open(write_replays(tmp_path / "t.json", [numbered([odd] * 2)]))
    assert next(row["total_us"] for row in profile.modules() if row["module"] == "other") == 120
    assert "unplaced_kernels" in codes(profile)


def test_stacks_name_the_matmuls_that_their_place_does_not(tmp_path):
    trace = Kineto().range(MARK, 0, 100).kernel("gemm", 20, 5, at=11).kernel("gemm", 30, 7, at=21)
    trace.event("python_function", "nn.Module: LogitsProcessor_0", 20, 5)
    found = picked(inferprof.open(trace.save(tmp_path / "t.json")).calls(), "duration_us", "module")
    assert found == [(7, "lm_head"), (5, "other")]


def test_all_reduces_are_held_against_the_link_and_not_in_the_steps_limit(target, tmp_path):
    layer = [*ATTENTION, ALL_REDUCE, *MLP, ALL_REDUCE]
    path = write_replays(tmp_path / "t.json", [numbered([layer] * LAYERS)], MARK)
    profile = inferprof.open(path, model=target["model"], chip="h100", tp=2)
    rows = {row["module"]: row for row in profile.modules()}
    # Of two ranks each sends the whole buffer, 4 tokens of 1,000 numbers, at 450 GB/s. The
    # embedding has an all-reduce too.
    assert rows["all_reduce"]["limit_us"] == pytest.approx((2 * LAYERS + 1) * 8000 / 450e3)
    assert (rows["all_reduce"]["bound"], rows["all_reduce"]["mbu"]) == ("communication", None)
    on_chip = (row for name, row in rows.items() if name.endswith(("proj", "head", "attention")))
    (step,) = profile.steps()
    assert step["limit_us"] == pytest.approx(sum(row["limit_us"] for row in on_chip))


def test_a_context_longer_than_the_models_is_doubted(trace, target, tmp_path):
    short = toy_model(tmp_path, num_hidden_layers=LAYERS, max_position_embeddings=256)
    assert "context_exceeded" in codes(inferprof.open(trace, chip=target["chip"], model=short))


@pytest.mark.parametrize(("odd_steps", "is_said"), [(0, False), (1, False), (2, True)])
def test_a_matmul_that_is_left_over_in_most_steps_casts_doubt_on_the_others(
    tmp_path, odd_steps, is_said
):
    """As in BitNet, a norm comes before the down-projection, so each passes for the next matmul."""
    odd = [*ATTENTION, NORM, gemm("gate_up_proj"), ACT, gemm("gate_up_proj"), NORM, gemm("down")]
    steps = [numbered([odd if at < odd_steps else DENSE] * 4) for at in range(3)]
    profile = inferprof.open(write_replays(tmp_path / "t.json", steps))
    assert ("unusual_layers" in codes(profile)) == is_said


@pytest.mark.parametrize(
    ("part", "unplaced"),
    [
        ([NORM, gemm("out"), *MLP], 1),
        ([NORM, gemm("gate"), gemm("out"), *EXPERTS], 2),
        ([*MLP, gemm("more"), gemm("more")], 3),
        ([*EXPERTS[:2], NORM, *EXPERTS[2:]], 0),
    ],
    ids=["before an MLP", "before a router", "after an MLP", "a router before its norm"],
)
def test_matmuls_that_no_feed_forward_part_has_are_not_placed(tmp_path, part, unplaced):
    path = write_replays(tmp_path / "t.json", [numbered([ATTENTION + part] * 4 + [DENSE])])
    profile = inferprof.open(path)
    [found] = profile.sql("SELECT countif(class = 'matmul' AND module = 'other') AS n FROM kernels")
    assert (found["n"], "unusual_layers" in codes(profile)) == (4 * unplaced, unplaced > 0)


@pytest.mark.parametrize(
    ("order", "is_said"), [("ED" * 4, True), ("DE" * 4, False), ("DEEEEEEE", False)]
)
def test_experts_in_every_second_layer_from_the_first_may_be_double_layers(
    tmp_path, order, is_said
):
    """LongCat's order in vLLM, and those of Llama 4 Maverick and DeepSeek."""
    kinds = {"D": [*DENSE, ALL_REDUCE], "E": [*ATTENTION, *EXPERTS, ALL_REDUCE, *MLP[1:]]}
    path = write_replays(tmp_path / "t.json", [numbered([kinds[each] for each in order])] * 2)
    assert ("unusual_layers" in codes(inferprof.open(path))) == is_said


def test_a_model_that_fits_rules_out_double_layers(tmp_path):
    step = numbered([[*ATTENTION, *EXPERTS, *MLP[1:]], DENSE] * 4)
    experts = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 500}
    experts |= {"n_shared_experts": 1, "moe_layer_freq": 2, "first_k_dense_replace": 0}
    model = toy_model(tmp_path, num_hidden_layers=8, model_type="glm4_moe", **experts)
    path = write_replays(tmp_path / "t.json", [step] * 2, MARK)
    assert "unusual_layers" in codes(inferprof.open(path))
    assert not codes(inferprof.open(path, model=model)) & {"unusual_layers", "model_mismatch"}


def test_attention_and_mamba_side_by_side_share_the_limits_of_their_projections(tmp_path):
    mamba = [gemm("qkv_proj", 10), SCAN, NORM, gemm("o_proj", 5)]
    step = numbered([[*ATTENTION, *mamba, *MLP]] * LAYERS)
    sizes = {"mamba_d_ssm": 1000, "mamba_n_heads": 10, "mamba_d_state": 45, "mamba_n_groups": 1}
    model = toy_model(tmp_path, num_hidden_layers=LAYERS, model_type="falcon_h1", **sizes)
    path = write_replays(tmp_path / "t.json", [step], MARK)
    profile = inferprof.open(path, model=model, chip=toy_chip(tmp_path))
    rows = {row["module"]: row for row in profile.modules()}
    found = [rows[name] for name in ("qkv_proj", "o_proj")]
    assert picked(found, "layers", "per_layer_us") == [(LAYERS, 30 + 10), (LAYERS, 20 + 5)]
    # Mamba projects to 2 x 1000 + 2 x 45 + 10 numbers, and attention to 1400. Each has 2 bytes.
    limits_us = [row["limit_us"] / LAYERS for row in found]
    assert limits_us == pytest.approx([2 * (2.1 + 1.4), 2 * (1 + 1)], rel=0.02)


@pytest.mark.parametrize(("limited", "expected"), [(2, True), (1, False)])
def test_few_steps_with_a_limit_do_not_stand_for_all(limited, expected):
    row = dict.fromkeys(ModuleRow.__annotations__, 1) | {"module": "o_proj", "total_us": 300}
    row |= {"per_step_us": 100, "steps": 3, "limited_us": 100 * limited, "limit_us": 90 * limited}
    row |= {"efficiency": 0.9, "gain_us": 0}
    assert per_step_us(row, "limit_us") == (90 if expected else None)
    assert ("in the 67% of their time" in gains([row])[2]) == expected
