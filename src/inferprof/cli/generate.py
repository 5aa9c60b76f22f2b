"""`inferprof generate`: run a model on one prompt or on a file of requests."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inferprof.cli import engine_options, options
from inferprof.cli.emit import emit, note, warn
from inferprof.cli.options import Format
from inferprof.errors import InputError
from inferprof.table import Table
from inferprof.text.escapes import printable

if TYPE_CHECKING:
    from inferprof.engine import Engine, Output, SamplingSettings


def _setting(help: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Sampling", **details)


@engine_options.with_settings
def generate(
    context: typer.Context,
    prompt: Annotated[str | None, typer.Argument(help="What to answer.")] = None,
    requests: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Run one request per line; flags are defaults."),
    ] = None,
    chat: Annotated[
        bool,
        typer.Option(
            "--chat/--raw", help="Put PROMPT in the model's chat template, if it has one."
        ),
    ] = True,
    format: options.FormatOption = Format.TABLE,
    output: options.Output = None,
    top: options.Top = None,
    max_tokens: Annotated[int | None, _setting("Longest output.", show_default="256")] = None,
    do_sample: Annotated[
        bool | None, _setting("Draw tokens at random; implied by the next four.")
    ] = None,
    temperature: Annotated[float | None, _setting("0 is greedy.")] = None,
    top_k: Annotated[int | None, _setting("Draw from this many tokens.")] = None,
    top_p: Annotated[float | None, _setting("Draw from this much probability.")] = None,
    typical_p: Annotated[float | None, _setting("Draw from this much typical probability.")] = None,
    seed: Annotated[int | None, _setting("Makes the draws repeatable.")] = None,
    repetition_penalty: Annotated[float, _setting("Above 1 discourages any token seen.")] = 1.0,
    frequency_penalty: Annotated[float, _setting("Subtracted per use in the output.")] = 0.0,
    presence_penalty: Annotated[float, _setting("Subtracted once a token is used.")] = 0.0,
    watermark: Annotated[bool, _setting("Mark the text with a green list.", "--watermark")] = False,
    logprobs: Annotated[bool, _setting("Give each token's logprob.", "--logprobs")] = False,
    top_logprobs: Annotated[int, _setting("Give this many likeliest tokens too.")] = 0,
    n: Annotated[int, _setting("Outputs to return.", "--n", "-n")] = 1,
    best_of: Annotated[int | None, _setting("Sequences or beams to choose them from.")] = None,
    use_beam_search: Annotated[bool, _setting("Search with beams.", "--use-beam-search")] = False,
    ignore_eos: Annotated[bool, _setting("Go on past the end token.", "--ignore-eos")] = False,
    stop: Annotated[list[str] | None, _setting("End before this text; repeatable.")] = None,
    stop_token_ids: Annotated[list[int] | None, _setting("End at this id; repeatable.")] = None,
    record: engine_options.Record = None,
) -> None:
    """Stream a model's answer to a prompt, or run a file of requests at once.

    Example: inferprof generate "Why is the sky blue?" --temperature 0.7 --record run/
    """
    from inferprof.engine import SamplingSettings, request_file
    from inferprof.engine.request_lines import read_lines

    if (prompt is None) == (requests is None):
        raise InputError("Give either a PROMPT or --requests FILE.jsonl.")
    flags = engine_options.given_fields(context, SamplingSettings)
    settings = SamplingSettings(**flags)
    lines = read_lines(requests) if requests else {}
    engine = engine_options.open_engine(context)
    with engine_options.recording(engine, record):
        if prompt is None:
            table = request_file.run_lines(engine, lines, flags)
            _report_refusals(table, requests)
        else:
            asked = _in_template(engine, prompt) if chat else prompt
            if format is Format.TABLE and not (output or settings.wants_logprobs):
                _stream(engine, asked, settings)
                return
            [outputs] = engine.generate([asked], settings)
            _require_sound(engine, outputs)
            rows = [request_file.output_row(0, one) for one in outputs]
            table = Table.from_dicts(rows, request_file.COLUMNS)
    for_terminal = format is Format.TABLE and not output
    emit(_readable(table) if for_terminal else table, format, output, top)
    if for_terminal and any(row["top_logprobs"] for row in table):
        note("Add --format json to see top_logprobs.")


def _in_template(engine: "Engine", prompt: str) -> str | list[int]:
    if prompt and engine.tokenizer and engine.tokenizer.has_chat_template:
        return engine.tokenizer.encode_chat([{"role": "user", "content": prompt}])
    return prompt


def _stream(engine: "Engine", prompt: str | list[int], settings: "SamplingSettings") -> None:
    """Print the first output as it grows, and any others after it."""
    from inferprof.engine import join_updates

    engine.submit(prompt, settings)
    updates = []
    while engine.busy:
        new = engine.step()
        updates += new
        for first in join_updates(new)[:1]:
            _print_text(first.text if first.index == 0 else "")
    outputs = join_updates(updates)
    for other in outputs[1:]:
        _print_text(f"\n--- output {other.index} ---\n{other.text}")
    print()
    _require_sound(engine, outputs)


def _require_sound(engine: "Engine", outputs: "list[Output]") -> None:
    from inferprof.engine.outputs import NOT_NUMBERS

    if any(one.finish_reason == "error" for one in outputs):
        raise InputError(f"{engine.name} {NOT_NUMBERS}")


def _print_text(text: str) -> None:
    print(re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text), end="", flush=True)


def _report_refusals(table: Table, path: Path | None) -> None:
    refusals = dict.fromkeys(
        f"{path}, request {row['request']}: {row['error']}" for row in table if row["error"]
    )
    if all(row["error"] and not row["token_ids"] for row in table):
        raise InputError(f"{next(iter(refusals))} No request in the file could be run.")
    for refusal in refusals:
        warn(refusal)


def _readable(table: Table) -> Table:
    """For a terminal: a count in place of the ids, and no column that is empty."""
    rows = []
    for row in table:
        shown = {name: row[name] for name in ("request", "index", "finish_reason")}
        shown |= {"tokens": len(row["token_ids"]), "text": row["text"]}
        if row["logprobs"]:
            shown["logprobs"] = " ".join(f"{logprob:.3f}" for logprob in row["logprobs"])
        rows.append(shown)
    return Table.from_dicts(rows)
