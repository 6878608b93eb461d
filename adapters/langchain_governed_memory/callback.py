"""The guard as a callback handler, which reaches every tool of any graph or chain."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from uuid import UUID

from cachetools import TTLCache
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from governed_memory import Conversation, Denied, GovernedMemory, IdentityError, Rule
from governed_memory.adapting import ParallelCalls, PrincipalSource, ToolCall, ToolGuard, refusal_message
from langchain_governed_memory import _compat, messages
from langchain_governed_memory.approvals import Questions
from langchain_governed_memory.runs import Guarding, connect, marker_of, reading_nothing, task_of

logger = logging.getLogger("governed_memory")

ADAPTER = "guard"
_LANGMEM_TOOLS = ("search_memory", "manage_memory")
_AFTER_A_PAUSE = (Rule.REVIEW_APPROVED, Rule.REVIEW_REJECTED, Rule.ACTION_RESUMED)
_TASK = "langgraph_checkpoint_ns"


@dataclass
class Ticket:
    """A call that the middleware has let through, good for one start of exactly that call.

    Attributes:
        authorize: Puts the call to the gates again, for a later start such as a retry.
        results: What the callback has observed of the tools that ran under this ticket.
    """

    memory: GovernedMemory
    task: tuple[str | None, str]
    call: ToolCall
    authorize: Callable[[], None]
    results: list[object] = field(default_factory=list)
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


class ToolDenied(Denied):
    def __repr__(self) -> str:
        # A `ToolNode` that handles errors shows its model the repr.
        return refusal_message(self.decision)


class GuardCallback(Guarding):
    """Add it with `graph.with_config(callbacks=[GuardCallback(memory)])`. A denial raises `Denied`."""

    # Without this LangChain logs the denial, and runs the tool.
    raise_error = True
    ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, memory: GovernedMemory, *, principal: PrincipalSource | None = None) -> None:
        connect(memory)
        self._memory = memory
        self._principal = principal
        # Forgetting a task is safe: its calls are then judged by the label as it is, which is no cleaner.
        self._chosen: TTLCache[object, list[ToolCall]] = TTLCache(maxsize=10_000, ttl=60)
        self._lock = threading.Lock()
        self._started: dict[UUID, ToolCall] = {}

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
        if is_node and metadata and (calls := messages.pending_calls(inputs)):
            with self._lock:
                self._chosen[metadata.get(_TASK)] = calls

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        # A run that names nobody may still call its model. Its first tool call raises this error again.
        with suppress(IdentityError), reading_nothing():
            self._observe_input()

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
        hints = {"annotations": annotations_in(metadata)}
        call = ToolCall(serialized["name"], arguments, kwargs.get("tool_call_id"), hints)
        admitted = ticket.get()
        if not (admitted and admitted.is_for(self._memory, config, call)):
            self._authorize(config, call, self._chosen_with(config, call))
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
        (guard.on_error if is_error else guard.after_call)(call, result)
        if admitted := ticket.get():
            admitted.results.append(result)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        call = self._started.pop(run_id, None)
        if call and isinstance(error, GraphInterrupt):
            self._guard().on_pause(_in_task(ensure_config(), call))
        elif call and isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            self._guard().on_error(call, error)

    def _authorize(
        self, config: RunnableConfig, call: ToolCall, chosen: Sequence[ToolCall], after: Sequence[str] = ()
    ) -> None:
        """Raise `Denied` unless the call may run. A hold pauses the graph if it can be resumed.

        Args:
            chosen: The calls that this node was given, if `call` is one of them.
            after: The tools whose output is in the model's context.
        """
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
            raise ToolDenied(decision)

    def _observe_input(self, guard: ToolGuard | None = None) -> None:
        """Observe the messages that the top-level run was given, once in each of its user's conversations."""
        marker = marker_of(ensure_config())
        if not marker.input:
            return
        guard = guard or self._guard()
        user = (guard.chat.principal.tenant, guard.chat.principal.user)
        observed = ("input", self._memory, guard.chat.id)
        with marker.lock:
            if observed not in marker.notes:
                guard.on_history(messages.earlier_results(marker.input))
                if marker.notes.setdefault(("first user", self._memory), user) == user:
                    guard.on_input(messages.typed_by_the_user(marker.input))
                marker.notes[observed] = True

    def _chosen_with(self, config: RunnableConfig, call: ToolCall) -> list[ToolCall]:
        """All the calls in the running node's input, if `call` is one of them."""
        with self._lock:
            chosen = self._chosen.get(config.get("metadata", {}).get(_TASK), [])
        return chosen if call in chosen else []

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


def annotations_in(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """LangChain's MCP adapter keeps a tool's annotations, such as `destructiveHint`, in its metadata."""
    return {key: value for key, value in (metadata or {}).items() if str(key).endswith("Hint")}


def _in_task(config: RunnableConfig, call: ToolCall) -> ToolCall:
    """Give the call an id that is unique in its thread. A model may use one id twice, but not in one task."""
    return replace(call, id=f"{task_of(config)[1]}#{ascii(call.id)[:200]}")
