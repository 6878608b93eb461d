"""Pausing a graph for a review, and passing a reviewer's resume on to `Admin`.

LangGraph replays every earlier answer each time a task resumes, and says neither who gave it nor to which
question. So the thread's state records which review each question was about until it is answered: an answer
counts once, for the review that was shown, and only in the run that it was given to.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from governed_memory import Conflict, Conversation, Decision, Denied, GovernedMemory, Principal, Verdict
from langchain_governed_memory.runs import from_context, marker_of, task_of

logger = logging.getLogger("governed_memory")

_QUESTIONS = ("guard", "questions")
_CHECKPOINTER = "__pregel_checkpointer"


class _Pause(GraphInterrupt):
    def __repr__(self) -> str:
        # LangChain logs the repr of whatever a callback raises, and the tool's arguments are in this one.
        return "GraphInterrupt(waiting for a review)"


@dataclass
class _Task:
    """One node may run several calls at once, but asks one question at a time."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    questions: int = 0
    pause: _Pause | None = None


def await_review(
    memory: GovernedMemory,
    config: RunnableConfig,
    conversation: Callable[..., Conversation],
    authorize: Callable[[], Decision],
    held: Decision,
    name: str,
    arguments: Mapping[str, Any],
) -> Decision:
    """The final decision; or the hold itself, if the graph cannot pause or the user declined the call."""
    thread, task_name = task_of(config)
    if thread is None or not config.get("configurable", {}).get(_CHECKPOINTER):
        return held
    chat = conversation(thread=thread)
    reviewer = config["configurable"].get("reviewer") or from_context(config, "reviewer") or chat.principal
    marker = marker_of(config)
    task: _Task = marker.notes.setdefault(("task", thread, task_name), _Task())
    with task.lock:
        while held.verdict is Verdict.HOLD and held.review_id:
            if task.pause is None:
                question = f"{task_name}#{task.questions}"
                task.questions += 1
                try:
                    answer = interrupt(_request(name, arguments, held))
                except GraphInterrupt as pause:
                    chat.state.put(question, held.review_id.encode(), namespace=_QUESTIONS)
                    task.pause = _Pause(*pause.args)
            if task.pause is not None:
                raise task.pause from None
            review = _take(chat, question)
            choice = _choice(answer) if marker.was_resumed_with(answer) else None
            settled = review is not None and _settle(memory, reviewer, review, choice)
            if not settled and choice == "reject" and review == held.review_id:
                return held
            held = authorize()
    return held


def _request(name: str, arguments: Mapping[str, Any], held: Decision) -> dict[str, Any]:
    """The shape of LangChain's `HITLRequest`, and the review's id."""
    description = (
        f"Held by the rule {held.rule}. {held.reason} A reviewer must decide review {held.review_id}."
    )
    return {
        "action_requests": [{"name": name, "args": dict(arguments), "description": description}],
        "review_configs": [{"action_name": name, "allowed_decisions": ["approve", "reject"]}],
        "review_id": held.review_id,
    }


def _take(chat: Conversation, question: str) -> str | None:
    with chat.state.transaction() as state:
        review = state.get(question, namespace=_QUESTIONS)
        state.delete(question, namespace=_QUESTIONS)
    return review.decode() if review else None


def _choice(answer: object) -> object:
    decisions = answer.get("decisions", [answer]) if isinstance(answer, Mapping) else None
    if isinstance(decisions, list) and len(decisions) == 1 and isinstance(decisions[0], Mapping):
        return decisions[0].get("type")
    return None


def _settle(memory: GovernedMemory, reviewer: Principal, review: str, choice: object) -> bool:
    if choice not in ("approve", "reject"):
        return False
    admin = memory.admin(reviewer)
    try:
        (admin.approve if choice == "approve" else admin.reject)(review)
    except (Denied, Conflict) as refusal:
        logger.info("A resume did not decide review %s: %s", review, refusal)
        return False
    return True
