"""A file that ends too soon gives no wrong figure in silence."""

import gzip
import sqlite3
from contextlib import closing

import pytest
from support.kineto import codes, picked
from support.service_files import two_requests, write_parsed_trace

import inferprof
from inferprof.readers.base import Part
from inferprof.readers.files import File
from inferprof.readers.sqlite import open_database

STEP_TIMES = (
    "Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,Stage,Bubble\n"
    "1,800,100,0,100,2500,3400,0\n"
    "2,900,100,0,100,2600,3600,0"
)
REQUESTS = (
    "http_rid,recv_token_size,reply_token_size,execution_time(ms),start_time(ms)\n"
    "a,128,8,136,1767225600000.0\n"
    "b,128,8,136,1767225600500.0"
)


def opened(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    return inferprof.open(path)


@pytest.mark.parametrize(
    ("text", "idle_us", "is_cut"),
    [
        (STEP_TIMES, 5100, False),
        (STEP_TIMES + "\nTotal:,1700,200,0,200,5100", 5100, False),
        (STEP_TIMES + "\nseen by Li, 3 March", 5100, False),
        (STEP_TIMES.replace("\n2,", "\n,").removesuffix("00,3600,0"), 2500, True),
        (STEP_TIMES.replace("900,100,0", "900,100,N/A").removesuffix("00,3600,0"), 2500, True),
        (STEP_TIMES.removesuffix("00,3600,0"), 2500, True),
        (STEP_TIMES.replace("\n2,", "\nwarm\n2,").removesuffix("00,3600,0"), 2500, True),
        (STEP_TIMES.removesuffix("0,100,0,100,2600,3600,0"), 2500, True),
    ],
)
def test_step_times_lose_the_row_that_is_cut(tmp_path, text, idle_us, is_cut):
    profile = opened(tmp_path, "step_trace_time.csv", text)
    assert picked(profile.ranks(), "idle_us") == [(idle_us,)]
    assert ("file_cut" in codes(profile)) == is_cut


@pytest.mark.parametrize("cut", [3, 5, 8, 14, 16, 18])
def test_requests_lose_the_row_whose_start_is_cut(tmp_path, cut):
    profile = opened(tmp_path, "request.csv", REQUESTS[:-cut])
    assert picked(profile.requests(), "id") == [("a",)]
    assert codes(profile)["file_cut"] == 1


@pytest.mark.parametrize(
    "ending",
    [
        *("", "\n", "\nchecked", "\nNote,checked by Li", "\nseen by Li, 3 March\n"),
        *("\nTotal,256,16,272,", "\nTotal,256", "\nGrand Total:,256,16,272,", "\n总计,256,16,272"),
    ],
)
def test_no_last_line_break_and_no_remark_is_a_cut(tmp_path, ending):
    profile = opened(tmp_path, "request.csv", REQUESTS + ending)
    assert picked(profile.requests(), "id") == [("a",), ("b",)]
    assert not {"file_cut", "rows_lost"} & codes(profile).keys()


def test_a_cut_is_seen_whatever_the_ids_and_below_a_remark(tmp_path):
    header, first, _ = REQUESTS.splitlines()
    text = "\n".join([header, first, "warm from here", "b" + first[1:], "请求 3,128,8,1"])
    profile = opened(tmp_path, "request.csv", text)
    assert (picked(profile.requests(), "id"), codes(profile)["file_cut"]) == ([("a",), ("b",)], 1)


def test_a_column_that_only_some_rows_fill_makes_no_cut(tmp_path):
    header, first, second = STEP_TIMES.splitlines()
    text = f"{header},Note\n{first},slow\n{second}\n{second.replace('2,', '3,', 1)}"
    profile = opened(tmp_path, "step_trace_time.csv", text)
    assert picked(profile.ranks(), "idle_us") == [(2500 + 2600 + 2600,)]
    assert "file_cut" not in codes(profile)


def test_a_gzipped_table_that_is_cut_loses_its_last_row(tmp_path):
    packed = gzip.compress(REQUESTS.encode(), compresslevel=0)
    (tmp_path / "request.csv.gz").write_bytes(packed[: packed.index(b"500.0") + 4])
    profile = inferprof.open(tmp_path)
    assert (picked(profile.requests(), "id"), codes(profile)["file_cut"]) == ([("a",)], 1)


def test_a_request_without_times_is_counted(tmp_path):
    profile = opened(tmp_path, "request.csv", REQUESTS + "\nc,128\n")
    assert (len(list(profile.requests())), codes(profile)["rows_lost"]) == (2, 1)


@pytest.mark.parametrize("cut", [1, 100, 1000, 3000, 4096])
def test_a_database_that_is_cut_within_a_page_gives_only_rows_that_it_had(tmp_path, cut):
    with closing(sqlite3.connect(path := tmp_path / "t.db")) as database, database:
        database.execute("CREATE TABLE numbers (n)")
        database.executemany("INSERT INTO numbers VALUES (?)", [(n,) for n in range(1000, 3000)])
    path.write_bytes(path.read_bytes()[:-cut])
    (folder := tmp_path / "part").mkdir()
    with Part(folder, lambda _: None, 200, 1) as part, open_database(File(path), part) as database:
        warned = []
        part.warn = lambda code, *_: warned.append(code)
        database.copy("numbers", {"n": "INTEGER"})
        numbers = [n for (n,) in part.rows("FROM numbers")]
    assert numbers == list(range(1000, 1000 + len(numbers)))
    assert (1000 < len(numbers) < 2000, warned) == (True, ["file_cut"])


def test_a_parsed_trace_must_close_its_array(tmp_path):
    write_parsed_trace(tmp_path, two_requests())
    text = (path := tmp_path / "chrome_tracing.json").read_text()
    path.write_text(text[text.index("[") : text.rindex("]")])
    assert codes(inferprof.open(path))["file_cut"] == 1
