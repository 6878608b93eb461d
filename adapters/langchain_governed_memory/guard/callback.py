"""The guard as a callback handler, which reaches every tool of any graph or chain."""

import threading
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple
from uuid import UUID

from cachetools import TTLCache
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config

from governed_memory import Denied, GovernedMemory, PrincipalSource
from langchain_governed_memory.guard.tools import ToolGuard, provider_tools
from langchain_governed_memory.runs import Guarding, connect, marker_of, task_of

_TASK = "langgraph_checkpoint_ns"


class Ticket(NamedTuple):
    """A call that the middleware has let through. One that differs in any way is decided again."""

    memory: GovernedMemory
    task: tuple[str | None, str]
    call_id: str | None
    name: str
    arguments: Mapping[str, Any]


ticket: ContextVar[Ticket | None] = ContextVar("ticket", default=None)


class GuardCallback(Guarding):
    """Add it with `graph.with_config(callbacks=[GuardCallback(memory)])`. A denial raises `Denied`."""

    # Without this LangChain logs the denial, and runs the tool.
    raise_error = True
    ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, memory: GovernedMemory, *, principal: PrincipalSource | None = None) -> None:
        connect(memory)
        self.memory = memory
        self.principal = principal
        self._guard = ToolGuard(memory, principal)
        # Forgetting a task is safe: its calls are then judged by the label as it is, which is no cleaner.
        self._chosen: TTLCache[object, list[tuple[Any, Any, Any]]] = TTLCache(maxsize=10_000, ttl=60)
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
        if is_node and metadata and (calls := _pending_calls(inputs)):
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
        config, name, call_id = ensure_config(), serialized["name"], kwargs.get("tool_call_id")
        arguments = {"input": input_str} if inputs is None else inputs
        if ticket.get() == Ticket(self.memory, task_of(config), call_id, name, arguments):
            return
        if not self._is_first(config, run_id):
            return
        with self._lock:
            chosen = self._chosen.get(config.get("metadata", {}).get(_TASK), [])
        decision = self._guard.decide(config, name, arguments, parallel=(call_id, name, arguments) in chosen)
        if not decision.allowed:
            raise Denied(decision)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        replies = [
            getattr(each, "message", None) for generations in response.generations for each in generations
        ]
        if (tools := provider_tools(replies)) and self._is_first(config := ensure_config(), run_id):
            self._guard.observe_provider_tools(config, tools)

    def _is_first(self, config: RunnableConfig, run_id: UUID) -> bool:
        """A nested agent may bring a guard of its own, and they must not both spend an approval."""
        claim = object()
        return marker_of(config).notes.setdefault(("claim", self.memory, run_id), claim) is claim


def _pending_calls(inputs: object) -> list[tuple[Any, Any, Any]]:
    """From the forms of input that `ToolNode` takes."""
    if isinstance(inputs, Mapping):
        inputs = [inputs["tool_call"]] if "tool_call" in inputs else inputs.get("messages")
    elif not isinstance(inputs, list):
        inputs = getattr(inputs, "messages", None)
    if not isinstance(inputs, list) or not inputs:
        return []
    calls = inputs[-1].tool_calls if isinstance(inputs[-1], AIMessage) else inputs
    return [
        (call.get("id"), call.get("name"), call.get("args"))
        for call in calls
        if isinstance(call, Mapping) and call.get("type") == "tool_call" and call.get("id")
    ]
