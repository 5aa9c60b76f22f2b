"""A client's recording beside a server's, on made-up times."""

import json
from contextlib import closing

import pytest

import inferprof
from inferprof.engine.recording.writer import TraceWriter

MS = 1_000_000
QUERY = """SELECT id, (end_ns - arrival_ns) // 1000000 AS e2e, client_ttft_ns // 1000000 AS ttft,
    client_e2e_ns // 1000000 AS client_e2e, status, error FROM requests ORDER BY id, e2e"""


def record(folder, source, *requests):
    with closing(TraceWriter(folder, source, {})) as writer:
        for name, arrival_ms, first_token_ms, end_ms, error in requests:
            writer.request("arrival", name, arrival_ms * MS)
            writer.request("first_token", name, first_token_ms * MS)
            writer.request(
                "end", name, end_ms * MS, status="error" if error else "stop", error=error
            )


def rows(cli, folder):
    return [tuple(row.values()) for row in cli("sql", folder, QUERY, "--format", "json").json]


def notices(cli, folder):
    query = "SELECT code, count FROM notices WHERE code LIKE '%unpaired'"
    return {row["code"]: row["count"] for row in cli("sql", folder, query, "--format", "json").json}


def test_alone_a_clients_times_are_the_requests_own(cli, tmp_path):
    record(tmp_path, "client", ("a", 0, 10, 30, None), ("b", 5, 6, 7, "timeout"))
    assert rows(cli, tmp_path) == [
        ("a", 30, None, None, "stop", None),
        ("b", 2, None, None, "error", "timeout"),
    ]


def test_requests_join_by_id_whatever_the_clocks_say(cli, tmp_path):
    record(
        tmp_path,
        "engine",
        *[(name, 0, 10, 30, None) for name in ("a", "late", "vllm-0", "warm-up")],
    )
    record(
        tmp_path,
        "client",
        ("a", 9000, 9012, 9035, None),
        ("late", 9000, 9012, 9020, "timeout"),
        ("refused", 9000, 9001, 9001, "http_429"),
        ("vllm", 9000, 9011, 9031, None),
    )
    assert rows(cli, tmp_path) == [
        ("a", 30, 12, 35, "stop", None),
        ("late", 30, None, None, "error", "timeout"),
        ("refused", 1, None, None, "error", "http_429"),
        ("vllm-0", 30, 11, 31, "stop", None),
        ("warm-up", 30, None, None, "stop", None),
    ]
    assert notices(cli, tmp_path) == {"server_requests_unpaired": 1}


def test_an_id_that_was_used_twice_is_not_guessed_at(cli, tmp_path):
    record(tmp_path, "engine", ("a", 0, 10, 30, None), ("a", 50, 60, 90, None))
    record(tmp_path, "client", ("a", 0, 12, 35, None))
    assert [row[1:4] for row in rows(cli, tmp_path)] == [(ms, None, None) for ms in (30, 35, 40)]
    assert notices(cli, tmp_path)["client_requests_unpaired"] == 1


def rate(*paths):
    return inferprof.open(*paths).report()["requests"]["requests_per_s"]


def one_second(name, at_s):
    return name, 1000 * at_s, 1000 * at_s + 1, 1000 * at_s + 1000, None


@pytest.mark.parametrize("source", ["client", "engine"])
def test_the_pause_between_two_runs_is_not_part_of_their_time(tmp_path, source):
    record(tmp_path, source, one_second("a", 0), one_second("b", 3))
    record(tmp_path, source, one_second("c", 60))
    assert rate(tmp_path) == pytest.approx(3 / (4 + 1))


def test_requests_that_no_client_sent_bring_their_time_with_them(tmp_path):
    sent = one_second("a", 0), one_second("b", 60)
    record(tmp_path, "engine", *sent, one_second("warm-up", 58))
    for request in sent:
        record(tmp_path, "client", request)
    # Each recording reads the clock anew, which may move it a little.
    assert rate(tmp_path) == pytest.approx(3 / 3, rel=0.05)


def test_an_export_remembers_that_its_client_did_not_send_all_requests(tmp_path):
    record(tmp_path, "engine", *(one_second(f"r{at}", at) for at in range(10)))
    record(tmp_path, "client", one_second("r9", 9))
    inferprof.open(tmp_path).export(tmp_path / "export.json")
    assert rate(tmp_path / "export.json") == pytest.approx(10 / 10)


AIPERF = {
    "metadata": {"request_start_ns": 10**18, "benchmark_phase": "profiling"},
    "metrics": {"request_latency": {"value": 1, "unit": "s"}},
}
GUIDELLM = {
    "metadata": {"guidellm_version": "0.8.1"},
    "benchmarks": [{"requests": {"successful": [{"request_id": "x"}]}, "duration": 1}],
}


@pytest.mark.parametrize("result", [AIPERF, GUIDELLM])
def test_requests_that_may_count_twice_give_no_throughput(cli, tmp_path, result):
    record(tmp_path, "engine", one_second("a", 0), one_second("b", 1))
    (tmp_path / "result.json").write_text(json.dumps(result))
    assert rate(tmp_path) is None
    run = cli("report", tmp_path, "--slo", "ttft:200")
    assert "Throughput is unknown" in run.out + run.err


def test_another_load_generator_is_not_taken_for_the_server(tmp_path):
    record(tmp_path, "client", one_second("a", 0), one_second("b", 2))
    (tmp_path / "result.json").write_text(json.dumps(AIPERF))
    assert rate(tmp_path) == pytest.approx(3 / (3 + 1))


def test_objectives_are_judged_by_what_the_client_saw(cli, tmp_path):
    record(tmp_path, "engine", ("a", 400, 500, 600, None), ("b", 410, 510, 610, None))
    record(tmp_path, "client", ("a", 0, 505, 605, None), ("b", 400, 515, 615, None))
    run = cli("report", tmp_path, "--slo", "ttft:200")
    assert "1 of 2 (50.0%) meet ttft <= 200 ms at the client" in " ".join(run.out.split())


@pytest.mark.parametrize(("sent_ms", "saving_us"), [(0, 200_000), (390, None)])
def test_a_wait_before_the_engine_is_a_finding(tmp_path, sent_ms, saving_us):
    """The saving is no more than the 200 ms that the server recorded."""
    record(tmp_path, "engine", ("a", 400, 500, 600, None))
    record(tmp_path, "client", ("a", sent_ms, 500, 600, None))
    savings = {row["id"]: row["saving_us"] for row in inferprof.open(tmp_path).findings()}
    assert savings.get("outside_engine") == saving_us


def test_tokens_that_the_engine_does_not_stream_are_no_wait_outside_it(tmp_path):
    record(tmp_path, "engine", ("a", 0, 50, 900, None))
    record(tmp_path, "client", ("a", 0, 650, 901, None))
    profile = inferprof.open(tmp_path)
    assert not [*profile.findings()]
    parts = {row["part"]: row["mean_us"] for row in profile.report()["request_ledger"]}
    assert parts["outside engine"] == pytest.approx(1000)
