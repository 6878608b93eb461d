"""The erasure log: the ids of everything whose key was destroyed, so that no restore brings it back.

An entry is stored by the transaction that destroys, and copied to a folder outside the ledger after the
commit. So a copy never lists what was not destroyed, and what a crash left uncopied goes with the next entry
or the next open. Each copy takes every host's entries, and the ledger notes which copies there are.
"""

import logging
import os
import secrets
import socket
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from governed_memory.errors import StorageError, TamperedError
from governed_memory.ledger import schema
from governed_memory.ledger.crypto import DESTROYED, Keyring
from governed_memory.ledger.database import Database
from governed_memory.ledger.erasure_files import HEAD_FILE, Entry, LogCopy, LogHead, new_entry, signed_entry
from governed_memory.ledger.folder import data_folder
from governed_memory.ledger.schema import erased_people, erasure_log, keys, settings
from governed_memory.ledger.sql import Sql, new_id

logger = logging.getLogger("governed_memory")
LOG_VARIABLE = "GOVERNED_MEMORY_ERASURE_LOG"
_DEFAULT_FOLDER = "governed-memory-erasures"
# One setting for each copy of the log, and one that marks a backup until the log has been replayed on it.
_COPY_SETTING, _BACKUP_SETTING = "erasure-log/", "backup"
_IS_COPY = settings.c.name.startswith(_COPY_SETTING)
_AMONG = bindparam("among", expanding=True)  # type: ignore[var-annotated]
_ADD = insert(erasure_log)
_KNOWN = select(erasure_log.c.id).where(erasure_log.c.id.in_(_AMONG))
_NUMBER = update(erasure_log).where(erasure_log.c.id == bindparam("of"))
_POSITION = erasure_log.c.position
_LAST = select(_POSITION, erasure_log.c.id).where(_POSITION.is_not(None)).order_by(_POSITION.desc()).limit(1)
_WAITING = select(erasure_log.c.id).where(_POSITION.is_(None))
_AT = select(erasure_log.c.id).where(erasure_log.c.position == bindparam("position"))
_PEOPLE = select(func.count().label("people")).select_from(erased_people)
_LIVE = {
    table.name: select(table.c.id, table.c.tenant)
    .join(keys, keys.c.owner == table.c.id)
    .where(table.c.id.in_(_AMONG), keys.c.wrapped != DESTROYED)
    for table in (schema.people, schema.records, schema.conversations, schema.reviews, schema.erasures)
}


def store_entry(sql: Sql) -> None:
    """Add the entry for what a transaction destroyed, just before it commits."""
    if sql.destroyed:
        entry = new_entry(sql.keyring.signing, new_id("log"), set(sql.destroyed))
        sql.run(_ADD, [{"id": entry.id, "line": entry.line}])


def mark_as_backup(connection: Connection) -> None:
    """Have a copy of a ledger wait for the erasure log when it is opened, if the ledger keeps one."""
    if connection.scalar(select(settings.c.name).where(_IS_COPY).limit(1)):
        connection.execute(delete(settings).where(settings.c.name == _BACKUP_SETTING))
        connection.execute(insert(settings), {"name": _BACKUP_SETTING, "value": ""})


def log_folder() -> Path:
    return Path(os.environ.get(LOG_VARIABLE) or data_folder() / _DEFAULT_FOLDER).expanduser().absolute()


@contextmanager
def log_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        reason = f"{error.filename or 'its disk'}: {error.strerror}" if isinstance(error, OSError) else error
        raise StorageError(
            f"The erasure log cannot be used ({reason}). Set {LOG_VARIABLE} to a folder that lasts."
        ) from error


