"""A step's batch, from its token counts. It needs no kernel's shape."""

from inferprof.limits.model import Batch, Requests
from inferprof.views.steps.rows import RecordedStep


def batch_of(step: RecordedStep) -> Batch | None:
    """None without token counts. What else is not recorded is taken at its least."""
    prompt_tokens, decode_tokens = step["prefill_tokens"], step["decode_tokens"]
    if prompt_tokens is None or decode_tokens is None or prompt_tokens + decode_tokens <= 0:
        return None
    reading, decoding = _requests(step)
    decode_kv_tokens = max(step["decode_kv_tokens"] or 0, decode_tokens)
    prefill_kv_tokens = max(step["prefill_kv_tokens"] or 0, prompt_tokens)
    decode = Requests.alike(min(decoding, decode_tokens), decode_tokens, decode_kv_tokens)
    prefill = Requests.alike(min(reading, prompt_tokens), prompt_tokens, prefill_kv_tokens)
    if prompt_tokens and step["new_by_kv"] is not None and step["new_by_new"] is not None:
        # The n new tokens of a request see all of its KV but the n (n - 1) / 2 that follow them.
        masked = (step["new_by_new"] - prompt_tokens - decode_tokens) / 2
        prefill = prefill._replace(pairs=max(step["new_by_kv"] - masked - decode.pairs, 0))
    return Batch(prefill, decode)


def _requests(step: RecordedStep) -> tuple[int, int]:
    """Those in prefill and those in decode, where each of the latter mostly has one token."""
    everyone, reading = step["requests"], step["prefill_requests"]
    decode_tokens = step["decode_tokens"] or 0
    if reading is None:
        reading = (everyone or 0) - decode_tokens if step["prefill_tokens"] else 0
    decoding = decode_tokens if everyone is None else everyone - max(reading, 0)
    return max(reading, 1), max(decoding, 1)


def has_lengths(step: RecordedStep) -> bool:
    """Whether the step says how long its requests' contexts were."""
    return bool(step["prefill_kv_tokens"] or not step["prefill_tokens"]) and bool(
        step["decode_kv_tokens"] or not step["decode_tokens"]
    )
