import pytest
from support.kineto import Kineto

import inferprof


@pytest.fixture
def trace(tmp_path):
    return (
        Kineto(baseTimeNanoseconds=10**18)
        .kernel("a", 1.001, 2)
        .kernel("b", 5, 3, at=2)
        .save(tmp_path / "t.json")
    )


def test_numbers_stay_numbers_and_repeated_names_stay_apart(cli, trace):
    query = "SELECT sum(duration_ns) AS t, 1.5 AS t, 3 AS t_1 FROM kernels"
    assert cli("sql", trace, query, "--format", "json").json == [{"t": 5000, "t_2": 1.5, "t_1": 3}]


def test_a_data_frame_keeps_nanoseconds_beside_nulls(trace):
    frame = (
        inferprof.open(trace)
        .sql("SELECT name, launch_ns + 1 AS t FROM kernels ORDER BY 1")
        .to_pandas()
    )
    assert frame["name"].tolist() == ["a", "b"]
    assert frame["t"].isna().tolist() == [True, False]
    assert frame["t"][1] == 10**18 + 2001


@pytest.mark.parametrize(
    "query",
    [
        "COPY kernels TO '{folder}/out.csv'",
        "FROM read_text('{folder}/t.json')",
        "FROM glob('{folder}/*')",
        "SELECT 1; DROP VIEW kernels",
        "SET enable_external_access = true",
        "SELEC 1",
        "SELECT name::INT FROM kernels",
    ],
)
def test_only_a_sound_select_over_the_tables_runs(cli, trace, query):
    run = cli("sql", trace, query.format(folder=trace.parent))
    assert (run.status, run.out) == (2, "")
    assert "unexpected" not in run.err
    assert list(trace.parent.iterdir()) == [trace]
