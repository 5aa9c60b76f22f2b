import gzip
import json
import os
import sys

import pytest
from support.ascend import DETAILS, SUMMARY, epoch, write_table
from support.kineto import codes, picked

import inferprof
from inferprof.readers.ascend import table

ROWS = [
    ("aclnnMm_MatMulCommon_MatMulV2", "MatMulV2", "AI_CORE", 0.001, 1234.5),
    ("aclnnCast_CastAiCpu_Cast", "Cast", "AI_CPU", 2000, 0.125),
    ("hcom_allReduce__210_0_1", "hcom_allReduce_", "HCCL", 2000.1, 10),
]
TOTALS = [("MatMulV2", 1234.5), ("hcom_allReduce_", 10), ("Cast", 0.125)]


def totals(path):
    return picked(inferprof.open(path).ops(kind="all"), "type", "total_us")


def test_every_field_of_an_execution(tmp_path):
    more = (
        "Step Id",
        "Device_id",
        "Wait Time(us)",
        "Block Num",
        "Input Shapes",
        "Input Data Types",
    )
    more += ("Input Formats", "Output Shapes", "aic_mac_ratio", "cube_utilization(%)")
    cells = (7, 4, 1.5, 24, '"12,2048;5120,2048;"', "DT_BF16;DT_BF16;", "ND;ND;NULL", '"12,5120"')
    write_table(tmp_path / "out/x.csv", [(*ROWS[0], *cells, 0.11, "N/A")], more=more)
    info = {"rank_id": "2", "config": {"experimental_config": {"_profiler_level": "Level2"}}}
    (tmp_path / "out/profiler_info_2.json").write_text(json.dumps(info))
    profile = inferprof.open(tmp_path)
    assert "counters_unreadable" not in codes(profile)
    (call,) = profile.calls()
    expected = {
        "rank": 2,
        "device": 4,
        "step": 7,
        "level": 2,
        "unit": "AI_CORE",
        "class": "matmul",
        "start_us": 0,
        "duration_us": 1234.5,
        "wait_us": 1.5,
        "blocks": 24,
        "input_shapes": "12,2048;5120,2048;",
        "output_shapes": "12,5120",
        "input_formats": "ND;ND;NULL",
        "aic_mac_ratio": 0.11,
        "cube_utilization_pct": None,
    }
    assert {name: call[name] for name in expected} == expected


def test_times_are_exact_and_overlap_is_told_from_exposure(tmp_path):
    ranks = inferprof.open(write_table(tmp_path / "k.csv", ROWS)).ranks()
    columns = ("span_us", "compute_us", "communication_us", "exposed_communication_us", "idle_us")
    assert picked(ranks, *columns) == [(2010.099, 1234.625, 10, 9.975, 765.499)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_collective_listed_again_as_aivkernel_counts_once(tmp_path, order):
    twins = [ROWS[2], ("AivKernel", "AivKernel", "COMMUNICATION", *ROWS[2][3:])][::order]
    assert totals(write_table(tmp_path / "k.csv", [*ROWS[:2], *twins])) == TOTALS


def test_level_0_guesses_types_and_says_so(tmp_path):
    rows = [(name, "N/A", "HCCL" if "hcom" in name else "N/A", *rest) for name, _, _, *rest in ROWS]
    profile = inferprof.open(write_table(tmp_path / "k.csv", rows))
    assert picked(profile.ops(kind="all"), "type", "total_us") == TOTALS
    assert picked(profile.ranks(), "level") == [(0,)]
    assert "types_guessed" in codes(profile)


def test_an_impossible_counter_is_shown_and_marked_suspect(tmp_path):
    rows = [(*ROWS[0], 29467, 1200), (*ROWS[1], 79.7, 7041), (*ROWS[0][:3], 3000, 5, 99, 4.9)]
    rows.append((*ROWS[0][:3], 4000, 5, -1, 50))
    path = write_table(tmp_path / "k.csv", rows, more=("cube_utilization(%)", "aicore_time(us)"))
    profile = inferprof.open(path)
    assert picked(profile.calls(sort="start_us"), "cube_utilization_pct", "suspect_counters") == [
        (29467, "cube_utilization_pct"),
        (79.7, "aicore_time_us"),
        (99, None),
        (-1, "cube_utilization_pct;aicore_time_us"),
    ]
    assert codes(profile)["counters_suspect"] == 3


@pytest.mark.parametrize(
    "names",
    [
        ("kernel_details.csv", "op_summary_1.csv"),
        ("ASCEND_PROFILER_OUTPUT/a.csv", "PROF_000001_1_A/mindstudio_profiler_output/b.csv"),
    ],
)
def test_one_run_stored_twice_is_read_once(tmp_path, names):
    write_table(tmp_path / names[0], ROWS, DETAILS)
    write_table(tmp_path / names[1], ROWS, SUMMARY)
    assert totals(tmp_path) == TOTALS


def test_slices_are_one_rank_even_if_exported_twice(tmp_path):
    for day, (number, rows) in enumerate([(0, ROWS[:1]), (1, ROWS[1:])] * 2):
        write_table(tmp_path / f"op_summary_slice_{number}_2026010{day}.csv", rows, SUMMARY)
    assert picked(inferprof.open(tmp_path).ranks(), "rank", "kernels") == [(0, 3)]


def semicolons(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: semicolons(text).encode(),
        lambda text: text.replace(",", ", ").encode(),
        lambda text: text.replace("1234.5", '"1,234.5"').encode(),
        lambda text: text.replace("Name,Type", "NAME,type").encode(),
        lambda text: ("My run,,,,\n\n" + text.replace("\n", "\n,,,,\n\n")).encode(),
        lambda text: ('"My\nrun",,,,\n' + text).encode(),
        lambda text: (text + text.partition("\n")[0]).encode(),
        lambda text: text.replace(ROWS[0][0], "N/A").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("1234.5", "1234.5,,").encode(),
        lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1).encode(),
        lambda text: text.replace("\t", "0004").encode(),
        lambda text: ("性能数据\n" + text).encode("gbk"),
    ],
    ids=[
        "gzip",
        "BOM",
        "semicolons",
        "spaces",
        "thousands",
        "case",
        "title",
        "title of two lines",
        "header again",
        "no name",
        "carriage returns",
        "empty cells after one row",
        "an empty cell after every row",
        "more decimals",
        "GBK title",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, saved):
    path = write_table(tmp_path / "it's [a] 文件*.csv", ROWS)
    path.write_bytes(saved(path.read_text()))
    assert totals(path) == TOTALS
    assert "rows_lost" not in codes(inferprof.open(path))


