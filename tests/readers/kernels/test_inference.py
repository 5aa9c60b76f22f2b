import pytest
from support.ascend import write_table
from support.kineto import codes, picked

import inferprof

LAYER = ["RmsNorm", "MatMulV2", "FusedInferAttentionScore", "MatMulV2", "RmsNorm", "SwiGlu"]
PREFILL_LAYER = [
    "RmsNorm",
    "MatMulV3",
    "Transpose",
    "PromptFlashAttention",
    "MatMulV3",
    "SwiGlu",
    "Add",
]
HYBRID_BLOCK = ["RmsNorm", "LinearAttention", "Add"] * 3 + LAYER


def step(layer=LAYER, layers=4):
    return ["Cast", "GatherV2", *layer * layers, "RmsNorm", "MatMulV2", "ArgMaxV2"]


def opened(tmp_path, *runs, pause=500):
    """Each run of kernels follows a pause."""
    rows, now = [], 0
    for run in runs:
        now += pause
        for kind in run:
            rows.append((kind, kind, "AI_CORE", now, 10))
            now += 11
    return inferprof.open(write_table(tmp_path / "kernel_details.csv", rows))


MLP = ["MatMul", "Gelu", "MatMul", "Gelu", "MatMul"]
UNKNOWN = ["first", *["a", "b", "c", "d"] * 8, "last"]


@pytest.mark.parametrize(
    "steps",
    [
        [step()] * 5,
        [step(layers=2)] * 2,
        [step(PREFILL_LAYER), step(), step(), step(PREFILL_LAYER), step()],
        [step(), [*step(), "RareUpdate"], step(), step(), [*step(), "RareUpdate"], step()],
        [step(HYBRID_BLOCK)] * 3,
        [["Range", *step()[:-2], "GatherV2", *step()[-2:]], step(), step(), step()],
        [step()[:-3], step(), step(), step(), step()],
        [step(layers=1)] * 4,
        [MLP] * 4,
        [UNKNOWN] * 3,
        [*[UNKNOWN] * 9, [*UNKNOWN, "ArgMaxV2", "ArgMaxV2"]],
    ],
    ids=[
        "decode",
        "two",
        "prefills",
        "a rarer kernel",
        "hybrid",
        "a longer prefill",
        "a chunk that does not sample",
        "one layer",
        "no attention",
        "unknown names",
        "draws only at the end",
    ],
)
def test_steps_are_found_whole(tmp_path, steps):
    profile = opened(tmp_path, *steps)
    assert picked(profile.steps(), "kernels", "inferred") == [(len(each), True) for each in steps]
    assert "steps_inferred" in codes(profile)


def test_without_pauses_or_sampling_the_recordings_first_kernel_opens_each_step(tmp_path):
    profile = opened(tmp_path, *[[*LAYER * 4, "Norm", "MatMulV3"]] * 3, pause=0)
    assert picked(profile.steps(), "kernels") == [(26,)] * 3


def spelled_out(matmul, *finisher):
    """As transformers runs on CUDA, where a decode's matmuls are others than a prefill's."""
    layer = ["LayerNorm", matmul, *finisher, "Mul", matmul, "Softmax", matmul, matmul, *finisher]
    return ["Range", "GatherV2", *layer * 4, "LayerNorm", "MatMulV2", "ArgMaxV2", "Equal"]


@pytest.mark.parametrize("pause", [0, 500])
@pytest.mark.parametrize("cut", [0, 12])
def test_each_draw_ends_a_step_though_the_prefill_is_unlike_the_decodes(tmp_path, pause, cut):
    prefill, decode = spelled_out("MatMulV3")[cut:], spelled_out("Gemv", "SplitKReduce")
    setup = [] if cut else ["Fill", "Cumsum", "Fill", "Cast"] * 3
    profile = opened(tmp_path, setup + prefill, decode, decode, decode, pause=pause)
    query = "SELECT countif(name = 'Softmax') AS layers, countif(name = 'ArgMaxV2') AS draws"
    found = profile.sql(f"{query} FROM kernels WHERE step NOT NULL GROUP BY step")
    assert picked(found, "layers", "draws") == [(4, 1)] * (3 if cut else 4)


def test_a_cut_chunk_of_a_prompt_does_not_join_the_next_step(tmp_path):
    chunk = step(PREFILL_LAYER)[:-3]
    profile = opened(tmp_path, chunk[12:], step(), step(), step(), step())
    assert picked(profile.steps(), "kernels") == [(29,)] * 4


def test_a_routers_softmax_does_not_make_a_cut_step_whole(tmp_path):
    whole = step([*LAYER, "MatMulV2", "Softmax"])
    profile = opened(tmp_path, whole[6:], whole, whole, whole)
    assert picked(profile.steps(), "kernels") == [(2 + 4 * 8 + 3,)] * 3


def test_heads_that_follow_the_draw_stay_before_the_pause(tmp_path):
    whole = [*step(), "MatMulV3", "Add", "MatMulV3"]
    assert picked(opened(tmp_path, *[whole] * 4).steps(), "kernels") == [(32,)] * 4


def test_a_step_begins_no_later_than_its_image_or_its_tokens_are_embedded(tmp_path):
    text = ["Embedding", *step()[2:]]
    image = ["Conv2D", *["LayerNorm", "PromptFlashAttention", "Gelu"] * 3, *text]
    profile = opened(tmp_path, image, text, text, text)
    assert picked(profile.steps(), "kernels") == [(10 + 28,), (28,), (28,), (28,)]


def test_a_draft_stays_in_its_step_where_only_its_embedding_has_a_name(tmp_path):
    whole = [*step(), "Embedding", "MatMulV3", "ArgMaxV2"]
    profile = opened(tmp_path, whole[10:], whole, whole, whole)
    firsts = "SELECT arg_min(name, start_ns) AS name FROM kernels WHERE step NOT NULL GROUP BY step"
    assert picked(profile.sql(firsts), "name") == [("Cast",)] * 3


def test_an_encoder_that_is_as_deep_as_the_language_model_is_no_step(tmp_path):
    text = ["Embedding", *step()[2:]]
    image = ["Conv2D", *["LayerNorm", "FusedInferAttentionScore", "Gelu"] * 5, *text]
    profile = opened(tmp_path, *[image, text, text] * 4)
    assert picked(profile.steps(), "kernels") == [(16 + 28,), (28,), (28,)] * 4


def test_steps_cut_by_the_ends_of_the_recording_are_left_out(tmp_path):
    profile = opened(tmp_path, step()[10:], step(), step(), step(), step()[:12])
    assert picked(profile.steps(), "kernels") == [(29,)] * 3
    first = picked(profile.calls(step=0, sort="start_us", top=1), "type")
    assert first == [("Cast",)]
    assert codes(profile)["outside_steps"] == 19 + 12


@pytest.mark.parametrize(
    "kernels",
    [step(layers=30), LAYER * 30, step(HYBRID_BLOCK, 8), UNKNOWN],
    ids=["one step", "only layers", "blocks of layers", "unknown names"],
)
def test_layers_are_not_steps(tmp_path, kernels):
    profile = opened(tmp_path, kernels)
    assert list(profile.steps()) == []
    assert "no_steps" in codes(profile)
