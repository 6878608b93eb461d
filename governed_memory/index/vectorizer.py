"""Embedding, held to the embedder and the vector size that the ledger records."""

import threading
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from governed_memory.errors import EmbedderError, InvalidInput
from governed_memory.index.embedders import Embedder, unit_vectors
from governed_memory.index.passages import Embedded, embed
from governed_memory.index.view import Vectors
from governed_memory.ledger.schema import EMBEDDER_SETTING
from governed_memory.ledger.transaction import (
    FINGERPRINT_SETTING,
    Embedding,
    Transaction,
    parse_embedding,
)


@dataclass
class _Binding:
    """An embedder, and the one generation of the ledger's vectors that it was found to match.

    Attributes:
        is_recognised: That generation has a fingerprint, and it is this embedder's.
        checked: For each tenant, the revision at which that last held, and whether the embedder had been
            sampled by then. A reindex moves every revision.
    """

    embedder: Embedder
    embedding: Embedding | None = None
    is_recognised: bool = False
    checked: dict[str, tuple[int, bool]] = field(default_factory=dict)

    def require(self, ledger: Transaction, recorded: Embedding) -> None:
        if recorded.unfinished:
            raise EmbedderError(
                f"This memory is being reindexed to the embedder {recorded.name!r}, and takes no search or "
                "searchable write until that ends. If it was interrupted, run `governed-memory reindex` or "
                "memory.reindex() again with that embedder."
            )
        if self.embedding not in (None, recorded):
            raise EmbedderError(
                f"This memory was reindexed to the embedder {recorded.name!r} while it was open. "
                "Open it again with that embedder=, and repeat the call."
            )
        # One that has made no vector yet is not called just to confirm its name.
        if not self.is_recognised and (self.embedder.is_sampled or recorded.name != self.embedder.name):
            fingerprint = ledger.fingerprint
            self.require_model(recorded, fingerprint)
            if fingerprint is not None:
                self.embedding, self.is_recognised = recorded, True

    def require_model(self, recorded: Embedding, fingerprint: str | None) -> None:
        if not self.embedder.is_recorded_as(recorded.name, fingerprint):
            name = self.embedder.name
            other = "another model of that name" if name == recorded.name else repr(name)
            raise EmbedderError(
                f"This memory was built with the embedder {recorded.name!r} (vector size {recorded.size}), "
                f"not {other}, and two embedders' vectors cannot be compared. Open it with the embedder= "
                "that built it. To change the embedder, run `governed-memory reindex`, or open it without "
                "embedder= and call memory.reindex()."
            )


class Vectorizer:
    """A call embeds and then checks on one thread, and is held to the embedder that it began with."""

    def __init__(self, embedder: Embedder) -> None:
        self._binding = _Binding(embedder)
        self._thread = threading.local()

    @property
    def is_local(self) -> bool:
        """Whether the model is known to run in this process."""
        return self._binding.embedder.is_local

    def documents(self, texts: Sequence[str], stored: Callable[[], Mapping[str, Embedded]]) -> list[Embedded]:
        """`stored` gives the vectors of texts that the ledger has already. It must `check` where it reads."""
        embedder = self._begin(will_embed=False)
        known = stored()
        if missing := [text for text in texts if text not in known]:
            embedder.sample()  # Now, before the write's transaction is open.
        made = embed(embedder, missing)
        return [known[text] if text in known else next(made) for text in texts]

    def query(self, text: str, given: object = None) -> Vectors:
        embedder = self._begin(will_embed=given is None)
        return embedder.query(text) if given is None else given_vector(given)

    def adopt(self, embedder: Embedder, embedding: Embedding) -> None:
        self._binding = _Binding(embedder, embedding)

    def check(self, ledger: Transaction, size: int | None = None) -> None:
        """Raises EmbedderError if the ledger's vectors are another embedder's, or of another size.

        Without a size it is only opening, which a reindex under way must not prevent.
        """
        binding, tenant = self._begun_with(), ledger.tenant
        state = tenant.revision, binding.embedder.is_sampled
        if binding.checked.get(tenant.name) != state:
            recorded = ledger.embedding
            if recorded is None or (recorded.unfinished and size is None):
                return
            binding.require(ledger, recorded)
            binding.embedding, binding.checked[tenant.name] = recorded, state
        if size is not None and binding.embedding:
            _require_size(size, binding.embedding.size)

    def claim(self, ledger: Transaction, sizes: Set[int]) -> None:
        """Like `check`, but the first vector ever written fixes both. It always looks, for new tenants."""
        if not sizes:
            return
        binding, earlier = self._begun_with(), ledger.embedding
        recorded = earlier or parse_embedding(
            ledger.set_once(
                EMBEDDER_SETTING, Embedding(binding.embedder.name, min(sizes), by_passage=True).stored
            )
        )
        binding.require(ledger, recorded)
        if binding.embedder.is_sampled and not binding.is_recognised:
            # The first write, or the first since a format that kept no fingerprint.
            fingerprint = ledger.set_once(FINGERPRINT_SETTING, binding.embedder.fingerprint())
            binding.require_model(recorded, fingerprint)
        # One that was only just set is not remembered, since this transaction may still be undone.
        binding.embedding = earlier or binding.embedding
        for size in sizes:
            _require_size(size, recorded.size)

    def _begin(self, *, will_embed: bool) -> Embedder:
        self._thread.binding = binding = self._binding
        if will_embed:
            binding.embedder.sample()  # Now, before any transaction is open.
        return binding.embedder

    def _begun_with(self) -> _Binding:
        return getattr(self._thread, "binding", self._binding)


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
            "Use the embedder that it was built with, or change that with `governed-memory reindex`."
        )
