"""A column of text with few distinct values, so that each is looked at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from inferprof.capture.lookups import Flags, nullable

_FEW_WORDS = 256
_FEW_COMPARISONS = 4
"""They are quicker than one lookup."""


@dataclass(frozen=True)
class Labels:
    codes: NDArray[np.int32]
    """Each row's place in `words`, or -1 for null."""
    words: Any
    """An Arrow array of distinct texts."""

    @classmethod
    def of(cls, column: Any) -> "Labels":
        """From an Arrow column of text, with a dictionary or without."""
        if isinstance(column, pa.ChunkedArray):
            return cls.joined([cls.of(chunk) for chunk in column.chunks])
        coded = column.dictionary_encode()
        return cls.coded(_codes(coded), coded.dictionary)

    @classmethod
    def coded(cls, codes: NDArray[Any], words: Any) -> "Labels":
        """From places in a list or an Arrow array, whose texts may repeat or be null."""
        distinct = pa.array(words, pa.string()).dictionary_encode()
        if len(distinct.dictionary) < len(words):
            codes = np.append(_codes(distinct), np.int32(-1)).take(codes)
        return cls(codes.astype(np.int32, copy=False), distinct.dictionary)

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        if len(parts) < 2:
            return parts[0] if parts else cls.coded(np.zeros(0, np.int32), [])
        distinct = pa.concat_arrays([part.words for part in parts]).dictionary_encode()
        places = np.split(_codes(distinct), np.cumsum([len(part.words) for part in parts[:-1]]))
        codes = [
            np.append(own, np.int32(-1)).take(part.codes)
            for part, own in zip(parts, places, strict=True)
        ]
        return cls(np.concatenate(codes), distinct.dictionary)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.words)

    @property
    def known(self) -> Flags:
        return self.codes >= 0

    def among(self, *words: str) -> Flags:
        return self._where(pc.is_in(self.words, pa.array(words, pa.string())))

    def match(self, pattern: str) -> Flags:
        """Whether an RE2 pattern, as in SQL, is found in each."""
        return self._where(pc.match_substring_regex(self.words, pattern))

    def _where(self, of_words: Any) -> Flags:
        chosen = of_words.to_numpy(zero_copy_only=False)
        if len(codes := np.flatnonzero(chosen).tolist()) > _FEW_COMPARISONS:
            return np.append(chosen, False).take(self.codes)
        found = np.zeros(len(self), bool)
        for code in codes:
            found |= self.codes == code
        return found

    def mapped(self, label_of: Callable[[str], str | None]) -> "Labels":
        return Labels.coded(self.codes, [label_of(word) for word in self.words.to_pylist()])

    def but(self, word: str, rows: Flags) -> "Labels":
        """With this word in these rows."""
        if not rows.any():
            return self
        words = pa.concat_arrays([self.words, pa.array([word])])
        return Labels.coded(np.where(rows, len(self.words), self.codes), words)

    def filled(self, others: "Labels") -> "Labels":
        """As SQL's `coalesce`."""
        if not others.known.any():
            return self
        both = Labels.joined([self, others])
        return Labels(np.where(self.known, *np.split(both.codes, 2)), both.words)

    def used(self) -> "Labels":
        """Without the words that no row has."""
        is_used = np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:] > 0
        places = np.append(is_used.cumsum() - 1, -1).astype(np.int32)
        return Labels(places.take(self.codes), self.words.filter(is_used))

    def tolist(self) -> list[str | None]:
        return list(self.arrow().dictionary_decode().to_pylist())

    def arrow(self) -> Any:
        # Parquet stores the whole dictionary in each row group.
        own = self.used() if len(self.words) > _FEW_WORDS else self
        codes = nullable(own.codes, own.known)
        return pa.DictionaryArray.from_arrays(codes, own.words, safe=False)


def _codes(coded: Any) -> NDArray[np.int32]:
    indices = coded.indices
    codes: NDArray[np.int32] = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    return codes
