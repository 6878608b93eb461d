"""Connections, write locks and transactions, the same for a folder, ":memory:" and PostgreSQL."""

import logging
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from weakref import finalize

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, func, select
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from governed_memory.errors import Conflict, StorageError
from governed_memory.ledger import drivers
from governed_memory.ledger.folder import QUEUE_FILE, SET_UP_FILE, Folder
from governed_memory.ledger.forks import (
    PerProcess,
    delay_forks,
    never_free,
    require_no_inherited_connection,
    this_process,
)
from governed_memory.ledger.session import Session

_POLL_SECONDS = 0.0005
# The two bytes of the queue's file that processes lock.
_NEXT, _WRITING = 0, 1
logger = logging.getLogger("governed_memory")
IN_MEMORY = drivers.IN_MEMORY
POOL_SIZE = 15
_LOCK_WAIT_SECONDS = 120
_BRIEF_WAIT_MS = 2000
_ADVISORY_LOCK = 0x676F766D656D
_UNWRITABLE = (
    "Its disk is full or read-only, or this user may not write there. That does not damage the ledger, so "
    "correct it rather than restore. Meanwhile, `governed-memory backup` can copy the memory to another disk."
)


class LockTimeout(Exception):
    """A lock was not free before the deadline."""


class _ProcessQueue:
    """A fair queue of the processes that write to one SQLite file.

    SQLite's own waiters sleep ever longer, so a busy process could starve the rest. Here a process must be
    next before it may write, and so cannot go again while another is next. These are POSIX locks, which a
    child does not inherit and which die with their process.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / QUEUE_FILE
        self._descriptor: int | None = None

    @contextmanager
    def hold(self, seconds: float, *, may_create: bool) -> Iterator[None]:
        """Wait to write. For one thread at a time. Without `may_create`, no queue file is made."""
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
                            raise LockTimeout from None
                        time.sleep(_POLL_SECONDS)
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, _NEXT)
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)


class _ProcessState:
    """One process's connections and queues."""

    def __init__(self, connect: Callable[[], Engine], folder: Folder | None, sqlite_name: str | None) -> None:
        if sqlite_name:
            require_no_inherited_connection(sqlite_name)
        self.process = this_process()
        self.engine = connect()
        self.lock = threading.Lock()
        self.processes = _ProcessQueue(folder.path) if folder else None
        self.calling_threads: set[int] = set()


