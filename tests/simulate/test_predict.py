import csv
import io

import pytest
from support.limits import toy_model

import inferprof
from inferprof.engine.demo import SHIPPED_RECORDING
from inferprof.limits.model import Batch, Requests
from inferprof.simulate.case import Case
from inferprof.simulate.deployment import Catalogue
from inferprof.simulate.terms import total_us


def one(**keywords):
    (row,) = inferprof.predict(**keywords)
    return row


def test_one_client_by_hand(toy, ideal):
    row = one(**toy, concurrency=1, constants=ideal)
    # A decode step reads 67.6 MB of matrices and 210 tokens' KV, at 1 MB a microsecond.
    assert row["predicted_tpot_ms"] == pytest.approx(1 + 0.0676 + 0.000336, rel=1e-4)
    # The prompt has 200 x 57.6 MFLOP in the layers, the head's 10 MB, and 1.6 us of attention.
    assert row["predicted_ttft_ms"] == pytest.approx(1 + 0.1152 + 0.010 + 0.0016, rel=1e-3)
    assert row["output_tokens_per_s"] == pytest.approx(20e3 / (1.127 + 19 * 1.068), rel=2e-3)
    assert row["tpot_high_ms"] / row["tpot_low_ms"] == pytest.approx(1.25 / 0.8)
    assert row["kv_bytes"] == pytest.approx(220 * 1600, rel=0.02)
    assert (row["weight_bytes"], row["fits"], row["reason"]) == (77.6e6, True, None)
    assert row["bound"] == "host"

    steps = inferprof.predict(**toy, concurrency=1, constants=ideal, explain=True)
    decode = {each["module"]: each["predicted_us"] for each in steps if each["phase"] == "decode"}
    assert (decode["gate_up_proj"], decode["host"]) == pytest.approx((32, 1000))
    assert sum(decode.values()) == pytest.approx(1e3 * row["predicted_tpot_ms"], rel=1e-4)


def test_experts_with_skewed_routing_are_not_shown_under_their_limit(toy, ideal, tmp_path):
    experts = {"model_type": "mixtral", "num_local_experts": 16, "num_experts_per_tok": 2}
    case = toy | {"model": toy_model(tmp_path, **experts), "concurrency": 8, "constants": ideal}

    def decoding_experts():
        steps = inferprof.predict(**case, explain=True)
        return next(
            s for s in steps if (s["phase"], s["module"]) == ("decode", "experts_down_proj")
        )

    uniform = decoding_experts()
    ideal.write_text(ideal.read_text().replace("routing_skew_share = 0", "routing_skew_share = 1"))
    skewed = decoding_experts()
    assert skewed["predicted_us"] < 0.9 * uniform["predicted_us"]
    assert skewed["limit_us"] == pytest.approx(skewed["predicted_us"])


def test_the_interpolated_timer_follows_the_terms(toy):
    catalogue, case = Catalogue(), Case(model=str(toy["model"]), chip="h100", tp=2)
    replica = catalogue.replica(case, case.layout, None)
    constants = catalogue.constants(case)
    batch = Batch(Requests.alike(2, 3000, 5000), Requests.alike(45, 45, 45 * 3100))
    quick_us = catalogue.timer(replica, case)(batch.prefill, 45, 45 * 3100)
    assert quick_us == pytest.approx(total_us(replica.terms.whole(batch), constants), rel=0.03)


def test_what_each_setting_changes(toy, ideal):
    def changed(**changes):
        return one(**toy | {"concurrency": 1, "constants": ideal} | changes)

    plain, doubled = changed(), changed(replicas=2, concurrency=2)
    assert doubled["output_tokens_per_s"] == pytest.approx(2 * plain["output_tokens_per_s"])
    assert doubled["predicted_tpot_ms"] == plain["predicted_tpot_ms"]
    # Half the matrices' bytes in the layers; or 20 new tokens, which wait for the 57.6 MB.
    assert changed(precision="fp8")["predicted_tpot_ms"] == pytest.approx(1.0391, rel=1e-3)
    assert changed(prefix_hit=0.9)["predicted_ttft_ms"] == pytest.approx(1.068, rel=1e-3)
    assert changed(pp=2)["predicted_tpot_ms"] == pytest.approx(1.068, rel=2e-3)
    assert changed(tp=2)["weight_bytes"] == 77.6e6 / 2
    # Two tokens a step, and a draft pass of one of the two layers and the head.
    drafting = changed(draft_tokens=1, acceptance=1, output_len=200)
    assert drafting["predicted_tpot_ms"] == pytest.approx((1.068 + 0.529 + 0.01) / 2, rel=0.01)
    # No prompt holds up the decode pool.
    together, apart = changed(concurrency=32), changed(concurrency=32, prefill_tp=1)
    assert apart["devices"] == 2
    assert apart["predicted_tpot_ms"] < 1.085 < together["predicted_tpot_ms"]


