"""Changes to a thread's rows: adding checkpoints, writes and transcript entries, pruning, and copying."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    TranscriptConflictError,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.constants import START

from governed_memory import Conflict, Conversation, GovernedMemory, InvalidInput
from governed_memory.types import StateTransaction
from langgraph_governed_memory._compat import TranscriptRef, TranscriptWrite
from langgraph_governed_memory.pages import LongValue, Shelf, is_long
from langgraph_governed_memory.rows import (
    PAGE_BYTES,
    RECORD,
    THREAD,
    CheckpointKey,
    CheckpointRow,
    Namespace,
    StoredCheckpoint,
    StoredValue,
    Write,
    checkpoint_keys,
    entry_key,
    key_of,
    latest_id,
    latest_key,
    load_values,
    pack,
    read_checkpoints,
    read_histories,
    read_row,
    shelf_key,
    transcript_key,
    unpack,
    value_key,
)
from langgraph_governed_memory.values import dump

_INLINE_CHARS = 64
# LangGraph's own channels, which are emptied after each step and never rebuilt.
_SIGNALS = (START, "branch:to:")


@dataclass(frozen=True)
class Extent:
    """The range of a transcript, which is an append-only list of messages that checkpoints point into.

    It has its parent's entries through `fork`, then its own through `last`.
    """

    parent: str | None
    fork: int
    last: int


@dataclass(frozen=True)
class Append:
    """What one channel of a new checkpoint adds to a transcript. `search_text` is not kept."""

    channel: str
    write: TranscriptWrite
    changed: bool
    rows: dict[int, bytes]

    @classmethod
    def of(
        cls,
        serde: SerializerProtocol,
        channel: str,
        value: TranscriptWrite | TranscriptRef,
        *,
        changed: bool,
    ) -> Self:
        if isinstance(value, TranscriptRef):
            value = TranscriptWrite(value.transcript_id, value.head, value.head)
        named = all(isinstance(entry.message_id, str) and entry.message_id for entry in value.entries)
        _require(named, "each entry needs a message_id")
        rows = {e.seq: pack([e.message_id, serde.dumps_typed(e.value)]) for e in value.entries}
        return cls(channel, value, changed, rows)


def rows_for_appends(
    state: StateTransaction, at: CheckpointKey, parent_id: str | None, appends: list[Append]
) -> dict[str, bytes]:
    """Return the rows that store `appends`. Raises if one breaks LangGraph's rules for transcripts."""
    if not appends:
        return {}
    if stored := read_row(state, *at):
        for append in appends:
            _check_replay(state, at.ns, stored, append)
        return {}
    _require(len({each.write.transcript_id for each in appends}) == len(appends), "it is written twice")
    parent = read_row(state, at.ns, parent_id)
    heads = dict(parent.pointers.values()) if parent else {}
    rows = {}
    for append in appends:
        id = append.write.transcript_id
        before = _extent(state, at.ns, id)
        if (after := _extended(before, append, heads)) != before:
            rows[transcript_key(at.ns, id)] = pack(after)
        rows |= {entry_key(at.ns, id, seq): row for seq, row in append.rows.items()}
    return rows


def read_transcript(state: StateTransaction, ns: str, ref: TranscriptRef) -> tuple[list[bytes], bool]:
    """Return the rows of entries 1 to the head, and whether the transcript goes on past it."""
    line = list(_lineage(state, ns, ref.transcript_id, ref.head))
    keys = [key for id, extent, head in reversed(line) for key in _own_keys(ns, id, extent, head)]
    rows = state.get_many(keys, namespace=THREAD)
    _require(len(rows) == ref.head, "its head is past the stored entries")
    return [rows[key] for key in keys], bool(line) and line[0][1].last > max(ref.head, line[0][1].fork)


