"""A LangChain vector store over the governed index, and the import of a Chroma collection into it."""

import logging
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self, Unpack

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore, VectorStoreRetriever
from pydantic import ConfigDict

from governed_memory import Conversation, Decision, GovernedMemory, InvalidInput, Principal, Record, Rule
from governed_memory.adapting import PrincipalSource, checked_memory
from governed_memory.importing import (
    ImportOptions,
    ImportResult,
    IncomingRecord,
    Problem,
    chroma_rows,
    import_items,
    owner_of,
    read_time,
)
from langchain_governed_memory._compat import chroma_collection
from langchain_governed_memory.byte_store import require_governed_parents
from langchain_governed_memory.retrievers import ADAPTER, as_document, may_be_record_id, ref_of
from langchain_governed_memory.runs import connect

logger = logging.getLogger("governed_memory")


class GovernedVectorStoreRetriever(VectorStoreRetriever):
    model_config = ConfigDict(extra="forbid")


class GovernedVectorStore(VectorStore):
    """Writes go to one space, and searches cover all that the caller may read. Scores rise from 0 to 1.

    Args:
        source: What the documents count as. Without it they are `unguarded`, and so unverified.
        audience: The space to write to, or a list of readers. The default is the caller's own.
        purposes: What the documents may be used for. The default is the caller's purpose.
        principal: Who calls when neither `with chat:` nor the run's config says.
        namespace: Confines both writes and searches, as a collection would.
        ref_field: The metadata field that gives a document's `ref`. Loaders put the path or URL in "source".
        include_labels: Add each record's label to its metadata, under "governed_memory".
    """

    def __init__(
        self,
        memory: GovernedMemory,
        *,
        source: str | None = None,
        audience: str | Sequence[str] | None = None,
        purposes: Iterable[str] | None = None,
        principal: PrincipalSource | None = None,
        namespace: str | Sequence[str] = (),
        ref_field: str | None = "source",
        include_labels: bool = False,
    ) -> None:
        connect(memory)
        self.memory = memory
        self._source = source
        self._audience = (
            (audience or "user") if audience is None or isinstance(audience, str) else (*audience,)
        )
        self._purposes = purposes if purposes is None or isinstance(purposes, str) else tuple(purposes)
        self._principal = principal
        self._namespace = (namespace,) if isinstance(namespace, str) else tuple(namespace or ())
        self._ref_field = ref_field
        self._include_labels = include_labels
        self._has_hinted = False

    @property
    def embeddings(self) -> Embeddings | None:
        return self.memory.embedder if isinstance(self.memory.embedder, Embeddings) else None

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings | None = None,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        memory: GovernedMemory | str | os.PathLike[str] = ":memory:",
        **kwargs: Any,
    ) -> Self:
        """Make and fill a store. `memory` is a memory, or the location of one to open with `embedding`."""
        if not isinstance(memory, GovernedMemory):
            memory = GovernedMemory(memory, embedder=embedding)
        elif embedding is not None and embedding != memory.embedder:
            raise InvalidInput(
                "The memory has its own embedder. Give GovernedMemory this one, or pass None here."
            )
        store = cls(memory, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add texts. An id that exists gets a new version. `kwargs` are a write's options, such as `ref`."""
        if isinstance(texts, str):
            raise InvalidInput("texts must be a list, not one str.")
        texts = list(texts)
        for name, values in (("metadatas", metadatas), ("ids", ids)):
            if values and len(values) != len(texts):
                raise InvalidInput(
                    f"There are {len(texts)} texts but {len(values)} {name}. Give one for each."
                )
        if fixed := kwargs.keys() & {"key", "metadata", "audience", "namespace"}:
            raise InvalidInput(
                f"{min(fixed)} cannot be given here: use ids=, metadatas= or the store's arguments."
            )
        # The indexing API passes this, but a write is always one transaction.
        kwargs.pop("batch_size", None)
        keys = [uuid.uuid4().hex if id is None else id for id in ids or [None] * len(texts)]
        ref = kwargs.get("ref")
        items = [
            {"text": text, "key": key, "metadata": metadata, "ref": ref or ref_of(metadata, self._ref_field)}
            for text, key, metadata in zip(texts, keys, metadatas or [{}] * len(texts), strict=True)
        ]
        # A document is not the agent's own words, so it does not get a conversation's default source.
        source = kwargs.get("source") or self._source or "unguarded"
        options: dict[str, Any] = {"purposes": self._purposes, **self._place, **kwargs, "source": source}
        self._conversation().write_many(items, **options)
        return keys

    def delete(self, ids: list[str] | None = None, *, ref: str | None = None, **kwargs: Any) -> bool:
        """Retract documents by id, or all that came from `ref`. False if any of it is held for review."""
        if kwargs or (ids is None) == (ref is None):
            raise InvalidInput("delete takes either ids or ref=, and nothing else.")
        chat = self._conversation()
        if ref is not None:
            decisions = chat.delete_by_ref(ref, source=self._source, **self._place)
        else:
            decisions = self._delete(chat, _several(ids or []))
        return all(decisions)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Get documents by their key in this store or, if there is no such key, by their record's id."""
        chat, ids = self._conversation(), _several(ids)
        by_key = dict(zip(ids, chat.get_many(map(self._address, ids)), strict=True))
        by_id = self._by_record_id(chat, [id for id, record in by_key.items() if record is None])
        found = (record or by_id.get(id) for id, record in by_key.items())
        return [*map(self._document, {record.id: record for record in found if record}.values())]

    def similarity_search_with_score(
        self, query: str | None, k: int = 4, *, score_threshold: float | None = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Search. `kwargs` are `Conversation.search`'s, such as `filter`."""
        options: dict[str, Any] = {"min_score": score_threshold, "namespace": self._namespace, **kwargs}
        # A retriever reads this itself, and then passes it on.
        options.pop("verbose", None)
        chat = self._conversation()
        self._hint_if_out_of_reach(chat.principal)
        hits = chat.search(query, k, **options)
        # What a search finds goes to a model. The id stays whole, so that it still names the document.
        masked = chat.mask(hits)
        return [
            (self._document(replace(shown, key=hit.record.key), hit.score), hit.score)
            for hit, shown in zip(hits, masked, strict=True)
        ]

    def similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        # The base class applies the threshold afterwards, when what it drops has tainted the conversation.
        return self.similarity_search_with_score(query, k, **kwargs)

    async def asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return await self.asimilarity_search_with_score(query, k, **kwargs)

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self._search(query, k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return self._search(None, k, vector=embedding, **kwargs)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self._search(query, k, fetch_k=fetch_k, diversity=_diversity(lambda_mult), **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self._search(
            None, k, vector=embedding, fetch_k=fetch_k, diversity=_diversity(lambda_mult), **kwargs
        )

    def as_retriever(self, **kwargs: Any) -> VectorStoreRetriever:
        """Search options such as `k` and `filter` count whether or not they are inside `search_kwargs`."""
        fields = {
            name: kwargs.pop(name) for name in GovernedVectorStoreRetriever.model_fields if name in kwargs
        }
        defaults = {"tags": self._get_retriever_tags(), "vectorstore": self}
        search_kwargs = {**fields.get("search_kwargs", {}), **kwargs}
        return GovernedVectorStoreRetriever(**{**defaults, **fields, "search_kwargs": search_kwargs})

    @property
    def _place(self) -> dict[str, Any]:
        return {"audience": self._audience, "namespace": self._namespace}

    def _conversation(self) -> Conversation:
        require_governed_parents(self)
        return self.memory.current_conversation(self._principal, adapter=ADAPTER)

    def _search(self, query: str | None, k: int, **kwargs: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **kwargs)]

    def _hint_if_out_of_reach(self, caller: Principal) -> None:
        """Warn once if the caller cannot read this store's space, which would otherwise just seem empty."""
        loader = self._principal
        if self._has_hinted or not isinstance(loader, Principal):
            return
        if caller.tenant != loader.tenant:
            hint = (
                "in another tenant than its principal=, whose documents they cannot find. Fill one for each."
            )
        elif caller.user != loader.user and self._audience == "user":
            hint = (
                "other than its principal=, whose own documents they cannot find. To share those, "
                'write them with audience="tenant", as a Principal with roles=["publisher"].'
            )
        else:
            return
        self._has_hinted = True
        logger.warning("A GovernedVectorStore is searched by a user %s", hint)

    def _address(self, id: str) -> dict[str, Any]:
        return {"key": id, **self._place}

    def _delete(self, chat: Conversation, ids: Sequence[str]) -> list[Decision]:
        decisions = chat.delete_many(map(self._address, ids), source=self._source)
        absent = [id for id, each in zip(ids, decisions, strict=True) if each.rule is Rule.RECORD_ABSENT]
        # Only a read tells a record's namespace, and a read taints.
        others = [
            *(self._by_record_id(chat, absent) if self._namespace else filter(may_be_record_id, absent))
        ]
        return decisions + (chat.delete_many(others, source=self._source) if others else [])

    def _by_record_id(self, chat: Conversation, ids: Iterable[str]) -> dict[str, Record]:
        """The records with these ids that a search of this store could return."""
        wanted, depth = [*filter(may_be_record_id, ids)], len(self._namespace)
        records = filter(None, chat.get_many(wanted) if wanted else ())
        return {record.id: record for record in records if record.namespace[:depth] == self._namespace}

    def _document(self, record: Record, score: float | None = None) -> Document:
        # A key names the same document whatever its list has become.
        are_lists = isinstance(record.audience, tuple) and isinstance(self._audience, tuple)
        is_here = (are_lists or record.audience == self._audience) and record.namespace == self._namespace
        id = record.key if is_here and record.key else record.id
        return as_document(record, id, include_labels=self._include_labels, score=score)


def _several(ids: Iterable[str]) -> list[str]:
    if isinstance(ids, str):
        raise InvalidInput("ids must be a list, not one str.")
    return list(ids)


def _diversity(lambda_mult: float) -> float:
    if not 0 <= lambda_mult <= 1:
        raise InvalidInput("lambda_mult must be a number from 0 to 1.")
    return 1 - lambda_mult


def import_chroma(
    old: object,
    memory: GovernedMemory,
    *,
    owner: str | Callable[[dict[str, Any]], object] | None = None,
    audience: str = "user",
    namespace: str | Sequence[str] = (),
    ref_field: str | None = "source",
    **options: Unpack[ImportOptions],
) -> ImportResult:
    """Copy every document of `old`: a Chroma collection, or LangChain's `Chroma`. They are embedded anew.

    Args:
        owner: The user whose documents they are, or a function from a document's metadata to its user.
        audience: As for `GovernedVectorStore`, like `namespace` and `ref_field`. Only "user" needs owners.
    """
    checked_memory(memory)
    collection = chroma_collection(old)
    if not all(hasattr(collection, name) for name in ("name", "get")):
        raise InvalidInput(f"old must be a Chroma collection, not {type(old).__name__}.")

    def incoming(id: str, text: str | None, metadata: dict[str, Any]) -> IncomingRecord | Problem:
        if text is None:
            return Problem(id, "It has a vector but no document.")
        write: dict[str, Any] = {
            "text": text,
            "key": id,
            "metadata": metadata,
            "ref": ref_of(metadata, ref_field),
            "audience": audience,
            "namespace": namespace,
        }
        for name in ("created_at", "updated_at"):
            # Chroma has no dates of its own. A field that is not one is still kept, as metadata.
            with suppress(InvalidInput):
                write[name] = read_time(metadata.get(name), name)
        user = owner_of(owner, metadata)
        return IncomingRecord(where=id, user=user, write=write, origin=f"chroma {collection.name}")

    return import_items((incoming(*row) for row in chroma_rows(collection)), memory, **options)
