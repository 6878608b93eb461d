"""Import LangGraph's own stores and savers, so that items keep their keys and threads resume.

An import leaves a mark in the memory: a digest of how much the old one held, and of its newest change.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any, Literal, Unpack

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, Checkpoint, CheckpointTuple
from langgraph.store.base import BaseStore, IndexConfig, SearchItem

from governed_memory import GovernedMemory, InvalidInput, Principal
from governed_memory.adapting import checked_memory
from governed_memory.importing import (
    ImportOptions,
    ImportResult,
    Incoming,
    IncomingConversation,
    IncomingRecord,
    Problem,
    import_items,
    owner_of,
    read_time,
)
from governed_memory.types import State, StateTransaction
from langgraph_governed_memory import rows
from langgraph_governed_memory._compat import (
    OpaqueSerializer,
    Row,
    Saver,
    TranscriptRef,
    dialect,
    has_table,
    paged,
    require_other_thread,
    select,
    with_opaque_serializer,
)
from langgraph_governed_memory.edits import Extent, NewCheckpoint, NewWrites
from langgraph_governed_memory.items import (
    Audiences,
    Layout,
    Namespace,
    as_write,
    checked_key,
    checked_value,
    indexed_fields,
    lifetime,
    writable_namespace,
)
from langgraph_governed_memory.rows import (
    THREAD,
    CheckpointKey,
    entry_key,
    key_of,
    pack,
    transcript_key,
    value_key,
)

Owner = str | Callable[[dict[str, Any]], object]
# By a checkpoint's namespace and id, and a task's id.
TaskPaths = Mapping[tuple[str, str, str], str]
Stock = BaseStore | BaseCheckpointSaver[Any]
_MARKS = "langgraph imports"
_PAGE = 1_000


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

    rows = _from_table(old) if dialect(old) else _from_search(old)
    return _import_and_mark(old, map(incoming, rows), memory, options)


def _from_table(old: BaseStore) -> Iterator[Row]:
    """Read the store's table, whose rows say when each item expires. An `Item` does not."""
    for row in paged(old, "SELECT * FROM store", ("prefix", "key")):
        yield {**row, "namespace": tuple(row["prefix"].split("."))}


def _from_search(old: BaseStore) -> Iterator[Row]:
    minutes = (old.ttl_config or {}).get("default_ttl")
    return ({**item.dict(), "ttl_minutes": minutes} for item in _all_items(old))


def _value(stored: object) -> dict[str, Any]:
    try:
        return checked_value(json.loads(stored) if isinstance(stored, str | bytes) else stored)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        raise InvalidInput("Its value is not JSON.") from None


def import_checkpoints(
    old: Saver,
    memory: GovernedMemory,
    *,
    owner: Owner,
    thread_ids: Iterable[str] | None = None,
    **options: Unpack[ImportOptions],
) -> ImportResult:
    """Copy every thread of `old`, with its history and pending writes. Each takes the label of `source`.

    Args:
        owner: The user whose threads they are, or a function from a checkpoint's metadata, with its
            "thread_id", to its user.
        thread_ids: Only these threads.
    """
    if not isinstance(old, BaseCheckpointSaver):
        raise InvalidInput(f"old must be a LangGraph saver, not {type(old).__name__}.")
    if options.get("purposes"):
        raise InvalidInput("A thread serves one purpose. Give `purpose`, and leave out `purposes`.")
    if isinstance(thread_ids, str):
        raise InvalidInput("thread_ids must be a list of ids, not one string.")
    checked_memory(memory)
    require_other_thread(old)
    reader = with_opaque_serializer(old)
    ids = _thread_ids(reader) if thread_ids is None else thread_ids
    threads = (_incoming(reader, id, owner) for id in ids)
    if thread_ids is not None:
        return import_items(threads, memory, **options)
    return _import_and_mark(old, threads, memory, options)


def _thread_ids(old: Saver) -> Iterator[str]:
    if dialect(old):
        # Listing every checkpoint would load them all.
        rows = paged(old, "SELECT DISTINCT thread_id FROM checkpoints", ("thread_id",))
        yield from (row["thread_id"] for row in rows)
    else:
        yield from dict.fromkeys(saved.config["configurable"]["thread_id"] for saved in old.list(None))


