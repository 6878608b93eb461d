"""Connections and transactions, the same for a folder, ":memory:" and PostgreSQL."""

import logging
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, func, select
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from governed_memory.errors import Conflict, StorageError
from governed_memory.ledger import engines
from governed_memory.ledger.folder import SET_UP_FILE, Folder
from governed_memory.ledger.forks import PerProcess, never_free, this_process
from governed_memory.ledger.sqlite_forks import holding_forks, require_none_inherited
from governed_memory.ledger.turns import Expired, ProcessTurns, ThreadTurns

logger = logging.getLogger("governed_memory")

IN_MEMORY = engines.IN_MEMORY
POOL_SIZE = 15
_LOCK_WAIT_SECONDS = 120
_BRIEF_WAIT_MS = 2000
_SET_UP_LOCK = 0x676F766D656D
# The turn of work that is no one tenant's; with SQLite, of all work. No tenant has this name.
_WHOLE = ""
_UNWRITABLE = (
    "Its disk is full or read-only, or this user may not write there. That does not damage the ledger, so "
    "correct it rather than restore. Meanwhile, `governed-memory backup` can copy the memory to another disk."
)


class _Local:
    """One process's connections and queues."""

    def __init__(self, connect: Callable[[], Engine], folder: Folder | None, sqlite_name: str | None) -> None:
        if sqlite_name:
            require_none_inherited(sqlite_name)
        self.process = this_process()
        self.engine = connect()
        self.threads = ThreadTurns()
        self.processes = ProcessTurns(folder.path) if folder else None
        self.connected_threads: set[int] = set()


