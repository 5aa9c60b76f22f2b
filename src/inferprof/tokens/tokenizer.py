"""A model's tokenizer with its special tokens and chat template."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tokenizers

from inferprof.errors import InputError
from inferprof.system.paths import protect
from inferprof.tokens.hub import tokenizer_file

if TYPE_CHECKING:
    from inferprof.tokens.chat import ChatTemplate

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


def _byte_of_symbol() -> dict[str, int]:
    """Byte-level BPE writes a visible Latin-1 byte as itself and the others from U+0100 on."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {
        chr(0x100 + rank): byte for rank, byte in enumerate(hidden)
    }


_BYTE_OF_SYMBOL = _byte_of_symbol()


class Tokenizer:
    """Text to token ids and back. Safe to share between threads."""

    def __init__(self, name: str | Path) -> None:
        """Loads a folder, a tokenizer.json, a Hugging Face or ModelScope id, or a known name."""
        self.name = str(name)
        path = tokenizer_file(name)
        self._folder = path.parent
        protect([path])
        try:
            self._backend = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(
                f"{path}: cannot be read as a tokenizer ({error}). "
                "Give a tokenizer.json, or a folder or hub id that has one."
            ) from error
        # Some files ship with these on, which would silently change the tokens.
        self._backend.no_truncation()
        self._backend.no_padding()
        self._config = self._read("special_tokens_map.json") | self._read("tokenizer_config.json")
        self._added = self._backend.get_added_tokens_decoder()
        self.special_ids = frozenset(id_ for id_, token in self._added.items() if token.special)

    @cached_property
    def vocab_size(self) -> int:
        """The number of tokens, added ones included. A model may pad its embedding beyond it."""
        return int(self._backend.get_vocab_size())

    @cached_property
    def eos_ids(self) -> frozenset[int]:
        """Every id that ends a generation, by the tokenizer's files and the model's."""
        ids = {self._backend.token_to_id(self._named_tokens.get("eos_token", ""))}
        for name in ("generation_config.json", "config.json"):
            listed = self._read(name).get("eos_token_id")
            ids.update(listed if isinstance(listed, list) else [listed])
        return frozenset(id_ for id_ in ids if isinstance(id_, int))

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The ids of `text`, by default with what the tokenizer adds, such as a leading BOS."""
        # Unlike `encode`, the batch call lets other threads run meanwhile.
        [encoding] = self._backend.encode_batch_fast(
            [_checked(text)], add_special_tokens=add_special_tokens
        )
        return list(encoding.ids)

    def encoding(self, text: str, *, add_special_tokens: bool = True) -> tokenizers.Encoding:
        """As `encode`, with each token's character offsets."""
        return self._backend.encode(_checked(text), add_special_tokens=add_special_tokens)

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        """The text of `ids`. Ids that the vocabulary lacks give no text."""
        return str(self._backend.decode(list(ids), skip_special_tokens=skip_special_tokens))

    def piece(self, token_id: int) -> str:
        """A token as the vocabulary spells it, such as `Ġworld`."""
        return self._backend.id_to_token(token_id) or ""

    def token_bytes(self, token_id: int) -> bytes:
        """The bytes that a token stands for, which may be only part of a character."""
        piece = self.piece(token_id)
        if token_id in self._added:
            return piece.encode()
        if self._byte_level and all(symbol in _BYTE_OF_SYMBOL for symbol in piece):
            return bytes(_BYTE_OF_SYMBOL[symbol] for symbol in piece)
        if byte := _BYTE_PIECE.fullmatch(piece):
            return bytes.fromhex(byte[1])
        return piece.replace("▁", " ").encode()

    def render_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """The prompt that the chat template makes of `messages`.

        It already holds its special tokens: encode it with `add_special_tokens=False`.
        `variables` go to the template, as Qwen3's `enable_thinking` does.
        """
        return self._chat_template.render(
            {"tools": None, "documents": None, **self._named_tokens, **(variables or {})}
            | {"messages": messages, "add_generation_prompt": add_generation_prompt}
        )

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """The ids of a conversation, ready for the assistant's answer."""
        return self.encode(self.render_chat(messages), add_special_tokens=False)

    @property
    def has_chat_template(self) -> bool:
        return self._chat_source is not None

    @cached_property
    def _chat_source(self) -> str | None:
        if (path := self._folder / "chat_template.jinja").is_file():
            return path.read_text(encoding="utf-8")
        source = self._config.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        return source or None

    @cached_property
    def _chat_template(self) -> "ChatTemplate":
        from inferprof.tokens.chat import ChatTemplate

        if self._chat_source is None:
            raise InputError(f"{self.name} has no chat template. Use an instruction-tuned model.")
        return ChatTemplate(self._chat_source)

    @cached_property
    def _named_tokens(self) -> dict[str, str]:
        """`bos_token`, `eos_token` and the like, which older files wrap in an object."""
        named = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in self._config.items()
            if key.endswith("_token")
        }
        return {key: value for key, value in named.items() if isinstance(value, str)}

    @cached_property
    def _byte_level(self) -> bool:
        return "ByteLevel" in repr(self._backend.decoder)

    def _read(self, name: str) -> dict[str, Any]:
        protect([path := self._folder / name])
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}: not a JSON object ({error}). Download it again.") from error


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The text is not valid Unicode at character {error.start}.") from error
    return text
