"""Names are moved against the durations within a stretch. The step that was built is the truth."""

import json
import random

import pytest
from support.layers import (
    ACT,
    ATTENTION,
    DENSE,
    EXPERTS,
    FLASH,
    MLP,
    NORM,
    SCAN,
    astray,
    gemm,
    numbered,
    write_replays,
)
from support.limits import toy_model

import inferprof

MAMBA = [NORM, gemm("qkv_proj", 30), SCAN, gemm("o_proj")]
SPARSE = ATTENTION + EXPERTS
LAYERS = 24


def shifted(step, start, stop, by):
    names = [kernel[:2] for _, kernel in step]
    names[start:stop] = names[start:stop][by:] + names[start:stop][:by]
    return [(layer, (*name, own[2])) for (layer, own), name in zip(step, names, strict=True)]


def timed(layer, **lengths):
    return [(name, module, lengths.get(module, length)) for name, module, length in layer]


def opened(tmp_path, *steps, **target):
    return inferprof.open(write_replays(tmp_path / "t.json", steps), **target)


def last_layer(profile):
    return next(profile.sql("SELECT max(layer) FROM kernels").rows())[0]


def misnamed_layers(profile):
    query = "SELECT DISTINCT layer FROM kernel_modules WHERE weight = 0 ORDER BY layer"
    return [row["layer"] for row in profile.sql(query)]


@pytest.mark.parametrize(
    "torn",
    [
        [*ATTENTION, NORM, gemm("other"), ACT, FLASH, gemm("other")],
        ATTENTION,
    ],
    ids=["in pieces", "with a piece that looks whole"],
)
def test_two_torn_layers_do_not_make_each_part_a_layer(tmp_path, torn):
    profile = opened(tmp_path, numbered([*[DENSE] * 5, torn] * 2 + [DENSE] * 5))
    query = "SELECT layer FROM kernels WHERE module = 'down_proj' AND layer < 5 ORDER BY layer"
    assert [row["layer"] for row in profile.sql(query)] == [0, 1, 2, 3, 4]


def test_torn_layers_do_not_make_each_part_of_a_hybrid_a_layer(tmp_path):
    torn = [*MAMBA, NORM, gemm("other"), FLASH, gemm("other")]
    block = [MAMBA + MLP, DENSE] * 2
    profile = opened(tmp_path, numbered([*block, torn, *block, torn, *block]))
    query = "SELECT layer FROM kernels WHERE module = 'down_proj' AND layer < 4 ORDER BY layer"
    assert [row["layer"] for row in profile.sql(query)] == [0, 1, 2, 3]


def test_two_whole_mixers_without_a_feed_forward_part_show_a_long_hybrid(tmp_path):
    parts = [*[MAMBA, MLP] * 10, MAMBA, ATTENTION, MLP] * 2
    assert last_layer(opened(tmp_path, numbered(parts))) == len(parts) - 1


def test_a_layer_that_lost_its_experts_does_not_make_two_micro_batches(tmp_path):
    layers = [*[SPARSE] * 5, ATTENTION + EXPERTS[:3], *[SPARSE] * 6]
    assert last_layer(opened(tmp_path, numbered(layers))) == len(layers) - 1


def test_any_shift_leaves_the_sound_layers_their_numbers_and_the_modules_their_times(tmp_path):
    chance, step = random.Random(6), numbered([DENSE] * LAYERS)
    # Other shifts put no matmul's time on a norm, and cannot be told.
    shifts = [(by, chance.randrange(20, 80)) for by in (1, 2, 4, -1, -2, -4) for _ in range(8)]
    steps = [shifted(step, start, start + chance.randrange(60, 120), by) for by, start in shifts]
    profile = opened(tmp_path, *steps, model=toy_model(tmp_path, num_hidden_layers=LAYERS))
    assert "model_mismatch" not in {each["code"] for each in profile.limit_notices("modules")}
    query = """SELECT list((k.layer, k.module, m.weight) ORDER BY start_ns)
        FROM kernels k JOIN kernel_modules m USING (id) GROUP BY k.step ORDER BY k.step"""
    for shift, [found] in zip(shifts, profile.sql(query).rows(), strict=True):
        sound = [(own[:2], built) for own, built in zip(found, step, strict=True) if own[2]]
        assert [own for own, _ in sound] == [(at, kernel[1]) for _, (at, kernel) in sound], shift
        assert len(sound) > 5 * len(DENSE)


def test_layers_as_swollen_as_their_misnamed_neighbours_do_not_stand_in(tmp_path):
    # A norm has the time of `gate_up_proj`, but no projection is three times too short.
    unproven = timed(DENSE, norm=40, gate_up_proj=30, down_proj=18)
    layers = [DENSE] * 3 + [unproven] * 4 + [astray(DENSE)] * 3 + [unproven] * 2 + [DENSE] * 4
    profile = opened(tmp_path, numbered(layers))
    assert misnamed_layers(profile) == list(range(3, 12))
    rows = {row["module"]: row for row in profile.modules()}
    assert (rows["norm"]["per_layer_us"], rows["gate_up_proj"]["per_layer_us"]) == (2 * 4, 80)


def test_a_slow_norm_away_from_the_misnamed_layers_is_believed(tmp_path):
    layers = [astray(DENSE)] * 3 + [DENSE] * 4 + [timed(DENSE, norm=40)] * 3 + [DENSE] * 2
    assert misnamed_layers(opened(tmp_path, numbered(layers))) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("norm_us", "expected"), [(90, [0, 1, 2, 3]), (13, [])], ids=["on a norm", "nowhere"]
)
def test_short_experts_are_misnamed_only_if_their_time_is_elsewhere(tmp_path, norm_us, expected):
    short = timed(SPARSE, norm=norm_us, experts_gate_up_proj=4, experts_down_proj=20)
    assert misnamed_layers(opened(tmp_path, numbered([short] * 3 + [SPARSE] * 6))) == expected


def test_misnamed_layers_are_of_each_kind_as_the_sound_ones_are(tmp_path):
    # With their neighbour, four are set apart: two with each kind of mixer, as in the rest.
    layers = [MAMBA + MLP, DENSE] * 6
    layers[:3] = map(astray, layers[:3])
    profile = opened(tmp_path, numbered(layers))
    assert misnamed_layers(profile) == [0, 1, 2, 3]
    counts = {row["module"]: row["layers"] for row in profile.modules()}
    assert (counts["attention"], counts["linear_attention"], counts["down_proj"]) == (6, 6, 12)


def test_the_engines_own_recording_is_never_misnamed(tmp_path):
    """On a GPU that others share, any of its operators may be held up."""
    step = numbered([DENSE] * 6 + [astray(DENSE)] * 6 + [DENSE] * 6)
    assert misnamed_layers(opened(tmp_path, step))
    header = {"version": 1, "source": "engine", "epoch_ns": 0, "device": {"platform": "nvidia"}}
    events, now = [{"name": "inferprof_recording", "ph": "M", "args": header}], 0
    for _, (name, _, length) in step:
        span = {"ph": "X", "ts": now, "dur": length, "args": {"type": name}}
        events.append({"name": name, "cat": "operator"} | span)
        now += length
    members = [{"request": "a", "phase": "decode", "tokens": 1, "kv_tokens": 9}]
    span = {"ph": "X", "ts": 0, "dur": now, "args": {"step": 0, "members": members}}
    events.append({"name": "decode", "cat": "step"} | span)
    (path := tmp_path / "recording.json").write_text(json.dumps(events))
    profile = inferprof.open(path)
    assert (last_layer(profile), misnamed_layers(profile)) == (17, [])
