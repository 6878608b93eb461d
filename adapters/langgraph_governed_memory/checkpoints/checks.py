"""Checks on what a checkpointer is called with."""

from collections.abc import Collection

from langchain_core.runnables import RunnableConfig

from governed_memory import Conflict, InvalidInput
from governed_memory.types import StateTransaction
from langgraph_governed_memory.checkpoints.callers import Thread
from langgraph_governed_memory.checkpoints.reading import read_record


def coordinates(config: RunnableConfig) -> tuple[str, str | None]:
    configurable = config.get("configurable", {})
    ns, id = configurable.get("checkpoint_ns") or "", configurable.get("checkpoint_id")
    return checked_id(ns, "checkpoint_ns"), checked_id(id, "checkpoint_id") if id else None


def checked_id(value: object, argument: str) -> str:
    if "\0" in (text := str(value)):
        raise InvalidInput(f"{argument} holds a NUL; remove it.")
    return text


def checked_ids(ids: Collection[str], argument: str) -> Collection[str]:
    if isinstance(ids, str):
        raise InvalidInput(f"{argument} must be a list of ids, not one string.")
    return ids


def require_not_deleted(state: StateTransaction, thread: Thread, ns: str, id: str | None) -> None:
    """Outside a run, only the checkpoint that a write builds on shows that it predates a deletion."""
    if id and state.generation and not thread.in_run and read_record(state, ns, id) is None:
        raise Conflict("The checkpoint that this builds on was deleted with its thread. Start a new run.")
