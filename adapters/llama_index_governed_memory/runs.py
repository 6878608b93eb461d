"""Finding the agent or chat engine that a call comes from, and the conversation that it is in.

LlamaIndex tells a tool or a retriever nothing about its caller, and a nested agent hides the outer one. So a
span handler notes, in a context variable, each agent step and chat engine call that is entered.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from inspect import BoundArguments
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

from llama_index.core.agent.workflow import AgentInput, AgentOutput, AgentSetup, ToolCall, ToolCallResult
from llama_index.core.agent.workflow.workflow_events import AgentWorkflowStartEvent
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events import BaseEvent
from llama_index.core.instrumentation.events.llm import LLMChatEndEvent, LLMChatInProgressEvent
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.workflow import Context
from llama_index_instrumentation import get_dispatcher

from governed_memory import Conversation, GovernedMemory, IdentityError, Principal
from governed_memory.adapting import (
    CallSite,
    ParallelCalls,
    PrincipalSource,
    Run,
    ToolGuard,
    checked_memory,
    provider_results,
)
from llama_index_governed_memory import _compat
from llama_index_governed_memory.history import without_recall
from llama_index_governed_memory.tool_messages import result_in

ADAPTER = "llama_index"
UNGUARDED = "unguarded"
_AGENT_EVENTS = (AgentWorkflowStartEvent, AgentInput, AgentSetup, AgentOutput, ToolCall, ToolCallResult)


@dataclass(frozen=True)
class Session:
    """What a `GovernedChatMemory` stands for.

    Attributes:
        retrieved: By node id, what its chat engine got from ungoverned retrievers and is not yet observed.
    """

    memory: GovernedMemory
    id: str
    principal: PrincipalSource | None
    retrieved: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    def conversation(self) -> Conversation:
        frame = current_frame()
        if frame and frame.turn.session == self and (chat := frame.conversation(self.memory)):
            return chat
        return self.open()

    def open(self, run: Run | None = None) -> Conversation:
        """Open the conversation. At top level it joins `run`, so other adapters notice its erasure."""
        is_outermost = run is not None and self.memory.running_conversation(self.principal) is None
        site = CallSite(run=run, thread=self.id, config={"configurable": {}}) if is_outermost else None
        return self.memory.current_conversation(self.principal, site=site, thread=self.id, adapter=ADAPTER)

    def hears_the_user(self, principal: Principal) -> bool:
        """Whether a "user" message here is a person's. In a tool or a nested run it may be a model's."""
        frame = current_frame()
        if frame and (frame.turn.session != self or frame.outer or isinstance(frame.event, ToolCall)):
            return False
        with _at(None):
            return self.memory.running_conversation(principal) is None


@dataclass
class Turn:
    """One run of an agent, or one call of a chat engine.

    Attributes:
        said: What the user typed to start the turn.
        results: What this turn's tools have returned so far, guarded or not.
        other_results: (tool, result) from providers' tools, and from nested agents' unwrapped tools.
        gated_nodes: The ids of the nodes that governed or guarded retrievers returned.
    """

    session: Session | None = None
    run: Run = field(default_factory=Run)
    chats: dict[GovernedMemory, Conversation] = field(default_factory=dict)
    latest_calls: ParallelCalls | None = None
    guarded_tools: set[str] = field(default_factory=set)
    has_ungoverned_history: bool = False
    said: str = ""
    results: Sequence[ToolCallResult] = ()
    other_results: list[tuple[str, object]] = field(default_factory=list)
    gated_nodes: set[str] = field(default_factory=set)
    _observed: dict[GovernedMemory, tuple[int, int]] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    def observe_unguarded_results(self, memory: GovernedMemory, chat: Conversation) -> None:
        """Observe the turn's input and new unguarded results. The model sees them before its memory does."""
        with self._lock:
            if memory not in self._observed:
                # Found anew, since `chat` was opened as if this turn were not running.
                here = memory.current_conversation(chat.principal, thread=chat.id, adapter=ADAPTER)
                ToolGuard(here).on_input(self.said)
            own, others = self.results, tuple(self.other_results)
            own_done, others_done = self._observed.get(memory, (0, 0))
            unwrapped = map(_name_and_result, filter(self.is_unguarded, own[own_done:]))
            for tool, result in (*unwrapped, *others[others_done:]):
                ToolGuard(chat).on_unguarded_result(tool, result)
            self._observed[memory] = (len(own), len(others))

    def is_unguarded(self, result: ToolCallResult) -> bool:
        return result.tool_name not in self.guarded_tools and not _compat.is_the_agents_own(result)


@dataclass
class Frame:
    """One step of a turn. `outer` is the step of another turn that this one is nested in."""

    span: str
    turn: Turn
    previous: "Frame | None"
    event: object = None
    store: Any = None
    _is_claimed: bool = False

    @property
    def outer(self) -> "Frame | None":
        frame = self.previous
        while frame and frame.turn is self.turn:
            frame = frame.previous
        return frame

    def conversation(self, memory: GovernedMemory) -> Conversation | None:
        """The session's conversation. It is opened once a turn, so that a reset cannot clean that turn."""
        turn = self.turn
        if memory not in turn.chats and turn.session and turn.session.memory is memory:
            with _at(self.outer):
                turn.chats.setdefault(memory, turn.session.open(turn.run))
        return turn.chats.get(memory)

    def claim_call(self, tool: str) -> tuple[str | None, ParallelCalls | None]:
        """The id of this step's tool call, and the calls that the model chose with it.

        Only the first to ask gets them, since a call that the tool goes on to make is not the model's.
        """
        if self._is_claimed or not isinstance(self.event, ToolCall) or self.event.tool_name != tool:
            return None, None
        self._is_claimed = True
        self.turn.guarded_tools.add(tool)
        return ascii(self.event.tool_id)[:200], self.turn.latest_calls