def trim_transcripts(state: StateTransaction, pointers: Iterable[tuple[str, str, int]]) -> set[str]:
    """Cut transcripts back to what these (ns, id, head) reach. Returns the keys that are still needed."""
    reached: dict[tuple[str, str], Extent] = {}
    for ns, transcript, through in set(pointers):
        for id, extent, head in _lineage(state, ns, transcript, through):
            known = reached.get((ns, id))
            reached[ns, id] = replace(extent, last=max(head, known.last if known else extent.fork))
    extents = {transcript_key(*where): pack(extent) for where, extent in reached.items()}
    state.put_many(extents, namespace=THREAD)
    entries = (key for where, extent in reached.items() for key in _own_keys(*where, extent, extent.last))
    return {*extents, *entries}


def _extended(extent: Extent | None, append: Append, parent_heads: dict[str, int]) -> Extent:
    write = append.write
    fork = (write.parent_transcript_id, write.fork_seq or 0)
    _require((write.parent_transcript_id is None) == (write.fork_seq is None), "its fork is half stated")
    seqs = [entry.seq for entry in write.entries]
    in_order = write.base <= write.head and seqs == list(range(write.base + 1, write.head + 1))
    _require(in_order, "its entries do not run from base to head")
    if extent is None:
        _require(append.changed, "an unchanged channel points at one that is not stored")
        _require(write.base == fork[1], "a new one starts at its fork, or at 0")
        shared = 0 if fork[0] is None else parent_heads.get(fork[0], -1)
        _require(0 <= fork[1] <= shared, "the parent checkpoint does not reach its fork")
        return Extent(*fork, write.head)
    _require(fork[0] is None or fork == (extent.parent, extent.fork), "its fork cannot move")
    if not append.changed:
        _require(not seqs and 0 <= write.head <= extent.last, "an unchanged channel cannot add entries")
        return extent
    _require(parent_heads.get(write.transcript_id) == write.base, "its base is not the parent's head")
    if seqs and write.base < extent.last:
        raise TranscriptConflictError("Another run has appended to this transcript.")
    return replace(extent, last=max(extent.last, write.head))


def _check_replay(state: StateTransaction, ns: str, stored: CheckpointRow, append: Append) -> None:
    write = append.write
    pointer = tuple(stored.pointers.get(append.channel, ()))
    _require(pointer == (write.transcript_id, write.head), "a repeated put cannot move its pointer")
    sent = {entry_key(ns, write.transcript_id, entry.seq): entry.message_id for entry in write.entries}
    if {key: unpack(row)[0] for key, row in state.get_many(sent, namespace=THREAD).items()} != sent:
        raise TranscriptConflictError("A repeated put cannot change a transcript's entries.")


def _lineage(
    state: StateTransaction, ns: str, id: str | None, head: int
) -> Iterator[tuple[str, Extent, int]]:
    """Yield a transcript and then its ancestors, each with the last entry that it contributes."""
    while id is not None and (extent := _extent(state, ns, id)):
        yield id, extent, head
        id, head = extent.parent, min(head, extent.fork)


def _own_keys(ns: str, id: str, extent: Extent, head: int) -> list[str]:
    return [entry_key(ns, id, seq) for seq in range(extent.fork + 1, min(head, extent.last) + 1)]


def _extent(state: StateTransaction, ns: str, id: str) -> Extent | None:
    row = state.get(transcript_key(ns, id), namespace=THREAD)
    return None if row is None else Extent(**unpack(row))


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise InvalidInput(f"The transcript is invalid: {otherwise}.")


