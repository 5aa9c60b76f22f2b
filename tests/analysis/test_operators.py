import pytest
from support.ascend import write_table
from support.kineto import Kineto, picked

import inferprof
from inferprof.api.explorer import Explorer


def table(path, *kernels):
    """Kernels as name, type, unit, duration and shapes, one after the other."""
    rows = [(*each[:3], 1000 * place, *each[3:]) for place, each in enumerate(kernels)]
    return write_table(path, rows, more=("Input Shapes",))


@pytest.fixture
def new(tmp_path):
    return table(
        tmp_path / "new.csv",
        ("mm", "MatMulV2", "AI_CORE", 30, "2,2"),
        ("mm", "MatMulV2", "AI_CORE", 10, "4,4"),
        ("mm", "MatMulV2", "MIX_AIC", 20, "2,2"),
        ("cast", "Cast", "AI_CORE", 40.5, "9"),
        ("hcom_allReduce__1_0", "hcom_allReduce_", "HCCL", 99.5, "N/A"),
    )


@pytest.fixture
def old(tmp_path):
    return table(
        tmp_path / "old.csv",
        ("mm", "MatMulV2", "AI_CORE", 25, "2,2"),
        ("mm", "MatMulV2", "AI_CORE", 210, "4,4"),
        ("gone", "Pad", "AI_CORE", 1, "1"),
    )


def test_statistics_leave_communication_apart(new):
    profile = inferprof.open(new)
    figures = ("type", "unit", "count", "total_us", "avg_us", "min_us", "max_us", "share")
    assert picked(profile.ops(), *figures)[1] == (
        "MatMulV2",
        "AI_CORE",
        2,
        40,
        20,
        10,
        30,
        40 / 100.5,
    )
    assert picked(profile.ops(kind="communication"), "total_us", "share") == [(99.5, 1)]
    assert picked(profile.ops(kind="all", top=1), "share") == [(99.5 / 200,)]


@pytest.mark.parametrize(
    ("by", "first"),
    [
        ("name", {"name": "mm", "count": 3}),
        ("shape", {"name": "cast", "input_shapes": "9", "unit": "AI_CORE", "count": 1}),
        ("unit", {"unit": "AI_CORE", "count": 3}),
        ("class", {"class": "matmul", "count": 3}),
    ],
)
def test_each_grouping_leads_with_its_keys(cli, new, by, first):
    row = cli("ops", new, "--by", by, "--format", "json").json[0]
    assert list(row.items())[: len(first)] == list(first.items())


def test_from_a_group_to_its_executions(cli, new):
    filters = ("--filter", "type==MatMulV2", "--filter", "unit=ai_core")
    rows = cli("calls", new, *filters, "--sort", "duration_us:asc", "--format", "json").json
    assert picked(rows, "start_us", "duration_us") == [(1000, 10), (0, 30)]


def test_only_the_terminal_is_cut_and_a_filter_finds_what_the_cut_hides(cli, tmp_path):
    path = table(
        tmp_path / "k.csv", *((f"k{n}", f"T{n}_%", "AI_CORE", 100 - n, "1") for n in range(20))
    )
    shown = cli("ops", path).out
    assert "T14" in shown and "T15" not in shown and "first 15 rows" in shown
    assert len(cli("ops", path, "--format", "json").json) == 20
    assert len(cli("calls", path, "--format", "csv", "--top", "3").out.splitlines()) == 4
    found = cli("ops", path, "--filter", "type=t19_%", "--top", "1", "--format", "json").json
    assert picked(found, "total_us", "share") == [(81, 81 / 1810)]


def test_groups_are_compared_by_the_size_of_their_change(cli, new, old):
    rows = cli("ops", new, "--baseline", old, "--by", "name", "--format", "json").json
    figures = (
        "name",
        "total_us",
        "baseline_total_us",
        "diff_total_us",
        "diff_count",
        "diff_max_us",
    )
    assert picked(rows, *figures) == [
        ("mm", 60, 235, -175, 1, -180),
        ("cast", 40.5, 0, 40.5, 1, None),
        ("gone", 0, 1, -1, -1, None),
    ]


def test_groups_meet_although_only_one_side_records_their_shapes(new, tmp_path):
    shapeless = inferprof.open(
        table(tmp_path / "old.csv", ("mm", "MatMulV2", "AI_CORE", 25, "N/A"))
    )
    rows = inferprof.open(new).ops(
        "shape", filters=["unit==AI_CORE", "name==mm"], baseline=shapeless
    )
    assert picked(rows, "input_shapes", "total_us", "baseline_total_us") == [(None, 40, 25)]