@pytest.mark.parametrize("rounded", ["1.73641E+15", "2.5031E+12"])
def test_starts_that_a_spreadsheet_rounded_leave_only_the_totals(tmp_path, rounded):
    path = write_table(tmp_path / "k.csv", ROWS)
    text = path.read_text()
    for row in ROWS:
        text = text.replace(epoch(row[3]) + "\t", rounded)
    path.write_text(text)
    profile = inferprof.open(path)
    assert totals(path) == TOTALS
    assert picked(profile.ranks(), "kernels", "span_us", "busy_us") == [(3, None, None)]
    assert profile.report()["time"] is None
    assert "starts_rounded" in codes(profile)


def test_a_wrong_gzip_checksum_costs_only_the_last_mebibyte(tmp_path):
    def damaged(count):
        rows = [("x" * 1000, "Add", "AI_CORE", 10 * n, 1) for n in range(count)]
        packed = gzip.compress(write_table(tmp_path / "k.csv", rows).read_bytes())
        (path := tmp_path / f"{count}.csv.gz").write_bytes(packed[:-8] + bytes(4) + packed[-4:])
        return path

    profile = inferprof.open(damaged(3000))
    [rank] = profile.ranks()
    assert 3000 - 2**20 / 1000 < rank["kernels"] <= 3000
    assert "file_cut" in codes(profile)
    with pytest.raises(inferprof.InputError, match="damaged gzip file"):
        inferprof.open(damaged(500))


def test_a_table_of_many_blocks_keeps_each_cell_with_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_PLAIN_BLOCK_BYTES", 2**20)
    monkeypatch.setattr(table, "_GROUP_BYTES", 2**20)
    rows = [(f"k{n}_" + "x" * 500, "Add", "AI_CORE", 10 * n, 1 + n % 7, n) for n in range(8000)]
    rows[3000] = (*rows[3000][:-1], "broken")
    twin = ("AivKernel", "AivKernel", "COMMUNICATION", *ROWS[2][3:], -1)
    listed = [*rows[:5000], (*ROWS[2], -1), twin, *rows[5000:]]
    profile = inferprof.open(write_table(tmp_path / "k.csv", listed, more=("aic_total_cycles",)))
    found = profile.calls(sort="start_us")
    expected = [(row[0], row[4], None if row[5] == "broken" else row[5]) for row in rows]
    assert picked(found, "name", "duration_us", "aic_total_cycles") == expected
    assert picked(profile.ranks(), "kernels") == [(8001,)]
    assert codes(profile)["counters_unreadable"] == 1


def test_a_row_with_text_beyond_the_header_is_lost_and_not_misread(tmp_path):
    path = write_table(tmp_path / "k.csv", ROWS)
    path.write_text(path.read_text().replace("0.125", "1,000.125"))
    assert totals(path) == TOTALS[:2]
    assert codes(inferprof.open(path))["rows_lost"] == 1


