"""Retrievers: over the governed index, and around one whose data stays where it is."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever, RetrieverLike
from langchain_core.runnables import Runnable, RunnableConfig, patch_config
from pydantic import ConfigDict, InstanceOf

from governed_memory import Conversation, GovernedMemory, InvalidInput, Principal
from governed_memory.adapting import PrincipalSource
from langchain_governed_memory.documents import as_document, text_of
from langchain_governed_memory.runs import connect, current_site

ADAPTER = "langchain"
_SEARCH_OPTIONS = ("k", "filter", "min_score", "namespace", "audience", "include_untrusted")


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
    filter: Mapping[str, Any] | None = None
    min_score: float | None = None
    namespace: str | Sequence[str] | None = None
    audience: str | Sequence[str] | None = None
    include_labels: bool = False

    def _get_relevant_documents(self, query: str, *, run_manager: object, **kwargs: Any) -> list[Document]:
        # LangChain reads `verbose` itself, and then passes it on.
        if unknown := kwargs.keys() - {*_SEARCH_OPTIONS, "verbose"}:
            raise InvalidInput(
                f"GovernedRetriever has no option {min(unknown)!r}, only {', '.join(_SEARCH_OPTIONS)}."
            )
        options = {name: kwargs.get(name, getattr(self, name)) for name in _SEARCH_OPTIONS}
        return [
            as_document(hit.record, hit.record.id, include_labels=self.include_labels, score=hit.score)
            for hit in self._conversation().search(query, **options)
        ]

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: object, **kwargs: Any
    ) -> list[Document]:
        return await asyncio.to_thread(self._get_relevant_documents, query, run_manager=run_manager, **kwargs)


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
        return await asyncio.to_thread(self._permitted, chat, documents)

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
