import csv

import pytest
from support.service_files import event, two_requests, write_raw, write_torch_trace

LEADING = "name,during_time(ms),max,min,mean,std,pid,tid,start_time(ms),end_time(ms)"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    extra = [
        event("Execute", 3105, 40),
        event("attention", 3300, 600, pid=300),
        event("softmax", 3400, 100, pid=300),
        event("housekeeping", 4400, 200),
    ]
    return write_raw(tmp_path_factory.mktemp("service"), two_requests() + extra)


def read(path):
    with path.open() as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def test_with_no_flags_every_step_counts_and_the_shares_add_up(cli, capture):
    rows = cli("split", capture, "--format", "json").json
    prefill = {row["name"]: row for row in rows if row["phase"] == "prefill"}
    figures = ("max_ms", "min_ms", "mean_ms", "std_ms", "count", "p50_ms", "p99_ms", "share")
    # Forwards of 1 and 3 ms in steps of 2 and 4 ms.
    assert [prefill["forward"][name] for name in figures] == pytest.approx(
        [3, 1, 2, 2**0.5, 2, 2, 2.98, 4 / 6]
    )
    assert prefill["Between-encode-BatchSchedule"]["mean_ms"] == pytest.approx((0.9 + 1.8) / 2)
    for phase in ("prefill", "decode"):
        parts = [r for r in rows if r["phase"] == phase and r["kind"] in ("stage", "gap")]
        assert sum(row["share"] for row in parts) == pytest.approx(1)
    assert [row["count"] for row in rows if row["name"] == "AllTime"] == [2, 2]


def test_unlisted_spans_are_shown_under_what_holds_them(cli, capture):
    rows = cli("split", capture, "--decode-batch-size", 1, "--format", "json").json
    assert [(row["name"], row["kind"], row["parent"]) for row in rows if row["depth"]] == [
        ("Execute", "enclosing", "Between-BatchSchedule-SerializeRequests"),
        ("attention", "nested", "forward"),
        ("softmax", "nested", "attention"),
        ("housekeeping", "nested", "Between-sample-AllTime"),
    ]
    assert "decode       softmax" in cli("split", capture).out


def test_msserviceprofiler_flags_and_files(cli, capture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = cli(
        *("split", f"--input-path={capture}", "--log-level", "error", "--prefill-rid", "B"),
        *("--prefill-batch-size", 9, "--decode-batch-size", 1, "--decode-rid", "-1"),
    )
    assert (run.status, run.err) == (0, "")
    assert (tmp_path / "output/prefill.csv").read_text().startswith(f"{LEADING},rid,count,")
    assert (tmp_path / "output/decode.csv").read_text().startswith(f"{LEADING},count,")
    prefill, decode = (read(tmp_path / "output" / f"{name}.csv") for name in ("prefill", "decode"))
    assert (prefill["httpReq"]["rid"], prefill["forward"]["mean"]) == ("B", "3.0")
    assert (decode["forward"]["pid"], decode["Between-sample-AllTime"]["mean"]) == ("300", "0.74")
    whole = decode["AllTime"]
    assert (whole["start_time(ms)"], whole["end_time(ms)"]) == (
        "1767225600003.0",
        "1767225600005.0",
    )


def test_number_takes_the_earliest_steps(cli, capture):
    rows = cli("split", capture, "--prefill-number", 1, "--format", "json").json
    assert [(r["max_ms"], r["count"]) for r in rows if r["name"] == "forward"] == [(1, 1), (1, 2)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--decode-batch-size", 7), "Batch sizes: prefill 1; decode 1, 2."),
        (("--prefill-rid", "it's"), "No prefill step has request it's."),
        (("--decode-number", 0), "must be 1 or more"),
    ],
)
def test_selector_that_matches_nothing(cli, capture, tmp_path, flags, message):
    run = cli("split", capture, *flags, "--output-path", tmp_path / "out")
    assert (run.status, message in run.err, (tmp_path / "out").exists()) == (2, True, False)


def test_torch_trace_with_stage_ranges_takes_the_slowest_rank(cli, tmp_path):
    for rank in (0, 1):
        ranges = [
            (name, 1000 + 2000 * step + start_us, length_us)
            for step in range(3)
            for name, start_us, length_us in (
                (f"ProfilerStep#{step}", -100, 1900),
                ("scheduler.run_batch", -50, 1000 + 200 * rank),
                ("step[DECODE bs=4]", 0, 900),
                ("forward[layers=2]", 100, 700),
                ("scheduler.process_batch_result", 1300, 100),
            )
        ]
        write_torch_trace(tmp_path / f"{rank}.json", ranges, rank=rank)
    rows = cli("split", tmp_path, "--decode-batch-size", 4, "--format", "json").json
    assert [
        (row["name"], row["mean_ms"], row["count"]) for row in rows if row["kind"] != "gap"
    ] == [
        ("scheduler.run_batch", 1.2, 2),
        ("forward[layers=2]", 0.7, 2),
        ("scheduler.process_batch_result", 0.1, 2),
        ("AllTime", 2, 2),
    ]


def test_files_have_the_rows_and_figures_of_msserviceprofiler(cli, shared_data, tmp_path):
    folder = shared_data / "service"
    flags = ("--prefill-batch-size", 4, "--prefill-number", 4)
    flags += ("--decode-batch-size", 4, "--decode-number", 10)
    cli("split", folder / "synthetic-mindie2", *flags, "--output-path", tmp_path)
    for name in ("prefill.csv", "decode.csv"):
        ours, theirs = read(tmp_path / name), read(folder / "synthetic-mindie2-split" / name)
        # Its closing gaps are wrong, and its times are rounded to a quarter of a microsecond.
        sound = [row for row in theirs if not row.endswith("-AllTime")]
        assert [row for row in ours if row in sound] == sound
        for row in sound:
            assert float(ours[row]["mean"]) == pytest.approx(float(theirs[row]["mean"]), abs=3e-4)
        assert float(ours["Between-deserializeResponses-AllTime"]["min"]) >= 0.1
