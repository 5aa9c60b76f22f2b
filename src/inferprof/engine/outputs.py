"""What the engine gives back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

FinishReason = Literal["stop", "length", "cancelled", "error"]
NOT_NUMBERS = "gave logits that are not numbers. Check its weights."
"""Why a request ends in an error while the engine goes on."""


@dataclass(frozen=True)
class Output:
    """One of a request's `n` outputs; in an `Update`, the part of it that is new."""

    index: int
    token_ids: list[int]
    """Ends with the end-of-sequence or stop token, where one ended the output."""
    text: str
    """Never holds half a character, a stop string or the start of what may become one."""
    finish_reason: FinishReason | None
    logprobs: list[float] | None
    """One per token, before penalties and temperature. None unless asked for."""
    top_logprobs: list[dict[int, float]] | None
    """Per token, the likeliest token ids, best first. None unless asked for."""


@dataclass(frozen=True)
class Update:
    """What one step added to one request.

    A beam search, or a request with `best_of` above `n`, has one update only: its last.
    """

    request_id: str
    outputs: list[Output]
    finished: bool
    """True exactly once per request, in its last update."""
    prompt_tokens: int
    cached_tokens: int
    """Prompt tokens that came from the prefix cache."""
    queue_ns: int | None
    """From submission to the request's first step."""
    batch_size: int
    """Sequences in this step."""


@dataclass(frozen=True)
class Statistics:
    """The engine's load now, and totals since it was made."""

    waiting: int
    """Requests that hold no KV blocks: new or preempted."""
    running: int
    free_blocks: int
    """Includes blocks kept only for the prefix cache."""
    total_blocks: int
    steps: int
    preemptions: int
    prompt_tokens: int
    cached_tokens: int
    """The part of `prompt_tokens` that came from the prefix cache."""
    generated_tokens: int
    drafted_tokens: int = 0
    """Guesses that were verified."""
    accepted_tokens: int = 0
    """Those of them that were right."""


def join_updates(updates: Iterable[Update]) -> list[Output]:
    """The whole outputs of one request, by index, from all of its updates."""
    parts: dict[int, list[Output]] = {}
    for update in updates:
        for output in update.outputs:
            parts.setdefault(output.index, []).append(output)
    return [_join(parts[index]) for index in sorted(parts)]


def _join(parts: list[Output]) -> Output:
    last = parts[-1]
    logprobs = [logprob for part in parts for logprob in part.logprobs or ()]
    top_logprobs = [top for part in parts for top in part.top_logprobs or ()]
    return Output(
        last.index,
        [token for part in parts for token in part.token_ids],
        "".join(part.text for part in parts),
        last.finish_reason,
        None if last.logprobs is None else logprobs,
        None if last.top_logprobs is None else top_logprobs,
    )
