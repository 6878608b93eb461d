"""`GovernedStore`: a LangGraph store over the governed memory.

The store would then miss the thread that the manager's messages come from, and write them without its label.
So the manager's methods are wrapped to keep the config within the store's reach. Other stores ignore that.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import chain, takewhile
from typing import Any, Literal

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from governed_memory import Conversation, Decision, GovernedMemory, InvalidInput, Record, Rule
from governed_memory.adapting import PrincipalSource, in_thread
from langchain_governed_memory._compat import require
from langchain_governed_memory.retrievers import may_be_record_id
from langchain_governed_memory.runs import as_one_run, connect
from langgraph_governed_memory._compat import store_of_manager, wrap_langmem_managers
from langgraph_governed_memory.items import (
    OWN,
    Address,
    Audiences,
    Layout,
    Namespace,
    as_write,
    checked_ops,
    checked_ttl_config,
    indexed_fields,
    lifetime,
    meets,
    nameable_part,
    starts_with,
    value_of,
    with_namespace_check,
    writable_namespace,
)
from langgraph_governed_memory.replaced import governed_in_run, is_replaced

_Scored = tuple[Record, float | None]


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
        trusted_only: Every read withholds unverified items too, so that none taints the conversation.
        hops: As in `Conversation.search`. The linked items follow a query's page, beyond its `limit`.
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
        trusted_only: bool = False,
        hops: int = 1,
    ) -> None:
        connect(memory)
        _let_managers_pass_their_config()
        self.memory = memory
        self.ttl_config = checked_ttl_config(ttl)
        self._layout = Layout(audience, unfiled_under)
        self._principal = principal
        self._source = source
        self._purposes = purposes if purposes is None or isinstance(purposes, str) else tuple(purposes)
        self._fields = indexed_fields(index, memory)
        self._ranking = {"min_score": min_score, "hops": hops}
        self._trusted_only = trusted_only
        # With these, `govern` makes a store that differs only in the options that it is given.
        self.settings: dict[str, Any] = {
            "audience": audience,
            "principal": principal,
            "source": source,
            "purposes": self._purposes,
            "index": index,
            "ttl": ttl,
            "unfiled_under": unfiled_under,
            **self._ranking,
            "trusted_only": trusted_only,
        }

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run `ops`. Reads see the state before the batch, and the last change to each key wins."""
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
        return await in_thread(self.batch, list(ops))

    get = with_namespace_check(BaseStore.get)
    search = with_namespace_check(BaseStore.search)
    put = with_namespace_check(BaseStore.put, writable_namespace)
    delete = with_namespace_check(BaseStore.delete)
    list_namespaces = with_namespace_check(BaseStore.list_namespaces)
    aget = with_namespace_check(BaseStore.aget)
    asearch = with_namespace_check(BaseStore.asearch)
    aput = with_namespace_check(BaseStore.aput, writable_namespace)
    adelete = with_namespace_check(BaseStore.adelete)
    alist_namespaces = with_namespace_check(BaseStore.alist_namespaces)

    def _read(self, chat: Conversation, ops: Sequence[Op]) -> list[Result]:
        reads = _Reader(chat, self._layout, trusted_only=self._trusted_only, **self._ranking)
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
        earlier = _Reader(chat, self._layout, trusted_only=self._trusted_only).by_record_id(puts)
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
        if records := _Reader(chat, self._layout, trusted_only=self._trusted_only).by_record_id(absent):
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


