"""Writing a thread's rows: they are made first, and stored in a short transaction."""

from collections.abc import Collection, Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _TranscriptRef, _TranscriptWrite

from governed_memory.types import StateTransaction
from langgraph_governed_memory.checkpoints.layout import (
    RECORD,
    THREAD,
    Place,
    Record,
    Write,
    key_of,
    latest_key,
    pack,
    value_key,
)
from langgraph_governed_memory.checkpoints.reading import latest_id
from langgraph_governed_memory.checkpoints.transcripts import Append, rows_for_appends

_INLINE_CHARS = 64


class NewCheckpoint:
    def __init__(
        self,
        serde: SerializerProtocol,
        place: Place,
        parent: str | None,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        inline: Collection[str] = (),
    ) -> None:
        rest = {k: v for k, v in checkpoint.items() if k not in ("channel_values", "channel_versions")}
        run = metadata.get("run_id")
        record = Record(
            parent=parent,
            run=None if run is None else str(run),
            rest=serde.dumps_typed(rest),
            metadata=serde.dumps_typed(metadata),
            versions=checkpoint["channel_versions"],
        )
        self._place, self._parent = place, parent
        self._appends: list[Append] = []
        self._value_rows: dict[str, bytes] = {}
        for channel, value in checkpoint["channel_values"].items():
            if isinstance(value, _TranscriptWrite | _TranscriptRef):
                record.pointers[channel] = (value.transcript_id, value.head)
                self._appends.append(Append.of(serde, channel, value, changed=channel in new_versions))
            elif _is_small(value) or channel in inline or channel not in record.versions:
                record.inline[channel] = serde.dumps_typed(value)
            else:
                record.apart.append(channel)
                if channel in new_versions:
                    key = value_key(place.ns, channel, record.versions[channel])
                    self._value_rows[key] = pack(serde.dumps_typed(value))
        self._row = pack(record)

    def store(self, state: StateTransaction) -> None:
        rows = self._value_rows | rows_for_appends(state, self._place, self._parent, self._appends)
        if self._place.id > (latest_id(state, self._place.ns) or ""):
            rows[latest_key(self._place.ns)] = pack(self._place.id)
        state.put_across({THREAD: rows, self._place.namespace: {RECORD: self._row}})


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

    def store(self, state: StateTransaction, place: Place) -> None:
        state.put_many(self._lasting, namespace=place.namespace, overwrite=False)
        state.put_many(self._replacing, namespace=place.namespace)


def _is_small(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _INLINE_CHARS
    return value is None or isinstance(value, int | float)
