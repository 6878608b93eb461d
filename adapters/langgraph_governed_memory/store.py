"""A LangGraph store over the governed memory."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchOp,
    TTLConfig,
)

from governed_memory import Conversation, Decision, GovernedMemory, Rule
from governed_memory.adapting import PrincipalSource
from langchain_governed_memory.runs import connect
from langgraph_governed_memory.items.checks import checked_ops, checking_first
from langgraph_governed_memory.items.langmem_managers import let_managers_pass_their_config
from langgraph_governed_memory.items.layout import Address, Audiences, Layout
from langgraph_governed_memory.items.namespaces import writable_namespace
from langgraph_governed_memory.items.options import checked_ttl_config, indexed_fields, lifetime
from langgraph_governed_memory.items.reading import Reads
from langgraph_governed_memory.items.values import as_write


# Not AsyncBatchedBaseStore: its queue runs every caller's operations in the context of the store's creator.
class GovernedStore(BaseStore):
    """One object serves every user, sync and async, and needs no setup.

    Args:
        audience: The space that namespaces live in: one for all, a dict from namespace prefixes, or a
            function of the namespace. An unmapped namespace is in the caller's own space.
        principal: Who calls when neither `with chat:` nor the run's config says.
        source: What the values count as. Without it they are the agent's, or `unguarded`.
        purposes: What the values may be used for. The default is the caller's purpose.
        index: `{"fields": [...]}` chooses what a query searches; the default is the whole value.
            With False nothing is embedded, and queries are ignored.
        ttl: `default_ttl` in minutes, and `refresh_on_read`.
        unfiled_under: Searches under this namespace prefix also find the records that have no namespace,
            as other adapters write them.
        min_score: A query leaves out items that score lower, so that they do not mark the conversation.
    """

    supports_ttl = True

    def __init__(
        self,
        memory: GovernedMemory,
        *,
        audience: Audiences | None = None,
        principal: PrincipalSource | None = None,
        source: str | None = None,
        purposes: Iterable[str] | None = None,
        index: IndexConfig | Literal[False] | None = None,
        ttl: TTLConfig | None = None,
        unfiled_under: str | Sequence[str] | None = None,
        min_score: float | None = None,
    ) -> None:
        connect(memory)
        let_managers_pass_their_config()
        self.memory = memory
        self.ttl_config = checked_ttl_config(ttl)
        self._layout = Layout(audience, unfiled_under)
        self._principal = principal
        self._source = source
        self._purposes = purposes if purposes is None or isinstance(purposes, str) else tuple(purposes)
        self._fields = indexed_fields(index, memory)
        self._min_score = min_score
        # With these, `govern` makes a store that differs only in the options that it is given.
        self.settings: dict[str, Any] = {
            "audience": audience,
            "principal": principal,
            "source": source,
            "purposes": self._purposes,
            "index": index,
            "ttl": ttl,
            "unfiled_under": unfiled_under,
            "min_score": min_score,
        }

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see the state before the batch, and the last change to each key wins."""
        checked = checked_ops(ops)
        if not checked:
            return []
        chat = self.memory.current_conversation(self._principal, adapter="langgraph")
        results = self._read(chat, checked)
        changes = {(op.namespace, op.key): op for op in checked if isinstance(op, PutOp)}
        self._write(chat, {address: op for address, op in changes.items() if op.value is not None})
        self._delete(chat, [address for address, op in changes.items() if op.value is None])
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    get = checking_first(BaseStore.get)
    search = checking_first(BaseStore.search)
    put = checking_first(BaseStore.put, writable_namespace)
    delete = checking_first(BaseStore.delete)
    list_namespaces = checking_first(BaseStore.list_namespaces)
    aget = checking_first(BaseStore.aget)
    asearch = checking_first(BaseStore.asearch)
    aput = checking_first(BaseStore.aput, writable_namespace)
    adelete = checking_first(BaseStore.adelete)
    alist_namespaces = checking_first(BaseStore.alist_namespaces)

    def _read(self, chat: Conversation, ops: Sequence[Op]) -> list[Result]:
        reads = Reads(chat, self._layout, self._min_score)
        items = iter(reads.get([op for op in ops if isinstance(op, GetOp)]))
        results: list[Result] = []
        for op in ops:
            if isinstance(op, SearchOp):
                results.append(reads.search(op._replace(query=None) if self._fields is None else op))
            elif isinstance(op, ListNamespacesOp):
                results.append(reads.namespaces(op))
            else:
                results.append(next(items) if isinstance(op, GetOp) else None)
        return results

    def _write(self, chat: Conversation, puts: Mapping[Address, PutOp]) -> None:
        if not puts:
            return
        # A put under a record's id replaces that record.
        earlier = Reads(chat, self._layout).by_record_id(puts)
        items = [self._as_write(op) for op in puts.values()]
        written = chat.write_many(items, source=self._source, purposes=self._purposes)
        replaced = [
            old.id
            for address, new in zip(puts, written, strict=True)
            if (old := earlier.get(address)) and old.audience == new.audience and new.decision
        ]
        if replaced:
            self._retract(chat, replaced)

    def _delete(self, chat: Conversation, addresses: Sequence[Address]) -> None:
        if not addresses:
            return
        decisions = self._retract(chat, map(self._layout.by_key, addresses))
        absent = [
            address
            for address, decision in zip(addresses, decisions, strict=True)
            if decision.rule is Rule.RECORD_ABSENT
        ]
        if records := Reads(chat, self._layout).by_record_id(absent):
            self._retract(chat, [record.id for record in records.values()])

    def _retract(self, chat: Conversation, items: Iterable[str | Mapping[str, Any]]) -> list[Decision]:
        return chat.delete_many(items, source=self._source)

    def _as_write(self, op: PutOp) -> dict[str, Any]:
        fields = self._fields if op.index is None or self._fields is None else op.index
        return {
            **self._layout.by_key((op.namespace, op.key)),
            **as_write(dict(op.value or {}), fields or ()),
            "ttl": lifetime(op.ttl, "ttl"),
        }
