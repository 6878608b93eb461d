"""Whether a stock store or saver holds data that has not been imported.

An import leaves a mark in the memory: a digest of how much the old one held, and of its newest change.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore, SearchItem

from governed_memory import GovernedMemory, Principal
from governed_memory.importing import ImportOptions, ImportResult, Incoming, Problem, import_items, read_time
from governed_memory.types import State
from langgraph_governed_memory.importing.sealed import sealed
from langgraph_governed_memory.importing.tables import dialect, has_table, select

Stock = BaseStore | BaseCheckpointSaver[Any]

_MARKS = "langgraph imports"
_PAGE = 1_000


def holds_unimported_data(old: Stock, memory: GovernedMemory) -> bool:
    mark = _mark_of(old)
    return mark is not None and _marks(memory).get(mark) is None


def import_and_mark(
    old: Stock, items: Iterable[Incoming | Problem], memory: GovernedMemory, options: ImportOptions
) -> ImportResult:
    """Import `items`, which come from `old`, and leave the mark if none was refused."""
    mark = _mark_of(old)
    result = import_items(items, memory, **options)
    if mark and not result.refused and not options.get("dry_run"):
        with _marks(memory).transaction() as state:
            state.keep()
            state.put(mark, b"")
    return result


def _mark_of(old: Stock) -> str | None:
    """Return None if `old` is empty."""
    summary = _store_summary(old) if isinstance(old, BaseStore) else _newest_checkpoint(old)
    return None if summary is None else sha256(summary.encode()).hexdigest()


def all_items(old: BaseStore) -> Iterator[SearchItem]:
    offset = 0
    # Only an empty page is the end, since a store may return fewer items than it was asked for.
    while items := old.search((), limit=_PAGE, offset=offset, refresh_ttl=False):
        yield from items
        offset += len(items)


def _marks(memory: GovernedMemory) -> State:
    return memory.conversation(Principal(_MARKS), id=_MARKS).state


def _store_summary(old: BaseStore) -> str | None:
    if not dialect(old):
        times = [item.updated_at for item in all_items(old)]
        count, newest = len(times), max(times, default=None)
    elif has_table(old, "store"):
        (row,) = select(old, "SELECT COUNT(*) AS count, MAX(updated_at) AS newest FROM store")
        count, newest = row["count"], row["newest"]
    else:
        return None
    return f"{count} {read_time(newest, 'updated_at')}" if count else None


def _newest_checkpoint(old: BaseCheckpointSaver[Any]) -> str | None:
    if not dialect(old):
        return max((saved.checkpoint["id"] for saved in sealed(old).list(None)), default=None)
    if not has_table(old, "checkpoints"):
        return None
    newest: str | None = select(old, "SELECT MAX(checkpoint_id) AS id FROM checkpoints")[0]["id"]
    return newest
