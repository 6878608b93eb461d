"""Retrievers: over the governed index, and around one whose data stays where it is."""

from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle, TextNode

from governed_memory import Conversation, GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource, in_thread
from llama_index_governed_memory.runs import ADAPTER, catch_up, connect

# Where the Mem0 adapter keeps its ids, which are no use to a model.
_MEM0_FIELDS = "mem0"


class _MemoryRetriever(BaseRetriever):
    def __init__(self, memory: GovernedMemory, principal: PrincipalSource | None) -> None:
        super().__init__()
        connect(memory)
        self._memory = memory
        self._principal = principal

    def _conversation(self) -> Conversation:
        return self._memory.current_conversation(self._principal, adapter=ADAPTER)


class GovernedRetriever(_MemoryRetriever):
    """Searches what the caller may read. The options from `k` on are `Conversation.search`'s.

    A node holds a record's id, text and metadata, with secrets masked. Its label stays out, since engines
    show metadata to models.
    """

    def __init__(
        self,
        memory: GovernedMemory,
        *,
        principal: PrincipalSource | None = None,
        k: int = 4,
        filter: Mapping[str, Any] | None = None,
        min_score: float | None = None,
        namespace: str | Sequence[str] | None = None,
        audience: str | Sequence[str] | None = None,
        include_untrusted: bool = False,
    ) -> None:
        super().__init__(memory, principal)
        self._options: dict[str, Any] = {
            "k": k,
            "filter": filter,
            "min_score": min_score,
            "namespace": namespace,
            "audience": audience,
            "include_untrusted": include_untrusted,
        }

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        chat = self._conversation()
        hits = chat.search(query_bundle.query_str, **self._options)
        return [
            NodeWithScore(
                node=TextNode(
                    id_=record.id,
                    text=record.text,
                    metadata=record.metadata,
                    excluded_llm_metadata_keys=[_MEM0_FIELDS],
                ),
                score=hit.score,
            )
            for hit, record in zip(hits, chat.mask(hit.record for hit in hits), strict=True)
        ]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        await catch_up()
        return await in_thread(self._retrieve, query_bundle)


class _GuardedRetriever(_MemoryRetriever):
    def __init__(
        self,
        inner: BaseRetriever,
        memory: GovernedMemory,
        principal: PrincipalSource | None,
        source: str,
        include_untrusted: bool,
    ) -> None:
        super().__init__(memory, principal)
        if not hasattr(inner, "retrieve"):
            raise InvalidInput(
                f"inner must be a retriever, such as index.as_retriever(), not {type(inner).__name__}."
            )
        self._inner = inner
        self._source = source
        self._include_untrusted = include_untrusted

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._permitted(self._conversation(), self._inner.retrieve(query_bundle))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        await catch_up()
        chat = self._conversation()
        return await in_thread(self._permitted, chat, await self._inner.aretrieve(query_bundle))

    def _permitted(self, chat: Conversation, nodes: list[NodeWithScore]) -> list[NodeWithScore]:
        texts = [node.get_content(MetadataMode.ALL) for node in nodes]
        decisions = chat.guard.screen(texts, source=self._source, include_untrusted=self._include_untrusted)
        return [node for node, decision in zip(nodes, decisions, strict=True) if decision.allowed]


def guard_retriever(
    inner: BaseRetriever,
    memory: GovernedMemory,
    *,
    source: str,
    principal: PrincipalSource | None = None,
    include_untrusted: bool = False,
) -> BaseRetriever:
    """Gate and audit another retriever's results as text from `source`, and taint the conversation with it.

    The data stays where it is, so keeping one user's documents from another is still `inner`'s job.
    """
    return _GuardedRetriever(inner, memory, principal, source, include_untrusted)
