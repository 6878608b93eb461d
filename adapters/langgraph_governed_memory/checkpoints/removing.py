"""Deleting some of a thread's checkpoints, while the others keep their values."""

from collections.abc import Collection

from langgraph.constants import START

from governed_memory.types import StateTransaction
from langgraph_governed_memory.checkpoints.layout import RECORD, THREAD, Place, latest_key, pack
from langgraph_governed_memory.checkpoints.reading import (
    Saved,
    latest_id,
    own_value,
    places,
    read_checkpoints,
    read_histories,
)
from langgraph_governed_memory.checkpoints.transcripts import trim_transcripts

# LangGraph's own channels, which are emptied after each step and never rebuilt.
_SIGNALS = (START, "branch:to:")


def keep_latest(state: StateTransaction) -> None:
    everywhere = places(state)
    latest = {ns: latest_id(state, ns) or "" for ns in {place.ns for place in everywhere}}
    _remove(state, everywhere, {place for place in everywhere if place.id < latest[place.ns]})


def remove_runs(state: StateTransaction, runs: Collection[str]) -> None:
    everywhere = places(state)
    doomed = {saved.place for saved in read_checkpoints(state, everywhere) if saved.record.run in runs}
    _remove(state, everywhere, doomed)


def _remove(state: StateTransaction, everywhere: list[Place], doomed: set[Place]) -> None:
    if not doomed:
        return
    kept = list(read_checkpoints(state, (place for place in everywhere if place not in doomed)))
    for saved in kept:
        if (saved.place.ns, saved.record.parent) in doomed:
            _fold_ancestors(state, saved)
    for place in doomed:
        state.delete(*state.keys(namespace=place.namespace), namespace=place.namespace)
    latest = {latest_key(saved.place.ns): pack(saved.place.id) for saved in reversed(kept)}
    state.put_many(latest, namespace=THREAD)
    needed = trim_transcripts(state, (pointer for saved in kept for pointer in _pointers(saved)))
    needed.update(latest, *(saved.record.value_keys(saved.place.ns).values() for saved in kept))
    state.delete(*(key for key in state.keys(namespace=THREAD) if key not in needed), namespace=THREAD)


def _fold_ancestors(state: StateTransaction, saved: Saved) -> None:
    """A delta channel is rebuilt from its ancestors' writes, so those move into the checkpoint."""
    record = saved.record
    rebuilt = [
        channel
        for channel in record.versions
        if not channel.startswith(_SIGNALS) and own_value(state, saved, channel) is None
    ]
    record.folded = read_histories(state, saved, rebuilt)
    record.parent = None
    state.put(RECORD, pack(record), namespace=saved.place.namespace)


def _pointers(saved: Saved) -> list[tuple[str, str, int]]:
    folded = (history.pointer for history in saved.record.folded.values() if history.pointer)
    return [(saved.place.ns, id, head) for id, head in (*saved.record.pointers.values(), *folded)]
