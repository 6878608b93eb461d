"""`GovernedCheckpointer`: LangGraph's checkpoints, kept in each conversation's own encrypted storage."""

import builtins
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, partial
from inspect import get_annotations
from itertools import islice
from typing import Annotated, Any, Literal, Self, cast, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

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
from pydantic import BaseModel, SecretBytes, SecretStr

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import PrincipalSource, async_twin, in_thread
from langchain_governed_memory.runs import connect
from langgraph_governed_memory import edits, rows
from langgraph_governed_memory._compat import (
    AnyGraph,
    Transcript,
    TranscriptEntry,
    TranscriptRef,
    adapt_each_graphs_saver,
    around_each_run,
)
from langgraph_governed_memory.callers import (
    Callers,
    Change,
    Thread,
    checked_id,
    checked_ids,
    ns_and_id,
    remember_span,
)
from langgraph_governed_memory.edits import NewCheckpoint, NewWrites, read_transcript
from langgraph_governed_memory.rows import CheckpointKey, History, Serialized, StoredCheckpoint, Write, unpack
from langgraph_governed_memory.values import load

Allowlist = frozenset[tuple[str, ...]]
_known: WeakKeyDictionary[object, Allowlist] = WeakKeyDictionary()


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
        _install_hooks()

    def for_graph(self, graph: AnyGraph) -> Self:
        """Return a copy that may rebuild the graph's state types. Each graph calls this by itself."""
        serde = self.serde.serde if isinstance(self.serde, EncryptedSerializer) else self.serde
        if not isinstance(serde, JsonPlusSerializer):
            return self
        return cast(Self, self.with_allowlist(state_types(graph)))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        remember_span(config)
        thread, (ns, id) = self._callers.thread(config), ns_and_id(config)
        with thread.chat.state.transaction(read_only=True) as state:
            saved = rows.read_checkpoint(state, ns, id or rows.latest_id(state, ns))
            if saved is not None:
                rows.load_pages(state, rows.load_values(state, [saved]))
        return None if saved is None else self._tuple(thread, saved)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """List checkpoints, newest first. With no thread, list all the caller's threads for their purpose."""
        wanted = (config or {}).get("configurable", {})
        ns, id = wanted.get("checkpoint_ns"), wanted.get("checkpoint_id")
        end = ns_and_id(before)[1] if before else None
        limit = None if limit is None else max(limit, 0)

        def in_range(at: CheckpointKey) -> bool:
            return ns in (None, at.ns) and (not id or at.id == id) and (not end or at.id < end)

        def matches(saved: StoredCheckpoint) -> bool:
            metadata = self._load(saved.record.metadata) if filter else {}
            return all(metadata.get(key) == value for key, value in (filter or {}).items())

        def search(thread: Thread) -> builtins.list[StoredCheckpoint]:
            with thread.chat.state.transaction(read_only=True) as state:
                candidates = rows.read_checkpoints(
                    state, builtins.filter(in_range, rows.checkpoint_keys(state))
                )
                found = [*islice(builtins.filter(matches, candidates), limit)]
                rows.load_pages(state, rows.load_values(state, found))
            return found

        if config and wanted.get("thread_id") is not None:
            thread = self._callers.thread(config)
            return (self._tuple(thread, saved) for saved in search(thread))
        hits = [(thread, saved) for thread in self._callers.all_threads(config) for saved in search(thread)]
        hits = sorted(hits, key=lambda hit: hit[1].at.id, reverse=True)[:limit]
        self._callers.note_reading([*{thread.chat.id: thread for thread, _ in hits}.values()], config)
        return (self._tuple(*hit) for hit in hits)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._new_checkpoint(config, checkpoint, metadata, new_versions).submit()

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._new_checkpoint(config, checkpoint, metadata, new_versions).asubmit()

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._new_writes(config, writes, task_id, task_path).submit()

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._new_writes(config, writes, task_id, task_path).asubmit()

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, (ns, id) = self._callers.thread(config), ns_and_id(config)
        with thread.chat.state.transaction(read_only=True) as state:
            target = rows.read_checkpoint(state, ns, id or rows.latest_id(state, ns))
            histories = rows.read_histories(state, target, channels) if target else {}
        return {channel: self._history(histories.get(channel, History())) for channel in channels}

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        with self._callers.thread(config).chat.state.transaction(read_only=True) as state:
            rows, goes_on = read_transcript(state, ns_and_id(config)[0], ref)
        entries = [
            TranscriptEntry(seq, message_id, self._load(value))
            for seq, (message_id, value) in enumerate(map(unpack, rows), start=1)
        ]
        return Transcript(ref.transcript_id, entries, goes_on)

    def delete_thread(self, thread_id: str) -> None:
        """Destroy the thread and its key. A new run on the same id starts empty and untainted."""
        self._callers.separate(thread_id).state.clear()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete these runs' checkpoints from the caller's threads, which keep their labels."""
        if runs := {str(id) for id in checked_ids(run_ids, "run_ids")}:
            for thread in self._callers.all_threads():
                with thread.chat.state.transaction() as state:
                    edits.remove_runs(state, runs)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy every checkpoint to a thread that has none. The copy inherits the label."""
        source = self._callers.separate(source_thread_id)
        edits.copy_thread(self.memory, source, self._callers.separate(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` leaves one checkpoint for each subgraph, and the label. `delete` leaves nothing."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInput('strategy must be "keep_latest" or "delete".')
        # All are opened first, so that nothing is pruned if one is somebody else's.
        for chat in [self._callers.separate(id) for id in checked_ids(thread_ids, "thread_ids")]:
            if strategy == "delete":
                chat.state.clear()
            else:
                with chat.state.transaction() as state:
                    edits.keep_latest(state)

    def get_next_version(self, current: str | int | float | None, channel: None = None) -> str:
        """Return a higher version. Its random part keeps apart the values of two branches of a thread."""
        count = int(str(current or 0).partition(".")[0])
        return f"{count + 1:032}.{secrets.token_hex(6)}"

    # Each calls the sync method of that name on this class.
    aget_tuple = async_twin(BaseCheckpointSaver.get_tuple)
    aget_delta_channel_history = async_twin(BaseCheckpointSaver.get_delta_channel_history)
    aget_transcript = async_twin(BaseCheckpointSaver.get_transcript)
    adelete_thread = async_twin(BaseCheckpointSaver.delete_thread)
    adelete_for_runs = async_twin(BaseCheckpointSaver.delete_for_runs)
    acopy_thread = async_twin(BaseCheckpointSaver.copy_thread)
    aprune = async_twin(BaseCheckpointSaver.prune)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = await in_thread(self.list, config, filter=filter, before=before, limit=limit)
        while each := await in_thread(lambda: next(found, None)):
            yield each

    def _new_checkpoint(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Change:
        thread, (ns, parent) = self._callers.thread(config), ns_and_id(config)
        at = CheckpointKey(ns, checked_id(checkpoint["id"], "A checkpoint's id"))
        # LangGraph's helper drops NUL, which only its own databases cannot store.
        metadata = get_checkpoint_metadata(config, metadata) | metadata
        new = NewCheckpoint(self.serde, at, parent, checkpoint, metadata, new_versions)
        return Change(thread, config, at, new.store, is_urgent=new.is_urgent)

    def _new_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> Change:
        thread, (ns, id) = self._callers.thread(config), ns_and_id(config)
        if id is None:
            raise InvalidInput("Writes belong to a checkpoint, so the config needs a checkpoint_id.")
        new, at = (
            NewWrites(self.serde, writes, checked_id(task_id, "task_id"), task_path),
            CheckpointKey(ns, id),
        )
        return Change(thread, config, at, partial(new.store, at=at), is_urgent=new.is_urgent)

    def _load(self, value: Serialized) -> Any:
        return load(self.serde, value)

    def _pending(self, writes: Sequence[Write]) -> builtins.list[PendingWrite]:
        return [(write.task_id, write.channel, self._load(write.value)) for write in writes]

    def _tuple(self, thread: Thread, saved: StoredCheckpoint) -> CheckpointTuple:
        record = saved.record
        serialized = record.inline | {channel: value.whole() for channel, value in saved.values.items()}
        values = {channel: self._load(value) for channel, value in serialized.items()}
        values |= {channel: TranscriptRef(*pointer) for channel, pointer in record.pointers.items()}
        return CheckpointTuple(
            thread.config(saved.at),
            self._load(record.rest) | {"channel_values": values, "channel_versions": record.versions},
            self._load(record.metadata),
            thread.config(CheckpointKey(saved.at.ns, record.parent)) if record.parent else None,
            self._pending(saved.writes),
        )

    def _history(self, stored: History) -> DeltaChannelHistory:
        history = DeltaChannelHistory(writes=self._pending(stored.writes))
        if stored.seed:
            history["seed"] = self._load(stored.seed)
        elif stored.pointer:
            history["seed"] = TranscriptRef(*stored.pointer)
        return history


@cache
def _install_hooks() -> None:
    # LangGraph allows a graph's own state types only under LANGGRAPH_STRICT_MSGPACK. They would be dicts.
    adapt_each_graphs_saver(
        lambda graph, saver: saver.for_graph(graph) if isinstance(saver, GovernedCheckpointer) else saver
    )
    around_each_run(
        lambda saver, config: (
            saver._callers.thread(config).chat.state.batch()
            if isinstance(saver, GovernedCheckpointer)
            else nullcontext()
        )
    )


def state_types(graph: AnyGraph) -> Allowlist:
    """Return the classes that a graph declares for its state, which a checkpoint may then rebuild."""
    # `with_config` copies a graph, often for each request, and the copies share their builder.
    builder = getattr(graph, "builder", None)
    owner = builder or graph
    if (found := _known.get(owner)) is None:
        declared = [*getattr(builder, "schemas", ())]
        for channel in graph.channels.values():
            declared += [getattr(channel, "ValueType", None), getattr(channel, "UpdateType", None)]
        found = _known[owner] = frozenset((each.__module__, each.__name__) for each in _classes(declared))
    return found


def _classes(annotations: list[Any]) -> Iterator[type]:
    # Holding each annotation keeps its id from being reused.
    visited: dict[int, object] = {}
    while annotations:
        annotation = annotations.pop()
        if id(annotation) not in visited:
            visited[id(annotation)] = annotation
            annotations += _parts(annotation)
            if isinstance(annotation, type) and _is_data(annotation):
                yield annotation


def _is_data(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or is_dataclass(cls) or issubclass(cls, BaseModel | Enum | SecretStr | SecretBytes)


def _parts(annotation: Any) -> Iterable[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return arguments[:1]
    if origin is Literal:
        return map(type, arguments)
    if origin is not None:
        return [origin, *arguments]
    if not isinstance(annotation, type):
        # What a NewType or a `type` statement stands for.
        return [getattr(annotation, name, None) for name in ("__supertype__", "__value__")]
    if issubclass(annotation, BaseModel):
        return [field.annotation for field in annotation.model_fields.values()]
    if not (_is_data(annotation) or issubclass(annotation, dict)):
        return []
    try:
        return get_type_hints(annotation).values()
    except NameError:
        # A name imported only for type checkers cannot be resolved; the other fields still count.
        return get_annotations(annotation).values()
