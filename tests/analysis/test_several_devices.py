"""One process with two devices, which each run the whole model or take turns at its layers.

A layer takes 206 us, of which gate_up_proj has 80. The embedding takes 5, and the head 112.
"""

import pytest
from support.kineto import Kineto, codes
from support.layers import DENSE, numbered
from support.limits import step_name, toy_chip, toy_model

import inferprof

LAYERS, STEPS = 8, 6
CALL_US = 8.04  # gate_up_proj moves 4,000 + 4,000,000 + 16,000 numbers of two bytes


def write(path, *placements, shapes=True, rank=None, strays=False):
    """Each placement gives the device of a layer, and runs beside the others."""
    trace, began = Kineto(rank), 1000
    for _ in range(STEPS):
        host = began - 700
        trace.range(step_name(contexts=[500] * 4), host - 2, 600)
        for device_of in placements:
            now = began
            for layer, (name, module, length) in numbered([DENSE] * LAYERS):
                if shapes and module == "gate_up_proj":
                    dims = [[4, 1000], [1000, 4000]]
                    trace.operator("aten::mm", host, 2.5, dims, ["c10::BFloat16"] * 2)
                place = 0 if module == "embedding" else LAYERS - 1 if layer is None else layer
                trace.kernel(name, now, length, at=host + 0.5, device=device_of(place))
                host, now = host + 3, now + length
        if strays:
            trace.kernel("Memcpy HtoD", began + 50, 2, at=host, device=1, cat="gpu_memcpy")
        began = now + 10
    return trace.save(path / f"trace-{rank}.json")


SIDE_BY_SIDE = (lambda _: 0, lambda _: 1)
IN_TURNS = (lambda layer: layer // 4,)


def test_each_device_has_the_limit_of_its_own_shapes_and_saves_its_own_time(tmp_path):
    report = inferprof.open(write(tmp_path, *SIDE_BY_SIDE), chip=toy_chip(tmp_path)).report()
    [row] = (row for row in report["modules"] if row["module"] == "gate_up_proj")
    assert row["limit_us"] == pytest.approx(2 * STEPS * LAYERS * CALL_US)
    [finding] = report["findings"]
    assert finding["saving_us"] == pytest.approx(STEPS * LAYERS * 80 - row["reachable_us"] / 2)


def test_the_model_fits_devices_that_each_have_all_its_layers(tmp_path):
    target = {"chip": toy_chip(tmp_path), "model": toy_model(tmp_path, num_hidden_layers=LAYERS)}
    profile = inferprof.open(write(tmp_path, *SIDE_BY_SIDE, shapes=False), **target)
    # 8 x 14.4 M + 5 M weights, and 8 x 400 numbers for each of 2,000 tokens, of two bytes each.
    assert [row["limit_us"] for row in profile.steps()] == pytest.approx([253.2] * 2 * STEPS)
    limits_us = {row["class"]: row["limit_us"] / 2 / STEPS for row in profile.ops("class", top=2)}
    assert limits_us == pytest.approx({"matmul": 240.4, "attention": 12.8})


def test_a_stray_copy_on_another_device_changes_no_mean(tmp_path):
    path = write(tmp_path, lambda _: 0, strays=True)
    profile = inferprof.open(path, chip=toy_chip(tmp_path))
    report = profile.report()
    assert (report["modules"][0]["module"], report["modules"][0]["per_step_us"]) == (
        "gate_up_proj",
        640,
    )
    assert report["time"]["span_us"] == STEPS * 1775 - 10
    assert "several_devices" not in codes(profile)


def test_devices_that_take_turns_wait_for_each_other_and_not_for_the_host(tmp_path):
    profile = inferprof.open(write(tmp_path, *IN_TURNS))
    report = profile.report()
    idle_us = {row["name"]: row["total_us"] for row in report["ledger"] if row["kind"] == "idle"}
    # Between two of its steps, a device waits for the other's part of a pass, and for 10 us more.
    assert idle_us.pop("another device of the process") == (STEPS - 1) * (5 + LAYERS * 206 + 112)
    assert sum(idle_us.values()) == 2 * (STEPS - 1) * 10
    assert (report["verdict"][0]["bound"], report["findings"]) == ("device", [])
    assert codes(profile)["several_devices"] == 1


@pytest.mark.parametrize("placements", [IN_TURNS, [lambda layer: 1 - layer // 4], SIDE_BY_SIDE])
def test_layers_are_numbered_through_the_devices_that_share_them(tmp_path, placements):
    rows = inferprof.open(*(write(tmp_path, *placements, rank=n) for n in (0, 1))).modules("layer")
    counts = {row["layer"]: row["count"] for row in rows if row["module"] == "gate_up_proj"}
    assert counts == dict.fromkeys(range(LAYERS), 2 * STEPS * len(placements))


def test_a_device_with_some_of_the_layers_is_not_given_the_whole_models_limit(tmp_path):
    target = {"chip": toy_chip(tmp_path), "model": toy_model(tmp_path, num_hidden_layers=LAYERS)}
    report = inferprof.open(write(tmp_path, *IN_TURNS, shapes=False), **target).report()
    assert report["phases"][0]["limit_us"] is None
    [said] = (each["message"] for each in report["notices"] if each["code"] == "model_mismatch")
    assert "each of a process's 2 devices has only some of the layers" in said
