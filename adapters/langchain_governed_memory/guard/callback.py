"""The guard as a callback handler, which reaches every tool of any graph or chain."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from cachetools import TTLCache
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.errors import GraphInterrupt

from governed_memory import Decision, Denied, GovernedMemory
from governed_memory.adapting import PrincipalSource
from langchain_governed_memory.guard.calls import ToolCall, pending_calls
from langchain_governed_memory.guard.provider_tools import provider_tools
from langchain_governed_memory.guard.tools import ToolGuard
from langchain_governed_memory.runs import Guarding, connect, marker_of, task_of

_LANGMEM_TOOLS = ("search_memory", "manage_memory")
_TASK = "langgraph_checkpoint_ns"


@dataclass
class Ticket:
    """A call that the middleware has let through, good for one start of exactly that call.

    Attributes:
        decide: Puts the call to the gates again, for a later start such as a retry.
    """

    memory: GovernedMemory
    task: tuple[str | None, str]
    call: ToolCall
    decide: Callable[[], Decision]
    _spent: threading.Lock = field(default_factory=threading.Lock)

    def is_for(self, memory: GovernedMemory, config: RunnableConfig, call: ToolCall) -> bool:
        return (self.memory, self.task, self.call) == (memory, task_of(config), call)

    @property
    def is_spent(self) -> bool:
        return self._spent.locked()

    def spend(self) -> bool:
        """True for the first caller only."""
        return self._spent.acquire(blocking=False)


def require_allowed(decision: Decision) -> None:
    if not decision.allowed:
        raise Denied(decision)


ticket: ContextVar[Ticket | None] = ContextVar("ticket", default=None)


class GuardCallback(Guarding):
    """Add it with `graph.with_config(callbacks=[GuardCallback(memory)])`. A denial raises `Denied`."""

    # Without this LangChain logs the denial, and runs the tool.
    raise_error = True
    ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, memory: GovernedMemory, *, principal: PrincipalSource | None = None) -> None:
        connect(memory)
        self._memory = memory
        self._principal = principal
        self._guard = ToolGuard(memory, principal)
        # Forgetting a task is safe: its calls are then judged by the label as it is, which is no cleaner.
        self._chosen: TTLCache[object, list[ToolCall]] = TTLCache(maxsize=10_000, ttl=60)
        self._lock = threading.Lock()

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Defined so that LangChain does not render every prompt as a string for `on_llm_start`."""

    def on_chain_start(
        self,
        serialized: dict[str, Any],
        inputs: object,
        *,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Note the tool calls in a node's input: they were chosen before anything in its step ran."""
        is_node = any(tag.startswith("graph:step:") for tag in tags or ())
        if is_node and metadata and (calls := pending_calls(inputs)):
            with self._lock:
                self._chosen[metadata.get(_TASK)] = calls

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        inputs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        config = ensure_config()
        call = ToolCall(
            kwargs.get("tool_call_id"), serialized["name"], {"input": input_str} if inputs is None else inputs
        )
        if not self._is_first(config, run_id):
            return
        admitted = ticket.get()
        if not (admitted and admitted.is_for(self._memory, config, call)):
            require_allowed(self._guard.decide(config, call, self._chosen_with(config, call)))
        elif not admitted.spend():
            require_allowed(admitted.decide())
        marker_of(config).notes[self, run_id] = call

    def on_tool_end(self, output: object, *, run_id: UUID, **kwargs: Any) -> None:
        marker = marker_of(ensure_config())
        call = marker.notes.pop((self, run_id), None)
        # These count as "@reads" unless listed, which is true only if they are on this memory's store.
        is_presumed = call and call.name in _LANGMEM_TOOLS and call.name not in self._memory.policy.tools
        if is_presumed and run_id not in marker.callers:
            self._guard.observe_ungoverned_memory(call.name)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        config = ensure_config()
        call = marker_of(config).notes.pop((self, run_id), None)
        if call and isinstance(error, GraphInterrupt):
            self._guard.note_pause(config, call)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        replies = [
            getattr(each, "message", None) for generations in response.generations for each in generations
        ]
        if (tools := provider_tools(replies)) and self._is_first(ensure_config(), run_id):
            self._guard.observe_tools(tools)

    def _chosen_with(self, config: RunnableConfig, call: ToolCall) -> list[ToolCall]:
        """All the calls in the running node's input, if `call` is one of them."""
        with self._lock:
            chosen = self._chosen.get(config.get("metadata", {}).get(_TASK), [])
        return chosen if call in chosen else []

    def _is_first(self, config: RunnableConfig, run_id: UUID) -> bool:
        """A nested agent may bring a guard of its own, and they must not both spend an approval."""
        claim = object()
        return marker_of(config).notes.setdefault(("claim", self._memory, run_id), claim) is claim
