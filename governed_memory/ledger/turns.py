"""Writers queue here, before they take a connection. The database's own locks are what keeps them apart."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary, finalize

from governed_memory.ledger.folder import QUEUE_FILE

_POLL_SECONDS = 0.0005
_NEXT, _WRITING = 0, 1


class Expired(Exception):
    """The turn did not come before the deadline."""


class ThreadTurns:
    """However many threads wait for one name, only one of them holds a connection."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    @contextmanager
    def turn(self, name: str, seconds: float) -> Iterator[None]:
        with self._guard:
            lock = self._locks.setdefault(name, threading.Lock())
        if not lock.acquire(timeout=seconds):
            raise Expired
        try:
            yield
        finally:
            lock.release()


class ProcessTurns:
    """SQLite's waiters sleep ever longer, so a busy process could keep the ledger from the rest.

    Here a process must be next before it may write, and so cannot go again while another is next. These are
    POSIX locks, which a child does not inherit and which die with their process.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / QUEUE_FILE
        self._descriptor: int | None = None

    @contextmanager
    def turn(self, seconds: float, *, may_create: bool) -> Iterator[None]:
        """For one thread at a time. Without `may_create`, a folder that has no queue is left without one."""
        if sys.platform == "win32" or not (may_create or self._path.exists()):
            yield
            return
        import fcntl

        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            finalize(self, os.close, self._descriptor)
            if os.geteuid() == 0:
                # As SQLite does, or one command run as root would lock the application out.
                owner = self._path.parent.stat()
                with suppress(PermissionError):
                    os.fchown(self._descriptor, owner.st_uid, owner.st_gid)
        deadline = time.monotonic() + seconds
        try:
            for place in (_NEXT, _WRITING):
                while True:
                    try:
                        fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
                        break
                    except (BlockingIOError, PermissionError):
                        if time.monotonic() >= deadline:
                            raise Expired from None
                        time.sleep(_POLL_SECONDS)
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, _NEXT)
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
