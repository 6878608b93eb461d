"""Transcripts: append-only lists of messages, which a checkpoint only points into."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _TranscriptRef, _TranscriptWrite

from governed_memory import InvalidInput
from governed_memory.types import StateTransaction
from langgraph_governed_memory.checkpoints.layout import (
    THREAD,
    Place,
    Record,
    entry_key,
    pack,
    transcript_key,
    unpack,
)
from langgraph_governed_memory.checkpoints.reading import read_record


@dataclass(frozen=True)
class Extent:
    """A transcript has its parent's entries through `fork`, then its own through `last`."""

    parent: str | None
    fork: int
    last: int


@dataclass(frozen=True)
class Append:
    """What one channel of a new checkpoint adds to a transcript. `search_text` is not kept."""

    channel: str
    write: _TranscriptWrite
    changed: bool
    rows: dict[int, bytes]

    @classmethod
    def of(
        cls,
        serde: SerializerProtocol,
        channel: str,
        value: _TranscriptWrite | _TranscriptRef,
        *,
        changed: bool,
    ) -> Self:
        if isinstance(value, _TranscriptRef):
            value = _TranscriptWrite(value.transcript_id, value.head, value.head)
        named = all(isinstance(entry.message_id, str) and entry.message_id for entry in value.entries)
        _require(named, "each entry needs a message_id")
        rows = {e.seq: pack([e.message_id, serde.dumps_typed(e.value)]) for e in value.entries}
        return cls(channel, value, changed, rows)


def rows_for_appends(
    state: StateTransaction, place: Place, parent_id: str | None, appends: list[Append]
) -> dict[str, bytes]:
    """Raises if an append breaks one of the rules on LangGraph's `_TranscriptWrite`."""
    if not appends:
        return {}
    if stored := read_record(state, *place):
        for append in appends:
            _check_replay(state, place.ns, stored, append)
        return {}
    _require(len({each.write.transcript_id for each in appends}) == len(appends), "it is written twice")
    parent = read_record(state, place.ns, parent_id)
    heads = dict(parent.pointers.values()) if parent else {}
    rows = {}
    for append in appends:
        id = append.write.transcript_id
        before = _extent(state, place.ns, id)
        if (after := _extended(before, append, heads)) != before:
            rows[transcript_key(place.ns, id)] = pack(after)
        rows |= {entry_key(place.ns, id, seq): row for seq, row in append.rows.items()}
    return rows


def read_transcript(state: StateTransaction, ns: str, ref: _TranscriptRef) -> tuple[list[bytes], bool]:
    """The rows of entries 1 to the head, and whether the transcript goes on past it."""
    line = list(_line(state, ns, ref.transcript_id, ref.head))
    keys = [key for id, extent, head in reversed(line) for key in _own_keys(ns, id, extent, head)]
    rows = state.get_many(keys, namespace=THREAD)
    _require(len(rows) == ref.head, "its head is past the stored entries")
    return [rows[key] for key in keys], bool(line) and line[0][1].last > max(ref.head, line[0][1].fork)


def trim_transcripts(state: StateTransaction, pointers: Iterable[tuple[str, str, int]]) -> set[str]:
    """Cut transcripts back to what these (ns, id, head) reach. Returns the keys that are still needed."""
    reached: dict[tuple[str, str], Extent] = {}
    for ns, transcript, through in set(pointers):
        for id, extent, head in _line(state, ns, transcript, through):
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


def _check_replay(state: StateTransaction, ns: str, stored: Record, append: Append) -> None:
    write = append.write
    pointer = tuple(stored.pointers.get(append.channel, ()))
    _require(pointer == (write.transcript_id, write.head), "a repeated put cannot move its pointer")
    sent = {entry_key(ns, write.transcript_id, entry.seq): entry.message_id for entry in write.entries}
    if {key: unpack(row)[0] for key, row in state.get_many(sent, namespace=THREAD).items()} != sent:
        raise TranscriptConflictError("A repeated put cannot change a transcript's entries.")


def _line(state: StateTransaction, ns: str, id: str | None, head: int) -> Iterator[tuple[str, Extent, int]]:
    """A transcript and then its ancestors, each with the last entry that it gives."""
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
