from importlib.resources import files

import pytest
from support.kineto import Kineto

import inferprof
from inferprof.capture.notices import note, warning
from inferprof.engine.demo import SHIPPED_RECORDING
from inferprof.output.report import render


def lines_of(cli, path):
    return [" ".join(line.split()) for line in cli("report", path).out.splitlines()]


def with_work(trace):
    trace.operator("aten::mm", 0, 5).kernel("gemm", 100, 5000, at=1)
    return trace.kernel("ncclDevKernel_AllReduce", 8100, 2000, at=8095)


def test_without_steps_the_report_splits_the_device_time(cli, tmp_path):
    lines = lines_of(cli, with_work(Kineto()).save(tmp_path / "t.json"))
    for expected in (
        "Where the time went: 10.00 ms",
        "compute 5.00 ms 50.0%",
        "communication, not hidden 2.00 ms 20.0%",
        "idle 3.00 ms 30.0%",
        "aten::mm 1 5.00 ms",
    ):
        assert any(line.startswith(expected) for line in lines), expected


def test_the_report_opens_with_the_verdict_and_then_splits_the_step(cli, tmp_path):
    trace = with_work(Kineto().range("execute_context_2(300)_generation_0(0)", 0, 9000))
    lines = lines_of(cli, trace.save(tmp_path / "t.json"))
    # One step may be a cold one, so its idle time is stated and not blamed on the host.
    assert " ".join(lines[1:]).startswith(
        "Prefill steps are bound by the device. For 30% of the time, the device waits for the "
        "host, but so few steps may still be warming up. "
        "For 20% of the time, nothing but communication runs."
    )
    assert any(line.startswith("$ inferprof ") and str(tmp_path) in line for line in lines)
    table = lines.index("Where a mean step's time goes")
    assert lines[table + 1 : table + 7] == [
        "1 prefill step",
        "median batch 2 (300 tokens)",
        "no known limit: matmul 5.00 ms 50%",
        "idle: rest of step 3.00 ms 30%",
        "exposed communication 2.00 ms 20%",
        "whole step 10.00 ms 100%",
    ]
    report = cli("report", tmp_path, "--format", "json").json
    assert [each["id"] for each in report["findings"]] == ["exposed_communication"]
    assert [row["total_us"] for row in report["ledger"]] == [5000, 2000, 3000]
    (prefill,) = report["phases"]
    assert (prefill["median_prefill_tokens"], prefill["median_duration_us"]) == (300, 10_000)


def steps_with_idle_time(path, *idle_us):
    trace, start = Kineto(), 0
    for gap in (*idle_us, 0):
        trace.range("step[DECODE bs=1]", start, 10).kernel("k", start + 2, 700, at=start + 1)
        start += 700 + gap
    return inferprof.open(trace.save(path)).report()


def test_a_finding_does_not_name_another_bound_than_the_verdict(tmp_path):
    report = steps_with_idle_time(tmp_path / "t.json", *[300] * 5)
    assert report["verdict"][0]["bound"] == "device"
    assert "Decode steps wait for the host" in [each["title"] for each in report["findings"]]


def test_the_verdict_says_when_a_long_step_decides_it(tmp_path):
    (verdict,) = steps_with_idle_time(tmp_path / "t.json", 6500, 0, 0, 0)["verdict"]
    assert verdict["bound"] == "host"
    assert "the mean step is 2.00 ms, and the median 700.00 us" in verdict["summary"]


def test_what_cannot_be_judged_is_not_reported_as_free_of_faults(cli, tmp_path):
    trace = Kineto().range("ProfilerStep#1", 0, 9).kernel("k", 2, 700, at=1)
    assert "whose limit is not known" in cli("report", trace.save(tmp_path / "a/t.json")).out
    (tmp_path / "m.txt").write_text("vllm:num_requests_running 1\nvllm:num_requests_waiting 90\n")
    assert "this capture has only totals" in cli("report", tmp_path / "m.txt").out


def test_a_name_in_a_finding_cannot_drive_the_terminal(cli, tmp_path):
    trace = Kineto().kernel("cast\x1b[2J", 0, 100).save(tmp_path / "t.json")
    out = cli("report", trace).out
    assert "The largest part is cast\\x1b[2J" in " ".join(out.split())
    assert "\x1b" not in out


def test_a_report_with_steps_also_splits_the_whole_capture(cli, tmp_path):
    trace = with_work(Kineto().range("ProfilerStep#1", 0, 9000)).save(tmp_path / "t.json")
    expected = "Whole capture, 10.00 ms: compute 50%, exposed communication 20%, idle 30%"
    assert expected in lines_of(cli, trace)


@pytest.fixture(scope="module")
def crowded():
    """Every section is there, with four findings, ten files left out and one note."""
    report = inferprof.open(files("inferprof.engine") / "demo_recording.json.gz").report()
    findings = [report["findings"][0] | {"title": f"Finding {name}"} for name in "ABCD"]
    notices = [warning("file_unreadable", f"Left out: file {n}.") for n in range(10)]
    return report | {"findings": findings, "notices": [*notices, note("no_shapes", "No shapes.")]}


def test_a_crowded_report_fits_one_screen_and_keeps_every_section(crowded):
    text = render(crowded, 100)
    assert len(text.splitlines()) <= 40
    for kept in (
        *("15,344 kernels", "Mean decode step", "1. Finding A", "Finding D", "49 decode steps"),
        *("Throughput", "gate_up_proj", "file 0."),
    ):
        assert kept in text
    assert text.endswith(f"with {10 - text.count('Left out')} more warnings and 1 more note.)")


def test_the_full_report_leaves_nothing_out(crowded):
    text = render(crowded, 100, full=True)
    assert (text.count("Left out"), "4. Finding D" in text, "--full" in text) == (10, True, False)


@pytest.mark.parametrize("name", ["report.xlsx", "report.CSV", "report.html"])
def test_the_text_is_not_saved_under_another_formats_name(cli, tmp_path, name):
    trace = with_work(Kineto()).save(tmp_path / "t.json")
    assert cli("report", trace, "--output", tmp_path / name).status == 2
    assert list(tmp_path.iterdir()) == [trace]


def test_markdown_keeps_a_kernels_name_as_text(cli, tmp_path):
    trace = Kineto().kernel("cast|[x](y)*", 0, 100).save(tmp_path / "t.json")
    assert cli("report", trace, "--output", tmp_path / "report.md").status == 0
    text = (tmp_path / "report.md").read_text()
    assert text.startswith("## PyTorch trace: 1 kernel")
    assert "| compute | 100.00 us | 100.0% |" in text
    assert r"The largest part is cast\|\[x\]" in text


def test_a_warning_is_printed_once(cli, tmp_path):
    with_work(Kineto()).save(tmp_path / "t.json")
    (tmp_path / "cut.json").write_text('{"traceEvents": [{"ph": "X", "na')
    run = cli("report", tmp_path)
    assert (run.out + run.err).count("cut.json") == 1


def test_changing_a_report_leaves_the_next_one_alone():
    profile = inferprof.open(SHIPPED_RECORDING)
    profile.report()["requests"].clear()
    assert profile.report()["requests"]["count"] == 8
