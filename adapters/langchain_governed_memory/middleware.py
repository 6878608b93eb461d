"""The guard as agent middleware, where a denial is an answer to the model and the conversation goes on."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.types import Command

from governed_memory import Decision, Denied, GovernedMemory
from governed_memory.adapting import PrincipalSource, ToolCall, in_thread, refusal_message, running_tool
from langchain_governed_memory import _compat
from langchain_governed_memory.callback import GuardCallback, Ticket, ticket
from langchain_governed_memory.messages import (
    answered_tools,
    described,
    marks_a_hand_off,
    result_in,
    with_note,
)
from langchain_governed_memory.runs import chosen_with, graph_of, handlers_of, lent_guard, marker_of, task_of

ToolResult = ToolMessage | Command[Any]


class GuardMiddleware(AgentMiddleware[Any, Any, Any]):
    """Add it with `create_agent(..., middleware=[..., GuardMiddleware(memory)])`.

    It lends a `GuardCallback` to everything that runs below it: the model, nested agents, and a call that
    later middleware rewrites.
    """

    def __init__(self, memory: GovernedMemory, *, principal: PrincipalSource | None = None) -> None:
        super().__init__()
        self._memory = memory
        self._callback = GuardCallback(memory, principal=principal)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with self._watching():
            return handler(request)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        with self._watching():
            return await handler(request)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        try:
            admitted = self._admit(request)
            with self._watching(admitted), running_tool() as held:
                result = handler(request)
                self._observe_substitute(admitted, result)
            return with_note(result, request.tool_call["id"], held.note) if held.note else result
        except Denied as denied:
            return _refusal(request, denied.decision)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        try:
            admitted = await in_thread(self._admit, request)
            with self._watching(admitted), running_tool() as held:
                result = await handler(request)
                await in_thread(self._observe_substitute, admitted, result)
            return with_note(result, request.tool_call["id"], held.note) if held.note else result
        except Denied as denied:
            return _refusal(request, denied.decision)

    def _admit(self, request: ToolCallRequest) -> Ticket | None:
        # A name that the model made up runs nothing, and is its text rather than the application's.
        if request.tool is None:
            return None
        config = ensure_config()
        call = _described(
            ToolCall(request.tool.name, dict(request.tool_call["args"]), request.tool_call["id"]),
            request.tool,
        )
        outer = ticket.get()
        if outer and outer.is_for(self._memory, config, call) and not outer.is_spent:
            return outer
        known = {tool.name: tool for tool in request.runtime.tools}
        together = (each for each in chosen_with(config, call) if each.name in known)
        chosen = [_described(each, known[each.name]) for each in together] or [call]
        returning = [name for name, tool in known.items() if not marks_a_hand_off(tool.metadata)]
        authorize = partial(
            self._callback._authorize, config, call, chosen, answered_tools(request.state, returning)
        )
        authorize()
        return Ticket(self._memory, task_of(config), call, authorize)

    def _observe_substitute(self, admitted: Ticket | None, output: ToolResult) -> None:
        """Scan a result that later middleware gave in place of the one that the callback observed."""
        if admitted is None or admitted.call.is_hand_off:
            return
        result, is_error = result_in(output, admitted.call)
        observed = (result_in(each, admitted.call)[0] for each in admitted.outputs)
        if result not in observed and not (is_error and admitted.is_spent):
            self._callback._guard().on_unguarded_result(admitted.call.name, result)
            admitted.outputs.append(output)

    @contextmanager
    def _watching(self, admitted: Ticket | None = None) -> Iterator[None]:
        config = ensure_config()
        marker_of(config).guarded.setdefault(graph_of(config), set()).add(self._callback)
        lending, admitting = lent_guard.set(self._callback), ticket.set(admitted)
        try:
            yield
        finally:
            ticket.reset(admitting)
            lent_guard.reset(lending)


def guard_every_tool_node(middleware: GuardMiddleware) -> GuardCallback:
    """Return a callback under which every `ToolNode`, even a nested one, runs calls through `middleware`."""
    _wrap_tool_nodes()
    middleware._callback._middleware = middleware
    return middleware._callback


@cache
def _wrap_tool_nodes() -> None:
    def guards_in(config: RunnableConfig) -> Iterable[object]:
        return dict.fromkeys(filter(None, (each._middleware for each in handlers_of(config, GuardCallback))))

    _compat.wrap_tool_execution(guards_in)


def _described(call: ToolCall, tool: BaseTool) -> ToolCall:
    return described(call, tool.metadata, {"type": "object", "properties": tool.args})


def _refusal(request: ToolCallRequest, decision: Decision) -> ToolMessage:
    return ToolMessage(
        refusal_message(decision),
        name=request.tool_call["name"],
        tool_call_id=request.tool_call["id"],
        status="error",
        artifact={"rule": decision.rule.value, "event": decision.event, "review_id": decision.review_id},
    )
