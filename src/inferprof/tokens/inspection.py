"""What a tokenizer makes of a text, token by token, and what it loses on the way."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest

from inferprof.tokens.detokenizer import Detokenizer
from inferprof.tokens.tokenizer import Tokenizer

SAMPLES = {
    "English": "Tokenization isn't trivial: unbelievably, spaces count too.",
    "Chinese": "每一步解码只生成一个词元。",
    "digits": "3.14159 + 1,000,000 = 1000003.14159",
    "code": "def square(x):\n    return x ** 2\n",
}
_CHARACTERS_NAMED = 8


@dataclass(slots=True)
class Token:
    id: int
    piece: str
    """As the vocabulary spells it."""
    text: str
    """The characters that this token completes."""
    start: int
    end: int
    """With `start`, the characters of the input that it came from."""
    part_of: str | None
    """Those characters, if the token holds only some of their bytes."""
    special: bool
    added: bool
    """Put there by the tokenizer or the chat template, not by the user."""


@dataclass(frozen=True)
class Inspection:
    tokenizer: Tokenizer
    text: str
    """What was tokenized: with a chat template, the whole prompt."""
    tokens: list[Token]

    @property
    def loss(self) -> str | None:
        """How decoding the tokens differs from the text, or None if it gives the text back."""
        decoded = "".join(token.text for token in self.tokens)
        if decoded == self.text:
            return None
        given, returned = Counter(self.text), Counter(decoded)
        same = [ours == theirs for ours, theirs in zip_longest(self.text, decoded)]
        changes = [f"first difference at character {same.index(False)}"]
        for verb, characters in (("lost", given - returned), ("gained", returned - given)):
            if characters:
                changes.append(f"{verb} {_named(characters)}")
        return "; ".join(changes)


def inspect_text(tokenizer: Tokenizer, text: str, *, chat: bool = False) -> Inspection:
    """Tokenizes `text` as a model would receive it; with `chat`, as a user's message."""
    typed = range(len(text))
    if chat:
        text, typed = _in_template(tokenizer, text)
    encoding = tokenizer.encoding(text, add_special_tokens=not chat)
    detokenizer = Detokenizer(tokenizer, skip_special_tokens=False)
    tokens = []
    piece_of = cache(tokenizer.piece)
    is_whole = cache(lambda id_: _is_whole(tokenizer.token_bytes(id_)))
    for id_, (start, end), inserted in zip(
        encoding.ids, encoding.offsets, encoding.special_tokens_mask, strict=True
    ):
        piece, source, special = piece_of(id_), text[start:end], id_ in tokenizer.special_ids
        # An inserted BOS or an <unk> is not text that anyone typed.
        silent = special and piece not in source
        tokens.append(
            Token(
                id=id_,
                piece=piece,
                text="" if inserted or silent else detokenizer.push(id_),
                start=start,
                end=end,
                part_of=None if is_whole(id_) else source.strip(" "),
                special=special,
                added=bool(inserted) or (chat and (end <= typed.start or start >= typed.stop)),
            )
        )
    if tokens:
        tokens[-1].text += detokenizer.flush()
    return Inspection(tokenizer, text, tokens)


def align(inspections: Sequence[Inspection]) -> Iterator[tuple[str, list[list[Token]]]]:
    """Cuts one text where all tokenizers do, and gives each piece with everyone's tokens."""
    text = inspections[0].text
    streams = [[token for token in each.tokens if not token.added] for each in inspections]
    cuts = set.intersection(*({token.end for token in tokens} for tokens in streams)) | {len(text)}
    start, positions = 0, [0] * len(streams)
    for end in sorted(cuts):
        groups = []
        for number, tokens in enumerate(streams):
            first = last = positions[number]
            while last < len(tokens) and tokens[last].end <= end:
                last += 1
            groups.append(tokens[first:last])
            positions[number] = last
        yield text[start:end], groups
        start = end


def _in_template(tokenizer: Tokenizer, message: str) -> tuple[str, range]:
    """The prompt for one message, and where in it the message stands."""
    marker = "\N{OBJECT REPLACEMENT CHARACTER}"
    before, _, after = tokenizer.render_chat([{"role": "user", "content": marker}]).partition(
        marker
    )
    prompt = tokenizer.render_chat([{"role": "user", "content": message}])
    return prompt, range(len(before), len(prompt) - len(after))


def _is_whole(token_bytes: bytes) -> bool:
    return token_bytes.decode(errors="ignore").encode() == token_bytes


def _named(characters: Counter[str]) -> str:
    names = [
        f"{character!r} (U+{ord(character):04X})" + (f" x{count}" if count > 1 else "")
        for character, count in characters.most_common(_CHARACTERS_NAMED)
    ]
    others = len(characters) - len(names)
    return ", ".join(names) + (f" and {others} more" if others else "")
