"""Pausing a graph for a review, and passing a reviewer's resume on to `Admin`.

LangGraph replays every earlier answer each time a task resumes, and says neither who gave it nor to which
question. So the thread's state records which review each question was about until it is answered: an answer
counts once, for the review that was shown, and only in the run that it was given to.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from governed_memory import Conflict, Conversation, Decision, Denied, GovernedMemory, Principal
from governed_memory.types import State
from langchain_governed_memory.guard.calls import ToolCall
from langchain_governed_memory.runs import from_context, marker_of, task_of

logger = logging.getLogger("governed_memory")

_QUESTIONS = ("guard", "questions")
_CHOICES = ("approve", "reject")
_NO_CHOICE = (
    "The resume neither approves nor rejects, so it leaves review %s as it is. To decide it, resume with "
    '{"decisions": [{"type": "approve"}]}, or with the type "reject".'
)
_INTERRUPTS = "__pregel_scratchpad"
_CHECKPOINTER = "__pregel_checkpointer"


class _Pause(GraphInterrupt):
    def __repr__(self) -> str:
        # LangChain logs the repr of whatever a callback raises, and the tool's arguments are in this one.
        return "GraphInterrupt(waiting for a review)"


@dataclass
class _Task:
    """One node may run several calls at once, but asks one question at a time."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    questions: int = 0
    pause: _Pause | None = None
    is_settled: bool = False
    declined: set[str | None] = field(default_factory=set)


class Questions:
    """What the running task asks of reviewers."""

    def __init__(
        self,
        memory: GovernedMemory,
        config: RunnableConfig,
        caller: Principal,
        conversation: Callable[[str | None], Conversation],
    ) -> None:
        configurable = config.get("configurable", {})
        self._memory = memory
        self._conversation = conversation
        self._thread, self._name = task_of(config)
        self._reviewer = configurable.get("reviewer") or from_context(config, "reviewer") or caller
        self._marker = marker_of(config)
        # One object for each attempt at a task, whose name stays the same on a retry or a resume.
        self._task_key = ("task", memory, getattr(configurable.get(_INTERRUPTS), "interrupt_counter", None))
        self.can_pause = self._thread is not None and bool(configurable.get(_CHECKPOINTER))

    @cached_property
    def _task(self) -> _Task:
        task: _Task = self._marker.notes.setdefault(self._task_key, _Task())
        return task

    @cached_property
    def _state(self) -> State:
        return self._conversation(self._thread).state

    def settle_first(
        self, calls: Sequence[ToolCall], find_holds: Callable[[], list[Decision | None]]
    ) -> None:
        """Return, once for the task, when none of its calls waits for a reviewer."""
        with self._task.lock:
            while not self._task.is_settled:
                held = [
                    (call, hold) for call, hold in zip(calls, find_holds(), strict=True) if hold is not None
                ]
                self._task.is_settled = not any(self.ask(call, hold) for call, hold in held)

    def ask(self, call: ToolCall, held: Decision) -> bool:
        """Pause, or take a resume's answer. False if the hold is final: it cannot pause, or was declined."""
        task = self._task
        with task.lock:
            if not self.can_pause or held.review_id in task.declined:
                return False
            if task.pause is not None:
                raise task.pause
            question = self._next_question()
            try:
                answer = interrupt(_request(call, held))
            except GraphInterrupt as pause:
                self._state.put(question, str(held.review_id).encode(), namespace=_QUESTIONS)
                task.pause = _Pause(*pause.args)
                raise task.pause from None
            review = self._close(question)
            is_new = self._marker.was_resumed_with(answer)
            choice = _choice(answer) if is_new else None
            if review and is_new and choice not in _CHOICES:
                logger.warning(_NO_CHOICE, review)
            if review and not _settle(self._memory, self._reviewer, review, choice) and choice == "reject":
                task.declined.add(review)
            return True

    def skip_earlier_answers(self) -> None:
        """Answers are handed out in order, so those to the guard's questions would go to the tool's own."""
        if not self.can_pause:
            return
        with self._task.lock:
            while self._state.get(f"{self._name}#{self._task.questions}", namespace=_QUESTIONS) is not None:
                question = self._next_question()
                try:
                    interrupt(None)
                except GraphInterrupt:
                    # The run was resumed with no answer, so this question takes up no place.
                    self._state.delete(question, namespace=_QUESTIONS)
                    return
                self._close(question)

    def _next_question(self) -> str:
        self._task.questions += 1
        return f"{self._name}#{self._task.questions - 1}"

    def _close(self, question: str) -> str:
        """The review that the question was about, unless it was answered before."""
        with self._state.transaction() as state:
            review = state.get(question, namespace=_QUESTIONS)
            state.put(question, b"", namespace=_QUESTIONS)
        return (review or b"").decode()


def _request(call: ToolCall, held: Decision) -> dict[str, Any]:
    """The shape of LangChain's `HITLRequest`, and the review's id."""
    description = (
        f"Held by the rule {held.rule}. {held.reason} A reviewer must decide review {held.review_id}."
    )
    return {
        "action_requests": [{"name": call.name, "args": dict(call.arguments), "description": description}],
        "review_configs": [{"action_name": call.name, "allowed_decisions": [*_CHOICES]}],
        "review_id": held.review_id,
    }


def _choice(answer: object) -> object:
    decisions = answer.get("decisions", [answer]) if isinstance(answer, Mapping) else None
    if isinstance(decisions, list) and len(decisions) == 1 and isinstance(decisions[0], Mapping):
        return decisions[0].get("type")
    return None


def _settle(memory: GovernedMemory, reviewer: Principal, review: str, choice: object) -> bool:
    if choice not in _CHOICES:
        return False
    admin = memory.admin(reviewer)
    try:
        (admin.approve if choice == "approve" else admin.reject)(review)
    except (Denied, Conflict) as refusal:
        logger.info("A resume did not decide review %s: %s", review, refusal)
        return False
    return True
