"""Every use of a private part of LangGraph's graphs, savers and stores, or of LangMem.

A release that lacks one of these parts raises `ImportError` with its name. The parts of a run that the guard
relies on are in the LangChain adapter's `_compat`.
"""

import asyncio
import copy
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, closing
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import Pregel

from governed_memory import InvalidInput
from langchain_governed_memory._compat import Around, private, require, store_and_saver, wrap_method

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
else:
    Transcript = require("langgraph.checkpoint.serde.types", "_Transcript")
    TranscriptEntry = require("langgraph.checkpoint.serde.types", "_TranscriptEntry")
    TranscriptRef = require("langgraph.checkpoint.serde.types", "_TranscriptRef")
    TranscriptWrite = require("langgraph.checkpoint.serde.types", "_TranscriptWrite")

__all__ = ["Transcript", "TranscriptEntry", "TranscriptRef", "TranscriptWrite"]

AnyGraph = Pregel[Any, Any, Any, Any]
Saver = BaseCheckpointSaver[Any]
Row = dict[str, Any]

DURABILITY_KEY: str = require("langgraph._internal._constants", "CONFIG_KEY_DURABILITY")
_EXT_TRANSCRIPT_REF = require("langgraph.checkpoint.serde.jsonplus", "EXT_TRANSCRIPT_REF")
_LANGMEM_METHODS = ("invoke", "get", "search", "put", "delete")
_PAGE = 500


def adapt_each_graphs_saver(adapt: Callable[[AnyGraph, Saver | None], Saver | None]) -> None:
    """Have every graph and subgraph pass its saver through `adapt` before it uses it."""
    stock = require("langgraph.pregel", "Pregel._apply_checkpointer_allowlist")

    def apply(graph: AnyGraph, saver: Saver | None) -> Any:
        return stock(graph, _adapt_inside_wrapper(saver, partial(adapt, graph)))

    Pregel._apply_checkpointer_allowlist = apply  # type: ignore[method-assign,assignment]


def around_each_run(begin: Callable[[object, RunnableConfig], Any]) -> None:
    """Run each graph and subgraph inside `begin(saver, config)`, which ends after the saver's last call."""
    sync, awaited = (require("langgraph.pregel._loop", f"{kind}PregelLoop") for kind in ("Sync", "Async"))
    enter, aenter = sync.__enter__, awaited.__aenter__

    # LangGraph does not unwind the stack of a loop that fails to start, hence the second exit.
    def start(loop: Any) -> Any:
        context = begin(loop.checkpointer, loop.checkpoint_config)
        loop.stack.enter_context(context)
        try:
            return enter(loop)
        except BaseException:
            with context:
                raise

    async def astart(loop: Any) -> Any:
        context = begin(loop.checkpointer, loop.checkpoint_config)
        await loop.stack.enter_async_context(context)
        try:
            return await aenter(loop)
        except BaseException:
            async with context:
                raise

    sync.__enter__, awaited.__aenter__ = start, astart


@cache
def with_optional_thread(kind: type[AnyGraph]) -> Any:
    """Return a subclass of `kind` that leaves its checkpointer out of a run that has no thread."""
    stock = private(kind, "_resolve_checkpointer")

    def resolve(graph: AnyGraph, config: RunnableConfig) -> Any:
        has_thread = config.get("configurable", {}).get("thread_id") is not None
        return stock(graph, config) if has_thread else None

    return type(kind.__name__, (kind,), {"_resolve_checkpointer": resolve})


def check_before_each_use(graph: AnyGraph, check: Callable[[object, object], None]) -> None:
    """Have `graph` and its copies call `check(store, saver)` before a run, or a call on their state."""
    kind = type(graph)
    stock = private(kind, "_resolve_checkpointer")

    def resolve(used: AnyGraph, config: RunnableConfig) -> Any:
        saver = stock(used, config)
        check(store_and_saver(config)[0] or used.store, saver)
        return saver

    graph.__class__ = type(kind.__name__, (kind,), {"_resolve_checkpointer": resolve})


def wrap_langmem_managers(around: Around) -> None:
    """Run each call of a LangMem store manager inside `around`, if LangMem is installed."""
    if find_spec("langmem"):
        for method in _LANGMEM_METHODS:
            wrap_method("langmem.knowledge.extraction", f"MemoryStoreManager.{method}", around)
            wrap_method("langmem.knowledge.extraction", f"MemoryStoreManager.a{method}", around)


def store_of_manager(manager: object) -> object:
    """Return the store that a LangMem manager was given, or None."""
    return private(manager, "_store")


