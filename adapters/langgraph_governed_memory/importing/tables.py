"""Reading the tables of LangGraph's SQLite and PostgreSQL classes, for what their methods do not tell."""

import asyncio
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, closing
from typing import Any

from governed_memory import InvalidInput

Row = dict[str, Any]

_PAGE = 500


def dialect(old: object) -> str | None:
    """ "sqlite" or "postgres", or None for a class that is neither."""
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
    """By key and not by offset, so that changes to the table make it miss no other row."""
    columns, marks = ", ".join(order), ", ".join("?" * len(order))
    rows = select(old, f"{query} ORDER BY {columns} LIMIT {_PAGE}")
    while rows:
        yield from rows
        last = [rows[-1][column] for column in order]
        rows = select(old, f"{query} WHERE ({columns}) > ({marks}) ORDER BY {columns} LIMIT {_PAGE}", last)


def select(old: Any, query: str, values: Sequence[object] = ()) -> list[Row]:
    if dialect(old) == "postgres":
        query, opened = query.replace("?", "%s"), old._cursor()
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
