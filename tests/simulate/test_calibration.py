import numpy as np
import pytest
import tomli_w

import inferprof
from inferprof.simulate.calibration import MeasuredRun
from inferprof.simulate.case import Case
from inferprof.simulate.constants import TYPICAL, built_in
from inferprof.simulate.fitting import Evidence, amounts_of, fit
from inferprof.simulate.terms import HOST, Term


@pytest.mark.parametrize(("chips", "option"), [(["h100"], "chip"), (["h100", "h200"], "constants")])
def test_a_stack_with_a_slow_host_is_learnt_from_its_runs(cli, toy, tmp_path, chips, option):
    serving = built_in().tables()
    serving["vllm-sm9"]["host_step_us"] *= 5
    truth, runs, fitted = (tmp_path / name for name in ("truth.toml", "runs.csv", "fitted.toml"))
    truth.write_text(tomli_w.dumps({"version": 1, "serving": serving}))
    lines = ["model,chip,tp,concurrency,input_len,output_len,tpot_ms"]
    for chip, tp, clients in ((c, tp, n) for c in chips for tp in (1, 2) for n in (1, 8, 32)):
        (row,) = inferprof.predict(
            **toy | {"chip": chip}, tp=tp, concurrency=clients, constants=truth
        )
        lines.append(f"{toy['model']},{chip},{tp},{clients},200,20,{row['predicted_tpot_ms']}")
    runs.write_text("\n".join(lines))

    before, after = cli("calibrate", runs, "--output", fitted, "--format", "json").json
    assert before["median_error_percent"] > 30
    assert after["median_error_percent"] < 10
    assert after["held_out_by"] == "deployment"
    unseen = toy | {"chip": "h100", "concurrency": 4}
    ((ours,), (true,)) = (
        inferprof.predict(**unseen | each) for each in ({option: fitted}, {"constants": truth})
    )
    assert ours["predicted_tpot_ms"] == pytest.approx(true["predicted_tpot_ms"], rel=0.05)


def test_a_stack_that_is_twice_as_slow_gets_its_ttft_back_too(cli, toy, tmp_path):
    runs, fitted = tmp_path / "runs.csv", tmp_path / "fitted.toml"
    usual = {n: row for n in (1, 4, 16) for row in inferprof.predict(**toy, concurrency=n)}
    lines = [
        f"200,20,{n},{2 * row['predicted_ttft_ms']},{2 * row['predicted_tpot_ms']}"
        for n, row in usual.items()
    ]
    runs.write_text("\n".join(["input_len,output_len,concurrency,ttft_ms,tpot_ms", *lines]))
    cli("calibrate", runs, "--model", toy["model"], "--chip", toy["chip"], "--output", fitted)
    (ours,) = inferprof.predict(**toy | {"chip": fitted}, concurrency=16)
    for latency in ("predicted_ttft_ms", "predicted_tpot_ms"):
        assert ours[latency] == pytest.approx(2 * usual[16][latency], rel=0.05)


def fitted_host_us(deployments_and_times):
    """From runs whose TPOT is the host's time alone, which is thought to be 1,000 us."""
    amounts = amounts_of([Term(HOST, "host_step_us", 1)])[None]
    runs = [
        Evidence("vllm", amounts, np.ones(1), np.zeros(1), tpot_us, None, deployment)
        for deployment, tpot_us in deployments_and_times
    ]
    return fit(runs, TYPICAL | {"host_step_us": 1000})["vllm"]["host_step_us"]


def test_a_deployment_with_many_runs_does_not_outvote_the_others():
    runs = [*((each, 1000) for each in range(99)), *[("much measured", 1100)] * 200]
    # A deployment of n runs weighs 1 / (0.1^2 + 0.07^2 / n): 67 with one run, and 100 with 200.
    share = 100 / (99 * 67 + 100)
    assert fitted_host_us(runs) == pytest.approx(1000 * 1.1**share, abs=0.1)


def test_the_speed_of_a_users_only_deployment_goes_into_the_constants():
    assert fitted_host_us([("mine", 2000)] * 200) == pytest.approx(2000, rel=0.002)


def test_spellings_of_one_deployment_are_held_out_together():
    one, other, wider = (
        MeasuredRun(Case(chip=chip, framework=name, tp=tp, concurrency=tp + len(name)), 1, 1)
        for chip, name, tp in (("h100", "vllm", 1), ("H100", "vLLM.", 1), ("h100", "vllm", 2))
    )
    assert one.deployment == other.deployment != wider.deployment


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("note", "1", "Add the column tpot_ms"),
        ("tpot_ms", "-1", "row 1 (line 2): tpot_ms is -1"),
        ("tpot_ms", "1", "A fit needs 3 measured runs"),
    ],
)
def test_unusable_runs(cli, toy, tmp_path, column, cell, message):
    runs = tmp_path / "runs.csv"
    runs.write_text(f"concurrency,input_len,output_len,{column}\n1,10,10,{cell}\n")
    run = cli("calibrate", runs, "--model", toy["model"], "--chip", "h100")
    assert run.status == 2
    assert message in run.err