class Database:
    def __init__(
        self, location: str | os.PathLike[str], wait: float | None = None, pool_size: int = POOL_SIZE
    ) -> None:
        name = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
        self.in_memory = name == IN_MEMORY
        self.folder: Folder | None = None
        # For messages. A password may be in a URL's query too.
        self.name = name
        self._wait = wait or _LOCK_WAIT_SECONDS
        self._sqlite_name: str | None = None
        connect: Callable[[], Engine]
        if engines.is_meant_as_url(name):
            url = engines.postgres_url(name)
            self.name = str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))
            connect = partial(engines.postgres_engine, url, self._wait, pool_size)
        elif self.in_memory:
            # A forked child goes on with its copy of the one connection.
            only = engines.sqlite_engine(None, self._wait)
            self._sqlite_name, connect = uuid.uuid4().hex, lambda: only
        else:
            self.folder = Folder(name)
            self._sqlite_name = str(self.folder.ledger)
            connect = partial(engines.sqlite_engine, self._sqlite_name, self._wait)
        self._local = PerProcess(partial(_Local, connect, self.folder, self._sqlite_name))
        dialect = self._local.get().engine.dialect
        self.backend = dialect.name
        self.is_sqlite = self.backend == "sqlite"
        self._failures: tuple[type[Exception], ...] = (Expired, SQLAlchemyError, dialect.loaded_dbapi.Error)
        self._closed = False
        self._needs_scrub = False

    @contextmanager
    def cursor(self, *, writing: bool, tenant: str = _WHOLE) -> Iterator[DBAPICursor]:
        """A write commits at the end. Handing the connection back undoes whatever did not."""
        turn = (_WHOLE if self.is_sqlite else tenant) if writing or self.in_memory else None
        with self._connecting(turn, starts_queue=writing) as local:
            connection = local.engine.raw_connection()
            try:
                with closing(connection.cursor()) as cursor:
                    if writing and self.is_sqlite:
                        cursor.execute("BEGIN IMMEDIATE")
                    yield cursor
                if writing:
                    self._commit(connection.commit)
            finally:
                if local.process != this_process():
                    never_free(connection)
                elif getattr(connection.dbapi_connection, "broken", False):
                    connection.invalidate()
                else:
                    connection.close()

    @contextmanager
    def setting_up(self) -> Iterator[Connection]:
        """A transaction that no other process's set-up runs beside. It waits for those, however long."""
        with ExitStack() as stack:
            if self.folder:
                self.folder.require_same_ledger()
                with self._in_folder():
                    stack.enter_context(FileLock(self.folder.path / SET_UP_FILE))
                    self.folder.create_ledger()
            local = stack.enter_context(self._connecting(_WHOLE))
            connection = stack.enter_context(local.engine.connect())
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.execute(select(func.pg_advisory_xact_lock(_SET_UP_LOCK)))
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {engines.milliseconds(self._wait)}")
            yield connection
            self._commit(connection.commit)

    def hold_writers(self, connection: Connection, table: Table) -> None:
        """Within `setting_up`: wait for those who have locked a row of the table, and keep out the rest."""
        if not self.is_sqlite:
            connection.exec_driver_sql(f"LOCK TABLE {table.name} IN EXCLUSIVE MODE")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Every table as it was at one moment, while writers carry on."""
        with (
            self._connecting(_WHOLE if self.in_memory else None) as local,
            local.engine.connect() as connection,
        ):
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def reading_alone(self) -> Iterator[Connection]:
        """For SQLite. Raises Conflict if anyone else has the file open, even idly; and keeps them out."""
        if self.in_memory:
            with self.reading() as connection:
                yield connection
            return
        with self._connecting(_WHOLE) as local:
            local.engine.dispose()
            with local.engine.connect() as connection:
                # Closing it for good is what gives the lock back.
                connection.detach()
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_BRIEF_WAIT_MS}")
                connection.exec_driver_sql("PRAGMA locking_mode=EXCLUSIVE")
                try:
                    connection.exec_driver_sql("BEGIN EXCLUSIVE")
                except OperationalError as error:
                    if not engines.is_lock_timeout(error.orig):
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
        with (
            self._connecting(_WHOLE) as local,
            closing(local.engine.raw_connection()) as connection,
            closing(connection.cursor()) as cursor,
        ):
            cursor.execute(f"PRAGMA busy_timeout={_BRIEF_WAIT_MS if wait else 0}")
            try:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                [(busy, _, _)] = cursor.fetchall()
            finally:
                cursor.execute(f"PRAGMA busy_timeout={engines.milliseconds(self._wait)}")
        return not busy

    def close(self) -> None:
        self._closed = True
        if local := self._local.own():
            local.processes = None
            with self._holding_forks():
                local.engine.dispose()

    @contextmanager
    def _connecting(self, turn: str | None, *, starts_queue: bool = False) -> Iterator[_Local]:
        if self._closed:
            raise StorageError("This memory is closed. Open it again with GovernedMemory(...).")
        if self.folder:
            self.folder.require_same_ledger()
        local, thread = self._local.get(), threading.get_ident()
        if thread in local.connected_threads:
            raise StorageError("This call would wait for its own thread. End the state transaction first.")
        local.connected_threads.add(thread)
        try:
            with ExitStack() as stack:
                if turn is not None:
                    stack.enter_context(local.threads.turn(turn, self._wait))
                    if queue := local.processes:
                        with self._in_folder():
                            stack.enter_context(queue.turn(self._wait, may_create=starts_queue))
                with self._holding_forks():
                    yield local
        except self._failures as error:
            raise StorageError(self._explained(error)) from error
        finally:
            local.connected_threads.discard(thread)

    def _holding_forks(self) -> AbstractContextManager[None]:
        return holding_forks(self._sqlite_name) if self._sqlite_name else nullcontext()

    @contextmanager
    def _in_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"The ledger in {self.name} cannot be locked: {error.strerror}. {_UNWRITABLE}"
            ) from error

    def _commit(self, commit: Callable[[], None]) -> None:
        try:
            commit()
        except self._failures as error:
            if engines.surely_undid_commit(_cause(error)):
                raise
            raise StorageError(
                f"The ledger's database failed during a commit ({_summary(error)}), so the outcome is "
                "unknown: the call was stored whole, with its audit event, or not at all. Check, then retry."
            ) from error
        if self.folder:
            self.folder.require_commit_kept()

    def _explained(self, error: Exception) -> str:
        waited = f"for {self._wait:g} seconds, so this call changed nothing. Try again"
        if isinstance(error, Expired) or engines.is_lock_timeout(_cause(error)):
            return f"Another call kept the ledger locked {waited}, or raise lock_timeout=."
        if isinstance(error, PoolTimeout):
            return f"Every connection to the ledger was in use {waited}, or raise pool_size=."
        failed = f"The ledger's database failed: {_summary(error).rstrip('.')}."
        if engines.is_damage(_cause(error)):
            return f"{failed} The file is damaged. Set it aside, and restore the ledger from a backup."
        return f"{failed} {_UNWRITABLE}" if engines.is_unwritable(_cause(error)) else failed


def is_disk_refusal(error: StorageError) -> bool:
    """Whether a `Database` raised this because its folder cannot be written."""
    return engines.is_unwritable(_cause(error.__cause__))


def _cause(error: BaseException | None) -> BaseException | None:
    return error.orig if isinstance(error, DBAPIError) else error


def _summary(error: Exception) -> str:
    return str(_cause(error)).partition("\n")[0]
