import json

import pytest
from support.broken_model import break_model
from support.models import tiny_model

from inferprof.engine import Engine, SamplingSettings


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def generate(cli, model):
    return lambda *arguments: cli("generate", "--model", model, "--max-tokens", 8, *arguments)


@pytest.fixture
def run_file(generate, tmp_path):
    def run(text, *arguments):
        (tmp_path / "requests.jsonl").write_text(text, encoding="utf-8", newline="")
        return generate("--requests", tmp_path / "requests.jsonl", *arguments)

    return run


def through_the_api(model, prompt, **settings):
    with Engine(model) as engine:
        return engine.generate([prompt], SamplingSettings(**{"max_tokens": 8} | settings))[0]


def test_a_prompt_goes_in_the_chat_template_unless_raw(generate, model):
    for flags, prompt in (([], "user: Hi<|end|>assistant: "), (["--raw"], "Hi")):
        [row] = generate("Hi", "--format", "json", *flags).json
        assert row["token_ids"] == through_the_api(model, prompt)[0].token_ids


def test_sampling_flags_take_effect(generate, model):
    settings = {"temperature": 1.5, "top_k": 40, "top_p": 0.95, "typical_p": 0.9, "seed": 4}
    settings |= {"repetition_penalty": 1.1, "presence_penalty": 0.3, "n": 2, "best_of": 3}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    rows = generate("Hi", "--raw", "--watermark", "--logprobs", "--format", "json", *flags).json
    expected = through_the_api(model, "Hi", watermark=True, logprobs=True, **settings)
    assert [row["logprobs"] for row in rows] == [output.logprobs for output in expected]


def test_streamed_text_cannot_control_the_terminal(generate, model):
    [output] = through_the_api(model, "Hi", max_tokens=300, temperature=9, seed=2, ignore_eos=True)
    assert "\x1b" in output.text
    flags = "--max-tokens", 300, "--temperature", 9, "--seed", 2, "--ignore-eos", "--raw"
    streamed = generate("Hi", *flags).out
    assert "\x1b" not in streamed
    assert streamed.count("\\x1b") == output.text.count("\x1b")


def test_a_file_gives_rows_in_its_own_order_and_refuses_only_bad_lines(run_file, model):
    lines = [
        {"prompt": "slow", "max_tokens": 12, "ignore_eos": True},
        {"prompt": "x", "top_p": 7},
        {"prompt_token_ids": [5, 6], "n": 2, "seed": 1, "logprobs": 2, "max_tokens": 1},
        {"prompt": "x", "temprature": 1},
        {"max_tokens": 3},
        {"prompt": [1, 2]},
        {"messages": [{"role": "user", "content": "Hi"}]},
    ]
    run = run_file("\n".join([*map(json.dumps, lines), "", "{oops"]), "--format", "json")
    assert [(row["request"], row["index"], (row["error"] or "")[:10]) for row in run.json] == [
        (0, 0, ""),
        (1, 0, "top_p must"),
        (2, 0, ""),
        (2, 1, ""),
        (3, 0, "temprature"),
        (4, 0, "prompt is "),
        (5, 0, "prompt mus"),
        (6, 0, ""),
        (8, 0, "The line i"),
    ]
    assert "request 1: top_p" in run.err
    assert run.json[1]["finish_reason"] == "error"
    assert len(run.json[2]["top_logprobs"][0]) == 2
    [slow] = through_the_api(model, "slow", max_tokens=12, ignore_eos=True)
    assert (run.json[0]["token_ids"], run.json[0]["text"]) == (slow.token_ids, slow.text)


def test_a_file_as_an_editor_saves_it(run_file):
    clean = run_file('{"prompt": "a\\u2028b", "max_tokens": 2}', "--format", "json").json
    saved = '\ufeff{"Prompt": "a\u2028b", "MAX_TOKENS": 2.0, "seed": null, "messages": ""}\r\n\r\n'
    assert run_file(saved, "--format", "json").json == clean


@pytest.mark.parametrize(
    ("text", "message"), [("", "has no requests"), ('{"prompt": ""}', "request 0: prompt is empty")]
)
def test_a_file_with_nothing_to_run_is_an_error(run_file, text, message):
    run = run_file(text)
    assert (run.status, run.out) == (2, "")
    assert message in run.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "PROMPT"), ([""], "prompt is empty"), (["x", "-n", 3, "--best-of", 2], "best_of")],
)
def test_bad_arguments(generate, arguments, message):
    run = generate(*arguments)
    assert run.status == 2
    assert message in run.err


def test_a_file_in_another_encoding_is_named(generate, tmp_path):
    (path := tmp_path / "requests.jsonl").write_text('{"prompt": "a"}', encoding="utf-16")
    run = generate("--requests", path)
    assert (run.status, "UTF-16" in run.err) == (2, True)


def test_the_output_never_replaces_the_requests(generate, tmp_path):
    (path := tmp_path / "requests.json").write_text('{"prompt": "a"}')
    assert generate("--requests", path, "--output", path).status == 2
    assert path.read_text() == '{"prompt": "a"}'


def test_a_model_may_be_named_by_its_config_but_by_no_other_file(cli, model):
    assert cli("generate", "Hi", "--max-tokens", 1, "--model", model / "config.json").status == 0
    assert "is a file" in cli("generate", "Hi", "--model", model / "model.safetensors").err


def test_record_makes_a_capture(generate, cli, tmp_path):
    assert generate("Hi", "--ignore-eos", "--record", tmp_path).status == 0
    steps = cli("steps", tmp_path, "--format", "json").json
    assert [step["phase"] for step in steps] == ["prefill"] + ["decode"] * 7


@pytest.mark.parametrize("asked", ["hi", "hi --format json", "--requests r.jsonl"])
def test_a_model_that_gives_no_numbers_fails_the_command(cli, tmp_path, monkeypatch, asked):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.jsonl").write_text('{"prompt": "hi"}')
    run = cli("generate", *asked.split(), "--model", break_model(tiny_model(tmp_path / "m")))
    assert (run.status, "logits that are not numbers" in run.err) == (2, True)