def _incoming(old: Saver, id: str, owner: Owner) -> IncomingConversation | Problem:
    where, metadata = f"thread {id}", []
    copy = _ThreadCopy(_task_paths(old, id))
    try:
        for saved in old.list({"configurable": {"thread_id": id}}):
            metadata.append({**saved.metadata, "thread_id": id})
            copy.add(saved)
        copy.add_transcripts(old, id)
    except InvalidInput as error:
        return Problem(where, str(error))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        return Problem(where, f"A checkpoint is damaged, or under another key ({type(error).__name__}).")
    if not metadata:
        return Problem(where, "It has no checkpoints.")
    if len(named := {owner_of(owner, each) for each in metadata} - {None}) > 1:
        return Problem(where, "Its checkpoints name several users, and a thread has one owner.")
    return IncomingConversation(
        where=where,
        user=next(iter(named), None),
        id=str(id),
        fingerprint=copy.fingerprint,
        outline=copy.outline,
        read_outline=_read_outline,
        store=copy.store,
    )


def _task_paths(old: Saver, id: str) -> TaskPaths:
    table = {"sqlite": "writes", "postgres": "checkpoint_writes"}.get(dialect(old) or "")
    # Older tables have no such column.
    if table is None or not any("task_path" in row for row in select(old, f"SELECT * FROM {table} LIMIT 1")):
        return {}
    query = (
        f"SELECT DISTINCT checkpoint_ns, checkpoint_id, task_id, task_path FROM {table} WHERE thread_id = ?"
    )
    rows = select(old, query, [str(id)])
    return {(row["checkpoint_ns"], row["checkpoint_id"], row["task_id"]): row["task_path"] for row in rows}


class _ThreadCopy:
    """One thread of another saver, as the rows that `GovernedCheckpointer` would have written."""

    def __init__(self, task_paths: TaskPaths) -> None:
        self._serde = OpaqueSerializer()
        self._task_paths = task_paths
        self._checkpoints: dict[CheckpointKey, NewCheckpoint] = {}
        self._writes: list[tuple[CheckpointKey, NewWrites]] = []
        self._values: dict[str, bytes] = {}
        self._pages: dict[bytes, bytes] = {}
        self._heads: dict[tuple[str, str], int] = {}
        self._transcript_rows: dict[str, bytes] = {}
        self._hash = sha256()

    @property
    def fingerprint(self) -> str:
        return self._hash.hexdigest()

    @property
    def outline(self) -> str:
        return _outline(self._checkpoints)

    def add(self, saved: CheckpointTuple) -> None:
        where = saved.config["configurable"]
        at = CheckpointKey(where.get("checkpoint_ns") or "", str(where["checkpoint_id"]))
        parent = saved.parent_config["configurable"].get("checkpoint_id") if saved.parent_config else None
        checkpoint = _with_text_versions(saved.checkpoint)
        versions, new, clashing = checkpoint["channel_versions"], {}, set()
        for channel, value in checkpoint["channel_values"].items():
            if isinstance(value, TranscriptRef):
                transcript = (at.ns, value.transcript_id)
                self._heads[transcript] = max(value.head, self._heads.get(transcript, 0))
            elif channel in versions:
                key, content = value_key(at.ns, channel, versions[channel]), self._digest(value)
                if key not in self._values:
                    self._values[key], new[channel] = content, versions[channel]
                elif self._values[key] != content:
                    # A saver that counts versions gives two branches the same ones.
                    clashing.add(channel)
        self._checkpoints[at] = NewCheckpoint(
            self._serde, at, parent, checkpoint, saved.metadata, new, inline=clashing, pages=self._pages
        )
        self._add_writes(at, saved.pending_writes or [])
        self._hash.update(key_of(*at).encode() + self._digest(saved.pending_writes))

    def add_transcripts(self, old: BaseCheckpointSaver[Any], thread_id: str) -> None:
        """Copy each transcript whole, including the entries that it shares with its ancestors."""
        for (ns, id), head in self._heads.items():
            config = {"thread_id": thread_id, "checkpoint_ns": ns}
            transcript = old.get_transcript(config={"configurable": config}, ref=TranscriptRef(id, head))
            self._transcript_rows[transcript_key(ns, id)] = pack(Extent(None, 0, head))
            for entry in transcript.entries:
                row = pack([entry.message_id, self._serde.dumps_typed(entry.value)])
                self._transcript_rows[entry_key(ns, id, entry.seq)] = row

    def store(self, state: StateTransaction) -> None:
        state.put_many(self._transcript_rows, namespace=THREAD)
        for at in sorted(self._checkpoints):
            self._checkpoints[at].store(state)
        for at, writes in self._writes:
            writes.store(state, at)

    def _add_writes(self, at: CheckpointKey, pending: Iterable[tuple[str, str, Any]]) -> None:
        by_task: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        for task, channel, value in pending:
            by_task[task].append((channel, value))
        for rank, (task, writes) in enumerate(by_task.items()):
            # Paths order the tasks. Where a saver does not tell them, the order that it gave is kept.
            path = self._task_paths.get((*at, task), f"{rank:08}")
            # Errors and interrupts go last, so that the other writes keep their positions.
            writes.sort(key=lambda write: write[0] in WRITES_IDX_MAP)
            self._writes.append((at, NewWrites(self._serde, writes, task, path)))

    def _digest(self, value: object) -> bytes:
        encoding, content = self._serde.dumps_typed(value)
        return sha256(encoding.encode() + content).digest()


