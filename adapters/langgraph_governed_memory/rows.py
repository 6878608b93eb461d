"""A thread's rows in `chat.state`: their keys and bytes, which are a stored format, and how to read them."""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

import ormsgpack
from langgraph.checkpoint.base import writes_sort_key

from governed_memory import FormatError, TamperedError
from governed_memory.types import StateTransaction

# What a serializer makes of a value: the name of an encoding, and bytes.
Serialized = tuple[str, bytes]
Namespace = tuple[str, ...]
THREAD: Namespace = ("langgraph",)
RECORD = "checkpoint"
PAGE_BYTES = 4096
_PLAIN, _DEFLATED = b"\x01", b"\x02"
_DEFLATE_FROM_BYTES = 200
_PART_MISSING = "Part of a checkpoint is missing. Restore a backup, or delete the thread."
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


class CheckpointKey(NamedTuple):
    """Identifies one checkpoint of one graph or subgraph."""

    ns: str
    id: str

    @property
    def namespace(self) -> Namespace:
        return (*THREAD, key_of(self.ns, self.id))


class Write(NamedTuple):
    task_path: str
    task_id: str
    position: int
    channel: str
    value: Serialized


@dataclass
class History:
    """What a channel is rebuilt from: a value or a transcript's pointer, then writes, oldest first."""

    seed: Serialized | None = None
    pointer: tuple[str, int] | None = None
    writes: list[Write] = field(default_factory=list)


@dataclass
class CheckpointRow:
    """A checkpoint without its large values. Stored under these field names.

    Attributes:
        rest: The fields of LangGraph's checkpoint other than values and versions.
        inline: Values too small to be worth a row.
        apart: Channels whose values have rows of their own, by version.
        pointers: The id and head of each transcript channel.
        folded: What deleted ancestors gave to the channels that are rebuilt from history.
    """

    parent: str | None
    run: str | None
    rest: Serialized
    metadata: Serialized
    versions: dict[str, str | int | float]
    inline: dict[str, Serialized] = field(default_factory=dict)
    apart: list[str] = field(default_factory=list)
    pointers: dict[str, tuple[str, int]] = field(default_factory=dict)
    folded: dict[str, History] = field(default_factory=dict)

    @classmethod
    def from_row(cls, row: bytes) -> Self:
        fields = unpack(row)
        folded = {
            channel: History(each["seed"], each["pointer"], [Write(*write) for write in each["writes"]])
            for channel, each in fields.pop("folded").items()
        }
        return cls(**fields, folded=folded)

    def value_keys(self, ns: str) -> dict[str, str]:
        """Return, by channel, the key of the row that would hold its value."""
        return {
            channel: value_key(ns, channel, version)
            for channel, version in self.versions.items()
            if channel not in self.inline and channel not in self.pointers
        }


def key_of(*parts: object) -> str:
    return _compact_json(parts)


def latest_key(ns: str) -> str:
    return key_of("latest", ns)


def value_key(ns: str, channel: str, version: object) -> str:
    return key_of("value", ns, channel, str(version))


@lru_cache(maxsize=4096)  # A history names the same pages in checkpoint after checkpoint.
def page_key(ns: str, channel: str, position: int, edition: int) -> str:
    return key_of("page", ns, channel, position, edition)


def shelf_key(ns: str, channel: str) -> str:
    return key_of("shelf", ns, channel)


def transcript_key(ns: str, transcript: str) -> str:
    return key_of("transcript", ns, transcript)


def entry_key(ns: str, transcript: str, seq: int) -> str:
    return key_of("entry", ns, transcript, seq)


def checkpoint_key_of(namespace: Namespace) -> CheckpointKey | None:
    return CheckpointKey(*json.loads(namespace[-1])) if namespace[:-1] == THREAD else None


def pack(content: object) -> bytes:
    """Encode a row. It is compressed here, because the database cannot compress what is encrypted."""
    packed = ormsgpack.packb(content, default=_as_builtin)
    if len(packed) >= _DEFLATE_FROM_BYTES and len(deflated := zlib.compress(packed, 1)) < len(packed):
        return _DEFLATED + deflated
    return _PLAIN + packed


def unpack(row: bytes) -> Any:
    if row[:1] not in (_PLAIN, _DEFLATED):
        raise FormatError("This checkpoint was written by a newer release. Upgrade governed-memory.")
    return ormsgpack.unpackb(zlib.decompress(row[1:]) if row[:1] == _DEFLATED else row[1:])


def _as_builtin(value: object) -> object:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, bytearray):
        return bytes(value)
    raise TypeError(f"A checkpoint's row cannot hold a {type(value).__name__}.")


@dataclass
class StoredValue:
    """A value's row. A long value goes on in the first `paged_bytes` of pages, which `load_pages` fetches."""

    encoding: str
    head: bytes
    page_keys: list[str]
    paged_bytes: int
    page_rows: list[bytes] = field(default_factory=list)

    @classmethod
    def from_row(cls, ns: str, channel: str, row: bytes) -> Self:
        encoding, head, *paged = unpack(row)
        editions, size = paged or ((), 0)
        return cls(encoding, head, [page_key(ns, channel, *page) for page in enumerate(editions)], size)

    def page_sizes(self) -> Iterator[tuple[str, int]]:
        """Yield each page's key, and how much of that page the value uses."""
        for position, key in enumerate(self.page_keys):
            yield key, min(PAGE_BYTES, self.paged_bytes - position * PAGE_BYTES)

    def whole(self) -> Serialized:
        paged = b"".join(map(unpack, self.page_rows))
        if len(paged) < self.paged_bytes:
            raise TamperedError(_PART_MISSING)
        return self.encoding, self.head + paged[: self.paged_bytes]


