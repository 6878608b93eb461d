"""A space that knows whose vectors it holds, so that the cache and Chroma can tell when they are old."""

from collections.abc import Callable, Iterable, Iterator

from governed_memory.index.space import Space
from governed_memory.ledger.records import StoredRecord
from governed_memory.ledger.transaction import Embedding, Transaction

_BYTES_PER_DIMENSION = 4


class EmbeddedSpace(Space):
    """A space that knows its embedder, so that the cache and Chroma can tell when its vectors are old."""

    def __init__(self, id: str, embedding: Embedding | None = None) -> None:
        super().__init__(id)
        self.embedding = embedding

    def is_outdated(self, snapshot: Transaction) -> bool:
        return self.revision < snapshot.tenant.revision and self.embedding != snapshot.embedding

    def follow(self, changes: Callable[[str, int], Iterable[StoredRecord | str]], revision: int) -> None:
        """Apply the changes, without vectors of the wrong size. A listing meets those during a reindex."""
        if (embedding := self.embedding) is None:
            return super().follow(changes, revision)
        fitting = 0 if embedding.unfinished else embedding.size * _BYTES_PER_DIMENSION

        def without_misfits(space: str, after: int) -> Iterator[StoredRecord | str]:
            for change in changes(space, after):
                if not isinstance(change, str) and change.vector and len(change.vector) != fitting:
                    change.vector = None
                yield change

        return super().follow(without_misfits, revision)


def generation_of(space: Space) -> str:
    return space.embedding.generation if isinstance(space, EmbeddedSpace) and space.embedding else ""
