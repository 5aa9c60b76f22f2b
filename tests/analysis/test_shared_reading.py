"""A large capture's modules are found once for all targets, unless a target changes them."""

import pytest
from support.kineto import Kineto, picked
from support.layers import ATTENTION, DENSE, GEMM, MLP, NORM, astray, gemm, numbered, write_replays
from support.limits import step_name, toy_chip, toy_model

import inferprof
from inferprof.api.explorer import Explorer
from inferprof.views.modules import placing

MARK = step_name(contexts=[500] * 4)
STEP = numbered([DENSE] * 4)
LATE = STEP[1 + len(DENSE) + len(ATTENTION) + 2 :]  # From the second layer's activation.
LATENT = {
    "model_type": "deepseek_v3",
    **dict.fromkeys(("q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "v_head_dim"), 128),
    "qk_rope_head_dim": 64,
    "first_k_dense_replace": 4,
}
ONE_PART = {"model_type": "nemotron_h", "hybrid_override_pattern": "*-*-"}


@pytest.fixture(autouse=True)
def as_large(monkeypatch):
    monkeypatch.setattr("inferprof.capture.database.SMALL_BYTES", 0)


@pytest.fixture(params=["the model first", "the model last"])
def without_and_with(request, tmp_path):
    """Either may find what the other left in the cache."""

    def answers(path, query, **changes):
        targets = [{}, {"model": toy_model(tmp_path, **{"num_hidden_layers": 4} | changes)}]
        order = -1 if request.param == "the model first" else 1
        found = [list(inferprof.open(path, **each).sql(query).rows()) for each in targets[::order]]
        return found[::order]

    return answers


def test_a_model_or_a_layout_that_changes_nothing_is_not_read_again(tmp_path, monkeypatch):
    path = write_replays(tmp_path / "t.json", [LATE, STEP, STEP], MARK)
    assert all(row["limit_us"] is None for row in inferprof.open(path).modules())
    monkeypatch.setattr(placing, "place_kernels", None)
    target = {"chip": toy_chip(tmp_path), "model": toy_model(tmp_path, num_hidden_layers=4)}
    for tp in (1, 2):
        rows = inferprof.open(path, **target, tp=tp).modules(step=1)
        [found] = (row for row in rows if row["module"] == "gate_up_proj")
        # Four layers each read 8 million weights of 2 bytes, at 1 million bytes a microsecond.
        assert (found["total_us"], found["limit_us"]) == (320, pytest.approx(64 / tp, rel=0.01))


LAYERS_OF_FIRST_STEP = "SELECT min(layer), max(layer) FROM kernels WHERE step = 0"


@pytest.mark.parametrize("later", [[], [LATE], [numbered([])]])
def test_with_no_whole_step_only_the_model_numbers_a_late_one(tmp_path, without_and_with, later):
    path = write_replays(tmp_path / "t.json", [LATE, *later], MARK)
    alone, known = without_and_with(path, LAYERS_OF_FIRST_STEP)
    assert (alone[0][1] < 3, known[0][1]) == (True, 3)


def test_a_late_step_ends_in_the_same_layer_as_a_whole_one(tmp_path, without_and_with):
    path = write_replays(tmp_path / "t.json", [LATE, STEP], MARK)
    alone, known = without_and_with(path, LAYERS_OF_FIRST_STEP, num_hidden_layers=9)
    assert alone[0][1] == known[0][1] == 3


def test_a_matmul_that_has_the_sizes_of_a_module_is_moved_there(tmp_path, without_and_with):
    trace = Kineto().range(MARK, 0, 100).kernel(GEMM, 20, 5, at=11)
    trace.operator("aten::mm", 10, 5, [[4, 4000], [4000, 1000]], ["c10::BFloat16"] * 2)
    found = without_and_with(trace.save(tmp_path / "t.json"), "SELECT module FROM kernels")
    assert found == [[["other"]], [["down_proj"]]]


def test_attention_that_may_be_latent_is_read_as_the_model_says(tmp_path, without_and_with):
    layer = [NORM, gemm(None), NORM, gemm(None, 7), *DENSE[2:]]
    path = write_replays(tmp_path / "t.json", [numbered([layer] * 4)] * 2, MARK)
    query = "SELECT DISTINCT module FROM kernels WHERE duration_ns = 7000"
    alone, known = without_and_with(path, query, **LATENT)
    assert (alone == known, known) == (False, [["q_b_proj"]])


def test_a_pipeline_numbers_the_second_rank_s_layers_on_from_the_first_s(tmp_path):
    for rank, step in enumerate([numbered([DENSE] * 4, closing=[]), numbered([DENSE] * 4, [])]):
        write_replays(tmp_path / f"{rank}.json", [step] * 2, MARK, rank)
    query = "SELECT min(layer) AS first, max(layer) AS last FROM kernels WHERE rank = 1"
    found = [
        picked(inferprof.open(tmp_path, **layout).sql(query), "first", "last")
        for layout in ({"tp": 2}, {"pp": 2})
    ]
    assert found == [[(0, 3)], [(4, 7)]]


def test_other_stages_renumber_the_layers_without_another_reading(tmp_path, monkeypatch):
    slow = [*ATTENTION[:-1], gemm("o_proj", 200), *MLP]
    for rank, layers in enumerate([[DENSE] * 3, [DENSE, slow, DENSE, DENSE], [DENSE] * 2]):
        write_replays(tmp_path / f"{rank}.json", [numbered(layers)] * 2, MARK, rank)

    def slow_layer(**layout):
        """Wherever it is named."""
        profile = inferprof.open(tmp_path, **layout)
        [whole] = (row for row in profile.modules(rank=1) if row["module"] == "o_proj")
        cells = (profile.modules("layer", rank=1, **each) for each in ({}, {"step": 0}))
        layers = {whole["slowest_layer"], *(next(iter(each))["layer"] for each in cells)}
        [layer] = layers | {row["layer"] for row in profile.sql("FROM outlier_layers")}
        calls = profile.calls(rank=1, filters=["module==o_proj", f"layer=={layer}"])
        assert picked(calls, "layer", "duration_us") == [(layer, 200)] * 2
        return layer, picked(profile.sql("SELECT max(layer) AS last FROM kernels"), "last")[0][0]

    assert slow_layer(tp=3) == (1, 3)
    monkeypatch.setattr(placing, "place_kernels", None)
    assert slow_layer(pp=3) == (3 + 1, 3 + 4 + 2 - 1)


def test_the_notice_of_misnamed_layers_follows_the_stages(tmp_path):
    for rank, layers in enumerate([[DENSE] * 10, [astray(DENSE)] * 6 + [DENSE] * 4]):
        write_replays(tmp_path / f"{rank}.json", [numbered(layers)], MARK, rank)
    for layout, words in (({"tp": 2}, "from 0 to 6,"), ({"pp": 2}, "from 10 to 16,")):
        notices = inferprof.open(tmp_path, **layout).limit_notices("modules")
        assert words in dict(picked(notices, "code", "message"))["misnamed_kernels"]


LAST_LAYER = "SELECT max(layer) FROM kernels"


def test_only_the_model_tells_that_alternating_parts_are_layers(tmp_path, without_and_with):
    path = write_replays(tmp_path / "t.json", [numbered([DENSE] * 2)] * 2, MARK)
    assert without_and_with(path, LAST_LAYER, **ONE_PART) == [[[1]], [[3]]]


@pytest.mark.parametrize(
    ("step", "first", "second"),
    [
        (numbered([ATTENTION, ATTENTION, ATTENTION, MLP]), None, ONE_PART),
        (numbered([DENSE] * 2), ONE_PART, ONE_PART | {"hidden_size": 2000}),
        (STEP[3:], None, {}),
    ],
    ids=["the kernels show one-part layers", "another model has them", "no layer is missing"],
)
def test_a_model_that_adds_nothing_new_is_not_read_again(
    tmp_path, monkeypatch, step, first, second
):
    path = write_replays(tmp_path / "t.json", [step], MARK)

    def last_layer(changes):
        model = None if changes is None else toy_model(tmp_path, num_hidden_layers=4, **changes)
        return next(inferprof.open(path, model=model).sql(LAST_LAYER).rows())[0]

    last_layer(None)
    assert last_layer(first) == 3
    monkeypatch.setattr(placing, "place_kernels", None)
    assert last_layer(second) == 3


def test_a_model_that_moves_kernels_needs_no_new_pass_once_the_viewer_has_prepared(
    tmp_path, monkeypatch
):
    path = write_replays(tmp_path / "t.json", [numbered([DENSE] * 2)] * 2, MARK)
    Explorer.of(inferprof.open(path)).prepare_for_other_readings()
    monkeypatch.setattr("inferprof.views.modules.runs._read", None)
    monkeypatch.setattr("inferprof.views.modules.labelling.label_step", None)
    model = toy_model(tmp_path, num_hidden_layers=4, **ONE_PART)
    rows = inferprof.open(path, model=model).modules("layer")
    downs = [row for row in rows if row["module"] == "down_proj"]
    assert sorted(picked(downs, "layer", "per_step_us")) == [(1, 40), (3, 40)]
