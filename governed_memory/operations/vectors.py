"""Embedding, held to the embedder and the vector size that the ledger records."""

import json
from collections.abc import Iterator, Sequence, Set

from governed_memory.errors import EmbedderError, InvalidInput
from governed_memory.index.columns import Vectors
from governed_memory.index.embedders import Embedder, unit_vectors
from governed_memory.ledger.transaction import Transaction

_SETTING = "embedder"
_BATCH = 1_024


class Vectorizer:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._size: int | None = None

    def documents(self, texts: Sequence[str]) -> Iterator[Vectors]:
        for start in range(0, len(texts), _BATCH):
            yield from self._embedder.documents(texts[start : start + _BATCH])

    def query(self, text: str) -> Vectors:
        return self._embedder.query(text)

    def check(self, ledger: Transaction, size: int | None = None) -> None:
        """Raises EmbedderError if the ledger was built with another embedder, or another vector size."""
        if self._size is None and (recorded := ledger.setting(_SETTING)):
            self._size = self._recorded_size(recorded)
        if size is not None and self._size is not None:
            _require_size(size, self._size)

    def claim(self, ledger: Transaction, sizes: Set[int]) -> None:
        """Like `check`, but the first vector ever written fixes both."""
        if not sizes:
            return
        self.check(ledger)
        expected = self._size
        if expected is None:
            # Not remembered yet, since this transaction may still be undone.
            mine = json.dumps({"name": self._embedder.name, "size": min(sizes)})
            expected = self._recorded_size(ledger.set_once(_SETTING, mine))
        for size in sizes:
            _require_size(size, expected)

    def _recorded_size(self, recorded: str) -> int:
        built_with = json.loads(recorded)
        if built_with["name"] != self._embedder.name:
            raise EmbedderError(
                f"This memory was built with the embedder {built_with['name']!r} (vector size "
                f"{built_with['size']}), not {self._embedder.name!r}, and two embedders' vectors cannot be "
                "compared. Open it with that embedder=; if it was only renamed, set its `name` attribute."
            )
        return int(built_with["size"])


def given_vector(vector: object) -> Vectors:
    try:
        unit: Vectors = unit_vectors([vector], 1)[0]
    except EmbedderError:
        raise InvalidInput("vector must be one flat, non-empty list of finite numbers.") from None
    return unit


def _require_size(size: int, expected: int) -> None:
    if size != expected:
        raise EmbedderError(
            f"A vector has {size} dimensions, but this memory's have {expected}. "
            "Use the embedder that it was built with, or start a new memory."
        )
