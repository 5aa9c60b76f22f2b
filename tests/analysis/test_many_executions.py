"""Large captures take shortcuts to a page of executions. SQL over all of them is the truth."""

import random
from collections import Counter

import pytest
from support.kineto import Kineto
from support.layers import CLOSING, DENSE, OPENING
from support.limits import H100, step_name, toy_model

import inferprof
from inferprof.api.explorer import Explorer
from inferprof.limits.target import Target

SORTS = [
    *(None, "duration_us", "baseline_duration_us:asc", "diff_start_us:asc", "diff_efficiency"),
    *("limit_us", "baseline_limit_us:asc", "name:desc", "rank:desc", "layer:asc", "module"),
    *("bound", "wait_us", "baseline_input_shapes"),
]
SELECTIONS = [
    {"phase": "decode"},
    {"step": 1, "kind": "all"},
    {"filters": ["module=proj", "layer==1"]},
    {"filters": ["layer=="]},
    {"filters": ["bound=memory"]},
]


def run(folder, seed, ranks):
    """Durations often tie, and each side has kernels that the other lacks."""
    dice = random.Random(seed)
    folder.mkdir()
    for rank in ranks:
        trace, now = Kineto(rank, deviceProperties=[H100]), 1000
        for number in range(dice.randint(3, 5)):
            mark = step_name(contexts=[4000] * 4) if number else step_name([(50, 50)])
            replay = trace.range(mark, now - 2, 2).launch(now - 1.5, "cudaGraphLaunch")
            for name, _, usual in [*OPENING, *DENSE * 2, *CLOSING, (f"only_{seed}", None, 5)]:
                trace.kernel(name, now, length := usual + dice.choice((0, 0, 1, 7)), by=replay)
                now += length
            now += 10
        trace.save(folder / f"{rank}.json")
    return Explorer.of(inferprof.open(folder, model=toy_model(folder.parent), tp=1))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    new, old = run(folder / "new", 1, (1, 2)), run(folder / "old", 2, (0, 1, 5))
    old.store_limits()
    return new, old


@pytest.mark.parametrize("wanted", [*({"sort": sort} for sort in SORTS), *SELECTIONS], ids=str)
def test_a_page_of_compared_executions_is_that_of_the_whole_table(runs, wanted, monkeypatch):
    new, old = runs
    whole = list(new.calls(baseline=old, **wanted))
    assert len(whole) > 10
    monkeypatch.setattr("inferprof.analysis.kernels.calls.MANY_EXECUTIONS", 0)
    monkeypatch.setattr("inferprof.analysis.kernels.calls._PAIRS_KEPT", 5)
    monkeypatch.setattr("inferprof.analysis.kernels.sorted_pairs._PAIRS_AT_ONCE", 64)
    assert new.count_calls(old, **wanted) == len(whole)
    for start in (0, len(whole) - 7):
        assert list(new.some_calls(range(start, start + 9), old, **wanted)) == whole[start:][:9]


@pytest.mark.parametrize("wanted", SELECTIONS, ids=str)
def test_groups_add_up_the_selected_executions(runs, wanted):
    counts, times_us, limits_us = Counter(), Counter(), Counter()
    for call in runs[0].calls(**wanted):
        counts[call["name"]] += 1
        times_us[call["name"]] += call["duration_us"]
        limits_us[call["name"]] += call["limit_us"] or 0
    groups = {row["name"]: row for row in runs[0].ops("name", **wanted)}
    assert {name: row["count"] for name, row in groups.items()} == counts
    assert {name: row["total_us"] for name, row in groups.items()} == pytest.approx(times_us)
    assert {name: row["limit_us"] or 0 for name, row in groups.items()} == pytest.approx(limits_us)


def test_a_baseline_s_wrong_chip_is_refused_before_any_row(runs):
    new, old = runs
    with pytest.raises(inferprof.InputError, match="nope"):
        new.calls(baseline=old.as_baseline_of(new, chip="nope"), step=1)


def test_pairs_are_found_again_for_a_target_that_selects_other_kernels(runs, monkeypatch):
    monkeypatch.setattr("inferprof.analysis.kernels.calls.MANY_EXECUTIONS", 0)
    for pp, ranks in ((1, 2), (2, 1)):
        side = Explorer.of(runs[0], Target(pp=pp))
        whole = list(side.calls(filters=["layer==1"]))
        assert len({row["rank"] for row in whole}) == ranks
        assert side.count_calls(side, filters=["layer==1"]) == len(whole)


def test_a_page_has_its_modules_before_those_of_all_kernels_are_stored(tmp_path, monkeypatch):
    monkeypatch.setattr("inferprof.analysis.kernels.calls.MANY_EXECUTIONS", 0)
    staged = Explorer.of(run(tmp_path / "new", 1, (0, 1)), Target(pp=2))
    page = list(staged.some_calls(range(500), None))
    assert not staged._views.has_stored("rank_modules")
    assert {row["layer"] for row in page} == {None, 0, 1, 2, 3}
    assert page == list(staged.calls())
