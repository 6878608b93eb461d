"""Importing a store, so that `GovernedStore` finds each item under its old namespace and key."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Literal, Unpack

from langgraph.store.base import BaseStore, IndexConfig

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import checked_memory
from governed_memory.importing import (
    ImportOptions,
    ImportResult,
    IncomingRecord,
    Problem,
    owner_of,
    read_time,
)
from langgraph_governed_memory.importing.marks import all_items, import_and_mark
from langgraph_governed_memory.importing.tables import Row, dialect, paged, require_other_thread
from langgraph_governed_memory.items.layout import Audiences, Layout
from langgraph_governed_memory.items.namespaces import Namespace, checked_key, writable_namespace
from langgraph_governed_memory.items.options import indexed_fields, lifetime
from langgraph_governed_memory.items.values import as_write, checked_value


def import_store(
    old: BaseStore,
    memory: GovernedMemory,
    *,
    owner: str | Callable[[Namespace], object] | None = None,
    audience: Audiences | None = None,
    index: IndexConfig | Literal[False] | None = None,
    **options: Unpack[ImportOptions],
) -> ImportResult:
    """Copy every item of `old`, without refreshing its TTLs.

    Args:
        owner: The user whose items they are, or a function from an item's namespace to its user.
        audience: As for `GovernedStore`, like `index`. Items in a shared space need no owner.
    """
    if not isinstance(old, BaseStore):
        raise InvalidInput(f"old must be a LangGraph store, not {type(old).__name__}.")
    require_other_thread(old)
    layout, fields = Layout(audience, None), indexed_fields(index, checked_memory(memory))

    def incoming(row: Row) -> IncomingRecord | Problem:
        where = f"{'.'.join(map(str, row['namespace']))}/{row['key']}"
        try:
            namespace, value = writable_namespace(row["namespace"]), _value(row["value"])
            ttl, end = (
                lifetime(row.get("ttl_minutes"), "Its TTL"),
                read_time(row.get("expires_at"), "Its expiry"),
            )
            write = {
                **layout.by_key((namespace, checked_key(row["key"]))),
                **as_write(value, fields or ()),
                "ttl": ttl,
                "expires": end if ttl is None else None,
                **{name: read_time(row[name], name) for name in ("created_at", "updated_at")},
            }
        except InvalidInput as error:
            return Problem(where, str(error))
        return IncomingRecord(
            where=where,
            user=owner_of(owner, namespace),
            write=write,
            origin="langgraph store",
            renewed_at=end - ttl if end and ttl is not None else None,
        )

    rows = _from_table(old) if dialect(old) else _searched(old)
    return import_and_mark(old, map(incoming, rows), memory, options)


def _from_table(old: BaseStore) -> Iterator[Row]:
    """An `Item` does not say when it expires, but its row does."""
    for row in paged(old, "SELECT * FROM store", ("prefix", "key")):
        yield {**row, "namespace": tuple(row["prefix"].split("."))}


def _searched(old: BaseStore) -> Iterator[Row]:
    minutes = (old.ttl_config or {}).get("default_ttl")
    return ({**item.dict(), "ttl_minutes": minutes} for item in all_items(old))


def _value(stored: object) -> dict[str, Any]:
    try:
        return checked_value(json.loads(stored) if isinstance(stored, str | bytes) else stored)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        raise InvalidInput("Its value is not JSON.") from None
