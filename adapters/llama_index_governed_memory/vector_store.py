"""`GovernedVectorStore`: a `VectorStoreIndex` whose nodes are governed records."""

from collections.abc import Iterable, Sequence
from typing import Any

from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.schema import BaseNode, Document, MetadataMode, TextNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from pydantic import PrivateAttr

from governed_memory import Conversation, Decision, Denied, GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource, in_thread
from llama_index_governed_memory.retrievers import SECTION, as_node, note_gated
from llama_index_governed_memory.runs import ADAPTER, UNGUARDED, catch_up, connect

_MODES = (VectorStoreQueryMode.DEFAULT, VectorStoreQueryMode.HYBRID, VectorStoreQueryMode.MMR)
_NODE_FIELDS = {
    "id_",
    "excluded_embed_metadata_keys",
    "excluded_llm_metadata_keys",
    "metadata_separator",
    "metadata_template",
    "text_template",
    "start_char_idx",
    "end_char_idx",
}
_OPERATORS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.IN: "$in",
    FilterOperator.NIN: "$nin",
    FilterOperator.CONTAINS: "$contains",
    FilterOperator.TEXT_MATCH: "$contains",
    FilterOperator.TEXT_MATCH_INSENSITIVE: "$icontains",
}


class GovernedVectorStore(BasePydanticVectorStore):
    """Writes go to one space, and queries cover the nodes of every space that the caller may read.

    The memory embeds with its own embedder, after redaction, so a node's `embedding` is not used.

    Args:
        source: What the nodes count as. The default is unverified.
        audience: The space to write to, or a list of readers. The default is the caller's own.
        purposes: What the nodes may be used for. The default is the caller's purpose.
        principal: Who calls when neither `with chat:` nor the running agent or engine says.
        namespace: Confines both writes and queries, as a collection would.
        trusted_only: Queries withhold unverified nodes too, which keeps the conversation trusted.
        hops: As in `Conversation.search`. A query's own `hops=` wins.
    """

    stores_text: bool = True
    is_embedding_query: bool = False

    _memory: GovernedMemory = PrivateAttr()
    _principal: PrincipalSource | None = PrivateAttr()
    _source: str = PrivateAttr()
    _trusted_only: bool = PrivateAttr()
    _hops: int = PrivateAttr()
    _purposes: tuple[str, ...] | None = PrivateAttr()
    _place: dict[str, Any] = PrivateAttr()

    def __init__(
        self,
        memory: GovernedMemory,
        *,
        source: str = UNGUARDED,
        audience: str | Sequence[str] = "user",
        purposes: Iterable[str] | None = None,
        principal: PrincipalSource | None = None,
        namespace: str | Sequence[str] = (),
        trusted_only: bool = False,
        hops: int = 1,
    ) -> None:
        super().__init__(stores_text=True)
        connect(memory)
        self._memory, self._principal, self._source = memory, principal, source or UNGUARDED
        self._purposes = None if purposes is None else _names(purposes)
        self._trusted_only, self._hops = trusted_only, hops
        audience = (audience or "user") if audience is None or isinstance(audience, str) else (*audience,)
        self._place = {"audience": audience, "namespace": _names(namespace)}

    @classmethod
    def class_name(cls) -> str:
        return "GovernedVectorStore"

    @property
    def client(self) -> GovernedMemory:
        return self._memory

    def as_index(self, **kwargs: Any) -> VectorStoreIndex:
        """An index over this store that calls no embedding model of LlamaIndex's."""
        return VectorStoreIndex.from_vector_store(self, embed_model=MockEmbedding(embed_dim=1), **kwargs)

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Store the nodes, all or none. An id that exists gets a new version."""
        items = [_as_item(node) for node in nodes]
        self._conversation().write_many(items, source=self._source, purposes=self._purposes, **self._place)
        return [node.node_id for node in nodes]

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Search by the query's text. The nodes are for a model, so their secrets are masked."""
        if query.mode not in _MODES or not query.query_str:
            raise InvalidInput("A query needs its text as query_str, and the mode default, hybrid or mmr.")
        thresholds = (query.mmr_threshold, kwargs.get("mmr_threshold"), 0.5)
        threshold = next(each for each in thresholds if each is not None)
        chat = self._conversation()
        hits = chat.search(
            query.query_str,
            query.similarity_top_k,
            # An index passes an empty list of ids to mean all.
            filter=_selection(query.node_ids or None, query.filters, query.doc_ids or None),
            namespace=self._place["namespace"],
            trusted_only=self._trusted_only,
            hops=kwargs.get("hops", self._hops),
            diversity=1 - threshold if query.mode == VectorStoreQueryMode.MMR else 0,
        )
        nodes = [as_node(record) for record in chat.mask(hits)]
        note_gated(nodes)
        return VectorStoreQueryResult(nodes, [hit.score for hit in hits], [node.node_id for node in nodes])

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """The nodes as they are stored, unmasked."""
        selection = _selection(node_ids, filters)
        records = self._conversation().list(filter=selection, namespace=self._place["namespace"])
        return [as_node(record) for record in records]

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Retract a document's nodes. Raises `Denied` if that is held for review."""
        _raise_if_held(self._conversation().delete_by_ref(ref_doc_id, source=self._source, **self._place))

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        """Retract the nodes that match both arguments, or none if neither is given."""
        if filters is not None:
            self._delete_matching(_selection(node_ids, filters))
        else:
            keys = [{"key": id, **self._place} for id in node_ids or ()]
            _raise_if_held(self._conversation().delete_many(keys, source=self._source))

    def clear(self) -> None:
        """Retract the nodes that the caller can read in this store's space and namespace."""
        self._delete_matching(_selection(None, None))

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        await catch_up()
        return await in_thread(self.add, nodes, **kwargs)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        await catch_up()
        return await in_thread(self.query, query, **kwargs)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        await catch_up()
        return await in_thread(self.get_nodes, node_ids, filters)

    async def adelete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        await catch_up()
        await in_thread(self.delete, ref_doc_id)

    async def adelete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        await catch_up()
        await in_thread(self.delete_nodes, node_ids, filters)

    async def aclear(self) -> None:
        await catch_up()
        await in_thread(self.clear)

    def _conversation(self) -> Conversation:
        return self._memory.current_conversation(self._principal, adapter=ADAPTER)

    def _delete_matching(self, selection: dict[str, Any]) -> None:
        chat = self._conversation()
        audience, namespace = self._place["audience"], self._place["namespace"]
        scope = audience
        if not isinstance(audience, str):
            own = f"user:{chat.principal.user}"
            audience = tuple(sorted({own if each == "user" else each for each in audience}))
            scope = [each for each in audience if each == own or each in chat.principal.audiences]
        records = chat.list(filter=selection, include_untrusted=True, audience=scope, namespace=namespace)
        # A team's listing also has what is shared with it and others, which is not this store's.
        ids = [record.id for record in records if record.audience == audience]
        _raise_if_held(chat.delete_many(ids, source=self._source))


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _raise_if_held(decisions: Iterable[Decision]) -> None:
    """LlamaIndex's deletes return nothing, so only an error can say that the nodes are still there."""
    for decision in decisions:
        if not decision.allowed:
            raise Denied(decision)


