"""Long texts, cut into passages that are embedded one by one, and the stored form of a record's vectors."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from semantic_text_splitter import TextSplitter

from governed_memory.index.embedders import Embedder

Span = tuple[int, int]
LONG_CHARS = 300
# About a sentence. A model averages over its input, so one fact among more is lost, even inside its window.
_LEAST_CHARS = 40
# A text of over 160,000 characters gets longer passages, so that it has about this many at most.
_MOST_PASSAGES = 4_000
# The splitter's time is quadratic in a text with no sentences, so it is given this much at once.
_WINDOW_CHARS = 3_000
# How much of a long text is also embedded as a whole.
_WHOLE_CHARS = 8_000
_BATCH = 1_024
# A NaN, with which no lone vector begins; then the vector's size, and the number of passages.
_HEADER = struct.Struct("<4sII")
_MARK = b"\xff" * 4


class Embedded(NamedTuple):
    """A text's vector and, if the text is long, each passage's start, end and vector."""

    vector: NDArray[np.float32]
    spans: Sequence[Span] = ()
    passages: NDArray[np.floating] | None = None

    @property
    def stored(self) -> bytes:
        whole = self.vector.astype("<f4").tobytes()
        if self.passages is None:
            return whole
        header = _HEADER.pack(_MARK, len(self.vector), len(self.spans))
        return header + whole + np.array(self.spans, "<u4").tobytes() + self.passages.astype("<f2").tobytes()

    @classmethod
    def load(cls, stored: bytes) -> Self:
        if not stored.startswith(_MARK):
            return cls(np.frombuffer(stored, "<f4"))
        _, size, count = _HEADER.unpack_from(stored)
        vector = np.frombuffer(stored, "<f4", size, _HEADER.size)
        spans = np.frombuffer(stored, "<u4", 2 * count, _HEADER.size + vector.nbytes).reshape(count, 2)
        passages = np.frombuffer(stored, "<f2", offset=_HEADER.size + vector.nbytes + spans.nbytes)
        return cls(vector, [(start, end) for start, end in spans.tolist()], passages.reshape(count, size))

    def nearness(self, query: NDArray[np.float32]) -> float:
        """The cosine of the whole text or of its nearest passage."""
        whole = float(self.vector @ query)
        return whole if self.passages is None else max(whole, float((self.passages @ query).max()))


def stored_size(stored: bytes) -> int:
    """The number of dimensions."""
    return int(_HEADER.unpack_from(stored)[1]) if stored.startswith(_MARK) else len(stored) // 4


def split(text: str) -> list[Span]:
    """Where each passage starts and ends. A short text has none."""
    spans: list[Span] = []
    if len(text) <= LONG_CHARS:
        return spans
    least = min(max(_LEAST_CHARS, len(text) // _MOST_PASSAGES), LONG_CHARS)
    splitter, start = TextSplitter((least, LONG_CHARS)), 0
    while start < len(text):
        end = start + _WINDOW_CHARS
        found = splitter.chunk_indices(text[start:end])
        if end < len(text) and len(found) > 1:
            end = start + found.pop()[0]  # The window may have cut it short.
        spans += [(start + at, start + at + len(passage)) for at, passage in found]
        start = end
    return spans


def embed(embedder: Embedder, texts: Sequence[str]) -> Iterator[Embedded]:
    spans = [split(text) for text in texts]
    pieces = [
        text[start:end] for text, own in zip(texts, spans, strict=True) for start, end in (_whole(text), *own)
    ]
    vectors = (
        vector
        for start in range(0, len(pieces), _BATCH)
        for vector in embedder.documents(pieces[start : start + _BATCH])
    )
    for own in spans:
        whole = next(vectors)
        yield Embedded(whole, own, np.array([next(vectors) for _ in own], np.float16) if own else None)


def _whole(text: str) -> Span:
    start = len(text) - len(text.lstrip()) if len(text) > _WHOLE_CHARS else 0
    return start, start + _WHOLE_CHARS
