"""The forms in which msServiceProfiler stores a run, whole and damaged."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.service_files import (
    MSTX,
    SLICE,
    as_message,
    as_slice,
    event,
    one_step,
    two_requests,
    write_msproftx,
    write_parsed_trace,
    write_raw,
    write_tables,
)

import inferprof

# Worked from the times in `two_requests`: id, tokens in and out, queue, TTFT, TPOT, end to end.
EXPECTED = [("A", 30, 3, 0.6, 2.5, 4.0, 10.5), ("B", 90, 2, 1.5, 5.4, 2.0, 7.4)]
FIGURES = ("id", "input_tokens", "output_tokens", "queue_ms", "ttft_ms", "tpot_ms", "e2e_ms")
META = {"Meta(name, value)": [("hostname", "host0")]}


def figures(profile):
    return [pytest.approx(tuple(row[name] for name in FIGURES)) for row in profile.requests()]


def notices(profile):
    return {notice["code"]: notice for notice in profile.notices()}


@pytest.mark.parametrize("megahertz", [100, 0])
def test_msproftx_fragments_and_clocks(tmp_path, megahertz):
    profile = inferprof.open(write_msproftx(tmp_path, two_requests(), megahertz))
    assert figures(profile) == EXPECTED
    (row,) = profile.sql("SELECT min(arrival_ns) AS first FROM requests")
    assert row["first"] == two_requests()[0].start_ns


def test_one_file_with_both_layouts_and_every_shape_of_message(tmp_path):
    events = two_requests()
    rows = [list(as_message(each)) for each in events[:12]]
    for row, each in zip(rows[::3], events[:12:3], strict=True):
        row[0] = json.dumps(json.loads(each.args) | {"name": each.name, "note": "a^b"})
    for row, each in zip(rows[1::3], events[1:12:3], strict=True):
        row[0] = json.dumps({"name": each.name, "domain": "Any", "msg": each.args})
    write_tables(tmp_path / "renamed.db", {**META, MSTX: rows, SLICE: map(as_slice, events[12:])})
    profile = inferprof.open(tmp_path)
    assert figures(profile) == EXPECTED
    assert "events_lost" not in notices(profile)


def test_rows_still_in_the_log_are_read_and_the_input_is_untouched(tmp_path):
    live, killed = tmp_path / "live.db", tmp_path / "killed"
    killed.mkdir()
    with closing(sqlite3.connect(write_tables(live, {**META, SLICE: []}))) as database:
        database.execute("PRAGMA journal_mode = WAL")
        with database:
            database.executemany(
                "INSERT INTO slice VALUES (?,?,?,?,?,?)", map(as_slice, two_requests())
            )
        for suffix in ("", "-wal"):
            shutil.copy(f"{live}{suffix}", killed / f"ms_service_host0-100.db{suffix}")
    before = {path: path.read_bytes() for path in killed.iterdir()}
    assert figures(inferprof.open(killed)) == EXPECTED
    assert {path: path.read_bytes() for path in killed.iterdir()} == before


def test_unreadable_messages_are_counted_and_a_corrupt_file_is_named(tmp_path, cli):
    broken = [(text, 1, 5, 5, 100, 100) for text in ("^name^:^httpReq^,^rid", '{"name": ')]
    rows = [*map(as_message, two_requests()), *broken]
    write_tables(tmp_path / "ms_service_host0-100.db", {**META, MSTX: rows})
    (tmp_path / "ms_service_host0-7.db").write_bytes(b"SQLite format 3\0" + b"\xff" * 5000)
    (tmp_path / "ms_service_host0-8.db").write_bytes(b"junk")
    run = cli("requests", tmp_path, "--format", "json")
    assert [row["id"] for row in run.json] == ["A", "B"]
    for text in ("Unreadable messages: 2", "ms_service_host0-7.db", "ms_service_host0-8.db"):
        assert text in run.err
    alone = cli("requests", tmp_path / "ms_service_host0-7.db")
    assert (alone.status, "damaged database" in alone.err) == (2, True)


def test_parsed_output_beside_its_raw_files_is_not_counted_again(tmp_path):
    write_parsed_trace(write_raw(tmp_path, two_requests()), two_requests())
    profile = inferprof.open(tmp_path)
    assert figures(profile) == EXPECTED
    assert "chrome_tracing.json" in notices(profile)["read_once"]["message"]


def test_two_servers_that_use_the_same_ids_are_kept_apart(tmp_path):
    events = []
    for server, delay_us in ((100, 0), (500, 700)):
        link = {"from": "http_0", "to": 0}
        events += [
            event("httpReq", 0, pid=server, rid="http_0"),
            event("", 5, pid=server, **link),
            event("BatchSchedule", 1000, 50, pid=server, rid=[{"rid": 0, "iter": 0}]),
            event("forward", 1100, 900 + delay_us, pid=server + 1, rid=["0"]),
            event("sendResponse", 2000 + delay_us, pid=server, rid=0, endFlag=1),
        ]
    profile = inferprof.open(write_raw(tmp_path, events, {101: 100, 501: 500}))
    assert [row["e2e_ms"] for row in profile.requests()] == [2.0, 2.7]
    assert [row["host_us"] for row in profile.steps()] == [1000, 1700]


def test_unknown_framework_is_called_so_and_its_spans_are_the_stages(tmp_path):
    events = [
        each
        for start_us in (0, 1000)
        for each in (
            event("plan", start_us, 100, rid=[{"rid": "A", "iter": 3}]),
            event("run", start_us + 150, 700),
        )
    ]
    profile = inferprof.open(write_raw(tmp_path, events))
    assert list(profile.report()["capture"]["formats"]) == [
        "msServiceProfiler capture (unknown framework)"
    ]
    names = ["plan", "Between-plan-run", "run", "Between-run-AllTime", "AllTime"]
    assert [row["name"] for row in profile.split()] == names


def test_answer_in_one_piece_takes_its_ttft_from_the_prefill(tmp_path):
    events = [
        event("httpReq", 0, rid="a,{b}:c"),
        *(each for step in range(3) for each in one_step(1000 + 2000 * step, ["a,{b}:c"], step)),
        event("decode", 6500, 30, rid="a,{b}:c"),
        event("httpRes", 7000, rid="a,{b}:c"),
    ]
    profile = inferprof.open(write_raw(tmp_path, events))
    # The first step's sample ends at 1000 + 1260 µs; three steps make three tokens.
    assert figures(profile) == [("a,{b}:c", None, 3, 1.0, 2.26, 2.37, 7.0)]
    assert {"first_token_from_steps", "tokens_from_steps"} <= set(notices(profile))


TODAY = """http_rid,start_datetime,recv_token_size,reply_token_size,execution_time(ms),\
queue_wait_time(ms),first_token_latency(ms),start_time(ms)
A,2026-01-01 08:00:00:000200,128.0,5.0,100.0,{},{},1767225600000.0
B,2026-01-01 08:00:00:010700,None,N/A,90.0,0,0,1767225600010.0
"""
EARLY_2025 = """http_rid,start_time_httpReq(microsecond),recv_token_size,reply_token_size,\
execution_time(microsecond),queue_wait_time(microsecond)
A,1767225600000200.0,128,5,100000.0,1500.0
"""


@pytest.mark.parametrize(
    "text",
    [
        TODAY.format(1.5, 40.0),
        TODAY.format(0.0015, 0.04),
        "Run 7\n\n" + TODAY.format(1.5, 40.0).replace(",", ";").replace(".", ",") + "Total;;;;190",
    ],
    ids=["parse", "analyze", "spreadsheet"],
)
def test_request_csv(tmp_path, text):
    (tmp_path / "request.csv").write_text(text)
    profile = inferprof.open(tmp_path)
    assert figures(profile) == [("A", 128, 5, 1.5, 40, 15, 100), ("B", *[None] * 5, 90)]
    assert [row["start_ms"] for row in profile.requests()] == [0, 10.5]
    assert ("latencies_rescaled" in notices(profile)) == ("0.04" in text)


def test_old_request_csv_with_batch_csv_whose_milliseconds_are_microseconds(tmp_path):
    (tmp_path / "request.csv").write_text(EARLY_2025)
    (tmp_path / "batch.csv").write_text(
        "name,res_list,during_time(ms),batch_type,start_time(ms)\n"
        + "".join(
            f"""{name},"[{{'rid': 'A', 'iter': {step}}}]",{length_ms},None,{start_us}.0\n"""
            for step in range(3)
            for name, length_ms, start_us in (
                ("BatchSchedule", 0.5, 1767225600002000 + 20_000 * step),
                ("modelExec", 18, 1767225600003000 + 20_000 * step),
            )
        )
    )
    profile = inferprof.open(tmp_path)
    assert figures(profile) == [("A", 128, 5, 1.5, None, None, 100)]
    steps = [(row["phase"], row["duration_us"]) for row in profile.steps()]
    assert steps == [("prefill", 20_000), ("decode", 20_000), ("decode", 19_000)]


def test_cell_that_is_no_number_is_named(tmp_path, cli):
    (tmp_path / "request.csv").write_text(TODAY.format(1.5, "soon"))
    run = cli("requests", tmp_path)
    assert (run.status, "line 2: 'soon' is not a number" in run.err) == (2, True)


def test_start_times_that_a_spreadsheet_rounded_are_unknown_and_latencies_stay(tmp_path):
    text = re.sub(r"17672256000\d+\.0", "1.76723E+12", TODAY.format(1.5, 40.0))
    (tmp_path / "request.csv").write_text(text)
    profile = inferprof.open(tmp_path)
    assert figures(profile) == [("A", 128, 5, 1.5, 40, 15, 100), ("B", *[None] * 5, 90)]
    assert [row["start_ms"] for row in profile.requests()] == [None, None]
    assert profile.report()["requests"]["requests_per_s"] is None
    assert notices(profile)["starts_rounded"]["count"] == 2


def test_the_pause_between_two_profiles_is_no_part_of_their_throughput(tmp_path):
    def rate(path):
        return inferprof.open(path).report()["requests"]["requests_per_s"]

    write_raw(tmp_path / "first", two_requests())
    later = [each._replace(start_ns=each.start_ns + 10**11) for each in two_requests()]
    write_raw(tmp_path / "second", later)
    assert rate(tmp_path) == pytest.approx(rate(tmp_path / "first"), rel=0.05)
    assert "several_runs" in [each["code"] for each in inferprof.open(tmp_path).report()["notices"]]