def test_executions_are_paired_in_order_of_start(new, old):
    rows = inferprof.open(new).calls(baseline=inferprof.open(old))
    assert picked(rows, "name", "start_us", "baseline_start_us", "diff_duration_us") == [
        ("mm", 1000, 1000, -200),
        ("cast", 3000, None, 40.5),
        ("mm", 2000, None, 20),
        ("mm", 0, 0, 5),
        ("gone", None, 2000, -1),
    ]


@pytest.mark.parametrize("sort", [None, "name", "baseline_start_us:asc", "limit_us"])
def test_the_first_of_many_executions_are_those_of_the_whole_table(new, old, sort, monkeypatch):
    monkeypatch.setattr("inferprof.analysis.kernels.calls.MANY_EXECUTIONS", 0)
    profile, baseline = inferprof.open(new), inferprof.open(old)
    for wanted in (
        {"sort": sort, "baseline": baseline},
        {"sort": sort, "baseline": baseline, "filters": ["name=gone"]},
        {"sort": sort and sort.removeprefix("baseline_")},
    ):
        whole = list(profile.calls(**wanted))
        assert list(profile.calls(top=3, **wanted)) == whole[:3]
        page = Explorer.of(profile).some_calls(range(1, 3), **{"baseline": None} | wanted)
        assert list(page) == whole[1:3]


def test_later_pages_of_a_large_capture_are_not_paired_again(new, old, monkeypatch):
    def page(number, baseline):
        rows = Explorer.of(inferprof.open(new)).some_calls(
            range(number, number + 1), inferprof.open(baseline)
        )
        return picked(rows, "name", "diff_duration_us")

    monkeypatch.setattr("inferprof.capture.database.SMALL_BYTES", 0)
    monkeypatch.setattr("inferprof.analysis.kernels.calls.MANY_EXECUTIONS", 0)
    monkeypatch.setattr("inferprof.analysis.kernels.calls._PAIRS_KEPT", 2)
    # By the size of the change: 10 - 210, the cast, the third matmul, 30 - 25.
    assert page(0, old) + page(2, old) == [("mm", -200), ("mm", 20)]
    assert page(0, new) == [("mm", 0)]
    monkeypatch.setattr("inferprof.analysis.kernels.sorted_pairs.paired", None)
    assert page(1, old) + page(3, old) == [("cast", 40.5), ("mm", 5)]


def test_rank_step_and_phase_select(tmp_path):
    for rank in (0, 1):
        trace = (
            Kineto(rank).range("step[EXTEND bs=1 toks=5]", 0, 9).range("step[DECODE bs=1]", 10, 9)
        )
        trace.kernel("k", 20, 100 + rank, at=1).kernel("k", 200, 10 + rank, at=11)
        trace.save(tmp_path / f"{rank}.json")
    profile = inferprof.open(tmp_path)
    assert picked(profile.ops(phase="decode"), "total_us", "share") == [(21, 1)]
    assert picked(profile.calls(rank=1, step=0), "duration_us") == [(101,)]
    assert picked(profile.steps(rank=1, phase="decode"), "duration_us") == [(11,)]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("--rank", "3"), "It has rank: 0."),
        (("--step", "3"), "It has step: none."),
        (("--kind", "memory"), "communication, compute"),
        (("--filter", "name=x' OR true --"), "cast, mm"),
        (("--filter", "colour=red"), "input_shapes"),
        (("--filter", "name"), "COLUMN=TEXT"),
        (("--sort", "total_us; DROP"), "avg_us"),
        (("--by", "colour"), "type, name, shape"),
    ],
)
def test_a_selector_that_matches_nothing_exits_2_naming_what_is_there(cli, new, arguments, named):
    run = cli("ops", new, *arguments)
    assert (run.status, run.out) == (2, "")
    assert named in run.err


def test_types_are_matched_across_levels_though_collectives_have_a_unit_in_both(shared_data):
    old, new = (inferprof.open(shared_data / f"ascend/csv-level{n}-2rank") for n in (0, 1))
    for profile, baseline in ((new, old), (old, new)):
        rows = [row for row in profile.ops(baseline=baseline) if row["type"] == "TransData"]
        assert [(row["count"], row["diff_count"]) for row in rows] == [(114, 0)]
