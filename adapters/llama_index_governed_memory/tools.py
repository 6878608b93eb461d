"""`guard_tools`: each call is authorised, and its output observed, in its caller's conversation."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any

from llama_index.core.llms import TextBlock
from llama_index.core.tools import BaseTool, FunctionTool, ToolOutput, adapt_to_async_tool

from governed_memory import Conversation, Denied, GovernedMemory, IdentityError
from governed_memory.adapting import (
    PrincipalSource,
    Refusal,
    ToolCall,
    ToolGuard,
    in_thread,
    policy_warnings,
    running_tool,
)
from llama_index_governed_memory._compat import WaitingForEvent
from llama_index_governed_memory.runs import (
    ADAPTER,
    UNGUARDED,
    catch_up,
    connect,
    current_frame,
    outlasts_turn,
)
from llama_index_governed_memory.tool_messages import result_in, text_in

logger = logging.getLogger("governed_memory")

_NO_CONVERSATION = (
    "A guarded tool was called outside any conversation, and did not run. Pass a GovernedChatMemory of the "
    "same GovernedMemory to agent.run(memory=...), or call inside `with memory.conversation(...):`."
)


def guard_tools(
    tools: Iterable[BaseTool | Callable[..., Any]],
    memory: GovernedMemory,
    *,
    principal: PrincipalSource | None = None,
) -> list[BaseTool | Callable[..., Any]]:
    """Wrap tools or functions for an agent. One list serves any number of users at once.

    A call that is denied or held raises `Denied`, which an agent shows its model as the tool's error.
    """
    connect(memory)
    wrapped = [tool if isinstance(tool, BaseTool) else FunctionTool.from_defaults(tool) for tool in tools]
    schemas = {tool.metadata.get_name(): {"schema": tool.metadata.get_parameters_dict()} for tool in wrapped}
    for warning in policy_warnings(memory.policy, schemas):
        logger.warning("%s", warning)
    return [
        tool
        if isinstance(tool, _GuardedTool) and tool.memory is memory
        else _GuardedTool(tool, memory, principal)
        for tool in wrapped
    ]


class _GuardedTool(FunctionTool):
    """A `FunctionTool`, since agents hand their Context to no other kind."""

    def __init__(self, inner: BaseTool, memory: GovernedMemory, principal: PrincipalSource | None) -> None:
        super().__init__(fn=self._raw_call, async_fn=self._raw_acall, metadata=inner.metadata)
        self.memory = memory
        self._principal = principal
        self._inner = adapt_to_async_tool(inner)
        self._name = inner.metadata.get_name()
        self._hints = {"schema": inner.metadata.get_parameters_dict()}
        if isinstance(inner, FunctionTool):
            self.requires_context, self.ctx_param_name = inner.requires_context, inner.ctx_param_name
            self.partial_params = inner.partial_params

    @property
    def real_fn(self) -> Callable[..., Any]:
        """Guarded, but with the name, signature and docstring that a `CodeActAgent` shows its model."""
        if not isinstance(self._inner, FunctionTool):
            return self._raw_call
        real = self._inner.real_fn
        return wraps(real)(partial(self._raw_acall if iscoroutinefunction(real) else self._raw_call))

    def call(self, *args: Any, **kwargs: Any) -> ToolOutput:
        with _refusing_to_the_model():
            guard, call = self._authorize(args, kwargs)
            try:
                with guard.chat, running_tool() as held:
                    output = self._inner.call(*args, **kwargs)
            except Exception as error:
                _report(guard, call, error)
                raise
            _report(guard, call, output)
        return _with_note(output, held.note)

    async def acall(self, *args: Any, **kwargs: Any) -> ToolOutput:
        await catch_up()
        with _refusing_to_the_model():
            guard, call = await in_thread(self._authorize, args, kwargs)
            try:
                with guard.chat, running_tool() as held:
                    output = await self._inner.acall(*args, **kwargs)
            except Exception as error:
                await in_thread(_report, guard, call, error)
                raise
            await in_thread(_report, guard, call, output)
        return _with_note(output, held.note)

    def _raw_call(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs).raw_output

    async def _raw_acall(self, *args: Any, **kwargs: Any) -> Any:
        return (await self.acall(*args, **kwargs)).raw_output

    def _authorize(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[ToolGuard, ToolCall]:
        frame = current_frame()
        call_id, among = frame.claim_call(self._name) if frame else (None, None)
        guard = ToolGuard(self._conversation())
        if frame:
            frame.turn.observe_unguarded_results(self.memory, guard.chat)
        call = ToolCall(self._name, self._arguments(args, kwargs), call_id, self._hints)
        decision = guard.before_call(call, among=among)
        if not decision.allowed:
            raise Denied(decision)
        return guard, call

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = list(self._hints["schema"].get("properties", ()))
        names += map(str, range(len(names), len(args)))
        given = {**self.partial_params, **dict(zip(names, args, strict=False)), **kwargs}
        return {name: value for name, value in given.items() if name != self.ctx_param_name}

    def _conversation(self) -> Conversation:
        frame = current_frame()
        if frame and (chat := frame.conversation(self.memory)):
            # Raises if `with chat:` names another user.
            self.memory.current_conversation(self._principal, user=chat.principal.user)
            return chat
        try:
            running = self.memory.running_conversation(self._principal, adapter=ADAPTER)
        except IdentityError as error:
            raise self._no_conversation() from error
        if running is None:
            # A conversation made for this one call would have seen nothing, and so allow anything.
            raise self._no_conversation()
        if frame is None or outlasts_turn(self.memory, running.principal, frame):
            return running
        if frame.turn.has_ungoverned_history:
            # The model still sees earlier runs, and this conversation knows nothing of what they read.
            running.observe(UNGUARDED)
        return frame.turn.chats.setdefault(self.memory, running)

    def _no_conversation(self) -> IdentityError:
        # An agent shows a tool's error only to its model.
        logger.warning("%s: %s", self._name, _NO_CONVERSATION)
        return IdentityError(_NO_CONVERSATION)


@contextmanager
def _refusing_to_the_model() -> Iterator[None]:
    """An agent shows its model the text of a tool's exception. Other callers get the remedy too."""
    try:
        yield
    except Denied as denied:
        if current_frame() is None:
            raise
        raise Refusal(denied.decision) from denied


def _report(guard: ToolGuard, call: ToolCall, outcome: ToolOutput | Exception) -> None:
    if isinstance(outcome, WaitingForEvent):
        guard.on_pause(call)
    elif isinstance(outcome, Exception):
        guard.on_error(call, outcome)
    elif outcome.is_error:
        guard.on_error(call, text_in(outcome.blocks))
    else:
        guard.after_call(call, result_in(outcome))


def _with_note(output: ToolOutput, note: str | None) -> ToolOutput:
    return output.model_copy(update={"blocks": [*output.blocks, TextBlock(text=note)]}) if note else output
