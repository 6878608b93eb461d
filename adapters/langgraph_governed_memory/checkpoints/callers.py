"""Whose call a config stands for, and the configs that are handed back to them.

LangGraph calls a saver with configs that it builds from the saver's own answers: for delta history, for a
subgraph's state, and as `snapshot.config`. So the identity travels in those answers. The saver keeps none.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from langchain_core.runnables import RunnableConfig

from governed_memory import Conversation, GovernedMemory, InvalidInput, Principal
from governed_memory.adapting import CallSite, PrincipalSource, Run
from langchain_governed_memory.runs import RUN_KEY, RUNTIME_KEY, site_of
from langgraph_governed_memory.checkpoints.layout import Place

ADAPTER = "langgraph"

_HANDED_BACK = {"thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map", "principal"}


class _IssuedThread(str):
    """A thread id that knows whom it was given to. It is all that LangGraph copies to a subgraph's config."""

    principal: Principal
    from_function: bool

    def __str__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str.__str__(self),)


@dataclass(frozen=True)
class Thread:
    """One caller's way into a thread.

    Attributes:
        in_run: A graph's run makes the call, so the kernel knows if the thread was deleted since it began.
        identity: The entries of `configurable` that let LangGraph call back as the same caller.
    """

    chat: Conversation
    in_run: bool
    identity: dict[str, Any]

    def config(self, place: Place) -> RunnableConfig:
        return {"configurable": {**self.identity, "checkpoint_ns": place.ns, "checkpoint_id": place.id}}


class Callers:
    def __init__(self, memory: GovernedMemory, source: PrincipalSource | None) -> None:
        self._memory = memory
        self._source = source

    def thread(self, config: RunnableConfig) -> Thread:
        """The config's thread, which shares a label with whatever conversation is running."""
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

    def apart(self, thread_id: object) -> Conversation:
        """One of the caller's threads, whose label stays its own."""
        if thread_id is None:
            raise InvalidInput("thread_id must not be None.")
        return self._memory.conversation(self.current().principal, id=str(thread_id))

    def all_threads(self, config: RunnableConfig | None = None) -> list[Thread]:
        principal = self.current(config).principal
        chats = [self._memory.conversation(principal, id=id) for id in self._memory.conversations(principal)]
        return [Thread(chat, False, self._identity(chat, config or {})) for chat in chats]

    def note_reading(self, threads: list[Thread], config: RunnableConfig | None) -> None:
        """The running conversation, if there is one, takes on their labels. They take on nothing."""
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
    """The thread id, if the config's identity is the one that this saver handed back with it."""
    thread, stated = configurable.get("thread_id"), configurable.get("principal")
    if not isinstance(thread, _IssuedThread):
        return None
    # An id that the application lifts into a config of its own names nobody.
    of_subgraph = stated is None and configurable.get("checkpoint_ns")
    return thread if stated is thread.principal or of_subgraph else None


def _site(config: RunnableConfig) -> CallSite:
    configurable = config.get("configurable", {})
    if (issued := _issued(configurable)) is None:
        return site_of(config)
    # A handed-back identity must not outrank one that the call names itself, so the kernel is shown both.
    own = site_of({**config, "configurable": {k: v for k, v in configurable.items() if k != "principal"}})
    handed_back = replace(own, principal=issued.principal)
    if own.principal or (issued.from_function and _says_more(configurable)):
        return replace(own, outer=handed_back)
    return handed_back


def _says_more(configurable: dict[str, Any]) -> bool:
    has_context = getattr(configurable.get(RUNTIME_KEY), "context", None) is not None
    return has_context or any(key not in _HANDED_BACK and not key.startswith("__") for key in configurable)