def test_arrivals_at_a_rate_and_from_a_capture(toy, ideal):
    calm = one(**toy, rate=1, constants=ideal)
    assert calm["output_tokens_per_s"] == pytest.approx(20, rel=0.02)
    assert calm["tpot_p50_ms"] == pytest.approx(1.068, rel=1e-3)
    swamped = one(**toy, rate=100, constants=ideal, max_batch_size=1)
    assert swamped["output_tokens_per_s"] == pytest.approx(20e3 / 21.4, rel=0.01)
    assert "TTFT grows without end" in swamped["reason"]
    replayed = one(
        model=toy["model"], chip=toy["chip"], requests=SHIPPED_RECORDING, constants=ideal
    )
    assert replayed["tpot_p50_ms"] == pytest.approx(1.068, rel=0.01)


def test_what_does_not_fit_is_still_predicted(toy, tmp_path):
    # 867 MB beside the weights hold 5 requests of 160 MB.
    long = toy | {"input_len": 100_000, "concurrency": 8}
    queued = one(**long)
    assert not queued["fits"]
    assert "holds only about 5 of the requests" in queued["reason"]
    narrowed = one(**long, precision="fp8")
    assert (narrowed["fits"], narrowed["served_kv_dtype"]) == (False, "fp8")
    assert "3 x TP 1" in one(**toy, concurrency=3, tp=3)["reason"]
    huge = one(**toy | {"model": toy_model(tmp_path, num_hidden_layers=40)}, concurrency=1)
    assert not huge["fits"]
    assert "as if there were room" in huge["reason"]


def test_nvfp4_weights_come_with_an_fp8_cache(toy, tmp_path):
    fp4 = toy | {"chip": "b200", "precision": "fp4", "concurrency": 1}
    usual, wide = one(**fp4), one(**fp4, kv_dtype="bf16")
    assert (usual["served_kv_dtype"], usual["fits"]) == ("fp8", True)
    assert usual["kv_bytes"] == pytest.approx(220 * 800, rel=0.02)
    assert "fp8 KV cache" in usual["reason"]
    assert (wide["served_kv_dtype"], wide["reason"]) == ("bf16", None)
    for other in ({"precision": "fp8"}, {"chip": "a100"}):
        assert one(**fp4 | other)["served_kv_dtype"] == "bf16"
    # A checkpoint that is in fp4 already speaks for itself.
    own = toy_model(tmp_path, quantization_config={"quant_method": "mxfp4"})
    assert one(**fp4 | {"model": own})["served_kv_dtype"] == "bf16"


def test_a_prefill_pool_whose_tp_cannot_run_becomes_replicas(toy):
    odd = one(**toy, concurrency=3, prefill_tp=3)
    assert "3 x TP 1" in odd["reason"]
    assert odd | {"reason": None} == one(**toy, concurrency=3, prefill_replicas=3) | {
        "reason": None
    }


def test_tensorrt_llm_gives_the_cache_a_share_of_what_the_weights_leave(toy, tmp_path):
    # 33 layers take 970 MB of 1,074. That is over vLLM's 88%, and leaves 45 MB: 8 requests of 5.8.
    tight = toy | {"model": toy_model(tmp_path, num_hidden_layers=33), "concurrency": 7}
    assert not one(**tight)["fits"]
    assert one(**tight, framework="trtllm")["fits"]
    assert not one(**tight | {"concurrency": 9}, framework="trtllm")["fits"]


def test_a_first_token_waits_for_steps_only_beside_other_requests(toy, ideal, tmp_path):
    lagging = tmp_path / "lagging.toml"
    lagging.write_text(ideal.read_text().replace("front_steps = 0", "front_steps = 10"))

    def added_ms(**load):
        rows = [one(**toy, **load, constants=each) for each in (ideal, lagging)]
        return rows[1]["predicted_ttft_ms"] - rows[0]["predicted_ttft_ms"]

    assert added_ms(concurrency=2, replicas=2) == 0
    assert added_ms(concurrency=2) == pytest.approx(10 * 1.07, rel=0.02)
    # Requests of 21.4 ms keep the server busy for a tenth of the time.
    assert added_ms(rate=100 / 21.4) == pytest.approx(1.07, rel=0.05)


def test_a_type_that_the_chip_lacks_is_named(toy):
    fp8 = toy | {"precision": "fp8", "concurrency": 1}
    assert "cannot multiply in fp8" in one(**fp8 | {"chip": "ascend-910b2"})["reason"]
    assert one(**fp8 | {"chip": "h100"})["reason"] is None


def test_unmeasured_chips_get_a_wider_interval_and_say_so(toy):
    rows = [one(**toy | {"chip": chip}, concurrency=1) for chip in ("h100", "a100", "mi300x")]
    rows.append(one(**toy | {"chip": "ascend-910b2"}, concurrency=1))
    widths = [row["tpot_high_ms"] / row["tpot_low_ms"] for row in rows]
    assert widths[0] < widths[1] < min(widths[2:])
    assert [row["reason"] and "No serving run" in row["reason"] for row in rows] == [None, *[1] * 3]