class NewCheckpoint:
    """A checkpoint's rows. They are serialised beforehand, so that the transaction is short.

    Args:
        inline: Channels to keep in the checkpoint's own row, whatever their size.
        pages: Shared by checkpoints that wait together to be stored, so that each page is held once.
    """

    def __init__(
        self,
        serde: SerializerProtocol,
        at: CheckpointKey,
        parent: str | None,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        inline: Collection[str] = (),
        pages: dict[bytes, bytes] | None = None,
    ) -> None:
        rest = {k: v for k, v in checkpoint.items() if k not in ("channel_values", "channel_versions")}
        run = metadata.get("run_id")
        record = CheckpointRow(
            parent=parent,
            run=None if run is None else str(run),
            rest=serde.dumps_typed(rest),
            metadata=serde.dumps_typed(metadata),
            versions=checkpoint["channel_versions"],
        )
        self._at, self._parent = at, parent
        self._appends: list[Append] = []
        self._value_rows: dict[str, bytes] = {}
        self._long: dict[str, tuple[str, LongValue]] = {}
        for channel, value in checkpoint["channel_values"].items():
            if isinstance(value, TranscriptWrite | TranscriptRef):
                record.pointers[channel] = (value.transcript_id, value.head)
                self._appends.append(Append.of(serde, channel, value, changed=channel in new_versions))
            elif _is_small(value) or channel in inline or channel not in record.versions:
                record.inline[channel] = serde.dumps_typed(value)
            else:
                record.apart.append(channel)
                if channel in new_versions:
                    key = value_key(at.ns, channel, record.versions[channel])
                    if is_long(serialized := dump(serde, value)):
                        self._long[channel] = key, LongValue(serialized, {} if pages is None else pages)
                    else:
                        self._value_rows[key] = pack(serialized)
        self._row = pack(record)
        # LangGraph answers a transcript's conflict with a fork, so it must hear of one at once.
        self.is_urgent = bool(self._appends)

    def store(self, state: StateTransaction) -> None:
        ns, id = self._at
        rows = self._value_rows | rows_for_appends(state, self._at, self._parent, self._appends)
        latest, shelves = latest_key(ns), {channel: shelf_key(ns, channel) for channel in self._long}
        found = state.get_many([latest, *shelves.values()], namespace=THREAD)
        if latest not in found or id > unpack(found[latest]):
            rows[latest] = pack(id)
        for channel, (key, value) in self._long.items():
            shelf = Shelf(ns, channel, found.get(shelves[channel]))
            rows |= value.rows(key, shelf)
            rows[shelves[channel]] = shelf.row()
        state.put_across({THREAD: rows, self._at.namespace: {RECORD: self._row}})


