"""Rounds sizes, so that few of them need to be costed."""

from math import ceil

from inferprof.limits.model import Batch, Requests


def rounded(count: int) -> int:
    """To five binary digits."""
    dropped = max(count.bit_length() - 5, 0)
    return round(count / (1 << dropped)) << dropped


def rounded_mean(tokens: float) -> float:
    return rounded(ceil(16 * tokens)) / 16


def with_rounded_contexts(batch: Batch) -> Batch:
    requests, tokens, kv_tokens, _ = batch.decode
    decode = Requests.alike(requests, tokens, max(rounded(int(kv_tokens)), tokens))
    return Batch(batch.prefill, decode)
