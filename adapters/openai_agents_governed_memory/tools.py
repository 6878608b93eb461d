"""`guard_tools`: function tools that are authorised before they run, and pause the run for a review."""

import copy
import json
import logging
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    Tool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool import resolve_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from governed_memory import Denied, GovernedMemory, InvalidInput
from governed_memory.adapting import (
    ToolCall,
    checked_memory,
    in_thread,
    policy_warnings,
    refusal_message,
    running_tool,
)
from openai_agents_governed_memory.runs import REVIEWS, current_run, review_key, tool_call

logger = logging.getLogger("governed_memory")


@dataclass
class _Invocation:
    """A running call. `outer` is the call whose nested agent made it."""

    call: ToolCall
    outer: "_Invocation | None"
    has_failed: bool = False
    is_paused: bool = False


_invocation: ContextVar[_Invocation | None] = ContextVar("governed_memory_invocation", default=None)


def guard_tools(tools: Iterable[Tool], memory: GovernedMemory) -> list[Tool]:
    """Wrap an agent's function tools, and pass its other tools through. One list serves all users at once.

    A denied call gives the model a refusal. A held call becomes one of the run's `interruptions`.
    """
    tools = list(tools)
    functions = (tool for tool in tools if isinstance(tool, FunctionTool))
    schemas = {tool.qualified_name: {"schema": tool.params_json_schema} for tool in functions}
    for warning in policy_warnings(checked_memory(memory).policy, schemas):
        logger.warning("%s", warning)
    return [
        Guarded(tool, memory).tool() if isinstance(tool, FunctionTool) and not is_guarded(tool) else tool
        for tool in tools
    ]


def is_guarded(tool: Tool) -> bool:
    return isinstance(tool, FunctionTool) and isinstance(tool.on_invoke_tool, Guarded)


class Guarded:
    """The `on_invoke_tool` and `needs_approval` of one guarded tool."""

    def __init__(self, tool: FunctionTool, memory: GovernedMemory) -> None:
        if callable(tool.needs_approval):
            # The SDK checks that such a function sees the arguments that the tool gets, but not in a wrapper.
            raise InvalidInput(
                f"The tool {tool.name!r} has a function as needs_approval, which guard_tools cannot keep. "
                "Make it True or False, or leave the tool unwrapped: its calls are still authorised."
            )
        self._memory, self._name, self._original = memory, tool.qualified_name, tool
        self._inner = set_function_tool_failure_error_function(copy.copy(tool), self._on_failure)

    def tool(self) -> FunctionTool:
        guarded = copy.copy(self._original)
        guarded.on_invoke_tool, guarded.needs_approval = self, self._needs_approval
        return guarded

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        try:
            return await self._invoke(context, arguments)
        except Denied as denied:
            # The SDK would refuse a text that does not fit the tool's output schema.
            if self._original.output_json_schema is not None:
                raise
            return refusal_message(denied.decision)

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        run = current_run(self._memory)
        call = tool_call(self._name, arguments, context.tool_call_id, self._original)
        guard = run.guard()
        decision = await in_thread(guard.before_call, call, among=run.parallel.pop(call.id, None))
        if not decision.allowed:
            raise Denied(decision)
        token = _invocation.set(invocation := _Invocation(call, _invocation.get()))
        try:
            with running_tool() as held:
                result = await self._inner.on_invoke_tool(context, arguments)
        except Exception as error:
            await in_thread(guard.on_error, call, error)
            raise
        finally:
            _invocation.reset(token)
        if invocation.is_paused:
            await in_thread(guard.on_pause, call)
        else:
            await in_thread(guard.on_error if invocation.has_failed else guard.after_call, call, result)
        return result if held.note is None or self._original.output_json_schema else _noted(result, held.note)

    async def _needs_approval(
        self, _: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        run = current_run(self._memory)
        call = tool_call(self._name, json.dumps(arguments), call_id, self._original)
        guard = run.guard()
        held = await in_thread(guard.holds, [call], among=run.parallel.get(call_id))
        for _call, hold in held:
            await guard.chat.state.aput(review_key(call), str(hold.review_id).encode(), namespace=REVIEWS)
        if not held and not self._original.needs_approval:
            return False
        # The calls that this one is nested in pause with it, and are invoked again on resume.
        outer = _invocation.get()
        while outer:
            outer.is_paused, outer = True, outer.outer
        return True

    async def _on_failure(self, context: RunContextWrapper[Any], error: Exception) -> str:
        """The SDK turns a tool's exception into its result, which must not count as one."""
        describe = resolve_function_tool_failure_error_function(self._original, context)
        if describe is None or isinstance(error, Denied):
            raise error
        if invocation := _invocation.get():
            invocation.has_failed = True
        message = describe(context, error)
        return await message if isawaitable(message) else message


def _noted(result: Any, note: str) -> Any:
    parts = result if isinstance(result, list) else [result]
    if parts and all(
        isinstance(part, ToolOutputText | ToolOutputImage | ToolOutputFileContent) for part in parts
    ):
        return [*parts, ToolOutputText(text=note)]
    return f"{result}\n\n{note}"
