"""Retrievers: over the governed index, around one whose data stays where it is, and watching all others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from inspect import BoundArguments
from typing import Any

from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events import BaseEvent
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, QueryBundle, TextNode
from llama_index_instrumentation import get_dispatcher

from governed_memory import Conversation, GovernedMemory, InvalidInput, Record
from governed_memory.adapting import PrincipalSource, in_thread
from llama_index_governed_memory.runs import ADAPTER, Turn, catch_up, connect, current_frame

# The metadata field in which `GovernedVectorStore` keeps the rest of a node.
SECTION = "llama_index"
# Where the Mem0 adapter keeps its ids, which are no use to a model.
_MEM0 = "mem0"

_is_screening: ContextVar[bool] = ContextVar("governed_memory_llama_index_screening", default=False)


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
        hops: int = 1,
        filter: Mapping[str, Any] | None = None,
        min_score: float | None = None,
        namespace: str | Sequence[str] | None = None,
        audience: str | Sequence[str] | None = None,
        include_untrusted: bool = False,
        trusted_only: bool = False,
    ) -> None:
        super().__init__(memory, principal)
        self._options: dict[str, Any] = {
            "k": k,
            "hops": hops,
            "filter": filter,
            "min_score": min_score,
            "namespace": namespace,
            "audience": audience,
            "include_untrusted": include_untrusted,
            "trusted_only": trusted_only,
        }

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        chat = self._conversation()
        hits = chat.search(query_bundle.query_str, **self._options)
        nodes = [as_node(record) for record in chat.mask(hits)]
        note_gated(nodes)
        return [NodeWithScore(node=node, score=hit.score) for node, hit in zip(nodes, hits, strict=True)]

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
        chat = self._conversation()
        with _screening():
            nodes = self._inner.retrieve(query_bundle)
        return self._permitted(chat, nodes)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        await catch_up()
        chat = self._conversation()
        with _screening():
            nodes = await self._inner.aretrieve(query_bundle)
        return await in_thread(self._permitted, chat, nodes)

    def _permitted(self, chat: Conversation, nodes: list[NodeWithScore]) -> list[NodeWithScore]:
        texts = [node.get_content(MetadataMode.ALL) for node in nodes]
        decisions = chat.guard.screen(texts, source=self._source, include_untrusted=self._include_untrusted)
        permitted = [node for node, decision in zip(nodes, decisions, strict=True) if decision.allowed]
        note_gated(each.node for each in permitted)
        return permitted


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


def as_node(record: Record) -> TextNode:
    """The node that `GovernedVectorStore` stored as this record, or else one with the record's id."""
    metadata = dict(record.metadata)
    section = metadata.pop(SECTION, None)
    stored = section.get("node") if isinstance(section, dict) else None
    fields = stored if isinstance(stored, dict) else {"id_": record.id, "excluded_llm_metadata_keys": [_MEM0]}
    return TextNode(**{**fields, "text": record.text, "metadata": metadata})


def note_gated(nodes: Iterable[BaseNode]) -> None:
    """Tell the running chat engines that these nodes have passed a gate."""
    ids = [node.node_id for node in nodes]
    for turn in _engine_turns():
        turn.gated_nodes.update(ids)


@cache
def watch_retrievers() -> None:
    """From now on, leave each chat engine's ungated nodes for its session to observe."""
    get_dispatcher().add_event_handler(_RetrievalWatcher())
    get_dispatcher().add_span_handler(_SynthesisWatcher())


class _RetrievalWatcher(BaseEventHandler):
    def handle(self, event: BaseEvent, **_: Any) -> None:
        if isinstance(event, RetrievalEndEvent):
            _note_ungated(event.nodes)


class _SynthesisWatcher(NullSpanHandler):
    """Finds the nodes that no retriever returned, such as those that a postprocessor adds."""

    def span_enter(
        self, id_: str, bound_args: BoundArguments, instance: object = None, *_: Any, **__: Any
    ) -> None:
        if isinstance(instance, BaseSynthesizer):
            _note_ungated(bound_args.arguments.get("nodes") or ())


def _note_ungated(nodes: Sequence[NodeWithScore]) -> None:
    """LlamaIndex swallows a handler's errors, so the session observes the nodes, at its next call."""
    if _is_screening.get():
        return
    for turn in _engine_turns():
        for node in nodes:
            if turn.session and node.node_id not in turn.gated_nodes:
                turn.session.retrieved[node.node_id] = node.get_content(MetadataMode.ALL)


def _engine_turns() -> Iterator[Turn]:
    """The running chat engines, out to the nearest agent. What its tool retrieves counts as that tool's."""
    frame = current_frame()
    while frame and frame.event is None:
        yield frame.turn
        frame = frame.outer


@contextmanager
def _screening() -> Iterator[None]:
    """What is retrieved inside is about to be gated, and may never reach the model."""
    token = _is_screening.set(True)
    try:
        yield
    finally:
        _is_screening.reset(token)
