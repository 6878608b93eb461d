"""What differs between SQLite's driver and PostgreSQL's: how to connect, and what an error means."""

import math
import os
import re
import selectors
import sqlite3
import time
from functools import partial
from typing import Any
from urllib.parse import unquote

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DisconnectionError, InvalidatePoolError
from sqlalchemy.pool import ConnectionPoolEntry, PoolProxiedConnection, StaticPool

from governed_memory.errors import StorageError
from governed_memory.extras import needs_extra
from governed_memory.ledger.forks import FileConnection
from governed_memory.ledger.session import Session, one_by_one

IN_MEMORY = ":memory:"
_LOCK_NOT_AVAILABLE = "55P03"
# Also a URL that pathlib has shortened, and libpq's "host=... dbname=...", which must not become folders.
_LOOKS_LIKE_URL = re.compile(r"://|^postgres(ql)?(\+\w+)?:|^(host|dbname|user)=\S* +\w+=")
# With a weaker setting, a crash or a failover loses commits that have returned. Only one is stronger.
_DURABLE_COMMITS = """set_config('synchronous_commit',
    CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true)"""
# A connection that has been idle for longer may have been dropped on the way, without a word.
_TRUSTED_IDLE_SECONDS = 5
_NOT_A_URL = (
    "The location is not a valid URL. Use postgresql://USER@HOST/DATABASE, or for several hosts "
    "postgresql://USER@/DATABASE?host=ONE,TWO&port=5432,5432."
)


