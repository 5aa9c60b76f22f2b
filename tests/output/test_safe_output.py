import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.kineto import Kineto

import inferprof
from inferprof.cli.emit import emit
from inferprof.cli.options import Format
from inferprof.output.markdown import pipe_table
from inferprof.table import Table

TABLE = Table.from_dicts([{"name": "a\x1b[2Jb"}])


@pytest.mark.parametrize(("terminal", "cell"), [(True, "a\\x1b[2Jb"), (False, "a\x1b[2Jb")])
def test_csv_spells_out_escapes_on_a_terminal_only(capsys, monkeypatch, terminal, cell):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    emit(TABLE, Format.CSV)
    assert capsys.readouterr().out == f"name\n{cell}\n"


def test_json_on_a_terminal_escapes_what_json_allows_and_a_terminal_obeys(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    emit(Table.from_dicts([{"name": "\x9b2J\u202eé"}]), Format.JSON)
    assert capsys.readouterr().out == '[\n{"name":"\\u009b2J\\u202eé"}\n]\n'


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_written_over_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "rows.csv").touch()
    path.chmod(mode)
    emit(TABLE, Format.CSV, path)
    assert (path.stat().st_mode & 0o777, path.read_text()[:4]) == (mode, "name")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_that_is_written_over_keeps_its_owner_and_group(tmp_path):
    (path := tmp_path / "rows.csv").touch()
    os.chown(path, 1234, 4321)
    emit(TABLE, Format.CSV, path)
    assert (path.stat().st_uid, path.stat().st_gid, path.read_text()[:4]) == (1234, 4321, "name")


def test_a_file_may_have_the_longest_name(tmp_path):
    emit(TABLE, Format.CSV, path := tmp_path / ("\U0001d54f" * 62 + "abc.csv"))
    assert list(tmp_path.iterdir()) == [path]


def test_an_export_to_a_terminal_is_the_same_json_with_escapes(tmp_path):
    profile = inferprof.open(Kineto().kernel("a\x9b2J", 0, 5).save(tmp_path / "t.json"))
    screen, terminal = os.openpty()
    with ThreadPoolExecutor(1) as pool, open(screen, "rb", buffering=0) as shown:  # noqa: PTH123
        exporting = pool.submit(profile.export, os.ttyname(terminal))
        text = b""
        while not text.endswith(b"\n]}\r\n"):
            text += shown.read(2**16)
        exporting.result()
    os.close(terminal)
    assert text.isascii()
    assert "a\x9b2J" in [event["name"] for event in json.loads(text)["traceEvents"]]


def test_a_closed_standard_error_sends_no_warning_into_the_table(cli, tmp_path, monkeypatch):
    text = Kineto().kernel("gemm", 0, 5).kernel("last", 9, 5).text()
    (tmp_path / "t.json").write_text(text[: text.index("last")])
    warned = cli("ops", tmp_path, "--format", "csv")
    monkeypatch.setattr(sys, "stderr", None)
    closed = cli("ops", tmp_path, "--format", "csv")
    sys.stderr.close()
    assert "cut short" in warned.err
    assert (closed.status, closed.out) == (0, warned.out)


def test_names_stay_text_in_markdown():
    table = pipe_table({"name": ["_a_b|<img>\n"], "us": ["1"], "unknown": ["-"]})
    assert table.splitlines() == ["| name | us |", "| --- | ---: |", r"| \_a_b\|\<img\>\\n | 1 |"]
