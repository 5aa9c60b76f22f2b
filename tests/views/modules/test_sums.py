"""The sums by module are those that SQL makes of the single kernels, however these are divided."""

import random

import pytest
from support.layers import ATTENTION, DENSE, EXPERTS, MLP, astray, numbered, write_replays

import inferprof

MARKS = ("step[DECODE bs=4]", "step[EXTEND bs=1 toks=9]")
BY_CELL = """SELECT rank, step, module, layer, count(*) AS count, sum(duration_ns) AS ns,
        sum(duration_ns * weight) AS weighted_ns, layer NOT NULL AND min(weight) > 0 AS is_sound
    FROM kernel_modules GROUP BY rank, step, module, layer"""


def random_step(chance):
    depth, kinds = chance.choice([2, 9, 9, 70]), chance.choice([[MLP], [MLP, EXPERTS]])
    layers = [
        [(*each[:2], each[2] + chance.randrange(2)) for each in ATTENTION + chance.choice(kinds)]
        for _ in range(depth)
    ]
    return numbered(layers)


@pytest.fixture(params=[(2**19, 2**18), (900, 2000), (1, 1)], ids=["whole", "in parts", "by step"])
def profile(request, tmp_path, monkeypatch):
    monkeypatch.setattr("inferprof.views.modules.runs.KERNELS_AT_ONCE", request.param[0])
    monkeypatch.setattr("inferprof.views.modules.grids._CELLS_AT_ONCE", request.param[1])
    chance = random.Random(4)
    for rank, mark in enumerate(MARKS):
        steps = [random_step(chance) for _ in range(8)]
        steps.insert(3, numbered([astray(DENSE)] * 6 + [DENSE] * 4))
        write_replays(tmp_path / f"{rank}.json", steps, mark, rank)
    return inferprof.open(tmp_path)


def rows(profile, query):
    return list(profile.sql(f"FROM ({query}) ORDER BY ALL").rows())


def test_a_step_s_modules_have_the_sums_of_their_kernels(profile):
    expected = f"""SELECT rank, step, module, sum(count), round(sum(weighted_ns)),
            count_if(is_sound), sum(ns) FILTER (is_sound), max(ns) FILTER (is_sound),
            arg_max(layer, (ns, -layer)) FILTER (is_sound)
        FROM ({BY_CELL}) GROUP BY ALL"""
    found = """SELECT rank, step, module, count, round(duration_ns), sound_layers, in_layers_ns,
        slowest_layer_ns, slowest_own_layer FROM module_times"""
    assert rows(profile, found) == rows(profile, expected)
    # The six misnamed layers, and the next, on both ranks.
    assert rows(profile, "SELECT sum(misnamed) FROM module_times") == [[2 * 7 * len(DENSE)]]


def test_a_layer_s_modules_have_the_sums_of_all_steps(profile):
    expected = f"""SELECT rank, module, layer, count(layer), sum(count), sum(ns) / 1000,
        max(ns) FILTER (layer NOT NULL) / 1000 FROM ({BY_CELL}) GROUP BY ALL"""
    found = """SELECT rank, module, layer, sum(sound_layers), sum(count), sum(duration_us),
        max(slowest_layer_us) FROM layer_totals GROUP BY ALL"""
    assert rows(profile, found) == rows(profile, expected)


def test_a_layer_that_took_no_time_is_still_a_module_s_slowest(tmp_path):
    instant = [(*kernel[:2], 0) if kernel[1] == "router" else kernel for kernel in EXPERTS]
    path = write_replays(tmp_path / "t.json", [numbered([DENSE, *[ATTENTION + instant] * 2])])
    query = "SELECT layers, slowest_own_layer FROM module_times WHERE module = 'router'"
    assert rows(inferprof.open(path), query) == [[2, 1]]


def test_only_a_device_s_first_step_is_taken_to_begin_late(tmp_path, monkeypatch):
    whole = numbered([DENSE] * 4)
    late = whole[1 + len(DENSE) + len(ATTENTION) + 2 :]
    monkeypatch.setattr("inferprof.views.modules.runs.KERNELS_AT_ONCE", 2 * len(whole))
    path = write_replays(tmp_path / "t.json", [late, whole, late, whole, late, whole])
    query = "SELECT step, max(layer) FROM kernels WHERE step % 2 = 0 GROUP BY step"
    assert rows(inferprof.open(path), query) == [[0, 3], [2, 1], [4, 1]]


def test_layers_that_took_no_time_are_not_misnamed_because_another_step_s_are(tmp_path):
    instant = [(*kernel[:2], 0) for kernel in DENSE]
    steps = [numbered([astray(DENSE)] * 6 + [DENSE] * 4), numbered([instant] * 10)]
    profile = inferprof.open(write_replays(tmp_path / "t.json", steps))
    query = "SELECT step, sum(misnamed) FROM module_times GROUP BY step"
    assert rows(profile, query) == [[0, 7 * len(DENSE)], [1, 0]]
