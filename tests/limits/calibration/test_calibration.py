from itertools import product

import numpy as np
import pytest

from inferprof.errors import InputError
from inferprof.limits.calibration import Measurement, calibrate, read_measurements
from inferprof.limits.chips import load_chip
from inferprof.limits.chips.files import chip_from_toml, chip_to_toml
from inferprof.limits.matmul import Matmul, predict
from inferprof.limits.matmul.correction import correction_factors, fit_correction

WIDTHS = (256, 1024, 2560, 4096, 11008)
GRID = [Matmul(*sizes, "bf16") for sizes in product((1, 48, 256, 2048, 8192), WIDTHS, WIDTHS)]


def errors(calibration, model="calibrated"):
    (row,) = [row for row in calibration.errors if row["model"] == model]
    return row["median_error_percent"], row["p90_error_percent"]


def simulated_910b_us(problem):
    """Another kind of model: fixed tiles, a smooth maximum, and a host that calls every 12 us."""
    rows, columns = min(128, -(-problem.m // 16) * 16), 128 if problem.m < 128 else 256
    rounds = np.ceil(np.ceil(problem.m / rows) * np.ceil(problem.n / columns) / 24)
    cube_us = rounds * rows * columns * problem.k / 4096 / 1800 / 0.85
    memory_us = problem.moved_bytes / 1.2e6
    core_us = rounds * (rows + columns) * problem.k * 2 / 250e3
    return max(12, 5 + (cube_us**6 + memory_us**6 + core_us**6) ** (1 / 6))


@pytest.fixture(scope="module")
def simulated():
    noise = np.exp(np.random.default_rng(0).normal(0, 0.02, len(GRID)))
    times_us = [simulated_910b_us(problem) for problem in GRID] * noise
    return calibrate(list(map(Measurement, GRID, times_us)), load_chip("ascend-910b2"), "a test")


def test_an_ascend_fit_predicts_unseen_shapes(simulated):
    median, p90 = errors(simulated)
    assert median < 5 < errors(simulated, "fitted roofline")[0] < errors(simulated, "roofline")[0]
    assert p90 < 15
    unseen = Matmul(1000, 7168, 3584, "fp16")
    predicted_us = predict(unseen, simulated.chip).predicted_us
    assert predicted_us == pytest.approx(simulated_910b_us(unseen), rel=0.1)


def test_the_fit_finds_the_physical_constants(simulated):
    tuning = simulated.chip.tuning["bf16"]
    assert tuning.memory_efficiency == pytest.approx(1.2 / 1.8, rel=0.1)
    assert tuning.dispatch_us == pytest.approx(12, rel=0.05)


def test_a_fit_finds_the_costs_of_misaligned_and_conflicting_rows():
    # Rows of 4,160 x 2 bytes start on 256 bytes every other time: half of a cost of 0.6.
    slowdowns = {4096: 1, 4160: 1.3, 16384: 1.2}
    sizes = product((2, 4, 8, 16), range(24576, 49152, 3072), slowdowns)
    problems = [Matmul(*each, "bf16", trans_b=True) for each in sizes]
    times_us = [5 + each.moved_bytes / 1.2e6 * slowdowns[each.k] for each in problems]
    fitted = calibrate(list(map(Measurement, problems, times_us)), load_chip("910b2"), "a test")
    assert fitted.chip.tuning["bf16"].misaligned_cost == pytest.approx(0.6, rel=0.15)
    assert fitted.chip.tuning["bf16"].conflict_cost == pytest.approx(0.2, rel=0.15)


def test_a_fit_moves_no_limit(simulated):
    before, after = (predict(GRID[-1], chip) for chip in (load_chip("910b2"), simulated.chip))
    assert before.limit_us == after.limit_us


def test_errors_are_those_of_shapes_that_the_fit_never_saw():
    # Three sizes of weights run at 1, 1/2 and 1/4 of the bandwidth: none predicts another.
    measurements = [
        Measurement(problem, slowdown * problem.moved_bytes / 3.35e6)
        for slowdown, n in ((1, 60_000), (2, 61_000), (4, 62_000))
        for problem in (Matmul(m, n, 60_000, "bf16") for m in range(1, 4))
    ]
    assert errors(calibrate(measurements, load_chip("h100"), "a test"))[0] > 40


def test_each_dtype_is_fitted_alone_or_left():
    chip = load_chip("h100")
    measurements = [Measurement(problem, simulated_910b_us(problem)) for problem in GRID[::20]]
    result = calibrate([*measurements, Measurement(Matmul(8, 8, 8, "fp32"), 5)], chip, "a test")
    assert result.chip.tuning_for("fp32") == chip.tuning_for("fp32")
    assert result.chip.tuning_for("fp16") != chip.tuning_for("fp16")
    assert "fp32 is not fitted" in result.warnings[0]


def test_times_that_the_chip_cannot_reach_are_questioned():
    measurements = [Measurement(problem, 1) for problem in GRID[-4:]]
    (warning,) = calibrate(measurements, load_chip("a100"), "a test").warnings
    assert "4 of 4 bf16 times are shorter than a100 allows" in warning


def test_two_shapes_are_too_few():
    with pytest.raises(InputError, match="Too few"):
        calibrate([Measurement(problem, 9) for problem in GRID[:2] * 5], load_chip("a100"), "it")


@pytest.mark.parametrize(
    ("table", "name", "most_median"),
    [
        ("h100_gemm_bf16", "h100", 7),
        ("h100_mla_bmm_bf16", "h100", 10),
        ("a100_mla_bmm_bf16", "a100", 10),
        ("h100_bmm_fp32", "h100", 10),
        ("a100pcie_bmm_fp32", "a100-pcie", 10),
    ],
)
def test_real_tables(shared_data, table, name, most_median):
    chip = load_chip(name)
    measurements = read_measurements(shared_data / "matmul" / f"{table}.csv", chip)
    median, p90 = errors(calibrate(measurements[:: len(measurements) // 400], chip, table))
    assert median <= most_median
    assert p90 <= 25


def test_what_the_model_cannot_know_is_corrected_from_the_nearest_shapes():
    def time_us(problem):
        return simulated_910b_us(problem) * (1.5 if (problem.m, problem.n) == (256, 2560) else 1)

    fitted = calibrate([Measurement(p, time_us(p)) for p in GRID], load_chip("910b2"), "a test")
    assert errors(fitted)[1] < errors(fitted, "uncorrected")[1]
    chip = chip_from_toml(chip_to_toml(fitted.chip), "a test")
    near, far = Matmul(256, 2560, 3584, "bf16"), Matmul(8, 8, 8, "bf16", (4096,), (4096,))
    assert predict(near, chip).predicted_us == pytest.approx(time_us(near), rel=0.1)
    assert predict(far, chip).correction == pytest.approx(1, abs=0.01)


def test_a_miss_at_one_exact_length_is_not_spread_to_its_neighbours():
    shapes = [
        Matmul(m, n, k, "bf16")
        for m in (16, 128, 1024)
        for n in (256, 1024, 4096)
        for k in (12288, 14336, 16384)
    ]
    misses = np.array([1.2 if each.k == 16384 else 1 for each in shapes])
    unseen = [Matmul(128, 2048, k, "bf16") for k in (14336, 16384)]
    beside, same = correction_factors(unseen, fit_correction(shapes, misses))
    assert beside == pytest.approx(1, abs=0.03)
    assert 1.1 < same < 1.2  # over half of the miss reaches an N that was not measured


@pytest.mark.parametrize("out_dtype", ["bf16", "int32"])
def test_int8_tables_may_have_another_output_type(tmp_path, out_dtype):
    # With so short a K, writing the output is nearly all of the traffic.
    out_bytes = {"bf16": 2, "int32": 4}[out_dtype]
    rows = [
        f"1,{m},16384,32,int8,{out_dtype},{5 + m * 16384 * out_bytes / 1e6}"
        for m in range(16384, 65536, 8192)
    ]
    path = tmp_path / "times.csv"
    path.write_text("\n".join(["batch,m,n,k,dtype,out_dtype,latency_us", *rows]))
    chip = load_chip("910b2")
    fitted = calibrate(read_measurements(path, chip), chip, "a test")
    assert fitted.chip.tuning["int8"].memory_efficiency == pytest.approx(1 / 1.8, rel=0.15)
