"""Group commit. The calls that wait for one tenant take turns in one transaction, and commit together.

The first call takes the tenant's lock. When it has done its work, it goes to the back of the queue, so each
call that was waiting does its own, on top of what came before. Then the first one commits. A call that fails
is undone alone, and no call returns before the commit is durable.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from governed_memory.errors import StorageError
from governed_memory.ledger.database import Database, LockTimeout
from governed_memory.ledger.forks import PerProcess, Process, this_process
from governed_memory.ledger.session import Session
from governed_memory.ledger.transaction import Transaction


class _Group:
    """The calls in one transaction. `last` is that of the latest call to succeed."""

    def __init__(self, session: Session, first: Transaction) -> None:
        self.session = session
        self.last = first
        self.ended = threading.Event()
        self.failure: BaseException | None = None


class _Queue:
    """A lock that is given in the order asked for, and the group that its holder may join."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._tickets: deque[threading.Lock] = deque()
        self.group: _Group | None = None

    def take(self, seconds: float = -1) -> None:
        ticket = threading.Lock()
        with self._guard:
            self._tickets.append(ticket)
            if self._tickets[0] is ticket:
                return
            ticket.acquire()
        try:
            if not ticket.acquire(timeout=seconds):
                raise LockTimeout
        except BaseException:
            self.give(ticket)
            raise

    def give(self, ticket: "threading.Lock | None" = None) -> None:
        """Leave the queue: as its holder, or with a ticket that may still be waiting."""
        with self._guard:
            was_first = ticket in (None, self._tickets[0])
            self._tickets.remove(ticket or self._tickets[0])
            if was_first and self._tickets:
                self._tickets[0].release()

    def go_last(self) -> None:
        if len(self._tickets) > 1:
            self.give()
            try:
                self.take()
            except BaseException:
                # Even a rollback must wait, since another call is using the connection.
                self.take()
                raise


class Committer:
    """Runs the transactions of one ledger.

    Args:
        begin: Locks a tenant and starts a transaction's first call.
        on_commit: Is given the last call of each group, once it is durable.
        on_failure: Is told when calls may have seen records that were then not stored.
    """

    def __init__(
        self,
        database: Database,
        begin: Callable[[Session, str], Transaction],
        on_commit: Callable[[Transaction], None],
        on_failure: Callable[[], None],
    ) -> None:
        self._database, self._begin = database, begin
        self._on_commit, self._on_failure = on_commit, on_failure
        self._queues: PerProcess[tuple[threading.Lock, WeakValueDictionary[str, _Queue]]] = PerProcess(
            lambda: (threading.Lock(), WeakValueDictionary())
        )

    @contextmanager
    def transaction(self, tenant: str) -> Iterator[Transaction]:
        process, (guard, queues) = this_process(), self._queues.get()
        with self._database.calling():
            with guard:
                queue = queues.get(tenant) or queues.setdefault(tenant, _Queue())
            queue.take(self._database.wait)
            group = queue.group
            try:
                with self._follow(group) if group else self._lead(queue, tenant) as transaction:
                    yield transaction
                    _require_same(process)
                    transaction.finish()
            finally:
                if process == this_process():
                    queue.give()
            if group:
                group.ended.wait()
                if group.failure:
                    raise _shared(group.failure) from group.failure

    @contextmanager
    def _lead(self, queue: _Queue, tenant: str) -> Iterator[Transaction]:
        group = first = None
        try:
            with self._database.session(writing=True) as session:
                yield (first := self._begin(session, tenant))
                queue.group = group = _Group(session, first)
                queue.go_last()
                group.last.tenant.flush()
            self._on_commit(group.last)
        except BaseException as error:
            if group:
                group.failure = error
                if group.last is not first:
                    self._on_failure()
            raise
        finally:
            queue.group = None
            if group:
                group.ended.set()

    @contextmanager
    def _follow(self, group: _Group) -> Iterator[Transaction]:
        group.session.mark()
        try:
            yield (transaction := group.last.next())
        except BaseException:
            group.session.undo()
            raise
        group.session.keep()
        group.last = transaction


def _shared(failure: BaseException) -> StorageError:
    """The error for a call whose group failed in another thread."""
    if isinstance(failure, StorageError):
        return type(failure)(*failure.args)
    return StorageError(
        "The call that was to commit this one was interrupted, so the outcome is unknown: this one was "
        "stored whole, with its audit event, or not at all. Check, then retry."
    )


def _require_same(process: Process) -> None:
    if process != this_process():
        raise StorageError("This transaction began before a fork, and is the parent's to finish.")
