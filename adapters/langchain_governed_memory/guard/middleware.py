"""The guard as agent middleware, where a denial is an answer to the model and the conversation goes on."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langgraph.types import Command

from governed_memory import Decision, Denied, GovernedMemory, Verdict
from governed_memory.adapting import PrincipalSource
from langchain_governed_memory.guard.callback import GuardCallback, Ticket, require_allowed, ticket
from langchain_governed_memory.guard.calls import ToolCall, answered_tools
from langchain_governed_memory.guard.held_changes import collecting_holds, telling_of_holds
from langchain_governed_memory.guard.tools import ToolGuard
from langchain_governed_memory.runs import graph_of, handlers_of, lent_guard, marker_of, task_of

ToolResult = ToolMessage | Command[Any]


class GuardMiddleware(AgentMiddleware[Any, Any, Any]):
    """Add it with `create_agent(..., middleware=[..., GuardMiddleware(memory)])`.

    It lends a `GuardCallback` to everything that runs below it: the model, nested agents, and a call that
    later middleware rewrites.
    """

    def __init__(self, memory: GovernedMemory, *, principal: PrincipalSource | None = None) -> None:
        super().__init__()
        self._memory = memory
        self._guard = ToolGuard(memory, principal)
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
            with self._watching(self._admit(request)), collecting_holds() as held:
                return telling_of_holds(handler(request), held)
        except Denied as denied:
            return _refusal(request, denied.decision)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        try:
            with self._watching(await asyncio.to_thread(self._admit, request)), collecting_holds() as held:
                return telling_of_holds(await handler(request), held)
        except Denied as denied:
            return _refusal(request, denied.decision)

    def _admit(self, request: ToolCallRequest) -> Ticket | None:
        # A name that the model made up runs nothing, and is its text rather than the application's.
        if request.tool is None:
            return None
        config = ensure_config()
        call = ToolCall(request.tool_call["id"], request.tool.name, dict(request.tool_call["args"]))
        outer = ticket.get()
        if outer and outer.is_for(self._memory, config, call) and not outer.is_spent:
            return outer
        noted = (guard._chosen_with(config, call) for guard in handlers_of(config, GuardCallback))
        known = {tool.name for tool in request.runtime.tools}
        chosen = [each for each in next(filter(None, noted), [call]) if each.name in known] or [call]
        decide = partial(self._guard.decide, config, call, chosen, answered_tools(request.state, known))
        require_allowed(decide())
        return Ticket(self._memory, task_of(config), call, decide)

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


def _refusal(request: ToolCallRequest, decision: Decision) -> ToolMessage:
    """The remedy is for the developer, who finds it in the log; the model gets the rule and the reason."""
    outcome = "Held for review" if decision.verdict is Verdict.HOLD else "Denied"
    return ToolMessage(
        f"{outcome} by the rule {decision.rule}. {decision.reason} Tell the user, and do not try again.",
        name=request.tool_call["name"],
        tool_call_id=request.tool_call["id"],
        status="error",
        artifact={"rule": decision.rule.value, "event": decision.event, "review_id": decision.review_id},
    )
