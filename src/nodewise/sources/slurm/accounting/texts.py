"""A column of texts that stay where they lie in a file's bytes until they are needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nodewise.sources.slurm.accounting.arrays import Flags, Numbers, Rows, to_arrow, to_flags

Bytes = NDArray[np.uint8]
_WORD = 8
# No byte of UTF-8 is this.
_NO_TEXT = 0xFF


@dataclass(frozen=True)
class Texts:
    """Spans of UTF-8 in `data`. An empty one is no value."""

    data: Bytes
    starts: Rows
    ends: Rows

    @classmethod
    def of(cls, texts: pa.Array) -> "Texts":
        """Returns the texts of an Arrow array, without copying them."""
        if not len(texts):
            return cls.blank(0)
        _, offsets, data = texts.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset).astype(np.intp)
        starts, ends = bounds[:-1], bounds[1:]
        if texts.null_count:
            ends = np.where(to_flags(texts.is_valid()), ends, starts)
        return cls(np.frombuffer(data or b"", np.uint8), starts, ends)

    @classmethod
    def listed(cls, texts: Sequence[str | None]) -> "Texts":
        """Returns the texts of a list."""
        return cls.of(pa.array(texts, pa.string()))

    @classmethod
    def blank(cls, count: int) -> "Texts":
        """Returns that many empty texts."""
        nowhere = np.zeros(count, np.intp)
        return cls(np.zeros(0, np.uint8), nowhere, nowhere)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Rows) -> "Texts":
        return Texts(self.data, self.starts[rows], self.ends[rows])

    @cached_property
    def lengths(self) -> Rows:
        """The bytes in each."""
        return self.ends - self.starts

    @cached_property
    def arrow(self) -> pa.Array:
        """A copy as an Arrow array, with null for the empty ones."""
        if not self.lengths.any():
            return pa.nulls(len(self), pa.string())
        if self.lengths.min() == (width := int(self.lengths.max())):
            offsets = np.arange(0, len(self) * width + 1, width, dtype=np.int32)
            return _strings(offsets, _windows(self.data, width)[self.starts])
        if (self.starts[1:] < self.ends[:-1]).any():
            return self._in_order().arrow
        # Seen as an array of the texts and the gaps between them, the data needs only one take.
        offsets = np.zeros(2 * len(self) + 1, np.int32)
        offsets[1::2], offsets[2::2] = self.starts, self.ends
        wanted = to_arrow(np.arange(1, 2 * len(self), 2), known=self.lengths > 0)
        return pc.take(_strings(offsets, self.data), wanted, boundscheck=False)

    @cached_property
    def distinct(self) -> tuple[list[str], Rows]:
        """The different texts, and each row's position among them: -1 for an empty one."""
        if not self.lengths.any():
            return [], np.full(len(self), -1)
        if self.lengths.max() > _WORD:
            encoded = pc.dictionary_encode(self.arrow)
            texts = encoded.dictionary.to_pylist()
        else:
            # Short texts are compared as numbers, in a third of the time.
            words = self.aligned(_WORD, _NO_TEXT).view("<u8")[:, 0]
            encoded = pc.dictionary_encode(to_arrow(words, known=self.lengths > 0))
            padded = (~encoded.dictionary.to_numpy()).view(f"V{_WORD}").tolist()
            texts = [text.lstrip(bytes([_NO_TEXT])).decode() for text in padded]
        codes = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(self))
        return texts, np.where(self.lengths > 0, codes, np.intp(-1))

    def aligned(self, width: int, zero: int) -> Bytes:
        """Returns each text's bytes XOR `zero`, at the right of a row of `width` zeros."""
        head = np.concatenate([np.zeros(width, np.uint8), self.data[: 2 * width]])
        if len(self.data) < 2 * width:
            found = _windows(head, width)[self.ends]
        else:
            found = _windows(self.data, width)[self.ends - width]
            early = np.flatnonzero(self.ends < width)
            found[early] = _windows(head, width)[self.ends[early]]
        codes = found.view(np.uint8).reshape(-1, width)
        codes ^= zero
        codes &= _masks(width).take(self.lengths, axis=0)
        return codes

    def numbers(self, read: Callable[[str], float | None]) -> Numbers:
        """Returns `read` of each text, calling it once for each distinct one."""
        texts, codes = self.distinct
        return np.array([*map(read, texts), None], np.float64)[codes]

    def flags(self, test: Callable[[str], object]) -> Flags:
        """Returns whether each text passes `test`, which an empty one does not."""
        texts, codes = self.distinct
        return np.array([*map(bool, map(test, texts)), False])[codes]

    def mapped(self, read: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
        """Returns `read` of each text as an Arrow array, with null for an empty one."""
        texts, codes = self.distinct
        return pa.array(list(map(read, texts)), kind).take(to_arrow(codes, known=codes >= 0))

    def rewritten(self, rewrite: Callable[[str], str]) -> "Texts":
        """Returns `rewrite` of each text that is not empty."""
        return Texts.of(self.mapped(rewrite, pa.string()))

    def matches(self, pattern: str) -> Flags:
        """Returns whether each text holds a match of an RE2 pattern."""
        if not self.lengths.any():
            return np.zeros(len(self), bool)
        return to_flags(pc.match_substring_regex(self.arrow, pattern))

    def find(self, part: str) -> Rows:
        """Returns where `part` first is in each text, or the text's length if it is not there."""
        found = pc.find_substring(self.arrow, part)
        places = np.frombuffer(found.buffers()[1], np.int32, len(self))
        return np.where((places >= 0) & (self.lengths > 0), places, self.lengths)

    def _in_order(self) -> "Texts":
        """Returns a copy with each text after the one before, as Arrow's offsets must have it."""
        ends = np.cumsum(self.lengths)
        starts = ends - self.lengths
        places = np.arange(ends[-1]) + np.repeat(self.starts - starts, self.lengths)
        return Texts(self.data[places], starts, ends)


def _strings(offsets: NDArray[np.int32], data: NDArray[Any]) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.view(np.uint8))]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def _windows(data: Bytes, width: int) -> NDArray[np.void]:
    """Returns the `width` bytes from each position on, as one item."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))


@cache
def _masks(width: int) -> Bytes:
    """Returns, for each length of text, the bytes that it takes at the right of a row."""
    return np.tri(width + 1, width, -1, np.uint8)[:, ::-1] * np.uint8(255)
