"""Rounds sizes, so that few of them need to be costed."""

from math import ceil

from inferprof.limits.model import Batch, Requests


def _spacing(count: int) -> int:
    """Of the numbers around it that have five binary digits."""
    return 1 << max(count.bit_length() - 5, 0)


def rounded(count: int) -> int:
    return round(count / (spacing := _spacing(count))) * spacing


def neighbours(count: int) -> dict[int, float]:
    """The round numbers on either side, each with its weight in a value between them."""
    below, beyond = divmod(count, spacing := _spacing(count))
    weights = {below * spacing: 1 - beyond / spacing, (below + 1) * spacing: beyond / spacing}
    return {size: weight for size, weight in weights.items() if weight}


def rounded_mean(tokens: float) -> float:
    return rounded(ceil(16 * tokens)) / 16


def with_rounded_contexts(batch: Batch) -> Batch:
    requests, tokens, kv_tokens, _ = batch.decode
    decode = Requests.alike(requests, tokens, max(rounded(int(kv_tokens)), tokens))
    return Batch(batch.prefill, decode)
