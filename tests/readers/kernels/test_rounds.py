"""Steps that are more, or less, than one of an engine's ranges."""

import json

import pytest
from support.kineto import Kineto, codes, picked

import inferprof
from inferprof.readers.kernels.annotations import Annotation, parse
from inferprof.readers.kernels.mark import Mark
from inferprof.readers.kernels.speculation import join_rounds

STEPS = """SELECT any_value(phase) AS phase, any_value(decode_tokens) AS tokens,
    sum(duration_ns) // 1000 AS total_us, sum(duration_ns) FILTER (draft) // 1000 AS draft_us
    FROM steps JOIN kernels USING (rank, step) GROUP BY step ORDER BY step"""


def steps(profile):
    return picked(profile.sql(STEPS), "phase", "tokens", "total_us", "draft_us")


def test_a_round_of_sglang_is_one_step_though_its_draft_is_named_like_the_target(tmp_path):
    trace = Kineto()
    for start in (100, 200):
        trace.range("draft", start, 19).range("draft_extend", start + 50, 10)
        for name, at, length in (
            ("DECODE bs=2", 1, 1),
            ("DECODE bs=2", 10, 2),
            ("TARGET_VERIFY bs=2 g_sq=6", 20, 20),
            ("DRAFT_EXTEND bs=2", 51, 4),
        ):
            trace.range(f"step[{name}]", start + at, 5)
            trace.kernel("gemm", start + at + 2, length, at=start + at + 1)
    assert steps(inferprof.open(trace.save(tmp_path / "t.json"))) == [("decode", 6, 27, 7)] * 2


@pytest.mark.parametrize(
    "modes", ["DRAFT DRAFT VERIFY DRAFT", "DECODE DECODE TARGET_VERIFY DRAFT_EXTEND"]
)
def test_rounds_are_found_from_the_step_ranges_alone(modes):
    names = [f"step[{mode} bs=2]" for mode in modes.split() * 2]
    marks = [Mark(name, 10 * at, 10 * at + 9, parse(name)) for at, name in enumerate(names)]
    assert [(step.start_ns, step.end_ns, step.drafts) for step in join_rounds(marks, [])] == [
        (0, 39, [(0, 9), (10, 19), (30, 39)]),
        (40, 79, [(40, 49), (50, 59), (70, 79)]),
    ]


@pytest.mark.parametrize(
    ("prompts", "wrapped", "expected"),
    [
        ("9 9 9 9 5 5", False, [(9, 1), (9, 1), (5, 1)]),
        ("7 5 5", False, [(7, 0), (5, 1)]),  # the recording began between two twins
        ("9 9 5", False, [(9, 0), (9, 0), (5, 0)]),  # chunks of one prompt
        ("9 9", True, [(9, 1), (9, 1)]),  # chunks too, as the draft has a range of its own
    ],
)
def test_a_draft_that_reads_a_prompt_under_the_targets_name(prompts, wrapped, expected):
    names = [f"step[EXTEND bs=1 toks={tokens}]" for tokens in prompts.split()]
    ranges = [("draft_extend", 10 * at + 6, 10 * at + 9) for at in range(len(names) * wrapped)]
    names += ["step[DECODE bs=1]"] * (not wrapped) + ["step[TARGET_VERIFY bs=1]"]
    marks = [Mark(name, 10 * at, 10 * at + 5, parse(name)) for at, name in enumerate(names)]
    prefills = join_rounds(marks, ranges)[:-1]
    assert [(step.batch.prefill_tokens, len(step.drafts)) for step in prefills] == expected