class ErasureLog:
    """The ledger's log, and this host's copy of it.

    A copy is named after the ledger and its location. So a clone of the memory, opened somewhere else, has
    a copy of its own, and what is erased in the clone is not replayed on the original when that opens.
    """

    def __init__(self, database: Database, keyring: Keyring, location: str | os.PathLike[str]) -> None:
        self._database, self._keyring = database, keyring
        place = str(database.folder.ledger) if database.folder else location
        # No tenant has the empty name.
        self._of_ledger = keyring.blind("", "erasure log")[:16]
        self._of_location = f"{self._of_ledger}-{keyring.blind('', 'erasure log', place)[:8]}"
        self._is_kept = False
        self._copy: LogCopy | None = None

    def copies_in(self, folder: Path) -> list[LogCopy]:
        """This ledger's copies, from any host and location. The folder may itself be one."""
        found = [folder] if (folder / HEAD_FILE).exists() else sorted(folder.glob("*"))
        mine = [
            path for path in found if path.name.startswith(self._of_ledger) and (path / HEAD_FILE).exists()
        ]
        return [LogCopy(path, self._keyring.signing) for path in mine]

    def own_copy(self) -> LogCopy | None:
        with suppress(OSError, RuntimeError):  # Writing then says what is wrong with the folder.
            for head in sorted(log_folder().glob(f"{self._of_location}-*/{HEAD_FILE}")):
                return LogCopy(head.parent, self._keyring.signing)
        return None

    def noted_copies(self) -> dict[str, str]:
        """Where each copy that the ledger knows of was kept, by its name."""
        with self._database.read_transaction() as connection:
            rows = connection.execute(select(settings).where(_IS_COPY))
            return {name.removeprefix(_COPY_SETTING): place for name, place in rows}

    def is_backup(self) -> bool:
        with self._database.read_transaction() as connection:
            return self._sql(connection).setting(_BACKUP_SETTING) is not None

    def last_entry(self) -> str | None:
        with self._database.read_transaction() as connection:
            last = connection.execute(_LAST).first()
        return None if last is None else str(last.id)

    def is_behind(self, copy: LogCopy) -> bool:
        """Whether the ledger went back in time since the copy was written."""
        head = copy.head()
        with self._database.read_transaction() as connection:
            sql = self._sql(connection)
            return not _reaches(sql, head) or sql.rows(_PEOPLE)[0].people < head.people

    def unknown(self, entries: Sequence[Entry]) -> list[Entry]:
        with self._database.read_transaction() as connection:
            known = {id for (id,) in self._sql(connection).rows_among(_KNOWN, [each.id for each in entries])}
        return [entry for entry in entries if entry.id not in known]

    def every_owner(self) -> set[str]:
        """The ids whose keys were destroyed, by the ledger's log and by this host's copy."""
        copy = self.own_copy()
        with self._database.read_transaction() as connection:
            entries = chain(self._entries_after(connection, 0), copy.entries() if copy else ())
            return {id for entry in entries for id in entry.owners}

    def still_live(self, owners: Collection[str]) -> dict[str, dict[str, set[str]]]:
        """Those that have a row and a key, by tenant and then by table."""
        live: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        with self._database.read_transaction() as connection:
            for table, statement in _LIVE.items():
                for id, tenant in self._sql(connection).rows_among(statement, owners):
                    live[tenant][table].add(id)
        return live

    def adopt(self, entries: Iterable[Entry] = (), people: Iterable[str] = ()) -> None:
        """Store what a copy holds, once it has been replayed."""
        with self._database.admin_transaction() as connection:
            sql = self._sql(connection)
            sql.upsert(erasure_log, [{"id": entry.id, "line": entry.line} for entry in entries])
            sql.upsert(erased_people, [{"lookup": lookup} for lookup in people])

    def mark_replayed(self, *, forget_copies: bool) -> None:
        with self._database.admin_transaction() as connection:
            connection.execute(delete(settings).where(settings.c.name == _BACKUP_SETTING))
            if forget_copies:
                connection.execute(delete(settings).where(_IS_COPY))

    def keep_copy(self, *, was_replayed: bool) -> None:
        """Bring this host's copy up to date, and keep it so from now on."""
        self._is_kept = not self._database.in_memory
        self.write_or_warn(was_replayed=was_replayed)

    def write_or_warn(self, *, was_replayed: bool = False) -> None:
        """For callers whose change is committed, and whom an error would mislead. An erasure also checks."""
        try:
            self.write(was_replayed=was_replayed)
        except (StorageError, TamperedError) as error:
            logger.warning("The erasure log outside the ledger is not up to date. %s", error)

    def write(self, *, was_replayed: bool = False) -> None:
        """Add to this host's copy what it lacks. After a replay, the two may be in a different order."""
        if not self._is_kept:
            return
        with self._database.admin_transaction() as connection, log_errors():
            copy = self._copy
            if copy is None or not copy.path.exists():
                copy = self._noted(connection, self.own_copy() or self._new_copy())
            self._append(connection, copy, was_replayed=was_replayed)
        self._copy = copy

    def _append(self, connection: Connection, copy: LogCopy, *, was_replayed: bool) -> None:
        sql, head = self._sql(connection), copy.head()
        # It is also out of step if the positions that it was last given were never committed.
        is_in_step = not was_replayed and _reaches(sql, head)
        present = set() if is_in_step else {entry.id for entry in copy.entries()}
        if len(list(sql.rows_among(_KNOWN, present))) < len(present):
            raise StorageError("The ledger went back in time. Open it again, which replays the erasure log.")
        position, last = _number(sql)
        people = None
        if sql.rows(_PEOPLE)[0].people != head.people:
            people = copy.people().union(connection.scalars(select(erased_people.c.lookup)))
        if not is_in_step or people or position != head.position:
            entries = self._entries_after(connection, head.position if is_in_step else 0)
            new = (entry for entry in entries if entry.id not in present)
            copy.append(replace(head, position=position, last=last), new, people)

    def _entries_after(self, connection: Connection, position: int) -> Iterator[Entry]:
        later = select(erasure_log.c.line).where(position < _POSITION).order_by(_POSITION)
        with connection.execute(later.execution_options(yield_per=100)) as rows:
            for (line,) in rows:
                if entry := signed_entry(self._keyring.signing, str(line)):
                    yield entry
                else:
                    logger.warning("An entry of the ledger's erasure log is not signed, and is left out.")

    def _new_copy(self) -> LogCopy:
        copy = LogCopy(log_folder() / f"{self._of_location}-{secrets.token_hex(4)}", self._keyring.signing)
        copy.create()
        return copy

    def _noted(self, connection: Connection, copy: LogCopy) -> LogCopy:
        name, place = _COPY_SETTING + copy.path.name, f"{socket.gethostname()}:{copy.path.parent}"
        if self._sql(connection).setting(name) is None:
            here = settings.c.name.startswith(_COPY_SETTING + self._of_location), settings.c.value == place
            if connection.execute(delete(settings).where(*here)).rowcount:
                logger.warning("The erasure log in %s was gone, so it is written anew.", copy.path.parent)
            connection.execute(insert(settings), {"name": name, "value": place})
        return copy

    def _sql(self, connection: Connection) -> Sql:
        return Sql.on(connection, self._keyring)


def _number(sql: Sql) -> tuple[int, str | None]:
    """Return the last position and its id. Tenants commit side by side, so entries get an order only here."""
    position, last = sql.first(_LAST) or (0, None)
    waiting = sorted(id for (id,) in sql.rows(_WAITING))
    sql.run(_NUMBER, [{"of": id, "position": at} for at, id in enumerate(waiting, start=position + 1)])
    return position + len(waiting), waiting[-1] if waiting else last


def _reaches(sql: Sql, head: LogHead) -> bool:
    """Whether the ledger holds every entry that it held when this head was written."""
    (there,) = sql.first(_AT, position=head.position) or (None,)
    return bool(there == head.last)
