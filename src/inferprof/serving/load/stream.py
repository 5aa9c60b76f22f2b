"""Reads a streamed answer, and notes when its tokens came."""

import time
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec

from inferprof.serving.load.outcome import Outcome

DETAIL_BYTES = 300
_UNFINISHED = ("abort", "cancel", "cancelled", "error")


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Any] | None = None
    tool_calls: list[Any] | None = None

    @property
    def thought(self) -> str:
        """A summary or an encrypted block is not the reasoning itself, and has no `text`."""
        details = (
            each.get("text") for each in self.reasoning_details or () if isinstance(each, dict)
        )
        return self.reasoning or self.reasoning_content or "".join(map(str, filter(None, details)))


class _Choice(msgspec.Struct):
    index: int | None = None
    text: str | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None

    @property
    def answer(self) -> str:
        return self.text or (self.delta and self.delta.content) or ""

    @property
    def shown(self) -> str:
        """Empty for the chunk that only announces the role, which may precede the first token."""
        delta = self.delta or _Delta()
        return delta.thought + self.answer + "." * len(delta.tool_calls or ())


class _CompletionDetails(msgspec.Struct):
    reasoning_tokens: int | None = None


class _PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None
    completion_tokens_details: _CompletionDetails | None = None
    reasoning_tokens: int | None = None  # where SGLang puts it


class _Chunk(msgspec.Struct):
    id: str | int | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class FailedError(Exception):
    """Its arguments are the kind of failure and a detail."""


async def read_answer(response: aiohttp.ClientResponse, outcome: Outcome) -> None:
    if response.status != HTTPStatus.OK:
        detail = await response.content.read(DETAIL_BYTES)
        raise FailedError(f"http_{response.status}", detail.decode(errors="replace"))
    # Lets a request that fails before its first chunk join the server's record of it.
    outcome.id = response.headers.get("X-Request-Id")
    finished = streamed = False
    async for line in response.content:
        if line.startswith(b"data:") and (data := line[5:].strip()):
            streamed = True
            finished |= data == b"[DONE]" or _take_chunk(data, outcome)
    if not streamed:
        raise FailedError("not_streamed", "the answer held no server-sent event")
    if not finished:
        raise FailedError("cut_short", "the stream ended with no finish_reason and no [DONE]")
    if not outcome.end_ns or not (outcome.text_ns or outcome.output_tokens):
        raise FailedError("empty", "the answer held no token")


def _take_chunk(data: bytes, outcome: Outcome) -> bool:
    """Notes one chunk in `outcome`. True if it finishes a sequence."""
    now_ns = time.perf_counter_ns()
    chunk = _decode_chunk(data)
    if chunk.id is not None:
        outcome.id = str(chunk.id)
    choices = chunk.choices or []
    if chunk.error or any(choice.finish_reason in _UNFINISHED for choice in choices):
        raise FailedError("stream_error", data[:DETAIL_BYTES].decode(errors="replace"))
    shown = "".join(choice.shown for choice in choices)
    for choice in choices:
        outcome.end_ns = now_ns
        outcome.finish_reason = choice.finish_reason or outcome.finish_reason
        outcome.sequences = max(outcome.sequences, (choice.index or 0) + 1)
        outcome.showed_reasoning |= bool(choice.delta and choice.delta.thought)
        if outcome.answer is not None and not choice.index:
            outcome.answer.append(choice.answer)
    if shown:
        outcome.add_text(shown, now_ns)
    finished = any(choice.finish_reason for choice in choices)
    if chunk.usage:
        _take_usage(chunk.usage, outcome)
        so_far = chunk.usage.completion_tokens or 0
        if shown and len(outcome.text_ns) == 1:
            outcome.first_count = so_far
        # Where every chunk has a running count, the first shows what came before it.
        if len(outcome.text_ns) == 1 and not finished and so_far > 2 * len(shown.encode()) > 0:
            outcome.hidden_tokens = so_far - 1
    return finished


def _take_usage(usage: _Usage, outcome: Outcome) -> None:
    outcome.input_tokens, outcome.output_tokens = usage.prompt_tokens, usage.completion_tokens
    if usage.prompt_tokens_details:
        outcome.cached_tokens = usage.prompt_tokens_details.cached_tokens
    details = usage.completion_tokens_details or usage
    reasoning = details.reasoning_tokens or usage.reasoning_tokens or 0
    counted = usage.completion_tokens or 0
    # Some servers leave reasoning out of completion_tokens, and add it only to the total.
    if reasoning and usage.total_tokens == (usage.prompt_tokens or 0) + counted + reasoning:
        outcome.output_tokens = counted = counted + reasoning
    # With more chunks than other tokens, the reasoning was streamed as part of the text.
    in_the_text = len(outcome.text_ns) > counted - reasoning / 2
    # Chunks may hold several tokens. Then the words tell, if there was no time to hide so many.
    if outcome.words > counted - reasoning / 2 and counted > reasoning + 1:
        each_ns = (outcome.end_ns - outcome.text_ns[0]) / (counted - reasoning - 1)
        in_the_text |= outcome.text_ns[0] - outcome.sent_ns < reasoning * each_ns / 2
    if 0 < reasoning < counted and not (outcome.showed_reasoning or in_the_text):
        outcome.hidden_tokens = reasoning
