"""`GovernedCheckpointer`: LangGraph's checkpoints, kept in each conversation's own encrypted storage."""

import asyncio
import builtins
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptEntry, _TranscriptRef
from langgraph.pregel import Pregel

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource
from langchain_governed_memory.runs import connect
from langgraph_governed_memory.checkpoints import copying, reading, removing
from langgraph_governed_memory.checkpoints.callers import Callers, Thread
from langgraph_governed_memory.checkpoints.checks import (
    checked_id,
    checked_ids,
    coordinates,
    require_not_deleted,
)
from langgraph_governed_memory.checkpoints.layout import History, Place, Serialized, Write, unpack
from langgraph_governed_memory.checkpoints.reading import Saved
from langgraph_governed_memory.checkpoints.state_types import AnyGraph, state_types
from langgraph_governed_memory.checkpoints.tracing import in_span_of_run, remember_span
from langgraph_governed_memory.checkpoints.transcripts import read_transcript
from langgraph_governed_memory.checkpoints.writing import NewCheckpoint, NewWrites


class GovernedCheckpointer(BaseCheckpointSaver[str]):
    """A thread is a conversation: it belongs to one user and purpose, and anyone else gets `Denied`.

    Args:
        principal: Who is calling when neither `with chat:` nor the run says: a `Principal`, or a function
            of the config.
        serde: The default rebuilds only LangGraph's safe types and those in the graph's state schema.
    """

    def __init__(
        self,
        memory: GovernedMemory,
        *,
        principal: PrincipalSource | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde or JsonPlusSerializer(allowed_msgpack_modules=None))
        self.memory = memory
        self._callers = Callers(memory, principal)
        connect(memory)
        _let_graphs_list_their_types()

    def for_graph(self, graph: AnyGraph) -> Self:
        """This checkpointer, allowed to rebuild the graph's state types. A graph does this for itself."""
        serde = self.serde.serde if isinstance(self.serde, EncryptedSerializer) else self.serde
        if not isinstance(serde, JsonPlusSerializer):
            return self
        return cast(Self, self.with_allowlist(state_types(graph)))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        remember_span(config)
        thread, (ns, id) = self._callers.thread(config), coordinates(config)
        with thread.chat.state.transaction() as state:
            saved = reading.read_checkpoint(state, ns, id or reading.latest_id(state, ns))
            if saved is not None:
                reading.load_values(state, [saved])
        return None if saved is None else self._tuple(thread, saved)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Newest first. With no thread, it lists all of the caller's threads for their purpose."""
        wanted = (config or {}).get("configurable", {})
        ns, id = wanted.get("checkpoint_ns"), wanted.get("checkpoint_id")
        end = coordinates(before)[1] if before else None
        limit = None if limit is None else max(limit, 0)

        def in_range(place: Place) -> bool:
            return ns in (None, place.ns) and (not id or place.id == id) and (not end or place.id < end)

        def matches(saved: Saved) -> bool:
            metadata = self._load(saved.record.metadata) if filter else {}
            return all(metadata.get(key) == value for key, value in (filter or {}).items())

        def search(thread: Thread) -> builtins.list[Saved]:
            with thread.chat.state.transaction() as state:
                candidates = reading.read_checkpoints(state, builtins.filter(in_range, reading.places(state)))
                found = [*islice(builtins.filter(matches, candidates), limit)]
                reading.load_values(state, found)
            return found

        if config and wanted.get("thread_id") is not None:
            thread = self._callers.thread(config)
            return (self._tuple(thread, saved) for saved in search(thread))
        hits = [(thread, saved) for thread in self._callers.all_threads(config) for saved in search(thread)]
        hits = sorted(hits, key=lambda hit: hit[1].place.id, reverse=True)[:limit]
        self._callers.note_reading([*{thread.chat.id: thread for thread, _ in hits}.values()], config)
        return (self._tuple(*hit) for hit in hits)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, (ns, parent) = self._callers.thread(config), coordinates(config)
        place = Place(ns, checked_id(checkpoint["id"], "A checkpoint's id"))
        # LangGraph's helper drops NUL, which only its own databases cannot store.
        metadata = get_checkpoint_metadata(config, metadata) | metadata
        new = NewCheckpoint(self.serde, place, parent, checkpoint, metadata, new_versions)
        with thread.chat.state.transaction() as state:
            require_not_deleted(state, thread, ns, parent)
            new.store(state)
        return thread.config(place)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread, (ns, id) = self._callers.thread(config), coordinates(config)
        if id is None:
            raise InvalidInput("Writes belong to a checkpoint, so the config needs a checkpoint_id.")
        new = NewWrites(self.serde, writes, checked_id(task_id, "task_id"), task_path)
        with in_span_of_run(config), thread.chat.state.transaction() as state:
            require_not_deleted(state, thread, ns, id)
            new.store(state, Place(ns, id))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, (ns, id) = self._callers.thread(config), coordinates(config)
        with thread.chat.state.transaction() as state:
            target = reading.read_checkpoint(state, ns, id or reading.latest_id(state, ns))
            histories = reading.read_histories(state, target, channels) if target else {}
        return {channel: self._history(histories.get(channel, History())) for channel in channels}

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        with self._callers.thread(config).chat.state.transaction() as state:
            rows, goes_on = read_transcript(state, coordinates(config)[0], ref)
        entries = [
            _TranscriptEntry(seq, message_id, self._load(value))
            for seq, (message_id, value) in enumerate(map(unpack, rows), start=1)
        ]
        return _Transcript(ref.transcript_id, entries, goes_on)

    def delete_thread(self, thread_id: str) -> None:
        """Destroy the thread and its key. The id starts again, having seen nothing."""
        self._callers.apart(thread_id).state.clear()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete these runs' checkpoints from the caller's threads, which keep their labels."""
        if runs := {str(id) for id in checked_ids(run_ids, "run_ids")}:
            for thread in self._callers.all_threads():
                with thread.chat.state.transaction() as state:
                    removing.remove_runs(state, runs)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy every checkpoint to a thread that has none. The copy inherits the label."""
        source = self._callers.apart(source_thread_id)
        copying.copy_thread(self.memory, source, self._callers.apart(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` leaves one checkpoint for each subgraph, and the label. `delete` leaves nothing."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInput('strategy must be "keep_latest" or "delete".')
        # All are opened first, so that nothing is pruned if one is somebody else's.
        for chat in [self._callers.apart(id) for id in checked_ids(thread_ids, "thread_ids")]:
            if strategy == "delete":
                chat.state.clear()
            else:
                with chat.state.transaction() as state:
                    removing.keep_latest(state)

    def get_next_version(self, current: str | int | float | None, channel: None = None) -> str:
        """Values are stored by version, so the random part keeps two branches of a thread apart."""
        count = int(str(current or 0).partition(".")[0])
        return f"{count + 1:032}.{secrets.token_hex(6)}"

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await asyncio.to_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await asyncio.to_thread(self.get_delta_channel_history, config=config, channels=channels)

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await asyncio.to_thread(self.get_transcript, config=config, ref=ref)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = await asyncio.to_thread(self.list, config, filter=filter, before=before, limit=limit)
        while each := await asyncio.to_thread(lambda: next(found, None)):
            yield each

    def _load(self, value: Serialized) -> Any:
        encoding, content = value
        return self.serde.loads_typed((encoding, content))

    def _pending(self, writes: Sequence[Write]) -> builtins.list[PendingWrite]:
        return [(write.task_id, write.channel, self._load(write.value)) for write in writes]

    def _tuple(self, thread: Thread, saved: Saved) -> CheckpointTuple:
        record = saved.record
        serialized = record.inline | {channel: unpack(row) for channel, row in saved.value_rows.items()}
        values = {channel: self._load(value) for channel, value in serialized.items()}
        values |= {channel: _TranscriptRef(*pointer) for channel, pointer in record.pointers.items()}
        return CheckpointTuple(
            thread.config(saved.place),
            self._load(record.rest) | {"channel_values": values, "channel_versions": record.versions},
            self._load(record.metadata),
            thread.config(Place(saved.place.ns, record.parent)) if record.parent else None,
            self._pending(saved.writes),
        )

    def _history(self, stored: History) -> DeltaChannelHistory:
        history = DeltaChannelHistory(writes=self._pending(stored.writes))
        if stored.seed:
            history["seed"] = self._load(stored.seed)
        elif stored.pointer:
            history["seed"] = _TranscriptRef(*stored.pointer)
        return history


@cache
def _let_graphs_list_their_types() -> None:
    """LangGraph gives a saver its state types only under LANGGRAPH_STRICT_MSGPACK, and never shows it the
    graph. Without them a strict serializer turns the application's own classes into dicts, so the method
    through which every graph and subgraph takes its saver is wrapped. Other savers pass through untouched.
    """
    stock = Pregel._apply_checkpointer_allowlist

    def apply(graph: AnyGraph, saver: BaseCheckpointSaver[Any] | None) -> BaseCheckpointSaver[Any] | None:
        return stock(graph, saver.for_graph(graph) if isinstance(saver, GovernedCheckpointer) else saver)

    Pregel._apply_checkpointer_allowlist = apply  # type: ignore[method-assign,assignment]
