"""Reading a thread's rows. Values stay serialised, so that the transaction is short."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from langgraph.checkpoint.base import writes_sort_key

from governed_memory.types import StateTransaction
from langgraph_governed_memory.checkpoints.layout import (
    RECORD,
    THREAD,
    History,
    Place,
    Record,
    Write,
    latest_key,
    place_of,
    unpack,
)


@dataclass
class Saved:
    """A checkpoint and its pending writes. `value_rows` is filled by `load_values`."""

    place: Place
    record: Record
    writes: list[Write]
    value_rows: dict[str, bytes] = field(default_factory=dict)


def latest_id(state: StateTransaction, ns: str) -> str | None:
    row = state.get(latest_key(ns), namespace=THREAD)
    return None if row is None else str(unpack(row))


def read_record(state: StateTransaction, ns: str, id: str | None) -> Record | None:
    row = state.get(RECORD, namespace=Place(ns, id).namespace) if id else None
    return None if row is None else Record.from_row(row)


def read_checkpoint(state: StateTransaction, ns: str, id: str | None) -> Saved | None:
    rows = state.items(namespace=Place(ns, id).namespace) if id else {}
    if id is None or RECORD not in rows:
        return None
    record = Record.from_row(rows.pop(RECORD))
    # Rows come in the order written, and a task's first write at a position stands.
    writes: dict[tuple[str, int], Write] = {}
    for row in rows.values():
        for write in map(Write._make, unpack(row)):
            writes.setdefault((write.task_id, write.position), write)
    ordered = sorted(writes.values(), key=lambda w: writes_sort_key(w.task_path, w.task_id, w.position))
    return Saved(Place(ns, id), record, ordered)


def places(state: StateTransaction) -> list[Place]:
    """Newest first. Writes can arrive before their checkpoint, so a place may not hold one yet."""
    found = filter(None, map(place_of, state.namespaces()))
    return sorted(found, key=lambda place: place.id, reverse=True)


def read_checkpoints(state: StateTransaction, among: Iterable[Place]) -> Iterator[Saved]:
    return filter(None, (read_checkpoint(state, *place) for place in among))


def load_values(state: StateTransaction, checkpoints: list[Saved]) -> None:
    wanted = [saved.record.value_keys(saved.place.ns) for saved in checkpoints]
    rows = state.get_many({key for keys in wanted for key in keys.values()}, namespace=THREAD)
    for saved, keys in zip(checkpoints, wanted, strict=True):
        saved.value_rows = {channel: rows[key] for channel, key in keys.items() if key in rows}


def own_value(state: StateTransaction, saved: Saved, channel: str) -> History | None:
    """The value that the checkpoint was saved with, as a history without writes."""
    record = saved.record
    if channel in record.inline or channel in record.pointers:
        return History(record.inline.get(channel), record.pointers.get(channel))
    if channel in record.apart and (
        row := state.get(record.value_keys(saved.place.ns)[channel], namespace=THREAD)
    ):
        return History(unpack(row))
    return None


def read_histories(state: StateTransaction, target: Saved, channels: Iterable[str]) -> dict[str, History]:
    """Follow parents, never siblings, back to each channel's nearest stored value."""
    steps: dict[str, list[list[Write]]] = {channel: [] for channel in channels}
    starts: dict[str, History] = {}
    child, visited = target, {target.place.id}
    while True:
        starts = {c: history for c, history in child.record.folded.items() if c in steps} | starts
        unfinished = steps.keys() - starts.keys()
        if not unfinished or child.record.parent in visited:
            break
        if (parent := read_checkpoint(state, target.place.ns, child.record.parent)) is None:
            break
        for channel in unfinished:
            steps[channel].append([write for write in parent.writes if write.channel == channel])
            if start := own_value(state, parent, channel):
                starts[channel] = start
        child = parent
        visited.add(parent.place.id)
    histories = {}
    for channel, newest_first in steps.items():
        start = starts.get(channel, History())
        later = [write for step in reversed(newest_first) for write in step]
        histories[channel] = History(start.seed, start.pointer, start.writes + later)
    return histories
