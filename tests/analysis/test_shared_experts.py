"""Two data-parallel groups with unequal batches, whose ranks hold 4 of the 8 experts each."""

import pytest
from support.kineto import picked
from support.layers import ATTENTION, NORM, ROUTED, TOP_K, gemm, numbered, write_replays
from support.limits import CHIP, step_name, toy_model
from support.runs import write_benchmark

import inferprof

EXCHANGE = [(f"deep_ep::intranode::{name}", name, 40) for name in ("dispatch", "combine")]
LAYER = [*ATTENTION, NORM, gemm("router", 5), TOP_K, EXCHANGE[0], *ROUTED, EXCHANGE[1]]
MARKS = (step_name(prompts=[(1990, 1990)]), step_name(contexts=[100] * 10))


@pytest.fixture
def target(tmp_path):
    chip = tmp_path / "toy.toml"
    chip.write_text(CHIP.replace("cores = 10", "cores = 10\nlink_gb_per_s = 100"))
    experts = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
    return {"chip": chip, "model": toy_model(tmp_path, **experts), "tp": 1, "dp": 2, "ep": 2}


@pytest.fixture
def profile(tmp_path, target):
    (folder := tmp_path / "run").mkdir()
    for rank, mark in enumerate(MARKS):
        write_replays(folder / f"rank{rank}.json", [numbered([LAYER] * 2)] * 3, mark, rank)
    return inferprof.open(folder, **target)


def test_every_rank_s_experts_have_the_limit_of_all_groups_tokens(profile):
    rows = [row for row in profile.modules(step=0) if row["module"] == "experts_down_proj"]
    # 2,000 tokens pick 2 experts, half of them on each rank: 2,000 rows of 8 MFLOP in 2 layers.
    assert sorted(picked(rows, "phase", "limit_us")) == [("decode", 320), ("prefill", 320)]
    said = [notice["code"] for notice in profile.limit_notices("modules")]
    assert "module_limit_exceeded" in said  # These kernels take 50 us a layer.


def test_groups_that_are_not_recorded_are_like_the_emptiest_and_said_to_be(
    profile, target, tmp_path
):
    wider = inferprof.open(tmp_path / "run", **target | {"dp": 4, "ep": 4})
    [row] = (r for r in wider.modules(step=0, rank=0) if r["module"] == "experts_down_proj")
    # 2,020 tokens pick 2 experts, a quarter of them on each rank.
    assert row["limit_us"] == pytest.approx(1010 * 0.08 * 2)
    said = [{notice["code"] for notice in each.limit_notices("steps")} for each in (profile, wider)]
    assert ["groups_assumed" in each for each in said] == [False, True]


def test_only_the_fullest_group_s_exchange_is_held_against_the_link(profile):
    sizes = profile.sql("SELECT DISTINCT rank, bytes FROM collective_calls ORDER BY rank")
    # A token reaches 1.5 of the two ranks on average, as 1,000 numbers of 2 bytes.
    assert picked(sizes, "rank", "bytes") == [(0, 1990 * 1.5 * 2000), (1, None)]


def test_a_request_alone_has_the_experts_of_all_ranks(tmp_path, target):
    def ttft_limit_ms(**layout):
        result = write_benchmark(tmp_path / "b.json", [500], input_tokens=2000)
        report = inferprof.open(result, **target | layout).report()
        return report["deployment"]["latency_limits"]["ttft_limit_ms"]

    # Half of the experts' 4,000 rows of 24 MFLOP in 2 layers go to the other rank.
    assert ttft_limit_ms(dp=1, ep=1) - ttft_limit_ms() == pytest.approx(0.96)
