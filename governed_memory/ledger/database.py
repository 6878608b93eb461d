"""Connections and transactions, the same for a folder, ":memory:" and PostgreSQL."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, func, make_url, select
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, SQLAlchemyError
from sqlalchemy.pool import StaticPool

from governed_memory.errors import Conflict, StorageError

IN_MEMORY = ":memory:"
LEDGER_FILE = "ledger.sqlite3"
_LOCK_WAIT_SECONDS = 120
_BRIEF_WAIT_MS = 2000
_SET_UP_LOCK = 0x676F766D656D


class Database:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        name = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
        self.in_memory = name == IN_MEMORY
        self.folder: Path | None = None
        # For messages. A password may be in a URL's query too.
        self.name = name
        if "://" in name:
            self._engine = _postgres_engine(name)
            url = self._engine.url
            self.name = str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))
        else:
            self.folder = None if self.in_memory else _prepared_folder(name)
            self._engine = _sqlite_engine(self.folder)
        self.backend = self._engine.dialect.name
        self.is_sqlite = self.backend == "sqlite"
        self._closed = False
        self._adopt()

    def _adopt(self) -> None:
        self._process = os.getpid()
        # SQLite has one writer, and threads queue here faster than its busy handler would poll.
        self._turn = threading.Lock()
        self._connected_threads: set[int] = set()

    @contextmanager
    def cursor(self, *, writing: bool) -> Iterator[DBAPICursor]:
        """A write commits at the end. Handing the connection back undoes whatever did not."""
        with (
            self._connecting(exclusive=self.in_memory or (writing and self.is_sqlite)),
            closing(self._engine.raw_connection()) as connection,
            closing(connection.cursor()) as cursor,
        ):
            if writing and self.is_sqlite:
                cursor.execute("BEGIN IMMEDIATE")
            yield cursor
            if writing:
                connection.commit()

    @contextmanager
    def setting_up(self) -> Iterator[Connection]:
        """A transaction that no other process's set-up runs beside."""
        with (
            FileLock(self.folder / "set-up.lock") if self.folder else nullcontext(),
            self._connecting(exclusive=True),
            self._engine.begin() as connection,
        ):
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(_SET_UP_LOCK)))
            yield connection

    def hold_writers(self, connection: Connection, table: Table) -> None:
        """Within `setting_up`: wait for those who have locked a row of the table, and keep out the rest."""
        if not self.is_sqlite:
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_LOCK_WAIT_SECONDS}s'")
            connection.exec_driver_sql(f"LOCK TABLE {table.name} IN EXCLUSIVE MODE")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Every table as it was at one moment, while writers carry on."""
        with self._connecting(exclusive=self.in_memory), self._engine.connect() as connection:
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
        with self._connecting(exclusive=True):
            self._engine.dispose()
            with self._engine.connect() as connection:
                # Closing it for good is what gives the lock back.
                connection.detach()
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_BRIEF_WAIT_MS}")
                connection.exec_driver_sql("PRAGMA locking_mode=EXCLUSIVE")
                try:
                    connection.exec_driver_sql("BEGIN EXCLUSIVE")
                except OperationalError as error:
                    if getattr(error.orig, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                        raise
                    raise Conflict(
                        f"The memory at {self.name} is open elsewhere, and what is written there from now "
                        "on would be left behind. Stop everything that uses it, then try again."
                    ) from None
                yield connection

    def checkpoint(self) -> bool:
        """Whether the write-ahead log is now empty. A reader that stays keeps it from being so."""
        if self.folder is None:
            return self.in_memory
        with (
            self._connecting(exclusive=True),
            closing(self._engine.raw_connection()) as connection,
            closing(connection.cursor()) as cursor,
        ):
            cursor.execute(f"PRAGMA busy_timeout={_BRIEF_WAIT_MS}")
            try:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                [(busy, _, _)] = cursor.fetchall()
            finally:
                cursor.execute(f"PRAGMA busy_timeout={_LOCK_WAIT_SECONDS * 1000}")
        return not busy

    def close(self) -> None:
        self._closed = True
        self._engine.dispose(close=self._process == os.getpid())

    @contextmanager
    def _connecting(self, *, exclusive: bool) -> Iterator[None]:
        if self._closed:
            raise StorageError("This memory is closed. Open it again with GovernedMemory(...).")
        if self._process != os.getpid():
            if not self.in_memory:
                self._engine.dispose(close=False)
            self._adopt()
        turn: AbstractContextManager[object] = self._turn if exclusive else nullcontext()
        thread = threading.get_ident()
        if thread in self._connected_threads:
            raise StorageError("This call would wait for its own thread. End the state transaction first.")
        self._connected_threads.add(thread)
        try:
            with turn:
                yield
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            summary = str(cause).partition("\n")[0]
            raise StorageError(f"The ledger's database failed: {summary}") from error
        finally:
            self._connected_threads.discard(thread)


def sync(path: Path) -> None:
    """Puts a file's contents, or a folder's names, on disk. Never the ledger's: closing drops its locks."""
    is_folder = path.is_dir()
    # Windows cannot open a folder.
    if is_folder and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _prepared_folder(name: str) -> Path:
    if not name.strip():
        raise StorageError(f'The location is empty. Give a folder, "{IN_MEMORY}" or a postgresql:// URL.')
    folder = Path(name).expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"{folder} cannot be used as a memory folder: {error.strerror}.") from error
    return folder


def _sqlite_engine(folder: Path | None) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(folder / LEDGER_FILE) if folder else None),
        # We begin transactions ourselves: the driver's would take the write lock too late.
        connect_args={"isolation_level": None, "check_same_thread": False, "timeout": _LOCK_WAIT_SECONDS},
        hide_parameters=True,
        **({"max_overflow": -1, "pool_use_lifo": True} if folder else {"poolclass": StaticPool}),
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY")

    return engine


def _postgres_engine(location: str) -> Engine:
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise StorageError("The location is not a valid URL. Use postgresql://USER@HOST/DATABASE.") from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise StorageError(f'The location must be a folder, "{IN_MEMORY}" or a postgresql:// URL.')
    # The rest of such a password would be taken for the host, and shown in the driver's errors.
    if "@" in (url.host or "") or (url.password and "@" in (url.database or "")):
        raise StorageError("The URL has a second @. In a password, write it as %40.")
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            # The tenant's row lock orders writers; each statement must then see the last one's commit.
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_timeout=_LOCK_WAIT_SECONDS,
            hide_parameters=True,
        )
    except ImportError as error:
        raise StorageError("PostgreSQL needs its driver: install governed-memory[postgres].") from error
