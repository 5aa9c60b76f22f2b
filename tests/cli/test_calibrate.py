import pytest

# A 910B that takes 10 us and then computes at half its peak
SHAPES = [(4096, 3072, k) for k in (1024, 2048, 3072, 4096, 6144, 8192)]
TIMES_US = [10 + 2 * m * n * k / (353.9e6 / 2) for m, n, k in SHAPES]


@pytest.fixture
def times(tmp_path):
    rows = [f"1,{m},{n},{k},bf16,{us}" for (m, n, k), us in zip(SHAPES, TIMES_US, strict=True)]
    path = tmp_path / "times.csv"
    path.write_text("\n".join(["batch,m,n,k,dtype,latency_us", *rows]))
    return path


@pytest.fixture
def capture(tmp_path):
    """Each matmul runs three times, one of them disturbed."""
    lines = [
        "Name,Type,Accelerator Core,Start Time(us),Duration(us),Block Dim,Input Shapes,"
        "Input Data Types,Input Formats,Output Shapes,Output Data Types",
        'add,Add,AI_VECTOR_CORE,1,5,48,"8;8",FLOAT;FLOAT,ND;ND,"8",FLOAT',
    ]
    for (m, n, k), us in zip(SHAPES, TIMES_US, strict=True):
        for factor in (1, 9, 1):
            lines.append(
                f"mm,MatMulV2,AI_CORE,{len(lines) * 10**5},{us * factor:.3f},24,"
                f'"{m},{k};{k},{n}",DT_BF16;DT_BF16,ND;ND,"{m},{n}",DT_BF16'
            )
    path = tmp_path / "kernel_details.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


def predicted_us(cli, times, chip):
    rows = cli("plan", "--cases", times, "--chip", chip, "--format", "json").json
    return [row["predicted_us"] for row in rows]


def test_a_chip_file_may_be_calibrated_in_place(cli, times, tmp_path):
    (chip := tmp_path / "mine.toml").write_text('version = 1\nextends = "ascend-910b2"')
    assert cli("calibrate", times, "--chip", chip, "--output", chip).status == 0
    assert predicted_us(cli, times, chip) == pytest.approx(TIMES_US, rel=0.05)


def test_the_written_chip_predicts_the_measurements(cli, times, tmp_path):
    fitted = tmp_path / "mine.toml"
    run = cli("calibrate", times, "--chip", "ascend-910b2", "--output", fitted, "--format", "json")
    errors = {row["model"]: row["median_error_percent"] for row in run.json}
    assert errors["calibrated"] < 3
    assert errors["roofline"] == pytest.approx(51, abs=1)
    assert predicted_us(cli, times, fitted) == pytest.approx(TIMES_US, rel=0.03)


def test_straight_from_a_capture_whose_chip_is_a_guess(cli, capture, times, tmp_path):
    fitted = tmp_path / "mine.toml"
    run = cli("calibrate", capture, "--output", fitted, "--format", "json")
    assert run.json[0]["rows"] == len(SHAPES)
    assert "ascend-910b1 is a guess" in run.err
    assert predicted_us(cli, times, fitted) == pytest.approx(TIMES_US, rel=0.03)


def test_a_captures_chip_can_be_named(cli, capture, tmp_path):
    run = cli("calibrate", capture, "--chip", "ascend-910b2", "--output", tmp_path / "mine.toml")
    assert "guess" not in run.err
    assert 'name = "ascend-910b2"' in (tmp_path / "mine.toml").read_text()


def test_a_real_capture(cli, shared_data):
    rows = cli("calibrate", shared_data / "ascend/csv-2023-batchmatmul", "--format", "json").json
    assert (rows[0]["model"], rows[0]["rows"]) == ("calibrated", 7)
    assert rows[0]["median_error_percent"] < 7


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("latency_us", "time", "add the column latency_us"),
        (str(TIMES_US[1]), "-3", "row 2 (line 3): latency_us is -3"),
        (str(TIMES_US[1]), "nan", "row 2 (line 3): latency_us is nan"),
        (str(TIMES_US[1]), "", "row 2 (line 3): latency_us: the value is missing"),
    ],
)
def test_bad_measurements_leave_the_output_alone(cli, times, tmp_path, old, new, complaint):
    times.write_text(times.read_text().replace(old, new))
    fitted = tmp_path / "mine.toml"
    fitted.write_text("kept")
    run = cli("calibrate", times, "--chip", "h100", "--output", fitted)
    assert (run.status, fitted.read_text()) == (2, "kept")
    assert complaint in run.err


def test_a_table_needs_a_chip(cli, times):
    assert "Give --chip" in cli("calibrate", times).err


def test_the_output_cannot_replace_the_measurements(cli, times):
    assert cli("calibrate", times, "--chip", "h100", "--output", times).status == 2
    assert times.read_text().startswith("batch")