def sqlite_engine(file: str | None, wait: float) -> Engine:
    # We begin transactions ourselves: the driver's would take the write lock too late.
    options = {"isolation_level": None, "check_same_thread": False, "timeout": wait}
    engine = create_engine(
        URL.create("sqlite", database=file),
        connect_args=options | ({"factory": FileConnection} if file else {}),
        hide_parameters=True,
        **({"max_overflow": -1, "pool_use_lifo": True} if file else {"poolclass": StaticPool}),
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY")

    @event.listens_for(engine, "checkout")
    def replace_if_closed(connection: sqlite3.Connection, *_: object) -> None:
        if isinstance(connection, FileConnection) and connection.is_closed:
            raise DisconnectionError("Closed for a fork.")

    return engine


def looks_like_url(location: str) -> bool:
    return bool(_LOOKS_LIKE_URL.search(location))


def postgres_url(location: str) -> URL:
    try:
        url = make_url(location.strip())
    except (ArgumentError, ValueError):
        raise StorageError(_NOT_A_URL) from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise StorageError(f'The location must be a folder, "{IN_MEMORY}" or a postgresql:// URL.')
    # The rest of such a password would be taken for the host, and shown in the driver's errors.
    if "@" in (url.host or "") or (url.password and "@" in (url.database or "")):
        raise StorageError("The URL has a second @. In a password, write it as %40.")
    # As for libpq, the host may be a socket's folder: %2Frun%2Fpostgresql.
    return url.set(drivername="postgresql+psycopg", host=url.host and unquote(url.host))


def postgres_engine(url: URL, wait: float, pool_size: int) -> Engine:
    _require_libpq_options(url)
    if "target_session_attrs" not in url.query and "PGTARGETSESSIONATTRS" not in os.environ:
        # Of several hosts, libpq would take the first that answers, and stay on a standby.
        url = url.update_query_dict({"target_session_attrs": "read-write"})
    try:
        engine = create_engine(
            url,
            # Otherwise the database's own; and for SQL_ASCII, psycopg gives bytes in place of text.
            client_encoding="utf8",
            # The tenant's row lock orders writers; each statement must then see the last one's commit.
            isolation_level="READ COMMITTED",
            pool_size=pool_size,
            max_overflow=0,
            pool_use_lifo=True,
            pool_timeout=wait,
            hide_parameters=True,
        )
    except ArgumentError:
        raise StorageError(_NOT_A_URL) from None

    @event.listens_for(engine, "connect")
    def add_pipeline(connection: Any, entry: ConnectionPoolEntry) -> None:
        from governed_memory.ledger.pipeline import Pipeline

        # If psycopg prepared any statement, a rollback would make it drop the pipeline's too.
        connection.prepare_threshold = None
        # A pooler such as PgBouncer makes up a process id, and its next server would lack the statement.
        is_direct = connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,)
        connection.commit()
        entry.info["pipeline"] = Pipeline(connection, may_prepare=is_direct)

    @event.listens_for(engine, "checkin")
    def note_time(_: object, entry: ConnectionPoolEntry) -> None:
        entry.info["idle since"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def replace_if_dead(connection: Any, entry: ConnectionPoolEntry, _: object) -> None:
        """Like `pool_pre_ping`, without its round trip for a connection that is in steady use."""
        now = time.monotonic()
        has_word = is_ready(connection.fileno(), selectors.EVENT_READ, seconds=0)
        if has_word or now - entry.info.get("idle since", now) > _TRUSTED_IDLE_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise InvalidatePoolError from error

    return engine


def is_ready(socket: int, events: int, seconds: float | None = None) -> bool:
    with selectors.SelectSelector() if os.name == "nt" else selectors.PollSelector() as selector:
        selector.register(socket, events)
        return bool(selector.select(seconds))


def settings(wait: float) -> str:
    """PostgreSQL's settings for one transaction. Those of a connection would not survive a pooler."""
    return f"SELECT set_config('lock_timeout', '{milliseconds(wait)}', true), {_DURABLE_COMMITS}"


def begin(pooled: PoolProxiedConnection, wait: float, *, writing: bool) -> Session:
    if "pipeline" not in pooled.info:
        session = Session(partial(one_by_one, pooled.dbapi_connection), "sqlite")
        session.write("BEGIN IMMEDIATE" if writing else "BEGIN")
        return session
    session = Session(pooled.info["pipeline"], "postgresql")
    session.write(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writing else 'REPEATABLE READ'}")
    session.write(settings(wait))
    return session


def release(pooled: PoolProxiedConnection) -> None:
    """Give back a connection that `begin` was called on, undoing whatever it has not committed."""
    connection: Any = pooled.dbapi_connection
    if not isinstance(connection, sqlite3.Connection):
        try:
            connection.rollback()
        except connection.Error:
            # The server undoes the transaction of a connection that is closed.
            pooled.invalidate()
            return
    pooled.close()


def _require_libpq_options(url: URL) -> None:
    """Refuse a query option that libpq lacks, which SQLAlchemy or psycopg might take for its own."""
    try:
        from psycopg import pq
    except ImportError as error:
        raise StorageError(needs_extra("PostgreSQL", "postgres")) from error
    known = {option.keyword.decode() for option in pq.Conninfo.parse(b"")}
    if unknown := sorted(url.query.keys() - known):
        raise StorageError(f'The URL\'s query goes to libpq, which has no option "{unknown[0]}". Remove it.')


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def is_lock_timeout(error: BaseException | None) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
    return getattr(error, "sqlstate", None) == _LOCK_NOT_AVAILABLE


def is_damage(error: BaseException | None) -> bool:
    return _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_unwritable(error: BaseException | None) -> bool:
    """Whether SQLite failed as it does on a full or read-only disk, where even reading needs a new file."""
    refusals = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
    failed_writes = (sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)
    return _primary_code(error) in refusals or getattr(error, "sqlite_errorcode", None) in failed_writes


def _primary_code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def was_rolled_back(error: BaseException | None) -> bool:
    """Whether a failed commit surely stored nothing. After a failed fsync or a lost connection, it may."""
    if diagnosis := getattr(error, "diag", None):
        return bool(diagnosis.severity_nonlocalized == "ERROR" and not diagnosis.sqlstate.startswith("08"))
    code = getattr(error, "sqlite_errorcode", None)
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_BUSY)
