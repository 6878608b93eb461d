"""Retrievers, over the governed index and around another retriever, and records as their documents."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever, RetrieverLike
from langchain_core.runnables import Runnable, RunnableConfig, patch_config
from pydantic import ConfigDict, InstanceOf

from governed_memory import Conversation, GovernedMemory, InvalidInput, Principal, Record
from governed_memory.adapting import PrincipalSource, in_thread, strings_in
from langchain_governed_memory.runs import connect, current_site

LABELS_KEY = "governed_memory"
_RECORD_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
ADAPTER = "langchain"
_SEARCH_OPTIONS = (
    "k",
    "hops",
    "filter",
    "min_score",
    "namespace",
    "audience",
    "trusted_only",
    "include_untrusted",
)


def as_document(record: Record, id: str, *, include_labels: bool, score: float | None = None) -> Document:
    # Stored metadata must not pass for a label.
    metadata = {name: value for name, value in record.metadata.items() if name != LABELS_KEY}
    if include_labels:
        labels = {
            "id": record.id,
            "trust": record.label.trust.value,
            "origins": sorted(record.label.origins),
            "purposes": sorted(record.label.purposes),
            "audience": record.audience,
            "ref": record.ref,
            "score": score,
        }
        metadata = {**metadata, LABELS_KEY: labels}
    return Document(record.text, id=id, metadata=metadata)


def may_be_record_id(id: str) -> bool:
    """Whether `id` looks like a record's id, under which a store shows a record that has no key there."""
    return _RECORD_ID.fullmatch(id) is not None


def ref_of(metadata: object, field: str | None) -> str | None:
    ref = metadata.get(field) if isinstance(metadata, dict) else None
    return ref if isinstance(ref, str) and ref.strip() else None


def text_of(document: object) -> str:
    """Return all that a prompt could show of a retrieved document, for the scanner."""
    return "\n".join(strings_in(document, _fields))


def _fields(item: object) -> object:
    return [item.page_content, item.metadata] if isinstance(item, Document) else item


class _MemoryRetriever(BaseRetriever):
    model_config = ConfigDict(extra="forbid")

    memory: GovernedMemory
    principal: InstanceOf[Principal] | Callable[[Any], Principal | None] | None = None
    include_untrusted: bool = False

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        connect(self.memory)

    def _conversation(self) -> Conversation:
        return self.memory.current_conversation(self.principal, adapter=ADAPTER)


class GovernedRetriever(_MemoryRetriever):
    """Searches what the caller may read. One object serves many users, each named by their own config.

    The fields from `k` to `include_untrusted` are `Conversation.search`'s, and a call may override them.
    `include_labels` adds each record's label and score to its metadata, under "governed_memory".
    """

    k: int = 4
    hops: int = 1
    filter: Mapping[str, Any] | None = None
    min_score: float | None = None
    namespace: str | Sequence[str] | None = None
    audience: str | Sequence[str] | None = None
    trusted_only: bool = False
    include_labels: bool = False

    def _get_relevant_documents(self, query: str, *, run_manager: object, **kwargs: Any) -> list[Document]:
        # LangChain reads `verbose` itself, and then passes it on.
        if unknown := kwargs.keys() - {*_SEARCH_OPTIONS, "verbose"}:
            raise InvalidInput(
                f"GovernedRetriever has no option {min(unknown)!r}, only {', '.join(_SEARCH_OPTIONS)}."
            )
        options = {name: kwargs.get(name, getattr(self, name)) for name in _SEARCH_OPTIONS}
        chat = self._conversation()
        hits = chat.search(query, **options)
        return [
            as_document(masked, hit.record.id, include_labels=self.include_labels, score=hit.score)
            for hit, masked in zip(hits, chat.mask(hits), strict=True)
        ]

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: object, **kwargs: Any
    ) -> list[Document]:
        return await in_thread(self._get_relevant_documents, query, run_manager=run_manager, **kwargs)


class _GuardedRetriever(_MemoryRetriever):
    inner: InstanceOf[Runnable[str, list[Document]]]
    source: str

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        chat = self._conversation()
        return self._permitted(
            chat, self.inner.invoke(query, _child_config(run_manager.get_child()), **kwargs)
        )

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        chat = self._conversation()
        documents = await self.inner.ainvoke(query, _child_config(run_manager.get_child()), **kwargs)
        return await in_thread(self._permitted, chat, documents)

    def _permitted(self, chat: Conversation, documents: list[Document]) -> list[Document]:
        decisions = chat.guard.screen(
            map(text_of, documents), source=self.source, include_untrusted=self.include_untrusted
        )
        return [document for document, decision in zip(documents, decisions, strict=True) if decision.allowed]


def guard_retriever(
    inner: RetrieverLike,
    memory: GovernedMemory,
    *,
    source: str,
    principal: PrincipalSource | None = None,
    include_untrusted: bool = False,
) -> BaseRetriever:
    """Gate and audit another retriever's results as text from `source`, and taint the conversation with it.

    The data stays where it is, so keeping one user's documents from another is still `inner`'s job.
    """
    return _GuardedRetriever(
        inner=inner, memory=memory, source=source, principal=principal, include_untrusted=include_untrusted
    )


def _child_config(callbacks: Any) -> RunnableConfig:
    site = current_site()
    return patch_config(site.config if site else None, callbacks=callbacks)
