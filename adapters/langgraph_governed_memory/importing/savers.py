"""Importing a saver, so that each thread resumes in `GovernedCheckpointer` where it was."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Unpack

from langgraph.checkpoint.base import BaseCheckpointSaver

from governed_memory import GovernedMemory, InvalidInput
from governed_memory.adapting import checked_memory
from governed_memory.importing import (
    ImportOptions,
    ImportResult,
    IncomingConversation,
    Problem,
    import_items,
    owner_of,
)
from langgraph_governed_memory.importing.marks import import_and_mark
from langgraph_governed_memory.importing.sealed import sealed
from langgraph_governed_memory.importing.tables import dialect, paged, require_other_thread, select
from langgraph_governed_memory.importing.threads import TaskPaths, ThreadCopy, read_outline

Saver = BaseCheckpointSaver[Any]
Owner = str | Callable[[dict[str, Any]], object]


def import_checkpoints(
    old: Saver,
    memory: GovernedMemory,
    *,
    owner: Owner,
    thread_ids: Iterable[str] | None = None,
    **options: Unpack[ImportOptions],
) -> ImportResult:
    """Copy every thread of `old`, with its history and pending writes. Each takes the label of `source`.

    Args:
        owner: The user whose threads they are, or a function from a checkpoint's metadata, with its
            "thread_id", to its user.
        thread_ids: Only these threads.
    """
    if not isinstance(old, BaseCheckpointSaver):
        raise InvalidInput(f"old must be a LangGraph saver, not {type(old).__name__}.")
    if options.get("purposes"):
        raise InvalidInput("A thread serves one purpose. Give `purpose`, and leave out `purposes`.")
    if isinstance(thread_ids, str):
        raise InvalidInput("thread_ids must be a list of ids, not one string.")
    checked_memory(memory)
    require_other_thread(old)
    reader = sealed(old)
    ids = _thread_ids(reader) if thread_ids is None else thread_ids
    threads = (_incoming(reader, id, owner) for id in ids)
    if thread_ids is not None:
        return import_items(threads, memory, **options)
    return import_and_mark(old, threads, memory, options)


def _thread_ids(old: Saver) -> Iterator[str]:
    if dialect(old):
        # Listing every checkpoint would load them all.
        rows = paged(old, "SELECT DISTINCT thread_id FROM checkpoints", ("thread_id",))
        yield from (row["thread_id"] for row in rows)
    else:
        yield from dict.fromkeys(saved.config["configurable"]["thread_id"] for saved in old.list(None))


def _incoming(old: Saver, id: str, owner: Owner) -> IncomingConversation | Problem:
    where, metadata = f"thread {id}", []
    copy = ThreadCopy(_task_paths(old, id))
    try:
        for saved in old.list({"configurable": {"thread_id": id}}):
            metadata.append({**saved.metadata, "thread_id": id})
            copy.add(saved)
        copy.add_transcripts(old, id)
    except InvalidInput as error:
        return Problem(where, str(error))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        return Problem(where, f"A checkpoint is damaged, or under another key ({type(error).__name__}).")
    if not metadata:
        return Problem(where, "It has no checkpoints.")
    if len(named := {owner_of(owner, each) for each in metadata} - {None}) > 1:
        return Problem(where, "Its checkpoints name several users, and a thread has one owner.")
    return IncomingConversation(
        where=where,
        user=next(iter(named), None),
        id=str(id),
        fingerprint=copy.fingerprint,
        outline=copy.outline,
        read_outline=read_outline,
        store=copy.store,
    )


def _task_paths(old: Saver, id: str) -> TaskPaths:
    table = {"sqlite": "writes", "postgres": "checkpoint_writes"}.get(dialect(old) or "")
    # Older tables have no such column.
    if table is None or not any("task_path" in row for row in select(old, f"SELECT * FROM {table} LIMIT 1")):
        return {}
    query = (
        f"SELECT DISTINCT checkpoint_ns, checkpoint_id, task_id, task_path FROM {table} WHERE thread_id = ?"
    )
    rows = select(old, query, [str(id)])
    return {(row["checkpoint_ns"], row["checkpoint_id"], row["task_id"]): row["task_path"] for row in rows}