class _Reader:
    """A store's gets, searches and namespace listings, as reads of one conversation."""

    def __init__(self, chat: Conversation, layout: Layout, *, trusted_only: bool, **ranking: Any) -> None:
        self._chat = chat
        self._layout = layout
        self._ranking = ranking
        self._trusted_only = trusted_only

    def get(self, ops: Sequence[GetOp]) -> list[Item | None]:
        found: dict[Address, Record] = {}
        for renew in {op.refresh_ttl for op in ops}:
            addresses = [(op.namespace, op.key) for op in ops if op.refresh_ttl is renew]
            found |= self._find(addresses, addresses, renew=renew)
        return [
            Item(**self._fields(record, (namespace, key)))
            if (record := found.get((namespace, key)))
            else None
            for namespace, key, _ in ops
        ]

    def by_record_id(self, addresses: Iterable[Address]) -> dict[Address, Record]:
        """Return the records that appear at these addresses with their id for a key."""
        return self._find([], addresses, renew=False)

    def search(self, op: SearchOp) -> list[SearchItem]:
        prefix, layout, principal = op.namespace_prefix, self._layout, self._chat.principal
        mapped = layout.audiences_under(prefix, principal)
        with_unfiled = layout.shows_unfiled(prefix)
        audiences = principal.audiences if with_unfiled else mapped or [OWN]

        def is_wanted(namespace: Namespace) -> bool:
            if with_unfiled and not namespace:
                return True
            return starts_with(namespace, prefix) and layout.audience_of(namespace) in mapped

        fetch = partial(self._fetch, op, audiences, is_wanted)
        if len(audiences) == 1:
            return self._items(chain(*fetch(op.limit, op.offset)), prefix)
        # The memory tests a namespace without its space, so a record from the wrong one may take a place
        # on any page. Counting from the start keeps the pages exact.
        count = end = op.offset + op.limit
        while True:
            scored, linked = fetch(count, 0)
            items = self._items(scored, prefix)
            if len(items) >= end or len(scored) < count:
                return items[op.offset : end] + self._items(linked, prefix)
            count = end + 2 * (len(scored) - len(items))

    def namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        path = next((path for match_type, path in conditions if match_type == "prefix"), ())
        prefix = tuple(takewhile(lambda label: label != "*", path))
        audiences = self._layout.audiences_under(prefix, self._chat.principal) or [OWN]

        def listed(audience: str, limit: int, offset: int) -> list[Namespace]:
            def is_wanted(namespace: Namespace) -> bool:
                is_match = meets(namespace, conditions) and nameable_part(namespace) == namespace
                return is_match and self._layout.audience_of(namespace) == audience

            page: dict[str, Any] = {"depth": op.max_depth, "limit": limit, "offset": offset}
            return list(
                self._chat.namespaces(
                    namespace=is_wanted, audience=audience, trusted_only=self._trusted_only, **page
                )
            )

        if len(audiences) == 1:
            return listed(audiences[0], op.limit, op.offset)
        end = op.offset + op.limit
        return sorted({each for audience in audiences for each in listed(audience, end, 0)})[op.offset : end]

    def _find(
        self, by_key: Sequence[Address], by_id: Iterable[Address], *, renew: bool
    ) -> dict[Address, Record]:
        """Get records by key and by id. Where an address matches both, the key wins."""
        ids = [address for address in by_id if may_be_record_id(address[1])]
        requests = [*({"id": id} for _, id in ids), *map(self._layout.by_key, by_key)]
        records = (
            self._chat.get_many(requests, renew=renew, trusted_only=self._trusted_only) if requests else []
        )
        return {
            address: record
            for address, record in zip([*ids, *by_key], records, strict=True)
            if record and self._layout.address_of(record, address[0]) == address
        }

    def _fetch(
        self,
        op: SearchOp,
        audiences: Sequence[str],
        is_wanted: Callable[[Namespace], bool],
        limit: int,
        offset: int,
    ) -> tuple[list[_Scored], list[_Scored]]:
        """The page, and what further hops add to it."""
        scope: dict[str, Any] = {
            "audience": audiences,
            "namespace": is_wanted,
            "filter": op.filter,
            "offset": offset,
            "renew": op.refresh_ttl,
            "trusted_only": self._trusted_only,
        }
        if op.query and op.query.strip():
            hits = self._chat.search(op.query, limit, **self._ranking, **scope)
            page: list[_Scored] = [(hit.record, hit.score) for hit in hits if not hit.via]
            return page, [(hit.record, hit.score) for hit in hits if hit.via]
        return [(record, None) for record in self._chat.list(limit=limit, newest_first=True, **scope)], []

    def _items(self, scored: Iterable[_Scored], prefix: Namespace) -> list[SearchItem]:
        return [
            SearchItem(**self._fields(record, address), score=score)
            for record, score in scored
            if (address := self._layout.address_of(record, prefix))
        ]

    def _fields(self, record: Record, address: Address) -> dict[str, Any]:
        namespace, key = address
        return {
            "namespace": namespace,
            "key": key,
            "value": value_of(record),
            "created_at": record.created_at,
            "updated_at": record.updated_at,
        }


def governed_backend(
    memory: GovernedMemory, *, namespace: str | Sequence[str] = "files", **store_options: Any
) -> Any:
    """Return a backend for deepagents that keeps each user's files in `memory`, each with its label.

    Args:
        store_options: For `GovernedStore`, such as `audience=`. Files are not embedded unless `index=` says.
    """
    labels = writable_namespace((namespace,) if isinstance(namespace, str) else namespace)
    store = GovernedStore(memory, **{"index": False, **store_options})
    return require("deepagents.backends", "StoreBackend")(store=store, namespace=lambda runtime: labels)


@cache
def _let_managers_pass_their_config() -> None:
    """Let a store find the config that a LangMem manager was called with.

    A manager does not pass it on, so the store would write its messages without their thread's label.
    """
    wrap_langmem_managers(_manager_call)


def _manager_call(arguments: Mapping[str, Any]) -> AbstractContextManager[None]:
    store = store_of_manager(arguments["self"])
    if is_replaced(store) and not governed_in_run():
        raise InvalidInput(
            f"This LangMem manager still uses the {type(store).__name__} that govern replaced, so the "
            "governed agent would not find what it saves. Give it store=agent.store."
        )
    return as_one_run(arguments.get("config"))
