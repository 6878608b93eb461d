"""A store's held change does not raise, so the tool that made it would tell the model that it is done."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from langchain_core.messages import ToolMessage

from governed_memory import Decision, Verdict

Result = TypeVar("Result")

_held: ContextVar[list[Decision] | None] = ContextVar("held_changes", default=None)


@contextmanager
def collecting_holds() -> Iterator[list[Decision]]:
    token = _held.set(held := list[Decision]())
    try:
        yield held
    finally:
        _held.reset(token)


def note_holds(decisions: Iterable[Decision | None]) -> None:
    """For stores: what the gates made of a call's writes or deletes."""
    if (held := _held.get()) is not None:
        refused = (each for each in decisions if each is not None and not each.allowed)
        held.extend(each for each in refused if each.verdict is Verdict.HOLD)


def telling_of_holds(result: Result, held: list[Decision]) -> Result:
    if not held or not isinstance(result, ToolMessage):
        return result
    note = (
        f"A change to memory is held for review by the rule {held[0].rule}, and takes effect elsewhere only "
        "if it is approved. Tell the user, and do not try again."
    )
    said = result.content
    content = f"{said}\n\n{note}" if isinstance(said, str) else [*said, {"type": "text", "text": note}]
    return result.model_copy(update={"content": content})
