"""One thread of another saver, as the rows that `GovernedCheckpointer` would have written."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde.types import _TranscriptRef

from governed_memory.types import StateTransaction
from langgraph_governed_memory.checkpoints import reading
from langgraph_governed_memory.checkpoints.layout import (
    THREAD,
    Place,
    entry_key,
    key_of,
    pack,
    transcript_key,
    value_key,
)
from langgraph_governed_memory.checkpoints.transcripts import Extent
from langgraph_governed_memory.checkpoints.writing import NewCheckpoint, NewWrites
from langgraph_governed_memory.importing.sealed import Sealed

# By a checkpoint's namespace and id, and a task's id.
TaskPaths = Mapping[tuple[str, str, str], str]


class ThreadCopy:
    def __init__(self, task_paths: TaskPaths) -> None:
        self._serde = Sealed()
        self._task_paths = task_paths
        self._checkpoints: dict[Place, NewCheckpoint] = {}
        self._writes: list[tuple[Place, NewWrites]] = []
        self._values: dict[str, bytes] = {}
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
        place = Place(where.get("checkpoint_ns") or "", str(where["checkpoint_id"]))
        parent = saved.parent_config["configurable"].get("checkpoint_id") if saved.parent_config else None
        checkpoint = _with_text_versions(saved.checkpoint)
        versions, new, clashing = checkpoint["channel_versions"], {}, set()
        for channel, value in checkpoint["channel_values"].items():
            if isinstance(value, _TranscriptRef):
                transcript = (place.ns, value.transcript_id)
                self._heads[transcript] = max(value.head, self._heads.get(transcript, 0))
            elif channel in versions:
                key, content = value_key(place.ns, channel, versions[channel]), self._digest(value)
                if key not in self._values:
                    self._values[key], new[channel] = content, versions[channel]
                elif self._values[key] != content:
                    # A saver that counts versions gives two branches the same ones.
                    clashing.add(channel)
        self._checkpoints[place] = NewCheckpoint(
            self._serde, place, parent, checkpoint, saved.metadata, new, inline=clashing
        )
        self._add_writes(place, saved.pending_writes or [])
        self._hash.update(key_of(*place).encode() + self._digest(saved.pending_writes))

    def add_transcripts(self, old: BaseCheckpointSaver[Any], thread_id: str) -> None:
        """Each is stored whole, with what it shares with its ancestors."""
        for (ns, id), head in self._heads.items():
            config = {"thread_id": thread_id, "checkpoint_ns": ns}
            transcript = old.get_transcript(config={"configurable": config}, ref=_TranscriptRef(id, head))
            self._transcript_rows[transcript_key(ns, id)] = pack(Extent(None, 0, head))
            for entry in transcript.entries:
                row = pack([entry.message_id, self._serde.dumps_typed(entry.value)])
                self._transcript_rows[entry_key(ns, id, entry.seq)] = row

    def store(self, state: StateTransaction) -> None:
        state.put_many(self._transcript_rows, namespace=THREAD)
        for place in sorted(self._checkpoints):
            self._checkpoints[place].store(state)
        for place, writes in self._writes:
            writes.store(state, place)

    def _add_writes(self, place: Place, pending: Iterable[tuple[str, str, Any]]) -> None:
        by_task: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        for task, channel, value in pending:
            by_task[task].append((channel, value))
        for rank, (task, writes) in enumerate(by_task.items()):
            # Paths order the tasks. Where a saver does not tell them, the order that it gave is kept.
            path = self._task_paths.get((*place, task), f"{rank:08}")
            # Errors and interrupts go last, so that the other writes keep their positions.
            writes.sort(key=lambda write: write[0] in WRITES_IDX_MAP)
            self._writes.append((place, NewWrites(self._serde, writes, task, path)))

    def _digest(self, value: object) -> bytes:
        encoding, content = self._serde.dumps_typed(value)
        return sha256(encoding.encode() + content).digest()


def read_outline(state: StateTransaction) -> str | None:
    return _outline(places) if (places := reading.places(state)) else None


def _outline(places: Iterable[Place]) -> str:
    return sha256(key_of(*sorted(places)).encode()).hexdigest()


def _with_text_versions(checkpoint: Checkpoint) -> Checkpoint:
    """The next versions will be strings, which LangGraph cannot compare with numbers."""

    def as_text(versions: Mapping[str, str | int | float]) -> dict[str, str | int | float]:
        return {name: each if isinstance(each, str) else f"{each:049.16f}" for name, each in versions.items()}

    return {
        **checkpoint,
        "channel_versions": as_text(checkpoint["channel_versions"]),
        "versions_seen": {node: as_text(seen) for node, seen in checkpoint["versions_seen"].items()},
    }
