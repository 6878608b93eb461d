"""No SQLite connection crosses a fork.

SQLite remembers, for the whole process, which locks it holds on a file. A child inherits that memory without
the locks, so even its new connections would write to a log that another process is free to delete. So a fork
waits for the calls in flight and closes the connections first; where it could not, the child is refused.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from governed_memory.errors import StorageError
from governed_memory.ledger.forks import PerProcess, at_fork, never_free, this_process

_FORK_WAIT_SECONDS = 10.0


class FileConnection(sqlite3.Connection):
    def __init__(self, file: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(file, *args, **kwargs)
        self.file, self.process, self.is_closed = file, this_process(), False
        _connections[id(self)] = self

    def close(self) -> None:
        super().close()
        self.is_closed = True


class _Traffic:
    def __init__(self) -> None:
        _watch_forks()
        self.door = threading.RLock()
        # The ledgers that each thread is using.
        self.inside: dict[int, tuple[str, ...]] = {}

    def busy(self) -> set[str]:
        return {ledger for ledgers in list(self.inside.values()) for ledger in ledgers}


_connections: WeakValueDictionary[int, FileConnection] = WeakValueDictionary()
_traffic = PerProcess(_Traffic)


@contextmanager
def holding_forks(ledger: str) -> Iterator[None]:
    """`ledger` is its file, or any unique name for one in memory."""
    traffic, thread = _traffic.get(), threading.get_ident()
    if outer := traffic.inside.get(thread, ()):
        traffic.inside[thread] = (*outer, ledger)
    else:
        with traffic.door:
            traffic.inside[thread] = (ledger,)
    try:
        yield
    finally:
        if outer:
            traffic.inside[thread] = outer
        else:
            del traffic.inside[thread]


def require_none_inherited(ledger: str) -> None:
    was_open = any(each.file == ledger and each.process != this_process() for each in _open_connections())
    if was_open or any(ledger in traffic.busy() for traffic in _traffic.inherited()):
        raise StorageError(
            "This process was forked while its parent had the ledger in use, and SQLite could lose what it "
            "writes. Fork outside any transaction, with os.fork, or open the memory only after the fork."
        )


def _open_connections() -> list[FileConnection]:
    # valuerefs() is one atomic copy, so other threads may connect meanwhile.
    alive = (reference() for reference in _connections.valuerefs())
    return [each for each in alive if each is not None and not each.is_closed]


@cache
def _watch_forks() -> None:
    at_fork(before=_close_all, after_in_parent=_carry_on, after_in_child=_leave_alone)


def _close_all() -> None:
    traffic, deadline = _traffic.get(), time.monotonic() + _FORK_WAIT_SECONDS
    traffic.door.acquire()
    while set(traffic.inside) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)
    busy = traffic.busy()
    for connection in _open_connections():
        if connection.process == this_process() and connection.file not in busy:
            connection.close()


def _carry_on() -> None:
    _traffic.get().door.release()


def _leave_alone() -> None:
    for connection in _open_connections():
        never_free(connection)
