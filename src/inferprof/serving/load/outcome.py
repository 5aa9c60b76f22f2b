"""What the client saw of one request."""

import re
from array import array
from dataclasses import dataclass, field

# Some tokens have no text of their own: the end of the sequence, or half a character.
_TEXTLESS_TOKENS = 2
_TEXTLESS_SHARE = 0.1
_WORDS_IN_A_CHUNK_OF_SEVERAL = 1.3
_MOST_TOKENS_PER_WORD = 1.5
# A letter that is not Latin, a digit or a mark counts as a word, as it is often a token.
_WORD = re.compile(r"[A-Za-z]+|\S")


@dataclass(slots=True)
class Outcome:
    """Times are on `time.perf_counter_ns`. A failed request has no latencies."""

    sent_ns: int
    end_ns: int = 0
    id: str | None = None
    """The server's own id for the request."""
    text_ns: "array[int]" = field(default_factory=lambda: array("q"))
    """When each chunk with text arrived."""
    words: int = 0
    """In all the text that was streamed, reasoning included."""
    first_words: int = 0
    """In the first chunk with text."""
    first_count: int | None = None
    """The output tokens up to that chunk, if the server sent a running count with it."""
    answer: list[str] | None = None
    """The pieces of its text, where a conversation needs them."""
    hidden_tokens: int = 0
    """Those that the server says it made before the first that it showed."""
    showed_reasoning: bool = False
    resent: bool = False
    """Whether the server closed an idle connection just as the request was sent on it."""
    repeated: bool = False
    """Whether its line of the file of prompts had been sent before."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    sequences: int = 1
    finish_reason: str = "stop"
    failure: str | None = None
    """The kind of failure, such as `http_429` or `timeout`."""
    detail: str = ""
    late_ns: int = 0
    """How long after its planned arrival the request was sent."""

    def add_text(self, text: str, now_ns: int) -> None:
        self.text_ns.append(now_ns)
        self.words += len(_WORD.findall(text))
        if len(self.text_ns) == 1:
            self.first_words = self.words

    @property
    def may_hide_tokens(self) -> bool:
        """Whether more tokens are counted than the stream seems to hold, and the wait for the
        first chunk was long enough to have made them. If it was not, the chunks held them."""
        chunks = len(self.text_ns)
        if self.failure or self.hidden_tokens or chunks < 2 or not self.output_tokens:
            return False
        if not self.words:  # Blanks alone say nothing of how many tokens they are.
            return False
        several = self.words >= _WORDS_IN_A_CHUNK_OF_SEVERAL * chunks
        seen = self.words * _MOST_TOKENS_PER_WORD if several else chunks
        unseen = self.output_tokens - seen
        if unseen <= max(_TEXTLESS_TOKENS, _TEXTLESS_SHARE * self.output_tokens):
            return False
        making_ns = unseen * (self.end_ns - self.text_ns[0]) / (seen - 1)
        return self.text_ns[0] - self.sent_ns > making_ns / 2

    @property
    def ttft_ms(self) -> float | None:
        if self.failure or not self.text_ns:
            return None
        return (self.text_ns[0] - self.sent_ns) / 1e6

    @property
    def tpot_ms(self) -> float | None:
        tokens_each = ((self.output_tokens or 0) - self.hidden_tokens) / self.sequences
        # An answer that came in one piece says nothing of the time between its tokens.
        if self.failure or len(self.text_ns) < 2 or tokens_each <= 1 or self.may_hide_tokens:
            return None
        return (self.end_ns - self.text_ns[0]) / 1e6 / (tokens_each - 1)

    @property
    def later_tpot_ms(self) -> float | None:
        """TPOT if only the tokens after the first chunk count, not all but one."""
        if (tpot_ms := self.tpot_ms) is None:
            return None
        tokens = (self.output_tokens or 0) - self.hidden_tokens
        # A token may be several words, as in Chinese or a run of marks.
        by_words = self.first_words * min(tokens / max(self.words, 1), 1)
        first = self.first_count if self.first_count and not self.hidden_tokens else by_words
        each = tokens / self.sequences
        # Every later chunk holds a token too.
        later = max(each - max(first, 1), (len(self.text_ns) - 1) / self.sequences)
        return tpot_ms * max((each - 1) / later, 1)

    @property
    def e2e_ms(self) -> float | None:
        return None if self.failure else (self.end_ns - self.sent_ns) / 1e6