def test_a_file_of_cases_as_a_spreadsheet_saves_it(cli, toy, tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text(
        "My runs\n\n"
        "Model;Chip;Framework;TP;Prefill TP;Concurrency;Input Len;Output Len;TPOT (ms);id\n"
        f"{tmp_path.name};H100;vLLM;2;;4;1.024;20;999,5;007\n;;;;;;;;;\n"
        f"org/{tmp_path.name};h100;vllm;2,0;0;4;1024;20;;008\n"
        "absent;h100;vllm;1;;4;10;20;;009\n"
        f"{tmp_path.name};h100;vllm;two;;4;10;20;;010\n",
        "utf-8-sig",
    )
    run = cli("predict", "--cases", path, "--models", tmp_path.parent, "--format", "json")
    first, second, absent, wrong = run.json
    alone = one(**toy | {"chip": "h100", "input_len": 1024}, tp=2, concurrency=4)
    assert alone.items() <= first.items()
    assert alone.items() <= second.items()
    assert (first["tpot_ms"], first["input_len"], first["id"]) == (999.5, 1024, "007")
    assert (absent["predicted_tpot_ms"], absent["fits"]) == (None, None)
    assert "no model 'absent'" in absent["reason"]
    assert wrong["reason"] == "tp: 'two' is not a number."
    assert "Rows not predicted: 2. The first is row 3" in run.err


def test_columns_under_the_servers_names_are_read(toy, tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("concurrency,input_len,tensor-parallel-size,max_num_seqs\n4,200,2,3\n4,,2,3\n")
    given = {name: toy[name] for name in ("model", "chip", "output_len")}
    read, empty = inferprof.predict(cases=path, **given)
    assert one(**toy, concurrency=4, tp=2, max_batch_size=3).items() <= read.items()
    assert empty["reason"] == "input_len is empty."


def test_the_command_prints_a_summary_or_one_row(cli, toy, flags):
    words = ("predict", *flags(toy), "--concurrency", 2)
    text = cli(*words, "--explain").out
    assert all(part in text for part in ("TTFT", "80% interval", "Fits", "gate_up_proj"))
    (row,) = csv.DictReader(io.StringIO(cli(*words, "--format", "csv").out))
    assert float(row["predicted_tpot_ms"]) == one(**toy, concurrency=2)["predicted_tpot_ms"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "Give --concurrency, --rate or --requests"),
        ({"concurrency": 1, "rate": 1}, "not both"),
        ({"rate": "nan"}, "--rate is nan"),
        ({"concurrency": 10**6}, "from 1 to 100,000"),
        ({"concurrency": 1, "framework": "tgi"}, "Unknown framework 'tgi'"),
        ({"concurrency": 9, "input_len": 10**6, "max_step_tokens": 1}, "simulated steps"),
        ({"concurrency": 1, "constants": __file__}, "is not TOML"),
        ({"cases": "absent.csv"}, "Cannot read absent.csv"),
    ],
)
def test_bad_input(cli, toy, flags, changes, message):
    run = cli("predict", *flags(toy | changes))
    assert (run.status, run.out) == (2, "")
    assert message in run.err


@pytest.mark.parametrize(("drafts", "fits"), [(0, True), (3, False)])
def test_each_draft_token_takes_a_recurrent_state(toy, tmp_path, hybrid, drafts, fits):
    case = toy | {"model": toy_model(tmp_path, **hybrid), "draft_tokens": drafts}
    request_bytes = (1 + drafts) * 4e6 + 220 * 800
    assert one(**case, concurrency=1)["kv_bytes"] == pytest.approx(request_bytes, rel=0.002)
    # 856 MB beside the weights hold 205 requests, or 52.
    assert one(**case, concurrency=53)["fits"] == fits


def test_a_prefix_that_is_not_shared_is_named_where_it_fills_the_cache(toy, ideal):
    # 867 MB beside the weights hold 5 requests of 160 MB.
    long = toy | {"input_len": 100_000, "constants": ideal}
    assert "its own cached prefix" in one(**long, concurrency=8, prefix_hit=0.9)["reason"]
    assert "prefix" not in one(**long, concurrency=2, prefix_hit=0.9)["reason"]
    assert "prefix" not in one(**long, concurrency=8)["reason"]


@pytest.mark.parametrize(
    ("changes", "ending"),
    [
        ({"rate": 1}, "a shorter TPOT and a longer TTFT."),
        ({"concurrency": 1}, "TTFT may be much shorter."),
        ({"rate": 1, "prefill_dp": 2}, "TTFT may be much shorter."),
        ({"concurrency": 2}, None),
        ({"rate": 1, "prefill_tp": 1}, None),
    ],
)
def test_groups_that_share_experts_and_are_out_of_step(toy, ideal, tmp_path, changes, ending):
    model = toy_model(tmp_path, model_type="mixtral", num_local_experts=4, num_experts_per_tok=2)
    reason = one(**toy | {"model": model} | changes, constants=ideal, dp=2, ep=2)["reason"]
    assert reason.endswith(ending) if ending else reason is None