def _as_item(node: BaseNode) -> dict[str, Any]:
    if type(node) not in (TextNode, Document):
        raise InvalidInput(
            f"Only text nodes can be stored. An index keeps a {type(node).__name__} in its own docstore, "
            "where no gate or erasure reaches it."
        )
    if SECTION in node.metadata:
        raise InvalidInput(f'The metadata key "{SECTION}" is reserved. Rename it.')
    fields = node.model_dump(mode="json", include={*_NODE_FIELDS, "metadata"})
    metadata = fields.pop("metadata")
    # Only the ids, since a relationship also copies the other node's metadata, which may be withheld.
    fields["relationships"] = {
        kind.value: [{"node_id": each.node_id} for each in related]
        if isinstance(related, list)
        else {"node_id": related.node_id}
        for kind, related in node.relationships.items()
    }
    document = node.ref_doc_id or node.node_id
    text, searchable = node.get_content(MetadataMode.NONE), node.get_content(MetadataMode.EMBED)
    return {
        "text": text,
        "index": True if searchable == text else searchable,
        "key": node.node_id,
        "ref": document,
        "metadata": {**metadata, SECTION: {"node": fields, "document": document}},
        "identifiers": [SECTION],
    }


def _selection(
    node_ids: list[str] | None, filters: MetadataFilters | None, doc_ids: list[str] | None = None
) -> dict[str, Any]:
    """A filter for the nodes that match all the arguments. It leaves out the memory's other records."""
    tests: list[dict[str, Any]] = [{SECTION: {"$exists": True}}]
    if node_ids is not None:
        tests.append({SECTION: {"node": {"id_": {"$in": node_ids}}}})
    if doc_ids is not None:
        tests.append({SECTION: {"document": {"$in": doc_ids}}})
    if filters is not None and filters.filters:
        tests.append(_translated(filters))
    return {"$and": tests}


def _translated(test: MetadataFilter | MetadataFilters) -> dict[str, Any]:
    if isinstance(test, MetadataFilters):
        parts = [_translated(each) for each in test.filters]
        if test.condition == FilterCondition.NOT:
            return {"$not": {"$or": parts}}
        return {"$or" if test.condition == FilterCondition.OR else "$and": parts}
    if test.operator == FilterOperator.IS_EMPTY:
        return {test.key: {"$in": [None, "", []]}}
    if test.operator in (FilterOperator.ANY, FilterOperator.ALL):
        values = test.value if isinstance(test.value, list) else [test.value]
        parts = [{test.key: {"$contains": value}} for value in values]
        return {"$or" if test.operator == FilterOperator.ANY else "$and": parts}
    return {test.key: {_OPERATORS[test.operator]: test.value}}
