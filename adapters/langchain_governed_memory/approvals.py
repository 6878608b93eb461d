"""Pausing a graph for a review, and passing a reviewer's resume on to `Admin`.

LangGraph replays every earlier answer each time a task resumes, and says neither who gave it nor to which
question. So the thread's state records which review each question was about until it is answered: an answer
counts once, for the review that was shown, and only in the run that it was given to.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from governed_memory import Conflict, Conversation, Decision, Denied, GovernedMemory, Principal
from governed_memory.adapting import ToolCall
from governed_memory.types import State
from langchain_governed_memory import _compat
from langchain_governed_memory.runs import from_context, marker_of, task_of

logger = logging.getLogger("governed_memory")

_QUESTIONS = ("guard", "questions")
_CHOICES = ("approve", "reject")
_NO_CHOICE = (
    "The resume neither approves nor rejects, so it leaves review %s as it is. To decide it, resume with "
    '{"decisions": [{"type": "approve"}]}, or with the type "reject".'
)


class _Pause(GraphInterrupt):
    def __repr__(self) -> str:
        # LangChain logs the repr of whatever a callback raises, and the tool's arguments are in this one.
        return "GraphInterrupt(waiting for a review)"


@dataclass
class _Task:
    """The questions of one attempt at a task. It may run several calls at once, but asks one at a time."""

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
        self._task_key = ("task", memory, _compat.attempt_of(config))
        self.can_pause = self._thread is not None and _compat.has_checkpointer(config)

    @cached_property
    def _task(self) -> _Task:
        task: _Task = self._marker.notes.setdefault(self._task_key, _Task())
        return task

    @cached_property
    def _state(self) -> State:
        return self._conversation(self._thread).state

    def settle_first(self, find_holds: Callable[[], list[tuple[ToolCall, Decision]]]) -> None:
        """Ask about each held call of the task until none waits for a reviewer. It runs once a task."""
        with self._task.lock:
            while not self._task.is_settled:
                self._task.is_settled = not any(self.ask(call, hold) for call, hold in find_holds())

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
        """Use up the answers to the guard's earlier questions, so that the tool's own get theirs."""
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
        """Mark the question as answered. Return its review's id, or "" if it was answered before."""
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
