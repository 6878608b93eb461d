"""Importing a Mem0 store, so that `Memory` finds each memory under its old id."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import checked_memory
from governed_memory.importing import (
    ImportOptions,
    ImportResult,
    IncomingRecord,
    Problem,
    ShortRead,
    chroma_rows,
    import_items,
    read_time,
)
from mem0_governed_memory import _compat
from mem0_governed_memory.records import (
    OWN_FIELDS,
    SECTION,
    Directory,
    Entry,
    callers_metadata,
    end_of,
    hash_of,
    key_of,
)
from mem0_governed_memory.scopes import scope_of, user_for

Row = tuple[object, Mapping[str, Any]]
_PAGE = 500
# Some stores cut a listing short with no error, as Mem0's Supabase store does at 1,000 rows.
_USUAL_CAPS = (100, 1_000, 1_024, 10_000, 16_384, 100_000)
_KEPT_APART = ("actor_id", "role", "attributed_to")
_NOT_METADATA = {
    *OWN_FIELDS,
    *_KEPT_APART,
    *("data", "hash", "text_lemmatized", "created_at", "updated_at", "expiration_date"),
}


def import_mem0(old: object, memory: GovernedMemory, **options: Unpack[ImportOptions]) -> ImportResult:
    """Copy every memory of `old`: a `mem0.Memory` or `AsyncMemory`, or (id, payload) pairs from its store."""
    directory = Directory(checked_memory(memory))
    rows = old if isinstance(old, Iterable) and not isinstance(old, str) else _rows(old)
    purposes = options.get("purposes") or ()
    options["purposes"] = purposes = (purposes,) if isinstance(purposes, str) else tuple(purposes)
    purpose = next((name for name in purposes if name != "*"), options.get("purpose"))

    def file_ids(items: Sequence[IncomingRecord]) -> None:
        entries = {item.where: Entry(scope_of(item.write["metadata"][SECTION]), purpose) for item in items}
        directory.add(options.get("tenant", "default"), entries)

    items = (_incoming(str(id), payload or {}) for id, payload in rows)
    return import_items(items, memory, before_writing=file_ids, **options)


def qdrant_rows(client: Any, collection: str) -> Iterator[Row]:
    """Yield each point's id and payload. Raises `ShortRead` if fewer come than Qdrant counted."""
    expected, read, offset = client.count(collection, exact=True).count, 0, None
    while True:
        points, offset = client.scroll(collection, limit=_PAGE, offset=offset, with_vectors=False)
        yield from ((point.id, point.payload) for point in points)
        read += len(points)
        if offset is None:
            break
    if read < expected:
        raise ShortRead(
            f"Qdrant gave {read:,} of its {expected:,} points. Stop what writes to it, and rerun."
        )


def _rows(old: object) -> Iterable[Row]:
    store = _compat.vector_store(old)
    if (collection := _compat.chroma_collection(store)) is not None:
        return ((id, payload) for id, _, payload in chroma_rows(collection))
    if qdrant := _compat.qdrant_collection(store):
        return qdrant_rows(*qdrant)
    return _listed(store)


def _listed(store: object) -> Iterator[Row]:
    """Yield the rows of Mem0's own listing. Raises `ShortRead` unless that plainly reached the end."""
    rows, is_whole = _longest_listing(store)
    yield from rows
    if not rows:
        raise ShortRead("It listed nothing. Either it is empty, or it failed: Mem0's log would say why.")
    if not is_whole or len(rows) in _USUAL_CAPS:
        raise ShortRead(
            f"Its listing stops at {len(rows):,} rows, which looks like a limit of the store. If it holds "
            "more, read them with the store's own client, and give import_mem0 the (id, payload) pairs."
        )


def _longest_listing(store: object) -> tuple[list[Row], bool]:
    """Return the most rows that `store.list` gives, and whether that was fewer than were asked for.

    It has no pages, so it is asked for more each time. Many stores answer a request over their limit with
    an empty list, so after such an answer the limit is found by bisection.
    """
    longest: list[Row] = []
    wanted, too_many = _PAGE, None
    while wanted > len(longest):
        rows = _compat.list_rows(store, wanted)
        if not rows or len(rows) < len(longest):
            too_many = wanted
        elif len(rows) < wanted:
            return rows, True
        else:
            longest = rows
        wanted = wanted * 4 if too_many is None else (len(longest) + too_many) // 2
    return longest, False


def _incoming(id: str, payload: Mapping[str, Any]) -> IncomingRecord | Problem:
    try:
        if not any(scope := scope_of(payload)):
            return Problem(id, "It has no owner: no user_id, agent_id or run_id.")
        if not isinstance(text := payload.get("data"), str):
            return Problem(id, 'It has no text under "data", where Mem0 keeps it.')
        fields = {name: payload[name] for name in _KEPT_APART if payload.get(name) is not None}
        metadata = callers_metadata({name: payload[name] for name in payload if name not in _NOT_METADATA})
        created_at = read_time(payload.get("created_at"), "created_at")
        write = {
            "text": text,
            "key": key_of(id),
            "audience": scope.audience,
            "metadata": {**metadata, SECTION: {**scope.ids, **fields, "hash": hash_of(text)}},
            "created_at": created_at,
            "updated_at": read_time(payload.get("updated_at"), "updated_at") or created_at,
            "expires": end_of(payload.get("expiration_date")),
        }
    except InvalidInput as error:
        return Problem(id, str(error))
    return IncomingRecord(where=id, user=user_for(scope), write=write, origin="mem0")
