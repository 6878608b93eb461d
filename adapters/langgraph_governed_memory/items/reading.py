"""A store's gets, searches and namespace listings, as reads of one conversation."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from langgraph.store.base import GetOp, Item, ListNamespacesOp, SearchItem, SearchOp

from governed_memory import Conversation, Record
from langchain_governed_memory.documents import may_be_record_id
from langgraph_governed_memory.items.layout import OWN, Address, Layout
from langgraph_governed_memory.items.namespaces import Namespace, meets, nameable_part, starts_with
from langgraph_governed_memory.items.values import value_of

_Scored = tuple[Record, float | None]


class Reads:
    def __init__(self, chat: Conversation, layout: Layout, min_score: float | None = None) -> None:
        self._chat = chat
        self._layout = layout
        self._min_score = min_score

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
        """The records that appear at these addresses with their id for a key."""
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
            return self._items(fetch(op.limit, op.offset), prefix)
        # The memory tests a namespace without its space, so a record from the wrong one may take a place
        # on any page. Counting from the start keeps the pages exact.
        count = end = op.offset + op.limit
        while True:
            scored = fetch(count, 0)
            items = self._items(scored, prefix)
            if len(items) >= end or len(scored) < count:
                return items[op.offset : end]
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
            return list(self._chat.namespaces(namespace=is_wanted, audience=audience, **page))

        if len(audiences) == 1:
            return listed(audiences[0], op.limit, op.offset)
        end = op.offset + op.limit
        return sorted({each for audience in audiences for each in listed(audience, end, 0)})[op.offset : end]

    def _find(
        self, by_key: Sequence[Address], by_id: Iterable[Address], *, renew: bool
    ) -> dict[Address, Record]:
        """A key wins over a record's id."""
        ids = [address for address in by_id if may_be_record_id(address[1])]
        requests = [*({"id": id} for _, id in ids), *map(self._layout.by_key, by_key)]
        records = self._chat.get_many(requests, renew=renew) if requests else []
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
    ) -> list[_Scored]:
        scope: dict[str, Any] = {
            "audience": audiences,
            "namespace": is_wanted,
            "filter": op.filter,
            "offset": offset,
            "renew": op.refresh_ttl,
        }
        if op.query and op.query.strip():
            hits = self._chat.search(op.query, limit, min_score=self._min_score, **scope)
            return [(hit.record, hit.score) for hit in hits]
        return [(record, None) for record in self._chat.list(limit=limit, newest_first=True, **scope)]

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
