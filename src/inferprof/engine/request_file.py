"""Runs a JSON Lines file of requests."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from inferprof.engine.engine import Engine
from inferprof.engine.outputs import NOT_NUMBERS, Output, Update, join_updates
from inferprof.engine.request import Prompt
from inferprof.engine.request_lines import Line, parse_line
from inferprof.engine.settings import SamplingSettings, SettingError
from inferprof.errors import InputError
from inferprof.table import Table

COLUMNS = ("request", *(field.name for field in fields(Output)), "error")
_SETTING_NAMES = {field.name for field in fields(SamplingSettings)}


def run_lines(engine: Engine, lines: Mapping[int, str], defaults: Mapping[str, Any]) -> Table:
    """Submit all lines at once. One row per output; a refused line has one, with its `error`."""
    streams: dict[int, list[Update]] = {number: [] for number in lines}
    errors = {}
    for number, text in lines.items():
        try:
            line = parse_line(text)
            prompt, settings = _prompt(engine, line), _settings(line.settings, defaults)
            engine.submit(
                prompt, settings, request_id=str(number), on_update=streams[number].append
            )
        except InputError as error:
            errors[number] = str(error)
    while engine.busy:
        engine.step()
    rows = []
    for number, stream in streams.items():
        outputs = join_updates(stream) or [Output(0, [], "", "error", None, None)]
        if any(output.finish_reason == "error" for output in outputs):
            errors.setdefault(number, f"The model {NOT_NUMBERS}")
        rows += [output_row(number, output) | {"error": errors.get(number)} for output in outputs]
    return Table.from_dicts(rows, COLUMNS)


def output_row(request: int, output: Output) -> dict[str, Any]:
    row = {"request": request, **asdict(output)}
    if output.top_logprobs is not None:
        row["top_logprobs"] = [
            [{"token_id": token, "logprob": logprob} for token, logprob in top.items()]
            for top in output.top_logprobs
        ]
    return row


def _settings(given: dict[str, Any], defaults: Mapping[str, Any]) -> SamplingSettings:
    if unknown := sorted(given.keys() - _SETTING_NAMES):
        raise SettingError(unknown[0][:80], "is not a field of a request")
    if type(given.get("logprobs")) is int:
        # In OpenAI's completions and in vLLM it is the number of alternatives.
        given = {"top_logprobs": given["logprobs"]} | given | {"logprobs": True}
    return SamplingSettings(**{**defaults, **given})


def _prompt(engine: Engine, line: Line) -> Prompt:
    name, value = line.prompt_field, line.prompt
    if not isinstance(value, str if name == "prompt" else list):
        raise SettingError(name, f"must be {'text' if name == 'prompt' else 'a list'}")
    if name != "messages":
        prompt: Prompt = line.prompt
        return prompt
    if not (engine.tokenizer and value and all(isinstance(message, dict) for message in value)):
        raise SettingError(name, "must be objects with a role and content, for a chat model")
    return engine.tokenizer.encode_chat(line.prompt)