def test_vllms_drafts_dummy_batches_empty_steps_and_a_wrapped_duration(tmp_path):
    trace = Kineto()

    def launch(start, *names):
        for at, name in enumerate(names, start + 1):
            trace.kernel(name, at + 0.5, 1, at=at)

    layers = ["rms_norm", "gemm", "gemm"] * 5
    for start in (100, 500):
        trace.range("execute_context_0(0)_generation_2(8)", start, 20)
        launch(start, *layers, "gemm")
        launch(start + 30, "argmax")
        trace.range("gpu_model_runner: draft", start + 40, 10)
        launch(start + 40, "gemm", "argmax")
    launch(200, *layers)
    launch(300, *layers)
    trace.range("execute_context_0(0)_generation_0(0)", 600, 5)
    trace.kernel("gemm", 119, 2**64 / 10**6, at=118)
    profile = inferprof.open(trace.save(tmp_path / "t.json"))
    real, dummy = ("decode", 8, 19, 2), ("other", None, 15, None)
    assert steps(profile) == [real, dummy, dummy, real]
    assert picked(profile.sql("SELECT count(*) AS steps FROM steps"), "steps") == [(4,)]
    assert codes(profile)["durations_absurd"] == 1


def test_a_vllm_stages_step_lasts_through_its_send_and_its_wait_for_the_pipeline(tmp_path):
    prefill, decode = "1(8)_generation_0(0)", "0(0)_generation_1(1)"
    trace = Kineto()
    for start, batch in ((100, prefill), (200, decode), (300, decode), (900, prefill)):
        trace.range(f"execute_context_{batch}", start - 5, 3).kernel(
            "gemm", start, 40, at=start - 4
        )
        trace.kernel("ncclDevKernel_SendRecv", start + 40, 10, at=start - 1)
        trace.range("execute_context_0(0)_generation_0(0)", start + 10, 1)
    profile = inferprof.open(trace.save(tmp_path / "t.json"))
    # The third step ends its request, and the pause after it is no step's.
    expected = [(100, 10), (100, 10), (50, 10), (50, 10)]
    assert picked(profile.steps(), "duration_us", "communication_us") == expected


def test_tensorrt_llms_ranges_of_each_age():
    new = parse("[Executor] _forward_step 41: 1 ctx reqs, 512 ctx tokens, 2 gen reqs")
    assert new == Annotation("mixed", 3, 1, 512, 2)
    assert parse("[Executor] _forward_step: 2 ctx reqs, 0 gen reqs").prefill_tokens is None
    old = parse("[Executor] _forward_step 7: 0 ctx reqs, 5 gen reqs")
    assert (old.phase, old.prefill_tokens, old.decode_tokens) == ("decode", 0, 5)


@pytest.mark.parametrize(
    ("first_prompt", "expected"),
    [
        # The second prompt comes in chunks of 2 and 4 tokens.
        (4, [(6, 0, 16 + 4), (6, 5, 24 + 5), (0, 6 + 7, 13)]),
        (5, [(None, 0, None), (None, None, None), (0, None, None)]),
    ],
)
def test_a_client_supplies_context_lengths_only_if_it_accounts_for_every_step(
    tmp_path, first_prompt, expected
):
    trace = Kineto()
    batches = ("2(6)_generation_0(0)", "1(4)_generation_1(1)", "0(0)_generation_2(2)")
    for at, batch in enumerate(batches, start=1):
        trace.range(f"execute_context_{batch}", 10 * at, 5).kernel("k", 10 * at, 1, at=10 * at)
    trace.save(tmp_path / "rank0.json")
    header = {"version": 1, "source": "client", "epoch_ns": 0}
    events = [{"name": "inferprof_recording", "ph": "M", "pid": 1, "args": header}]
    for at, (prompt, output) in enumerate([(first_prompt, 3), (6, 2)]):
        own = {"pid": 1, "cat": "request", "id": str(at)}
        counts = {"status": "length", "input_tokens": prompt, "output_tokens": output}
        events += [
            {"name": "request", "ph": "b", "ts": 1, "args": {}, **own},
            {"name": "first_token", "ph": "n", "ts": 15 + 10 * at, "args": {}, **own},
            {"name": "request", "ph": "e", "ts": 40, "args": counts, **own},
        ]
    (tmp_path / "client.json").write_text(json.dumps(events))
    Kineto().event("Trace", "PyTorch Profiler", 0, 50).save(tmp_path / "h.async_llm.pt.trace.json")
    profile = inferprof.open(tmp_path)
    found = profile.sql("FROM steps ORDER BY step")
    assert picked(found, "prefill_kv_tokens", "decode_kv_tokens", "new_by_kv") == expected
    assert "file_unreadable" not in codes(profile)
