"""Waiting only so long for a function that cannot be interrupted."""

import threading
from collections.abc import Callable
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from governed_memory.ledger.forks import PerProcess

R = TypeVar("R")
_Outcome = tuple[Any, BaseException | None]
_Inbox = SimpleQueue[tuple[Callable[[], object], SimpleQueue[_Outcome]]]

_idle: PerProcess[list[_Inbox]] = PerProcess(list)


class Overdue(Exception):
    """The function did not return in time. It runs on, in a daemon thread."""


def within(seconds: float, function: Callable[[], R]) -> R:
    """Call `function` in a daemon thread, and wait at most `seconds` for it.

    A `ThreadPoolExecutor` would not do: hung calls would use up its threads, and delay the process's exit.
    """
    idle, context = _idle.get(), copy_context()
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox, idle), name="governed-memory-embed", daemon=True).start()
    answers: SimpleQueue[_Outcome] = SimpleQueue()
    inbox.put((lambda: context.run(function), answers))
    try:
        result, error = answers.get(timeout=min(seconds, threading.TIMEOUT_MAX))
    except Empty:
        raise Overdue from None
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while True:
        function, answers = inbox.get()
        outcome: _Outcome
        try:
            outcome = function(), None
        except BaseException as error:  # noqa: BLE001  Raised again in the caller's thread.
            outcome = None, error
        idle.append(inbox)
        answers.put(outcome)
        # An idle thread must not keep the last caller's text.
        del function, answers, outcome