def _read_outline(state: StateTransaction) -> str | None:
    return _outline(keys) if (keys := rows.checkpoint_keys(state)) else None


def _outline(keys: Iterable[CheckpointKey]) -> str:
    return sha256(key_of(*sorted(keys)).encode()).hexdigest()


def _with_text_versions(checkpoint: Checkpoint) -> Checkpoint:
    """Turn numeric versions into text, so that LangGraph can compare them with the ones that follow."""

    def as_text(versions: Mapping[str, str | int | float]) -> dict[str, str | int | float]:
        return {name: each if isinstance(each, str) else f"{each:049.16f}" for name, each in versions.items()}

    return {
        **checkpoint,
        "channel_versions": as_text(checkpoint["channel_versions"]),
        "versions_seen": {node: as_text(seen) for node, seen in checkpoint["versions_seen"].items()},
    }


def holds_unimported_data(old: Stock, memory: GovernedMemory) -> bool:
    """Whether `old` has data, and no import of it as it is now has left its mark in the memory."""
    mark = _mark_of(old)
    return mark is not None and _marks(memory).get(mark) is None


def _import_and_mark(
    old: Stock, items: Iterable[Incoming | Problem], memory: GovernedMemory, options: ImportOptions
) -> ImportResult:
    """Import `items`, which come from `old`, and leave the mark if none was refused."""
    mark = _mark_of(old)
    result = import_items(items, memory, **options)
    if mark and not result.refused and not options.get("dry_run"):
        with _marks(memory).transaction() as state:
            state.keep()
            state.put(mark, b"")
    return result


def _mark_of(old: Stock) -> str | None:
    """Return a digest of how much `old` holds and of its newest change, or None if it is empty."""
    summary = _store_summary(old) if isinstance(old, BaseStore) else _newest_checkpoint(old)
    return None if summary is None else sha256(summary.encode()).hexdigest()


def _all_items(old: BaseStore) -> Iterator[SearchItem]:
    offset = 0
    # Only an empty page is the end, since a store may return fewer items than it was asked for.
    while items := old.search((), limit=_PAGE, offset=offset, refresh_ttl=False):
        yield from items
        offset += len(items)


def _marks(memory: GovernedMemory) -> State:
    return memory.conversation(Principal(_MARKS), id=_MARKS).state


def _store_summary(old: BaseStore) -> str | None:
    if not dialect(old):
        times = [item.updated_at for item in _all_items(old)]
        count, newest = len(times), max(times, default=None)
    elif has_table(old, "store"):
        (row,) = select(old, "SELECT COUNT(*) AS count, MAX(updated_at) AS newest FROM store")
        count, newest = row["count"], row["newest"]
    else:
        return None
    return f"{count} {read_time(newest, 'updated_at')}" if count else None


def _newest_checkpoint(old: BaseCheckpointSaver[Any]) -> str | None:
    if not dialect(old):
        return max((saved.checkpoint["id"] for saved in with_opaque_serializer(old).list(None)), default=None)
    if not has_table(old, "checkpoints"):
        return None
    newest: str | None = select(old, "SELECT MAX(checkpoint_id) AS id FROM checkpoints")[0]["id"]
    return newest
