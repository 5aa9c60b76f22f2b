"""The tokens that one step computes and attends to."""

from typing import Any, NamedTuple

from inferprof.limits.amounts import least, some


class Requests(NamedTuple):
    """The requests of one phase in a step. Counts are sums over them.

    For many steps that all have the phase, each count may be an array. See `limits.amounts`.
    """

    requests: int = 0
    tokens: int = 0
    """Those computed in this step."""
    kv_tokens: float = 0
    """Those attended to, the new ones included."""
    pairs: float = 0
    """Of a new token and a token at or before it."""

    @classmethod
    def alike(cls, requests: int, tokens: int, kv_tokens: float) -> "Requests":
        """With the pairs that requests of equal lengths have."""
        if not requests:
            return cls()
        return cls(requests, tokens, kv_tokens, _pairs(requests, tokens, kv_tokens, kv_tokens))

    def within(self, window: int | None) -> "Requests":
        """What a sliding window leaves, taking the requests to be of equal lengths."""
        if window is None or not some(self.requests):
            return self
        return self._replace(
            kv_tokens=least(self.kv_tokens, self.tokens + self.requests * (window - 1)),
            pairs=least(self.pairs, _pairs(self.requests, self.tokens, self.kv_tokens, window)),
        )

    def within_chunks(self, size: int) -> "Requests":
        """What is left if a token sees only its own chunk, for requests of equal lengths."""
        if not some(self.requests):
            return self

        def up_to(length: float) -> float:
            whole, rest = divmod(length, size)
            return (whole * size * (size + 1) + rest * (rest + 1)) / 2

        end, start = self.kv_tokens / self.requests, (self.kv_tokens - self.tokens) / self.requests
        return self._replace(
            kv_tokens=self.requests * (end - start // size * size),
            pairs=least(self.pairs, self.requests * (up_to(end) - up_to(start))),
        )


def _pairs(requests: int, tokens: int, kv_tokens: float, window: float) -> float:
    def up_to(length: float) -> float:
        ramp = least(length, window)
        return ramp * (ramp + 1) / 2 + (length - ramp) * window

    return requests * (up_to(kv_tokens / requests) - up_to((kv_tokens - tokens) / requests))


class Batch(NamedTuple):
    prefill: Requests = Requests()
    decode: Requests = Requests()

    @classmethod
    def of_tokens(cls, tokens: Any) -> "Batch":
        """For work that depends on nothing else. As a mean, they need not be whole."""
        return cls(Requests(1, tokens))

    @property
    def tokens(self) -> int:
        return self.prefill.tokens + self.decode.tokens

    @property
    def phase(self) -> str:
        if not self.prefill.tokens:
            return "decode"
        return "mixed" if self.decode.tokens else "prefill"

    @property
    def sampled_tokens(self) -> int:
        """Logits are needed for the last token of a prompt only."""
        return self.prefill.requests + self.decode.tokens
