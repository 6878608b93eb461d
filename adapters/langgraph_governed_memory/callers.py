"""Finding the caller and the thread of a checkpointer's call, from its config.

LangGraph builds configs from those that the saver returns: for delta history, for a subgraph's state, and as
`snapshot.config`. So the returned configs carry the caller, and the saver itself remembers nobody.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from opentelemetry import trace

from governed_memory import Conflict, Conversation, GovernedMemory, InvalidInput, Principal
from governed_memory.adapting import CallSite, PrincipalSource, Run
from governed_memory.types import StateTransaction
from langchain_governed_memory._compat import RUNTIME_KEY
from langchain_governed_memory.runs import RUN_KEY, site_of
from langgraph_governed_memory._compat import DURABILITY_KEY
from langgraph_governed_memory.rows import CheckpointKey, read_row

ADAPTER = "langgraph"
_HANDED_BACK = {"thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map", "principal"}
_SPAN_KEY = "__governed_memory_span"


class _IssuedThread(str):
    """A thread id that carries its caller, since LangGraph copies nothing else to a subgraph's config."""

    principal: Principal
    from_function: bool

    def __str__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str.__str__(self),)


@dataclass(frozen=True)
class Thread:
    """A thread, opened for one caller.

    Attributes:
        in_run: Whether a graph's run makes the call. The memory then notices a deletion during the run.
        identity: The entries of `configurable` that let LangGraph call back as the same caller.
    """

    chat: Conversation
    in_run: bool
    identity: dict[str, Any]

    def config(self, at: CheckpointKey) -> RunnableConfig:
        return {"configurable": {**self.identity, "checkpoint_ns": at.ns, "checkpoint_id": at.id}}


class Change:
    """What a call adds to a thread at one checkpoint. It may wait for the run's next ones."""

    def __init__(
        self,
        thread: Thread,
        config: RunnableConfig,
        at: CheckpointKey,
        store: Callable[[StateTransaction], None],
        *,
        is_urgent: bool,
    ) -> None:
        self._thread, self._config, self._at, self._store = thread, config, at, store
        self._may_wait = not is_urgent and config["configurable"].get(DURABILITY_KEY) != "sync"

    def submit(self) -> RunnableConfig:
        with _in_span_of_run(self._config):
            self._thread.chat.state.submit(self._write, may_wait=self._may_wait)
        return self._thread.config(self._at)

    async def asubmit(self) -> RunnableConfig:
        with _in_span_of_run(self._config):
            await self._thread.chat.state.asubmit(self._write, may_wait=self._may_wait)
        return self._thread.config(self._at)

    def _write(self, state: StateTransaction) -> None:
        ns, id = ns_and_id(self._config)
        if id and state.generation and not self._thread.in_run and read_row(state, ns, id) is None:
            raise Conflict("The checkpoint that this builds on was deleted with its thread. Start a new run.")
        self._store(state)


