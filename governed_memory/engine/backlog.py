"""A run's writes to its conversation's state, which wait a moment so that they can share a transaction."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from contextvars import copy_context
from typing import Generic, TypeVar

# Long enough for the writes of a step and of a quick tool, and short beside a model's reply.
WAIT_SECONDS = 0.05
T = TypeVar("T")


class Backlog(Generic[T]):
    """Writes are stored in order. After one has failed none is stored, and its error waits for the owner.

    Args:
        owner: Whose writes it takes.
        transaction: Opens what the writes are given.
        threads: Store what nobody has flushed in time.
    """

    def __init__(
        self, owner: object, transaction: Callable[[], AbstractContextManager[T]], threads: Executor
    ) -> None:
        self.owner = owner
        self._transaction, self._threads = transaction, threads
        # The span and the run that the writes belong to, whichever thread stores them.
        self._context = copy_context()
        self._adding = threading.Lock()
        # A write that calls the memory must reach the ledger's refusal, and not wait here for itself.
        self._storing = threading.RLock()
        self._writes: list[Callable[[T], object]] = []
        self._failure: BaseException | None = None
        self._closed = threading.Event()

    def add(self, write: Callable[[T], object]) -> bool:
        """Take the write, unless the backlog is closed. It never waits for the ledger."""
        with self._adding:
            self.require_no_failure()
            if self._closed.is_set():
                return False
            if not self._writes:
                self._threads.submit(self._flush_at, time.monotonic() + WAIT_SECONDS)
            self._writes.append(write)
            return True

    def flush(self) -> None:
        """Return once all that was added is stored, or has failed."""
        with self._storing:
            if self._writes and not self._failure:
                self._context.copy().run(self._store, self._take)

    def close(self) -> None:
        with self._adding:
            self._closed.set()
        self.flush()
        self.require_no_failure()

    def require_no_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _flush_at(self, deadline: float) -> None:
        if not self._closed.wait(deadline - time.monotonic()):
            self.flush()

    def _take(self) -> list[Callable[[T], object]]:
        with self._adding:
            writes, self._writes = self._writes, []
        return writes

    def _store(self, take: Callable[[], list[Callable[[T], object]]]) -> None:
        writes, done = [], 0
        try:
            with self._transaction() as opened:
                # Only now, so that those added during the wait for the lock go too.
                for write in (writes := take()):
                    write(opened)
                    done += 1
        except BaseException as error:
            self._failure = error
            if not isinstance(error, Exception):
                raise
            # A bad write must not take the earlier ones with it.
            if 0 < done < len(writes):
                self._store(lambda: writes[:done])