_frame: ContextVar[Frame | None] = ContextVar("governed_memory_llama_index_frame", default=None)
_turns_by_store: WeakKeyDictionary[Any, Turn] = WeakKeyDictionary()


def connect(memory: GovernedMemory) -> None:
    """Let every adapter of `memory` find the running LlamaIndex conversation."""
    checked_memory(memory).add_site_finder(_SiteFinder(memory))
    _install_handlers()


def current_frame() -> Frame | None:
    return _frame.get()


async def catch_up() -> None:
    """Copy what the running agent has in its Context, which only async code can read."""
    frame = current_frame()
    if frame is None or frame.store is None:
        return
    turn = frame.turn
    chat_memory = await _compat.memory_of_agent(frame.store)
    turn.session = _session_of(chat_memory)
    if chat_memory is not None and turn.session is None:
        roles = [message.role for message in await chat_memory.aget_all()]
        turn.has_ungoverned_history = roles.count(MessageRole.USER) > 1
    turn.results = await _compat.results_so_far(frame.store)
    passed = frame.event.get("memory") if isinstance(frame.event, AgentWorkflowStartEvent) else None
    if passed is not None and _session_of(passed) != turn.session:
        raise IdentityError(
            "This Context holds another session's memory, which LlamaIndex would use in place of memory=. "
            "Give each session a Context of its own."
        )


def outlasts_turn(memory: GovernedMemory, principal: Principal, frame: Frame) -> bool:
    """Whether `with chat:` or another run encloses this one."""
    with _at(frame.outer):
        return memory.running_conversation(principal) is not None


@dataclass(frozen=True)
class _SiteFinder:
    memory: GovernedMemory

    def __call__(self) -> CallSite | None:
        return self._site(current_frame())

    def _site(self, frame: Frame | None) -> CallSite | None:
        if frame is None:
            return None
        outer, chat = self._site(frame.outer), frame.conversation(self.memory)
        if chat is None:
            # With no governed session the run is one conversation, for its memory's calls as for its tools.
            return CallSite(run=frame.turn.run, config={"configurable": {}}, outer=outer)
        config = {"configurable": {"principal": chat.principal, "thread_id": chat.id}}
        return CallSite(
            run=frame.turn.run, principal=chat.principal, thread=chat.id, config=config, outer=outer
        )


class _FrameKeeper(NullSpanHandler):
    def span_enter(
        self, id_: str, bound_args: BoundArguments, instance: object = None, *_: Any, **__: Any
    ) -> None:
        if isinstance(instance, BaseChatEngine):
            session = _session_of(_compat.memory_of_engine(instance))
            said = _typed(bound_args.arguments.get("message"))
            _frame.set(Frame(id_, Turn(session, said=said), current_frame()))
            return
        arguments = bound_args.arguments.values()
        event = next((each for each in arguments if isinstance(each, _AGENT_EVENTS)), None)
        context = next((each for each in arguments if isinstance(each, Context)), None)
        if event is not None and context is not None:
            turn = _turns_by_store.setdefault(context.store, Turn())
            if isinstance(event, AgentWorkflowStartEvent):
                turn.said = _typed(
                    event.get("user_msg") or next(reversed(event.get("chat_history") or ()), None)
                )
            elif isinstance(event, AgentOutput):
                turn.latest_calls = ParallelCalls()
            frame = Frame(id_, turn, current_frame(), event, context.store)
            _frame.set(frame)
            if isinstance(event, ToolCallResult) and turn.is_unguarded(event):
                _note_result(frame.outer, _name_and_result(event))

    def span_exit(self, id_: str, *_: Any, **__: Any) -> None:
        if (frame := current_frame()) and frame.span == id_:
            _frame.set(frame.previous)

    def span_drop(self, id_: str, *_: Any, **__: Any) -> None:
        self.span_exit(id_)


class _ProviderToolFinder(BaseEventHandler):
    def handle(self, event: BaseEvent, **_: Any) -> None:
        if isinstance(event, LLMChatInProgressEvent | LLMChatEndEvent) and event.response:
            for result in provider_results(event.response.raw).items():
                _note_result(current_frame(), result)


def _note_result(frame: Frame | None, result: tuple[str, object]) -> None:
    """Leave an unguarded result for the turn of `frame`, and for each turn that encloses it, to observe."""
    while frame:
        # A stream may repeat a provider's result in each chunk.
        if not isinstance(result[1], str) or result not in frame.turn.other_results:
            frame.turn.other_results.append(result)
        frame = frame.outer


def _typed(message: object) -> str:
    """The text of a user's message, without the recalled records that a chat memory added to it."""
    if isinstance(message, ChatMessage):
        own = without_recall(message) if message.role == MessageRole.USER else None
        message = own.content if own else None
    return message if isinstance(message, str) else ""


def _name_and_result(result: ToolCallResult) -> tuple[str, object]:
    return result.tool_name, result_in(result.tool_output)


@cache
def _install_handlers() -> None:
    get_dispatcher().add_span_handler(_FrameKeeper())
    get_dispatcher().add_event_handler(_ProviderToolFinder())


@contextmanager
def _at(frame: Frame | None) -> Iterator[None]:
    token = _frame.set(frame)
    try:
        yield
    finally:
        _frame.reset(token)


def _session_of(chat_memory: object) -> Session | None:
    session = getattr(chat_memory, "_session", None)
    return session if isinstance(session, Session) else None
