"""Loads that several groups share. The toy's steps are mostly the host's, of about 1.07 ms."""

import pytest
from support.limits import toy_model
from support.runs import write_benchmark

import inferprof


def one(**keywords):
    (row,) = inferprof.predict(**keywords)
    return row


@pytest.mark.parametrize("clients", [4, 5, 6, 7, 10])
def test_full_replicas_give_no_more_tokens_for_more_clients(toy, ideal, clients):
    row = one(**toy, constants=ideal, replicas=4, max_batch_size=1, concurrency=clients)
    # Each replica answers one request at a time: 20 tokens in 1.127 + 19 x 1.068 ms.
    assert row["output_tokens_per_s"] == pytest.approx(4 * 20e3 / 21.42, rel=0.04)
    assert ("wait" in (row["reason"] or "")) == (clients > 4)


def test_uneven_clients_have_the_mean_of_both_kinds_of_replica(toy, ideal):
    alone, together, mixed = (
        one(**toy, constants=ideal, max_batch_size=1, replicas=replicas, concurrency=clients)
        for replicas, clients in ((1, 1), (1, 2), (4, 5))
    )
    ttft_ms = (3 * alone["predicted_ttft_ms"] + 2 * together["predicted_ttft_ms"]) / 5
    assert mixed["predicted_ttft_ms"] == pytest.approx(ttft_ms)


def test_every_recorded_request_counts_on_several_replicas(toy, ideal, tmp_path):
    def ttft_ms(*prompts):
        folder = tmp_path / "-".join(map(str, prompts))
        folder.mkdir()
        for at, prompt in enumerate(prompts):
            write_benchmark(folder / f"{at}.json", [1], input_tokens=prompt, starts_s=[at + 1])
        case = {"model": toy["model"], "chip": toy["chip"], "constants": ideal}
        return one(**case, requests=folder, replicas=2)["predicted_ttft_ms"]

    assert ttft_ms(100, 8000) == pytest.approx((ttft_ms(100) + ttft_ms(8000)) / 2)


def test_a_pipeline_s_batch_limit_and_cache_are_those_of_all_its_batches(toy, ideal):
    lone = one(**toy, constants=ideal, pp=2, concurrency=1)
    assert lone["kv_bytes"] == pytest.approx(220 * 800, rel=0.02)  # one layer of one request
    full, roomy = (
        one(**toy, constants=ideal, pp=2, concurrency=8, max_batch_size=limit) for limit in (4, 8)
    )
    assert (full["reason"], roomy["reason"]) == (
        "Requests wait for one of 4 places in the batch.",
        None,
    )


def test_nobody_waits_in_a_pipeline_that_has_a_place_for_each(toy, ideal):
    row = one(**toy, constants=ideal, pp=2, concurrency=7, max_batch_size=7)
    assert row == one(**toy, constants=ideal, pp=2, concurrency=7)


def test_a_fit_to_uneven_clients_finds_nothing_wrong_with_their_prediction(cli, toy, tmp_path):
    lines = ["model,chip,input_len,output_len,replicas,max_batch_size,concurrency,ttft_ms,tpot_ms"]
    for clients in (5, 6, 7):
        row = one(**toy, replicas=4, max_batch_size=1, concurrency=clients)
        cells = (*toy.values(), 4, 1, clients, row["predicted_ttft_ms"], row["predicted_tpot_ms"])
        lines.append(",".join(map(str, cells)))
    (runs := tmp_path / "runs.csv").write_text("\n".join(lines))
    rows = cli("calibrate", runs, "-o", tmp_path / "mine.toml", "--format", "json").json
    assert max(row["p90_error_percent"] for row in rows if row["model"] == "before") < 2


def test_size_gives_a_pipeline_a_place_for_each_client(toy, tmp_path):
    large = toy | {"model": toy_model(tmp_path, num_hidden_layers=64)}  # 1.8 GB, for 1 GiB chips
    rows = inferprof.size(**large, precision="bf16", ttft_ms=1e5, tpot_ms=1e3, max_devices=4)
    pipelines = [row for row in rows if row["pp"] > 1 and not row["prefill_tp"]]
    assert pipelines
    for row in pipelines:
        assert f"--max-num-seqs {row['concurrency']} " in row["launch"]


@pytest.mark.parametrize("decoders", [1, 8, 200])
def test_a_prefill_pool_s_queue_does_not_depend_on_who_decodes(toy, ideal, decoders):
    load = toy | {"input_len": 8192, "constants": ideal, "prefill_replicas": 1}
    alone_ms = one(**load, concurrency=1)["predicted_ttft_ms"]
    held_ms = alone_ms - 8192 * 1600 / 50e6  # without sending the cache at 50 GB/s
    row = one(**load, rate=500 / held_ms, replicas=decoders)
    # A queue with fixed times that is busy half of the time makes a request wait half of one.
    assert row["predicted_ttft_ms"] - alone_ms == pytest.approx(held_ms / 2, rel=0.4)


def test_clients_that_start_together_queue_for_one_prefill_group(toy, ideal):
    load = toy | {"input_len": 8192, "constants": ideal, "prefill_replicas": 1}
    alone_ms, nine_ms = (one(**load, concurrency=n, replicas=n)["ttft_p99_ms"] for n in (1, 9))
    assert nine_ms >= alone_ms + 4 * (alone_ms - 8192 * 1600 / 50e6) - 1e-6