class Database:
    """One ledger's database. Every failure of its driver becomes a `StorageError`."""

    def __init__(
        self, location: str | os.PathLike[str], wait: float | None = None, pool_size: int = POOL_SIZE
    ) -> None:
        name = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
        self.in_memory = name == IN_MEMORY
        self.folder: Folder | None = None
        # For messages, so without a URL's password or its query, which may hold one.
        self.name = name
        self.wait = wait or _LOCK_WAIT_SECONDS
        self._sqlite_name: str | None = None
        connect: Callable[[], Engine]
        if drivers.looks_like_url(name):
            url = drivers.postgres_url(name)
            self.name = str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))
            connect = partial(drivers.postgres_engine, url, self.wait, pool_size)
        elif self.in_memory:
            # A forked child goes on with its copy of the one connection.
            only = drivers.sqlite_engine(None, self.wait)
            self._sqlite_name, connect = uuid.uuid4().hex, lambda: only
        else:
            self.folder = Folder(name)
            self._sqlite_name = str(self.folder.ledger)
            connect = partial(drivers.sqlite_engine, self._sqlite_name, self.wait)
        self._local = PerProcess(partial(_ProcessState, connect, self.folder, self._sqlite_name))
        dialect = self._local.get().engine.dialect
        self.backend = dialect.name
        self.is_sqlite = self.backend == "sqlite"
        self._failures: tuple[type[Exception], ...] = (
            LockTimeout,
            SQLAlchemyError,
            dialect.loaded_dbapi.Error,
        )
        self._clash: type[Exception] = dialect.loaded_dbapi.IntegrityError
        self._closed = False
        self._needs_scrub = False

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Surrounds each use of the database, of which a thread has one at a time."""
        if self._closed:
            raise StorageError("This memory is closed. Open it again with GovernedMemory(...).")
        if self.folder:
            self.folder.require_same_ledger()
        threads, thread = self._local.get().calling_threads, threading.get_ident()
        if thread in threads:
            raise StorageError("This call would wait for its own thread. End the state transaction first.")
        threads.add(thread)
        try:
            yield
        except self._failures as error:
            raise StorageError(self._explained(error)) from error
        finally:
            threads.discard(thread)

    @contextmanager
    def session(self, *, writing: bool) -> Iterator[Session]:
        """Inside `calling`: a snapshot or, with `writing`, a transaction that commits at the block's end."""
        is_exclusive = self.in_memory or (writing and self.is_sqlite)
        try:
            with self._holding(is_exclusive=is_exclusive, starts_queue=writing) as local:
                connection = local.engine.raw_connection()
                try:
                    yield (session := drivers.begin(connection, self.wait, writing=writing))
                    if writing:
                        if self.is_sqlite:
                            session.send()
                        session.write("COMMIT")
                        self._commit(session.send)
                finally:
                    if local.process == this_process():
                        drivers.release(connection)
                    else:
                        never_free(connection)
        except self._failures as error:
            raise StorageError(self._explained(error)) from error

    @contextmanager
    def admin_transaction(self) -> Iterator[Connection]:
        """A transaction for migrations, rotations and the like. They run one at a time, however long."""
        with ExitStack() as stack:
            if self.folder:
                self.folder.require_same_ledger()
                with self._lock_file_errors():
                    stack.enter_context(FileLock(self.folder.path / SET_UP_FILE))
                    self.folder.create_ledger()
            local = stack.enter_context(self._connecting())
            connection = stack.enter_context(local.engine.connect())
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
                connection.exec_driver_sql(drivers.settings(self.wait))
            yield connection
            self._commit(connection.commit)

    def lock_table(self, connection: Connection, table: Table) -> None:
        """In an admin transaction, wait for those who have locked a row of the table, and block the rest."""
        if not self.is_sqlite:
            connection.exec_driver_sql(f"LOCK TABLE {table.name} IN EXCLUSIVE MODE")

    @contextmanager
    def read_transaction(self) -> Iterator[Connection]:
        """A snapshot of every table at one moment, which does not block writers."""
        with (
            self._connecting(is_exclusive=self.in_memory) as local,
            local.engine.connect() as connection,
        ):
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def exclusive_read(self) -> Iterator[Connection]:
        """A SQLite snapshot that locks everyone else out. Raises Conflict if another has the file open."""
        if self.in_memory:
            with self.read_transaction() as connection:
                yield connection
            return
        with self._connecting() as local:
            local.engine.dispose()
            with local.engine.connect() as connection:
                # Closing it for good is what gives the lock back.
                connection.detach()
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_BRIEF_WAIT_MS}")
                connection.exec_driver_sql("PRAGMA locking_mode=EXCLUSIVE")
                try:
                    connection.exec_driver_sql("BEGIN EXCLUSIVE")
                except OperationalError as error:
                    if not drivers.is_lock_timeout(error.orig):
                        raise
                    raise Conflict(
                        f"The memory at {self.name} is open elsewhere, and what is written there from now "
                        "on would be left behind. Stop everything that uses it, then try again."
                    ) from None
                yield connection

    def scrub(self, *, destroyed_a_key: bool) -> None:
        """After a commit, get destroyed keys out of SQLite's files, where their old pages linger.

        If a reader or a full disk prevents that, each later commit tries again, without waiting.
        """
        if self.folder is None or not (destroyed_a_key or self._needs_scrub):
            return
        is_retry, self._needs_scrub = self._needs_scrub, False
        try:
            is_done = self.checkpoint(wait=not is_retry)
        except StorageError as error:
            # The caller's change is committed, so raising would tell them something false.
            is_done = False
            if not is_retry:
                logger.warning("A destroyed key stays in SQLite's files until a later call. %s", error)
        if not is_done:
            self._needs_scrub = True

    def checkpoint(self, *, wait: bool = True) -> bool:
        """Empty the write-ahead log, and say whether that worked. A reader that stays prevents it."""
        if self.folder is None:
            return self.in_memory
        # SQLite would wait for the readers with its write lock held, and so hold up every call.
        deadline = time.monotonic() + (_BRIEF_WAIT_MS / 1000 if wait else 0)
        while not (is_done := self._try_checkpoint()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS * 20)
        return is_done

    def _try_checkpoint(self) -> bool:
        with (
            self._connecting() as local,
            closing(local.engine.raw_connection()) as connection,
            closing(connection.cursor()) as cursor,
        ):
            cursor.execute("PRAGMA busy_timeout=0")
            try:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                [(busy, _, _)] = cursor.fetchall()
            finally:
                cursor.execute(f"PRAGMA busy_timeout={drivers.milliseconds(self.wait)}")
        return not busy

    def close(self) -> None:
        self._closed = True
        if local := self._local.own():
            local.processes = None
            with self._delay_forks():
                local.engine.dispose()

    @contextmanager
    def _connecting(self, *, is_exclusive: bool = True) -> Iterator[_ProcessState]:
        with self.calling(), self._holding(is_exclusive=is_exclusive) as local:
            yield local

    @contextmanager
    def _holding(self, *, is_exclusive: bool, starts_queue: bool = False) -> Iterator[_ProcessState]:
        """With `is_exclusive`, wait for the lock on the whole ledger, before taking any connection."""
        local = self._local.get()
        with ExitStack() as stack:
            if is_exclusive:
                if not local.lock.acquire(timeout=self.wait):
                    raise LockTimeout
                stack.callback(local.lock.release)
                if queue := local.processes:
                    with self._lock_file_errors():
                        stack.enter_context(queue.hold(self.wait, may_create=starts_queue))
            with self._delay_forks():
                yield local

    def _delay_forks(self) -> AbstractContextManager[None]:
        return delay_forks(self._sqlite_name) if self._sqlite_name else nullcontext()

    @contextmanager
    def _lock_file_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"The ledger in {self.name} cannot be locked: {error.strerror}. {_UNWRITABLE}"
            ) from error

    def _commit(self, commit: Callable[[], object]) -> None:
        try:
            commit()
        except self._failures as error:
            if drivers.was_rolled_back(_cause(error)):
                raise
            raise StorageError(
                f"The ledger's database failed during a commit ({_summary(error)}), so the outcome is "
                "unknown: the call was stored whole, with its audit event, or not at all. Check, then retry."
            ) from error
        if self.folder:
            self.folder.require_commit_kept()

    def _explained(self, error: Exception) -> str:
        waited = f"for {self.wait:g} seconds, so this call changed nothing. Try again"
        if isinstance(error, LockTimeout) or drivers.is_lock_timeout(_cause(error)):
            return f"Another call kept the ledger locked {waited}, or raise lock_timeout=."
        if isinstance(error, PoolTimeout):
            return f"Every connection to the ledger was in use {waited}, or raise pool_size=."
        failed = f"The ledger's database failed: {_summary(error).rstrip('.')}."
        if isinstance(_cause(error), self._clash):
            return f"{failed} If rows were put back, `governed-memory audit verify` says which."
        if drivers.is_damage(_cause(error)):
            return f"{failed} The file is damaged. Set it aside, and restore the ledger from a backup."
        return f"{failed} {_UNWRITABLE}" if drivers.is_unwritable(_cause(error)) else failed


def is_disk_refusal(error: StorageError) -> bool:
    """Whether a `Database` raised this because its folder cannot be written."""
    return drivers.is_unwritable(_cause(error.__cause__))


def _cause(error: BaseException | None) -> BaseException | None:
    return error.orig if isinstance(error, DBAPIError) else error


def _summary(error: Exception) -> str:
    return str(_cause(error)).partition("\n")[0]