def test_a_space_after_each_separator_leaves_quoted_cells_whole(tmp_path):
    path = tmp_path / "k.csv"
    path.write_text(
        "Name, Start Time(us), Duration(us), Input Shapes, aic_mac_ratio, aic_mte2_ratio\n"
        'MatMul, 1, 2, "32,1024", 0.5, 0.25\nMatMul, 5, 1, "32,1024", nan, inf\n'
    )
    columns = ("input_shapes", "aic_mac_ratio", "aic_mte2_ratio")
    expected = [("32,1024", 0.5, 0.25), ("32,1024", None, None)]
    assert picked(inferprof.open(path).calls(), *columns) == expected


def test_points_beside_decimal_commas_mark_thousands(tmp_path):
    path = tmp_path / "k.csv"
    path.write_text(
        "Name;Start Time(us);Duration(us);aic_total_cycles\nA;1;2,5;8.990.318\nB;5;1,25;990.318\n"
    )
    found = picked(inferprof.open(path).calls(), "duration_us", "aic_total_cycles")
    assert found == [(2.5, 8_990_318), (1.25, 990_318)]


def test_a_gzip_stream_may_give_a_row_in_several_pieces(tmp_path):
    path = write_table(tmp_path / "k.csv", ROWS)
    text = path.read_bytes()
    at = text.index(b"aclnnCast") + 5
    path.write_bytes(b"".join(map(gzip.compress, (text[:at], text[at : at + 9], text[at + 9 :]))))
    assert totals(path) == TOTALS


def test_an_open_quote_in_the_last_column_swallows_no_row(tmp_path):
    path = write_table(tmp_path / "k.csv", [(*row, "ND") for row in ROWS], more=("Output Formats",))
    path.write_text(path.read_text().replace("ND", '"ND', 1))
    assert totals(path) == TOTALS


def test_damaged_rows_are_counted_and_the_rest_is_read(tmp_path):
    path = write_table(tmp_path / "k.csv", [*ROWS, ("x", "X", "AI_CORE", 5, "N/A")])
    with path.open("a") as file:
        file.write("aclnnMm,MatMulV2,AI_CO")
    assert totals(path) == TOTALS
    assert codes(inferprof.open(path))["rows_lost"] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are always Unicode")
def test_a_file_whose_name_is_not_utf_8_is_read_and_warned_of(tmp_path):
    path = tmp_path / os.fsdecode("性能.csv".encode("gbk"))
    write_table(path, [*ROWS, ("x", "X", "AI_CORE", 5, "N/A")])
    assert totals(path) == TOTALS
    assert codes(inferprof.open(path))["rows_lost"] == 1


def test_a_stray_quote_loses_only_its_own_row(tmp_path):
    path = write_table(tmp_path / "k.csv", ROWS)
    path.write_text(path.read_text().replace("aclnnCast", '"aclnnCast'))
    assert totals(path) == TOTALS[:2]
    assert codes(inferprof.open(path))["rows_lost"] == 1


@pytest.mark.parametrize(
    ("raw_file", "advice"),
    [
        ("w_1_2_ascend_pt/PROF_000001_2_A/device_0/data/stars.data", "profiler.analyse("),
        ("PROF_000001_2_A/device_0/data/stars.data", "msprof --export=on"),
    ],
)
def test_a_raw_capture_names_the_export_step(cli, tmp_path, raw_file, advice):
    (tmp_path / raw_file).parent.mkdir(parents=True)
    (tmp_path / raw_file).write_bytes(b"\0\1\2")
    run = cli("report", tmp_path)
    assert run.status == 2
    assert advice in run.err


@pytest.mark.parametrize(
    "name", ["profiler_metadata.json", "communication.json", "communication_matrix.json"]
)
def test_a_damaged_file_beside_the_table_is_named_once(cli, tmp_path, name):
    write_table(tmp_path / "kernel_details.csv", ROWS)
    (tmp_path / name).write_text('{"cut": ')
    run = cli("ranks", tmp_path)
    assert (run.status, run.err.count(f"{name} is not used")) == (0, 1)


def test_a_groups_ranks_may_be_written_with_a_point(tmp_path):
    write_table(tmp_path / "kernel_details.csv", ROWS)
    groups = {"a": {"group_name": "tp", "global_ranks": [0.0, 1.0]}}
    (tmp_path / "profiler_metadata.json").write_text(json.dumps({"parallel_group_info": groups}))
    assert picked(inferprof.open(tmp_path).sql("FROM devices"), "tp") == [(2,)]


def test_the_links_of_one_rank_show_a_larger_job(tmp_path):
    write_table(tmp_path / "kernel_details.csv", ROWS)
    links = {link: {"Transport Type": "HCCS"} for link in ("0-0", "0-3", "0-1")}
    matrix = {"step1": {"p2p": {}, "collective": {"allreduce-total@17": links}}}
    (tmp_path / "communication_matrix.json").write_text(json.dumps(matrix))
    assert inferprof.open(tmp_path).report()["layout"]["tp"] == 4
