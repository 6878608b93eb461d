"""Fork safety: a child inherits locks, sockets and thread pools, but not the threads that run them.

SQLite remembers, for the whole process, which locks it holds on a file. A child inherits that memory without
the locks, so even its new connections would write to a log that another process is free to delete. So a fork
waits for the calls in flight and closes the connections first; where it could not, the child is refused.
"""

import ctypes
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, Generic, TypeVar
from weakref import WeakSet, WeakValueDictionary

from governed_memory.errors import StorageError

T = TypeVar("T")
Process = tuple[int, int]
# A process id alone may come round again, in a descendant.
_depth = 0
_FORK_WAIT_SECONDS = 10.0


def this_process() -> Process:
    return os.getpid(), _depth


class PerProcess(Generic[T]):
    """A value that each process makes for itself. A child neither uses its parent's nor frees it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[Process, T] = {}

    def get(self) -> T:
        process = this_process()
        if process not in self._values:
            _register_child_hook()
            _in_use.add(self)
            self._values.setdefault(process, self._make())
        return self._values[process]

    def own(self) -> T | None:
        """This process's value, or None if it has not made one."""
        return self._values.get(this_process())

    def inherited(self) -> list[T]:
        return [value for process, value in list(self._values.items()) if process != this_process()]


_in_use: WeakSet[PerProcess] = WeakSet()  # type: ignore[type-arg]


def never_free(inherited: object) -> None:
    """Keep an object alive for good: its destructor would wait for the parent's threads, or undo its work."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def at_fork(**hooks: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


@cache
def _register_child_hook() -> None:
    at_fork(after_in_child=_enter_child)


def _enter_child() -> None:
    global _depth
    _depth += 1
    for each in _in_use:
        never_free(each._values)
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """Give each cached_property a new lock: in Python 3.11 a thread of the parent may hold the old one."""
    ours = [module for name, module in list(sys.modules.items()) if "governed_memory" in name and module]
    for kind in {each for module in ours for each in vars(module).values() if type(each) is type}:
        for attribute in vars(kind).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()


class FileConnection(sqlite3.Connection):
    """A SQLite connection that is registered, so that it can be closed before a fork."""

    def __init__(self, file: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(file, *args, **kwargs)
        self.file, self.process, self.is_closed = file, this_process(), False
        _connections[id(self)] = self

    def close(self) -> None:
        super().close()
        self.is_closed = True


class _ActiveCalls:
    """The calls in flight. A fork holds `lock`, so that no new one begins."""

    def __init__(self) -> None:
        _register_sqlite_hooks()
        self.lock = threading.RLock()
        # The ledgers that each thread is using.
        self.by_thread: dict[int, tuple[str, ...]] = {}

    def busy(self) -> set[str]:
        return {ledger for ledgers in list(self.by_thread.values()) for ledger in ledgers}


_connections: WeakValueDictionary[int, FileConnection] = WeakValueDictionary()
_active_calls = PerProcess(_ActiveCalls)


@contextmanager
def delay_forks(ledger: str) -> Iterator[None]:
    """Make forks wait for this block. `ledger` is its file, or any unique name for one in memory."""
    calls, thread = _active_calls.get(), threading.get_ident()
    if outer := calls.by_thread.get(thread, ()):
        calls.by_thread[thread] = (*outer, ledger)
    else:
        with calls.lock:
            calls.by_thread[thread] = (ledger,)
    try:
        yield
    finally:
        if outer:
            calls.by_thread[thread] = outer
        else:
            del calls.by_thread[thread]


def require_no_inherited_connection(ledger: str) -> None:
    was_open = any(each.file == ledger and each.process != this_process() for each in _open_connections())
    if was_open or any(ledger in calls.busy() for calls in _active_calls.inherited()):
        raise StorageError(
            "This process was forked while its parent had the ledger in use, and SQLite could lose what it "
            "writes. Fork outside any transaction, with os.fork, or open the memory only after the fork."
        )


def _open_connections() -> list[FileConnection]:
    # valuerefs() is one atomic copy, so other threads may connect meanwhile.
    alive = (reference() for reference in _connections.valuerefs())
    return [each for each in alive if each is not None and not each.is_closed]


@cache
def _register_sqlite_hooks() -> None:
    at_fork(before=_close_before_fork, after_in_parent=_resume_in_parent, after_in_child=_abandon_in_child)


def _close_before_fork() -> None:
    calls, deadline = _active_calls.get(), time.monotonic() + _FORK_WAIT_SECONDS
    calls.lock.acquire()
    while set(calls.by_thread) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)
    busy = calls.busy()
    for connection in _open_connections():
        if connection.process == this_process() and connection.file not in busy:
            connection.close()


def _resume_in_parent() -> None:
    _active_calls.get().lock.release()


def _abandon_in_child() -> None:
    for connection in _open_connections():
        never_free(connection)