@dataclass
class StoredCheckpoint:
    """A checkpoint and its pending writes. `values` is filled by `load_values`."""

    at: CheckpointKey
    record: CheckpointRow
    writes: list[Write]
    values: dict[str, StoredValue] = field(default_factory=dict)


def latest_id(state: StateTransaction, ns: str) -> str | None:
    row = state.get(latest_key(ns), namespace=THREAD)
    return None if row is None else str(unpack(row))


def read_row(state: StateTransaction, ns: str, id: str | None) -> CheckpointRow | None:
    row = state.get(RECORD, namespace=CheckpointKey(ns, id).namespace) if id else None
    return None if row is None else CheckpointRow.from_row(row)


def read_checkpoint(state: StateTransaction, ns: str, id: str | None) -> StoredCheckpoint | None:
    rows = state.items(namespace=CheckpointKey(ns, id).namespace) if id else {}
    if id is None or RECORD not in rows:
        return None
    record = CheckpointRow.from_row(rows.pop(RECORD))
    # Rows come in the order written, and a task's first write at a position stands.
    writes: dict[tuple[str, int], Write] = {}
    for row in rows.values():
        for write in map(Write._make, unpack(row)):
            writes.setdefault((write.task_id, write.position), write)
    ordered = sorted(writes.values(), key=lambda w: writes_sort_key(w.task_path, w.task_id, w.position))
    return StoredCheckpoint(CheckpointKey(ns, id), record, ordered)


def checkpoint_keys(state: StateTransaction) -> list[CheckpointKey]:
    """List keys, newest first. Writes can arrive before their checkpoint, so a key may not have one yet."""
    found = filter(None, map(checkpoint_key_of, state.namespaces()))
    return sorted(found, key=lambda at: at.id, reverse=True)


def read_checkpoints(state: StateTransaction, among: Iterable[CheckpointKey]) -> Iterator[StoredCheckpoint]:
    return filter(None, (read_checkpoint(state, *at) for at in among))


def load_values(state: StateTransaction, checkpoints: list[StoredCheckpoint]) -> list[StoredValue]:
    """Give each checkpoint its values, without their pages, and return the distinct ones."""
    wanted = [saved.record.value_keys(saved.at.ns) for saved in checkpoints]
    rows = state.get_many({key for keys in wanted for key in keys.values()}, namespace=THREAD)
    values: dict[str, StoredValue] = {}
    for saved, keys in zip(checkpoints, wanted, strict=True):
        for channel, key in keys.items():
            if key in rows:
                if key not in values:
                    values[key] = StoredValue.from_row(saved.at.ns, channel, rows[key])
                saved.values[channel] = values[key]
    return list(values.values())


def load_pages(state: StateTransaction, values: list[StoredValue]) -> None:
    if wanted := {key for value in values for key in value.page_keys}:
        rows = state.get_many(wanted, namespace=THREAD)
        if len(rows) < len(wanted):
            raise TamperedError(_PART_MISSING)
        for value in values:
            value.page_rows = [rows[key] for key in value.page_keys]


def own_value(state: StateTransaction, saved: StoredCheckpoint, channel: str) -> History | None:
    """Return the value that the checkpoint was saved with, as a history without writes."""
    record = saved.record
    if channel in record.inline or channel in record.pointers:
        return History(record.inline.get(channel), record.pointers.get(channel))
    if channel in record.apart and (
        row := state.get(record.value_keys(saved.at.ns)[channel], namespace=THREAD)
    ):
        value = StoredValue.from_row(saved.at.ns, channel, row)
        load_pages(state, [value])
        return History(value.whole())
    return None


def read_histories(
    state: StateTransaction, target: StoredCheckpoint, channels: Iterable[str]
) -> dict[str, History]:
    """Return each channel's nearest stored value among the target's ancestors, and the writes since."""
    steps: dict[str, list[list[Write]]] = {channel: [] for channel in channels}
    starts: dict[str, History] = {}
    child, visited = target, {target.at.id}
    while True:
        starts = {c: history for c, history in child.record.folded.items() if c in steps} | starts
        unfinished = steps.keys() - starts.keys()
        if not unfinished or child.record.parent in visited:
            break
        if (parent := read_checkpoint(state, target.at.ns, child.record.parent)) is None:
            break
        for channel in unfinished:
            steps[channel].append([write for write in parent.writes if write.channel == channel])
            if start := own_value(state, parent, channel):
                starts[channel] = start
        child = parent
        visited.add(parent.at.id)
    histories = {}
    for channel, newest_first in steps.items():
        start = starts.get(channel, History())
        later = [write for step in reversed(newest_first) for write in step]
        histories[channel] = History(start.seed, start.pointer, start.writes + later)
    return histories