class Callers:
    def __init__(self, memory: GovernedMemory, source: PrincipalSource | None) -> None:
        self._memory = memory
        self._source = source

    def thread(self, config: RunnableConfig) -> Thread:
        """Open the config's thread. It shares a label with whatever conversation is running."""
        configurable = config.get("configurable", {})
        if configurable.get("thread_id") is None:
            raise InvalidInput(
                'A checkpoint needs a thread. Pass config={"configurable": {"thread_id": ...}}.'
            )
        site = _site(config)
        if in_run := RUNTIME_KEY in configurable:
            # A run's later calls copy this dict, which is LangGraph's own. Nothing else in it marks the run.
            site = replace(site, run=configurable.setdefault(RUN_KEY, site.run or Run()))
        name = str.__str__(str(configurable["thread_id"]))
        chat = self._memory.current_conversation(self._source, site=site, thread=name, adapter=ADAPTER)
        return Thread(chat, in_run, {"thread_id": name} if in_run else self._identity(chat, config))

    def current(self, config: RunnableConfig | None = None) -> Conversation:
        site = _site(config) if config else None
        return self._memory.current_conversation(self._source, site=site, adapter=ADAPTER)

    def separate(self, thread_id: object) -> Conversation:
        """Open one of the caller's threads without sharing a label with the running conversation."""
        if thread_id is None:
            raise InvalidInput("thread_id must not be None.")
        return self._memory.conversation(self.current().principal, id=str(thread_id))

    def all_threads(self, config: RunnableConfig | None = None) -> list[Thread]:
        principal = self.current(config).principal
        chats = [self._memory.conversation(principal, id=id) for id in self._memory.conversations(principal)]
        return [Thread(chat, False, self._identity(chat, config or {})) for chat in chats]

    def note_reading(self, threads: list[Thread], config: RunnableConfig | None) -> None:
        """Add the labels of `threads` to the running conversation's, if there is one."""
        site = _site(config) if config else None
        if reader := self._memory.running_conversation(self._source, site=site, adapter=ADAPTER):
            for thread in threads:
                self._memory.conversation(reader.principal, id=reader.id, continues=thread.chat)

    def _identity(self, chat: Conversation, config: RunnableConfig) -> dict[str, Any]:
        configurable = config.get("configurable", {})
        issued = _issued(configurable)
        stated = configurable.get("principal") is not None
        if not (issued or stated or callable(self._source)):
            return {"thread_id": chat.id}
        thread = _IssuedThread(chat.id)
        thread.principal = chat.principal
        thread.from_function = issued.from_function if issued else not stated
        return {"thread_id": thread, "principal": chat.principal}


def _issued(configurable: dict[str, Any]) -> _IssuedThread | None:
    """Return the thread id if it, and the config's principal, are the ones that this saver returned."""
    thread, stated = configurable.get("thread_id"), configurable.get("principal")
    if not isinstance(thread, _IssuedThread):
        return None
    # If the application copies the id into a config of its own, the id must not name the caller there.
    of_subgraph = stated is None and configurable.get("checkpoint_ns")
    return thread if stated is thread.principal or of_subgraph else None


def _site(config: RunnableConfig) -> CallSite:
    configurable = config.get("configurable", {})
    if (issued := _issued(configurable)) is None:
        return site_of(config)
    # The memory is given both callers, so that it refuses a call that names another user than the id does.
    own = site_of({**config, "configurable": {k: v for k, v in configurable.items() if k != "principal"}})
    handed_back = replace(own, principal=issued.principal)
    if own.principal or (issued.from_function and _has_own_entries(configurable)):
        return replace(own, outer=handed_back)
    return handed_back


def _has_own_entries(configurable: dict[str, Any]) -> bool:
    has_context = getattr(configurable.get(RUNTIME_KEY), "context", None) is not None
    return has_context or any(key not in _HANDED_BACK and not key.startswith("__") for key in configurable)


def remember_span(config: RunnableConfig) -> None:
    """Keep the current span in the `configurable` of a run's first call, which its later calls copy."""
    configurable, span = config.get("configurable", {}), trace.get_current_span()
    if RUNTIME_KEY in configurable and span.get_span_context().is_valid:
        configurable[_SPAN_KEY] = span


def _in_span_of_run(config: RunnableConfig) -> AbstractContextManager[object]:
    """Make the run's span current. LangGraph saves a parallel task's writes from a callback outside it."""
    span = config.get("configurable", {}).get(_SPAN_KEY)
    if span is None:
        return nullcontext()
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def ns_and_id(config: RunnableConfig) -> tuple[str, str | None]:
    configurable = config.get("configurable", {})
    ns, id = configurable.get("checkpoint_ns") or "", configurable.get("checkpoint_id")
    return checked_id(ns, "checkpoint_ns"), checked_id(id, "checkpoint_id") if id else None


def checked_id(value: object, argument: str) -> str:
    if "\0" in (text := str(value)):
        raise InvalidInput(f"{argument} holds a NUL; remove it.")
    return text


def checked_ids(ids: Collection[str], argument: str) -> Collection[str]:
    if isinstance(ids, str):
        raise InvalidInput(f"{argument} must be a list of ids, not one string.")
    return ids
