"""Against sums that were model-labelled by position, from the traces themselves."""

import pytest
from support.limits import toy_model

import inferprof

LLAMA = "gpu/sglang-llama8b-decode-b300-vs-mi300x"
PROJECTIONS = ("qkv_proj", "attention", "o_proj", "gate_up_proj", "down_proj", "lm_head")


@pytest.mark.parametrize(
    ("capture", "layers", "totals_us"),
    [
        (f"{LLAMA}/B300", 32, (373.6, 363.4, 386.4, 1303.3, 776.1, 163.7)),
        (
            "gpu/sglang-mi300x-decode-graph/sglang_Qwen3-8B_decode.json.gz",
            36,
            (903.5, 2127.9, 602.3, 2417.7, 1461.9, 396.8),
        ),
    ],
)
def test_modules_of_graph_replays(shared_data, capture, layers, totals_us):
    rows = {row["module"]: row for row in inferprof.open(shared_data / capture).modules()}
    assert [rows[name]["total_us"] for name in PROJECTIONS] == pytest.approx(totals_us, abs=0.06)
    assert rows["o_proj"]["layers"] == layers
    assert rows.get("other", {"share": 0})["share"] < 0.05


def test_misnamed_layers_are_noticed_and_blame_no_norm(shared_data):
    old, new = (inferprof.open(shared_data / LLAMA / name) for name in ("B300", "MI300"))
    assert "misnamed_kernels" in {each["code"] for each in new.limit_notices("modules")}
    assert "misnamed_kernels" not in {each["code"] for each in old.limit_notices("modules")}
    rows = {row["module"]: row for row in new.modules()}
    sound_us = [rows[name]["per_layer_us"] for name in PROJECTIONS[:-1]]
    assert sound_us == pytest.approx([18, 48, 15, 72, 35], rel=0.06)
    assert rows["o_proj"]["layers"] == 32
    norms = [row["diff_us"] for row in new.compare(old) if row["name"] == "norm"]
    assert len(norms) == 2  # the module, and the class of kernels
    assert max(norms) < 100


def test_misnamed_layers_are_counted_rightly_with_one_part_to_a_layer(shared_data, tmp_path):
    pattern = {"model_type": "nemotron_h", "hybrid_override_pattern": "*-" * 32}
    model = toy_model(tmp_path, num_hidden_layers=64, **pattern)
    rows = inferprof.open(shared_data / LLAMA / "MI300", model=model).modules("layer")
    # The names come right in the twentieth of Llama's 32 layers.
    for module, first in (("attention", 40), ("down_proj", 41)):
        layers = sorted(row["layer"] for row in rows if row["module"] == module)
        assert layers == list(range(first, 64, 2))


def test_the_loss_of_a_convolutional_network_is_not_attention(shared_data):
    modules = {
        row["module"] for row in inferprof.open(shared_data / "gpu/legacy-2021-v100").modules()
    }
    assert not modules & {"attention", "o_proj"}
