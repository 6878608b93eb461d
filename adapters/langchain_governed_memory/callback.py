"""The guard as a callback handler, which reaches every tool of any graph or chain."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from governed_memory import Conversation, Denied, GovernedMemory, IdentityError, Rule
from governed_memory.adapting import ParallelCalls, PrincipalSource, ToolCall, ToolGuard, refusal_message
from langchain_governed_memory import _compat, messages, server
from langchain_governed_memory.approvals import Questions
from langchain_governed_memory.chat_history import require_governed_history
from langchain_governed_memory.retrievers import _GuardedRetriever, text_of
from langchain_governed_memory.runs import (
    Guarding,
    chosen_with,
    connect,
    marker_of,
    passed_calls,
    reading_nothing,
    task_of,
)

logger = logging.getLogger("governed_memory")

ADAPTER = "guard"
_LANGMEM_TOOLS = ("search_memory", "manage_memory")
_AFTER_A_PAUSE = (Rule.REVIEW_APPROVED, Rule.REVIEW_REJECTED, Rule.ACTION_RESUMED)
_NEW = object()


@dataclass
class Ticket:
    """A call that the middleware has let through, good for one start of exactly that call.

    Attributes:
        authorize: Puts the call to the gates again, for a later start such as a retry.
        outputs: What the tools that ran under this ticket returned, which the callback has observed.
    """

    memory: GovernedMemory
    task: tuple[str | None, str]
    call: ToolCall
    authorize: Callable[[], None]
    outputs: list[object] = field(default_factory=list)
    _spent: threading.Lock = field(default_factory=threading.Lock)

    def is_for(self, memory: GovernedMemory, config: RunnableConfig, call: ToolCall) -> bool:
        return (self.memory, self.task, self.call) == (memory, task_of(config), call)

    @property
    def is_spent(self) -> bool:
        return self._spent.locked()

    def spend(self) -> bool:
        """True for the first caller only."""
        return self._spent.acquire(blocking=False)


ticket: ContextVar[Ticket | None] = ContextVar("ticket", default=None)


@dataclass
class _History:
    """What one run has observed of the messages in one conversation. Keys are (tool, call id).

    Attributes:
        guarded: The calls that the guard refused, or saw end.
        results: What the messages that have been passed to `on_history` held.
    """

    has_input: bool = False
    guarded: set[tuple[str, str | None]] = field(default_factory=set)
    results: dict[tuple[str, str], object] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)


class ToolDenied(Denied):
    def __repr__(self) -> str:
        # A `ToolNode` that handles errors shows its model the repr.
        return refusal_message(self.decision)


class GuardCallback(Guarding):
    """Add it with `graph.with_config(callbacks=[GuardCallback(memory)])`. A denial raises `Denied`."""

    # Without this LangChain logs the denial, and runs the tool.
    raise_error = True
    # In an async run each event costs this handler a thread, so `RunMarker` follows the chains.
    ignore_chain = ignore_retry = ignore_custom_event = True

    def __init__(self, memory: GovernedMemory, *, principal: PrincipalSource | None = None) -> None:
        connect(memory)
        self._memory = memory
        self._principal = principal
        self._started: dict[UUID | None, ToolCall] = {}
        # Under `govern`, the middleware through which every `ToolNode` runs its calls.
        self._middleware: object = None

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Observe the tool messages that reach the model and that no guard has seen, whoever made them."""
        prompts: list[list[BaseMessage]] = args[1]
        config = ensure_config()
        self._require_governed(config)
        results = [result for prompt in prompts for result in messages.results_in(prompt)]
        results += marker_of(config).unlabelled.items()
        with reading_nothing():
            if results:
                self._observe_history(self._guard(), results)
            # A run that names nobody may still call its model. Its first tool call raises this error again.
            with suppress(IdentityError):
                self._observe_input()

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **kwargs: Any) -> None:
        """Observe what a stock retriever found, as the result of a tool that is named after its class."""
        running = [each for each in passed_calls() if isinstance(each.runnable, BaseRetriever)]
        own = running[0] if running else None
        is_gated = any(isinstance(each.runnable, _GuardedRetriever) for each in running)
        config = own.config if own else ensure_config()
        if is_gated or (own and own.used_memory) or not documents or not self._is_first(config, run_id):
            return
        guard, tool = self._guard(), self._started.get(marker_of(config).tools.get(run_id))
        # A tool's source stands for all that it read, unless it claims to have read only this memory.
        if tool is None or guard.chat.policy.tool_source(tool.name) == "@reads":
            name = type(own.runnable).__name__ if own else "retriever"
            guard.on_unguarded_result(name, list(map(text_of, documents)))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        replies = (getattr(each, "message", None) for choices in response.generations for each in choices)
        results = list(messages.results_of_providers(replies))
        if results and self._is_first(ensure_config(), run_id):
            for tool, text in results:
                self._guard().on_unguarded_result(tool, text)

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        inputs: dict[str, Any] | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        config = ensure_config()
        if not self._is_first(config, run_id):
            return
        arguments = {"input": input_str} if inputs is None else inputs
        call = messages.described(
            ToolCall(serialized["name"], arguments, kwargs.get("tool_call_id")), metadata
        )
        admitted = ticket.get()
        if not (admitted and admitted.is_for(self._memory, config, call)):
            self._authorize(config, call, chosen_with(config, call))
        elif not admitted.spend():
            admitted.authorize()
        self._started[run_id] = call

    def on_tool_end(self, output: object, *, run_id: UUID, **kwargs: Any) -> None:
        if (call := self._started.pop(run_id, None)) is None:
            return
        guard, (result, is_error) = self._guard(), messages.result_in(output, call)
        # These count as "@reads" unless listed, which is true only if they are on this memory's store.
        is_presumed = call.name in _LANGMEM_TOOLS and call.name not in self._memory.policy.tools
        if is_presumed and run_id not in marker_of(ensure_config()).callers:
            logger.warning(
                "The tool %r did not use this memory, so its output is unverified. Give it a GovernedStore "
                "or no store= of its own, or list it under [tools].",
                call.name,
            )
            guard.chat.observe("unguarded", tool=call.name)
        (guard.on_error if is_error or _compat.is_handled_error(output) else guard.after_call)(call, result)
        self._history(guard).guarded.add((call.name, call.id))
        if admitted := ticket.get():
            admitted.outputs.append(output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        call = self._started.pop(run_id, None)
        if call and isinstance(error, GraphInterrupt):
            self._guard().on_pause(_in_task(ensure_config(), call))
        elif call and isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            (guard := self._guard()).on_error(call, error)
            self._history(guard).guarded.add((call.name, call.id))

    def _authorize(
        self, config: RunnableConfig, call: ToolCall, chosen: Sequence[ToolCall], after: Sequence[str] = ()
    ) -> None:
        """Raise `Denied` unless the call may run. A hold pauses the graph if it can be resumed.

        Args:
            chosen: The calls that this node was given, if `call` is one of them.
            after: The tools whose output is in the model's context.
        """
        self._require_governed(config)
        guard = self._guard()
        self._observe_input(guard)
        step = _compat.step_of(config) if chosen else None
        among = marker_of(config).notes.setdefault((self._memory, step), ParallelCalls()) if step else None
        questions = Questions(self._memory, config, guard.chat.principal, self._thread)
        if len(chosen) > 1 and questions.can_pause:
            # A node runs again from its start on resume, so none of its calls may run before the last pause.
            batch = [_in_task(config, each) for each in chosen]
            questions.settle_first(partial(guard.holds, batch, among=among, after=after))
        decision = guard.before_call(_in_task(config, call), among=among, after=after, ask=questions.ask)
        if decision.rule in _AFTER_A_PAUSE:
            questions.skip_earlier_answers()
        if not decision.allowed:
            self._history(guard).guarded.add((call.name, call.id))
            raise ToolDenied(decision)

    def _require_governed(self, config: RunnableConfig) -> None:
        server.require_governed_run(config, self._memory)
        require_governed_history(config, self._memory)

    def _observe_input(self, guard: ToolGuard | None = None) -> None:
        """Observe the messages that the top-level run was given, once in each of its user's conversations."""
        marker = marker_of(ensure_config())
        if not marker.input:
            return
        guard = guard or self._guard()
        history = self._history(guard)
        with history.lock:
            if not history.has_input:
                self._observe_history(guard, list(messages.results_in(marker.input)))
                guard.on_history(messages.results_of_providers(marker.input))
                first = marker.notes.setdefault(("first conversation", self._memory), guard.chat)
                if first.id == guard.chat.id:
                    guard.on_turn(has_replies=any(each.type == "ai" and each.text for each in marker.input))
                if first.principal == guard.chat.principal:
                    guard.on_input(messages.typed_by_the_user(marker.input))
                history.has_input = True

    def _observe_history(self, guard: ToolGuard, results: list[tuple[tuple[str, str], object]]) -> None:
        history = self._history(guard)
        with history.lock:
            new = [(call, result) for call, result in results if history.results.get(call, _NEW) != result]
            guard.on_history(
                [(call[0], result) for call, result in new if call not in history.guarded],
                guarded=[(call[0], result) for call, result in new if call in history.guarded],
            )
            history.results.update(new)

    def _history(self, guard: ToolGuard) -> _History:
        notes = marker_of(ensure_config()).notes
        history: _History = notes.setdefault(("history", self._memory, guard.chat.id), _History())
        return history

    def _is_first(self, config: RunnableConfig, run_id: UUID) -> bool:
        """Claim a call for this handler. A nested agent may bring a second, and only one may decide it."""
        claim = object()
        return marker_of(config).notes.setdefault(("claim", self._memory, run_id), claim) is claim

    def _thread(self, thread: str | None) -> Conversation:
        return self._memory.current_conversation(self._principal, thread=thread, adapter=ADAPTER)

    def _guard(self) -> ToolGuard:
        if chat := self._memory.running_conversation(self._principal, adapter=ADAPTER):
            return ToolGuard(chat)
        # A conversation of its own would have seen nothing, and would allow anything.
        raise IdentityError(
            "The guard cannot tell which conversation this call is in: LangChain does not show it the config "
            "of a tool or model that is called directly, or by a chain's `batch`. Call it through "
            "RunnableLambda(tool.invoke), or inside `with memory.conversation(principal, id=thread_id):`."
        )


def _in_task(config: RunnableConfig, call: ToolCall) -> ToolCall:
    """Give the call an id that is unique in its thread. A model may use one id twice, but not in one task."""
    return replace(call, id=f"{task_of(config)[1]}#{ascii(call.id)[:200]}")
