"""The guard as agent middleware, where a denial is an answer to the model and the conversation goes on."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.types import Command

from governed_memory import Decision, Denied, GovernedMemory
from governed_memory.adapting import PrincipalSource, ToolCall, in_thread, refusal_message, running_tool
from langchain_governed_memory.callback import GuardCallback, Ticket, annotations_in, ticket
from langchain_governed_memory.messages import answered_tools, result_in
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
            return _with_note(result, held.note)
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
            return _with_note(result, held.note)
        except Denied as denied:
            return _refusal(request, denied.decision)

    def _admit(self, request: ToolCallRequest) -> Ticket | None:
        # A name that the model made up runs nothing, and is its text rather than the application's.
        if request.tool is None:
            return None
        config = ensure_config()
        call = _with_hints(
            ToolCall(request.tool.name, dict(request.tool_call["args"]), request.tool_call["id"]),
            request.tool,
        )
        outer = ticket.get()
        if outer and outer.is_for(self._memory, config, call) and not outer.is_spent:
            return outer
        noted = (guard._chosen_with(config, call) for guard in handlers_of(config, GuardCallback))
        known = {tool.name: tool for tool in request.runtime.tools}
        together = (each for each in next(filter(None, noted), []) if each.name in known)
        chosen = [_with_hints(each, known[each.name]) for each in together] or [call]
        authorize = partial(
            self._callback._authorize, config, call, chosen, answered_tools(request.state, known)
        )
        authorize()
        return Ticket(self._memory, task_of(config), call, authorize)

    def _observe_substitute(self, admitted: Ticket | None, output: ToolResult) -> None:
        """Scan a result that later middleware gave in place of the one that the callback observed."""
        if admitted is None:
            return
        result, is_error = result_in(output, admitted.call)
        if result not in admitted.results and not (is_error and admitted.is_spent):
            self._callback._guard().on_unguarded_result(admitted.call.name, result)
            admitted.results.append(result)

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


def _with_hints(call: ToolCall, tool: BaseTool) -> ToolCall:
    schema = {"type": "object", "properties": tool.args}
    return replace(call, hints={"schema": schema, "annotations": annotations_in(tool.metadata)})


def _with_note(result: ToolResult, note: str | None) -> ToolResult:
    if note is None or not isinstance(result, ToolMessage):
        return result
    said = result.content
    content = f"{said}\n\n{note}" if isinstance(said, str) else [*said, {"type": "text", "text": note}]
    return result.model_copy(update={"content": content})


def _refusal(request: ToolCallRequest, decision: Decision) -> ToolMessage:
    return ToolMessage(
        refusal_message(decision),
        name=request.tool_call["name"],
        tool_call_id=request.tool_call["id"],
        status="error",
        artifact={"rule": decision.rule.value, "event": decision.event, "review_id": decision.review_id},
    )