class NewWrites:
    """One row for a call's ordinary writes, which never change, and one for each error or interrupt."""

    def __init__(
        self, serde: SerializerProtocol, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        made = [
            Write(task_path, task_id, WRITES_IDX_MAP.get(channel, index), channel, serde.dumps_typed(value))
            for index, (channel, value) in enumerate(writes)
        ]
        special = {index: write for index, write in enumerate(made) if write.position < 0}
        ordinary = [write for write in made if write.position >= 0]
        self._replacing = {key_of(task_id, write.position): pack([write]) for write in special.values()}
        self._lasting = {key_of(task_id, len(made), *special): pack(ordinary)} if ordinary else {}
        # Whoever is told of an interrupt may resume it at once, from another process.
        self.is_urgent = bool(special)

    def store(self, state: StateTransaction, at: CheckpointKey) -> None:
        for rows, overwrite in ((self._lasting, False), (self._replacing, True)):
            if rows:
                state.put_many(rows, namespace=at.namespace, overwrite=overwrite)


def _is_small(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _INLINE_CHARS
    return value is None or isinstance(value, int | float)


def keep_latest(state: StateTransaction) -> None:
    all_keys = checkpoint_keys(state)
    latest = {ns: latest_id(state, ns) or "" for ns in {at.ns for at in all_keys}}
    _remove(state, all_keys, {at for at in all_keys if at.id < latest[at.ns]})


def remove_runs(state: StateTransaction, runs: Collection[str]) -> None:
    all_keys = checkpoint_keys(state)
    removed = {saved.at for saved in read_checkpoints(state, all_keys) if saved.record.run in runs}
    _remove(state, all_keys, removed)


def _remove(state: StateTransaction, all_keys: list[CheckpointKey], removed: set[CheckpointKey]) -> None:
    if not removed:
        return
    kept = list(read_checkpoints(state, (at for at in all_keys if at not in removed)))
    values = load_values(state, kept)
    for saved in kept:
        if (saved.at.ns, saved.record.parent) in removed:
            _fold_ancestors(state, saved)
    for at in removed:
        state.delete(*state.keys(namespace=at.namespace), namespace=at.namespace)
    latest = {latest_key(saved.at.ns): pack(saved.at.id) for saved in reversed(kept)}
    state.put_many(latest, namespace=THREAD)
    needed = trim_transcripts(state, (pointer for saved in kept for pointer in _pointers(saved)))
    pages, cut = _trim_pages(state, values)
    needed.update(latest, pages, _trim_shelves(state, kept, pages - cut))
    needed.update(*(saved.record.value_keys(saved.at.ns).values() for saved in kept))
    state.delete(*(key for key in state.keys(namespace=THREAD) if key not in needed), namespace=THREAD)


def _trim_pages(state: StateTransaction, values: list[StoredValue]) -> tuple[set[str], set[str]]:
    """Cut pages back to what `values` use. Returns the keys of all their pages, and of those cut."""
    used: dict[str, int] = {}
    for value in values:
        for key, size in value.page_sizes():
            used[key] = max(size, used.get(key, 0))
    last = state.get_many([key for key, size in used.items() if size < PAGE_BYTES], namespace=THREAD)
    cut = {key: pack(page[: used[key]]) for key, row in last.items() if len(page := unpack(row)) > used[key]}
    state.put_many(cut, namespace=THREAD)
    return set(used), set(cut)


def _trim_shelves(state: StateTransaction, kept: list[StoredCheckpoint], pages: set[str]) -> set[str]:
    """Leave only `pages` on the shelves of the channels that still have any. Returns those shelves' keys."""
    paged = {(saved.at.ns, name) for saved in kept for name, value in saved.values.items() if value.page_keys}
    channels = {shelf_key(*channel): channel for channel in paged}
    rows = state.get_many(channels, namespace=THREAD)
    for key, row in rows.items():
        shelf = Shelf(*channels[key], row)
        shelf.keep_only(pages)
        rows[key] = shelf.row()
    state.put_many(rows, namespace=THREAD)
    return set(rows)


def _fold_ancestors(state: StateTransaction, saved: StoredCheckpoint) -> None:
    """Copy into the checkpoint the ancestors' writes that its delta channels are rebuilt from."""
    record = saved.record
    saved_with = {*record.inline, *record.pointers, *(saved.values.keys() & record.apart)}
    rebuilt = [name for name in record.versions if not name.startswith(_SIGNALS) and name not in saved_with]
    record.folded = read_histories(state, saved, rebuilt)
    record.parent = None
    state.put(RECORD, pack(record), namespace=saved.at.namespace)


def _pointers(saved: StoredCheckpoint) -> list[tuple[str, str, int]]:
    folded = (history.pointer for history in saved.record.folded.values() if history.pointer)
    return [(saved.at.ns, id, head) for id, head in (*saved.record.pointers.values(), *folded)]


def copy_thread(memory: GovernedMemory, source: Conversation, target: Conversation) -> None:
    with target.state.transaction() as state:
        _require_empty(state)
    with source.state.transaction() as state:
        generation = state.generation
        rows = {namespace: state.items(namespace=namespace) for namespace in _namespaces(state)}
    if not rows:
        return
    # The label is taken after the rows are read and before they are written, so it covers all of them,
    # unless the source shed it in between.
    memory.conversation(target.principal, id=target.id, continues=source)
    with source.state.transaction() as state:
        if state.generation != generation:
            raise Conflict("The thread was deleted while it was being copied.")
    with target.state.transaction() as state:
        _require_empty(state)
        state.put_across(rows)


def _namespaces(state: StateTransaction) -> list[Namespace]:
    return [namespace for namespace in state.namespaces() if namespace[: len(THREAD)] == THREAD]


def _require_empty(state: StateTransaction) -> None:
    if _namespaces(state):
        raise Conflict("The target thread has checkpoints already. Delete it, or copy to a new id.")
