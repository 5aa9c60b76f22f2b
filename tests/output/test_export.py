import csv
import json
import os
import zipfile
from pathlib import Path

import openpyxl
import pytest
from support.kineto import Kineto
from support.models import tiny_model

import inferprof
from inferprof import Table
from inferprof.output import files

FORMULA = '=HYPERLINK("x")'


@pytest.fixture
def trace(tmp_path):
    return Kineto().kernel(FORMULA, 0, 2.125).kernel("\x1b[31mred", 5, 1).save(tmp_path / "t.json")


def test_each_format_keeps_numbers_and_keeps_names_as_text(cli, trace, tmp_path):
    for suffix in files.SUFFIXES:
        run = cli("ops", trace, "--by", "name", "--output", tmp_path / f"out{suffix}")
        assert (run.status, run.out) == (0, "")
    first = json.loads((tmp_path / "out.json").read_text())[0]
    assert (first["name"], first["total_us"], first["limit_us"]) == (FORMULA, 2.125, None)
    first = next(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (first["name"], first["total_us"], first["limit_us"]) == ("'" + FORMULA, "2.125", "")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert (sheet["A2"].value, sheet["A2"].data_type, sheet["C2"].value) == (FORMULA, "s", 2.125)


@pytest.mark.parametrize("command", ["ops", "calls", "report"])
def test_a_terminal_is_sent_no_control_characters(cli, trace, command):
    shown = cli(command, trace).out
    assert "\x1b" not in shown
    assert "\\x1b[31mred" in shown


def test_a_file_cut_at_its_limit_is_still_sound_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 30)
    monkeypatch.setattr(files, "MAX_SHEET_ROWS", 4)
    table = Table.from_dicts({"n": n} for n in range(9))
    # "[", then rows of 8, 9, 9 and 9 bytes.
    assert "first 4 rows" in files.save(table, tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == [{"n": n} for n in range(4)]
    assert "first 4 rows" in files.save(table, tmp_path / "a.xlsx")
    assert files.save(table, tmp_path / "a.csv") is None


def test_a_failed_export_keeps_the_file_that_was_there(tmp_path):
    def failing():
        yield [1]
        raise OSError("disk full")

    (tmp_path / "a.csv").write_text("before")
    with pytest.raises(OSError, match="disk full"):
        files.save(Table(["n"], failing), tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


@pytest.mark.parametrize("command", ["ops", "report", "export"])
def test_an_input_is_never_replaced_by_the_output(cli, trace, command):
    before = trace.read_bytes()
    run = cli(command, trace.parent, "--output", trace)
    assert (run.status, trace.read_bytes()) == (2, before)
    assert "one of the inputs" in run.err


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ("estimate --model m --chip h100", "m/config.json"),
        (
            "predict --model m/config.json --chip h100 --input-len 8 --output-len 8 --rate 1",
            "m/config.json",
        ),
        ("modules t.json --model m", "m/config.json"),
        ("report t.json --model m", "m/config.json"),
        ("ranks t.json --model m", "m/config.json"),
        ("export t.json --model m/config.json", "m/config.json"),
        ("report t.json --chip chip.toml", "chip.toml"),
        ("tokens hi -t m", "m/tokenizer.json"),
        ("tokens hi -t m", "m/tokenizer_config.json"),
    ],
)
def test_no_model_chip_or_tokenizer_is_replaced(cli, trace, monkeypatch, arguments, output):
    monkeypatch.chdir(trace.parent)
    tiny_model(trace.parent / "m")
    Path("chip.toml").write_text('version = 1\nextends = "h100"')
    before = Path(output).read_bytes()
    for _ in ("cold", "cached"):
        run = cli(*arguments.split(), "--output", output)
        assert (run.status, Path(output).read_bytes()) == (2, before)
        assert "one of the inputs" in run.err


def test_a_profile_is_not_exported_over_its_own_trace(trace):
    before = trace.read_bytes()
    with pytest.raises(inferprof.InputError, match="one of the inputs"):
        inferprof.open(trace).export(trace)
    assert trace.read_bytes() == before


def test_an_archive_is_not_replaced_by_what_is_read_from_it(cli, trace):
    with zipfile.ZipFile(path := trace.with_suffix(".zip"), "w") as archive:
        archive.write(trace, trace.name)
    before = path.read_bytes()
    assert "one of the inputs" in cli("export", path, "--output", path).err
    with pytest.raises(inferprof.InputError, match="one of the inputs"):
        inferprof.open(path).export(path)
    assert path.read_bytes() == before


def test_an_output_may_be_named_like_a_chip(cli, trace, monkeypatch):
    monkeypatch.chdir(trace.parent)
    assert cli("export", trace, "--chip", "h100", "--output", "h100").status == 0
    assert "traceEvents" in json.loads(Path("h100").read_text())


def test_planning_never_replaces_its_cases(cli, tmp_path):
    (cases := tmp_path / "cases.csv").write_text(text := "batch,m,n,k,dtype\n1,16,16,16,bf16\n")
    run = cli("plan", "--cases", cases, "--output", cases)
    assert (run.status, cases.read_text()) == (2, text)


@pytest.mark.parametrize("suffix", files.SUFFIXES)
def test_an_error_names_the_file_that_was_asked_for(cli, trace, tmp_path, suffix):
    (folder := tmp_path / f"out{suffix}").mkdir()
    run = cli("ops", trace, "--output", folder)
    assert (run.status, f"error: {folder}: " in run.err) == (2, True)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_or_a_link_is_written_through(tmp_path):
    table, link, pipe = Table.from_dicts([{"n": 1}]), tmp_path / "link.csv", tmp_path / "pipe.csv"
    link.symlink_to(tmp_path / "real.csv")
    files.save(table, link)
    assert (link.is_symlink(), link.read_text()) == (True, "n\n1\n")
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        files.save(table, pipe)
        assert (pipe.is_fifo(), reader.read()) == (True, "n\n1\n")