def _adapt_inside_wrapper(saver: Saver | None, adapt: Callable[[Any], Any]) -> Any:
    """Apply `adapt` to a saver or, if LangGraph's server has wrapped it, to the saver inside a copy."""
    if not type(saver).__module__.startswith("langgraph_api._checkpointer"):
        return adapt(saver)
    # The wrapper passes unknown attributes on, so `copy.copy` would recurse for ever.
    clone: Any = object.__new__(type(saver))
    vars(clone).update(vars(saver), _inner=adapt(private(saver, "_inner")))
    return clone


class OpaqueSerializer(JsonPlusSerializer):
    """Reads a checkpoint without building the objects in it, which could run any code.

    Each object stays as bytes, and is written back unchanged.
    """

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None, __unpack_ext_hook__=_keep_as_bytes)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        try:
            return super().loads_typed(data)
        except NotImplementedError:
            raise InvalidInput(
                "A checkpoint is pickled, in a serializer's own format, or encrypted with no cipher at hand."
            ) from None


def with_opaque_serializer(old: Saver) -> Saver:
    """Return a copy of `old` that reads with an `OpaqueSerializer`."""
    clone = copy.copy(old)
    clone.serde = (
        EncryptedSerializer(old.serde.cipher, OpaqueSerializer())
        if isinstance(old.serde, EncryptedSerializer)
        else OpaqueSerializer()
    )
    return clone


def _keep_as_bytes(code: int, data: bytes) -> object:
    if code == _EXT_TRANSCRIPT_REF:
        return TranscriptRef(*ormsgpack.unpackb(data))
    return ormsgpack.Ext(code, data)


def dialect(old: object) -> str | None:
    """Return "sqlite" or "postgres" for LangGraph's own SQL stores and savers, and otherwise None."""
    packages = {tuple(cls.__module__.split(".")[:3]) for cls in type(old).__mro__}
    found = (
        name
        for name in ("sqlite", "postgres")
        for kind in ("store", "checkpoint")
        if ("langgraph", kind, name) in packages
    )
    return next(found, None)


def is_on_running_loop(old: object) -> bool:
    """Whether `old` answers on this thread's event loop, where waiting for it would deadlock."""
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return False
    return running in (getattr(old, "loop", None), getattr(old, "_loop", None))


def has_table(old: Any, name: str) -> bool:
    if dialect(old) == "postgres":
        return select(old, "SELECT to_regclass(?) AS found", [name])[0]["found"] is not None
    return bool(select(old, "SELECT 1 FROM sqlite_master WHERE name = ?", [name]))


def require_other_thread(old: object) -> None:
    if is_on_running_loop(old):
        raise InvalidInput("Import from an async store or saver in a thread: await asyncio.to_thread(...).")


def paged(old: Any, query: str, order: Sequence[str]) -> Iterator[Row]:
    """Yield the rows of `query`. It pages by key, since offsets would skip rows if the table changed."""
    columns, marks = ", ".join(order), ", ".join("?" * len(order))
    rows = select(old, f"{query} ORDER BY {columns} LIMIT {_PAGE}")
    while rows:
        yield from rows
        last = [rows[-1][column] for column in order]
        rows = select(old, f"{query} WHERE ({columns}) > ({marks}) ORDER BY {columns} LIMIT {_PAGE}", last)


def select(old: Any, query: str, values: Sequence[object] = ()) -> list[Row]:
    if dialect(old) == "postgres":
        query, opened = query.replace("?", "%s"), private(old, "_cursor")()
        if isinstance(opened, AbstractAsyncContextManager):
            return asyncio.run_coroutine_threadsafe(_from_postgres(opened, query, values), old.loop).result()
        with opened as cursor:
            return list(cursor.execute(query, values).fetchall())
    if not isinstance(old.conn, sqlite3.Connection):
        return asyncio.run_coroutine_threadsafe(_from_sqlite(old, query, values), old.loop).result()
    with old.lock, closing(old.conn.execute(query, values)) as cursor:
        return _named(cursor.description, cursor.fetchall())


async def _from_postgres(opened: Any, query: str, values: Sequence[object]) -> list[Row]:
    async with opened as cursor:
        await cursor.execute(query, values)
        return list(await cursor.fetchall())


async def _from_sqlite(old: Any, query: str, values: Sequence[object]) -> list[Row]:
    async with old.lock, old.conn.execute(query, values) as cursor:
        return _named(cursor.description, await cursor.fetchall())


def _named(description: Any, rows: Any) -> list[Row]:
    return [dict(zip((column[0] for column in description), row, strict=True)) for row in rows]
