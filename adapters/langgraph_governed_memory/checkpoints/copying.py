"""Copying a thread, with its label."""

from governed_memory import Conflict, Conversation, GovernedMemory
from governed_memory.types import StateTransaction
from langgraph_governed_memory.checkpoints.layout import THREAD, Namespace


def copy_thread(memory: GovernedMemory, source: Conversation, target: Conversation) -> None:
    with target.state.transaction() as state:
        _require_empty(state)
    with source.state.transaction() as state:
        generation = state.generation
        rows = {namespace: state.items(namespace=namespace) for namespace in _namespaces(state)}
    if not rows:
        return
    # The label is taken after the rows are read and before they are written, so it covers all of them,
    # unless the source shed it in between.
    memory.conversation(target.principal, id=target.id, continues=source)
    with source.state.transaction() as state:
        if state.generation != generation:
            raise Conflict("The thread was deleted while it was being copied.")
    with target.state.transaction() as state:
        _require_empty(state)
        state.put_across(rows)


def _namespaces(state: StateTransaction) -> list[Namespace]:
    return [namespace for namespace in state.namespaces() if namespace[: len(THREAD)] == THREAD]


def _require_empty(state: StateTransaction) -> None:
    if _namespaces(state):
        raise Conflict("The target thread has checkpoints already. Delete it, or copy to a new id.")
