"""A forked child inherits locks, sockets and native thread pools, but none of the threads that run them."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")
Process = tuple[int, int]

# A process id alone may come round again, in a descendant.
_depth = 0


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
            _watch_forks()
            _in_use.add(self)
            self._values.setdefault(process, self._make())
        return self._values[process]

    def own(self) -> T | None:
        """Without making one."""
        return self._values.get(this_process())

    def inherited(self) -> list[T]:
        return [value for process, value in list(self._values.items()) if process != this_process()]


_in_use: WeakSet[PerProcess] = WeakSet()  # type: ignore[type-arg]


def never_free(inherited: object) -> None:
    """Not even at the exit: its destructor would wait for the parent's threads, or undo the parent's work."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def at_fork(**hooks: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


@cache
def _watch_forks() -> None:
    at_fork(after_in_child=_enter_child)


def _enter_child() -> None:
    global _depth
    _depth += 1
    for each in _in_use:
        never_free(each._values)
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """In Python 3.11 each has one lock for all instances, which another thread may have held."""
    ours = [module for name, module in list(sys.modules.items()) if "governed_memory" in name and module]
    for kind in {each for module in ours for each in vars(module).values() if type(each) is type}:
        for attribute in vars(kind).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()
