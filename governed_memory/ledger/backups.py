"""Copying a whole ledger as it is stored: to a backup folder, back from one, or to PostgreSQL."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, MetaData, func, insert, inspect, select, union

from governed_memory.errors import Conflict, InvalidInput, MasterKeyError, StorageError, TamperedError
from governed_memory.kernel import chain
from governed_memory.ledger import master_keys, schema
from governed_memory.ledger.crypto import MasterKey
from governed_memory.ledger.database import IN_MEMORY, Database, is_disk_refusal
from governed_memory.ledger.drivers import looks_like_url
from governed_memory.ledger.erasure_log import mark_as_backup
from governed_memory.ledger.folder import LEDGER_FILE, SET_UP_FILE, WAL_FILE, Folder, sync
from governed_memory.ledger.ledger import Ledger, candidate_keys, look_for_ledger
from governed_memory.ledger.master_keys import ExplicitKey, KeyFile, explicit_key
from governed_memory.ledger.migrations.runner import create_tables, stored_format
from governed_memory.ledger.tenants import Tenant

logger = logging.getLogger("governed_memory")
# Few, since one row may hold megabytes.
_BATCH = 100
# A tenant whose row was deleted still has events.
_TENANTS = union(select(schema.tenants.c.name), select(schema.events.c.tenant))


@dataclass(frozen=True)
class LedgerCopy:
    """Where a backup or a move went, without any password, and how much it holds.

    Attributes:
        key_file: Where the key that opens a backup is kept. None if you gave the memory its key.
    """

    location: str
    tenants: int
    events: int
    key_file: str | None = None


def back_up(ledger: Ledger, path: str | os.PathLike[str]) -> LedgerCopy:
    _require_lasting_key(ledger)
    return _back_up(
        ledger.database,
        path,
        lambda source: ledger.sql_on(source).current_master(),
        has_own_key=ledger.explicit_key is None,
    )


def back_up_unopened(location: str, path: str) -> LedgerCopy:
    """Back up a memory without opening it, which would need to write there and would upgrade its format."""
    explicit = explicit_key(None)
    with closing(Database(location)) as database:
        return _back_up(
            database,
            path,
            lambda source: master_keys.find_master(source, partial(candidate_keys, explicit, database)),
            has_own_key=explicit is None,
            may_copy_files=True,
        )


def _back_up(
    database: Database,
    path: str | os.PathLike[str],
    master_of: Callable[[Connection], MasterKey],
    *,
    has_own_key: bool,
    may_copy_files: bool = False,
) -> LedgerCopy:
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if not name.strip() or looks_like_url(name) or "\0" in name or name == IN_MEMORY:
        raise InvalidInput("A backup goes to a new folder. Give its path.")
    folder, kept = Path(name).expanduser().absolute(), None
    with _atomic_folder(folder) as draft:
        reading = (
            _read_in_place_or_from_copy(database, draft.parent)
            if may_copy_files
            else database.read_transaction()
        )
        with closing(Database(draft)) as backup:
            with backup.admin_transaction() as target, reading as source:
                format = _format_of(source)
                master = master_of(source)
                counts = _copy(source, target, format)
                mark_as_backup(target)
            if not backup.checkpoint():
                raise StorageError("Something else opened the backup while it was being written. Try again.")
        (draft / SET_UP_FILE).unlink(missing_ok=True)
        if has_own_key and database.folder:
            kept = str(_keep_key(master, database.folder, folder))
    return LedgerCopy(str(folder), *counts, kept)


def _keep_key(master: MasterKey, memory: Folder, backup: Path) -> Path:
    try:
        return master_keys.keep_for_backups(master, outside=memory.path)
    except MasterKeyError as error:
        # The home folder may be on the very disk that is failing, when a backup matters most.
        kept = master_keys.keep_for_backups(
            master, outside=memory.path, place=backup.with_name(master_keys.KEPT_KEYS_FOLDER)
        )
        logger.warning("%s It is in %s instead: move it away from the backup.", error, kept)
        return kept


@contextmanager
def _read_in_place_or_from_copy(database: Database, scratch: Path) -> Iterator[Connection]:
    """Where SQLite cannot make the file that it needs in order to read, read a copy of its files.

    Only for a process that has no connection to the ledger, since closing a file drops its locks.
    """
    with ExitStack() as stack:
        try:
            with database.read_transaction() as connection:
                stored_format(connection)
        except StorageError as error:
            if database.folder is None or not is_disk_refusal(error):
                raise
            copy = _copy_files(database.folder, scratch / "source")
            database = stack.enter_context(closing(Database(copy)))
        yield stack.enter_context(database.read_transaction())


def _copy_files(folder: Folder, copy: Path) -> Path:
    def versions() -> dict[Path, tuple[int, int]]:
        files = [file for file in folder.files() if file.name in (LEDGER_FILE, WAL_FILE)]
        return {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in files}

    copy.mkdir(mode=0o700)
    before = versions()
    for file in before:
        shutil.copyfile(file, copy / file.name)
    if versions() != before:
        raise Conflict("The ledger changed while its files were being copied. Try again.")
    return copy


class Draft(NamedTuple):
    """A private copy of a backup. `key_file` is where its key was found, if none was given."""

    folder: Path
    key: ExplicitKey
    key_file: str | None


@contextmanager
def draft_from(
    backup: str | os.PathLike[str], location: str | os.PathLike[str], key: ExplicitKey | None
) -> Iterator[Draft]:
    """Copy a backup to where nothing opens it, and remove that copy afterwards."""
    if looks_like_url(os.fspath(backup)) or os.fspath(location) == IN_MEMORY:
        raise InvalidInput("A restore goes from a backup's folder to a folder or a postgresql:// URL.")
    require_ledger(backup)
    source = Folder(os.fspath(backup))
    with closing(Database(location)) as target:
        _require_empty(target)
    try:
        # Within the folder, which may be a mount point, so that the ledger can be renamed into it.
        within = target.folder.path if target.folder else None
        with tempfile.TemporaryDirectory(".partial", ".restore-", within) as scratch:
            folder, key_file = _copy_files(source, Path(scratch, "draft")), None
            if key is None:
                with closing(Database(folder)) as database, database.read_transaction() as connection:
                    _format_of(connection)
                    master, file = master_keys.find_kept_key(connection, source.path)
                key, key_file = master.secret, str(file)
            yield Draft(folder, key, key_file)
    except OSError as error:
        raise StorageError(f"The backup cannot be copied to {target.name}: {error.strerror}.") from error


def put_in_place(ledger: Ledger, draft: Draft, location: str | os.PathLike[str]) -> None:
    """Close the draft's ledger, and make it the memory at `location`. A folder gets a key that was found."""
    with closing(Database(location)) as target:
        if target.folder is None:
            move(ledger, os.fspath(location))
            return
        if not ledger.checkpoint():
            raise StorageError("Something else opened the ledger while it was being restored. Try again.")
        ledger.close()
        _require_empty(target)
        if draft.key_file:
            KeyFile(target.folder.path).propose(ledger.keyring.master.secret)
        (draft.folder / LEDGER_FILE).rename(target.folder.ledger)
        sync(target.folder.path)


def require_ledger(location: str | os.PathLike[str]) -> None:
    name = os.fspath(location)
    if looks_like_url(name):
        name, is_there = look_for_ledger(name)
    else:
        is_there = os.path.isfile(Path(name).expanduser() / LEDGER_FILE)  # noqa: PTH113  It never raises.
    if not is_there:
        raise InvalidInput(f"There is no ledger at {name}, so there is nothing to restore.")


def _require_empty(target: Database) -> None:
    if target.folder:
        # A key that waits there, and no ledger, is what an interrupted restore leaves.
        is_used = any(file.suffix != ".next" for file in target.folder.files())
    else:
        with target.read_transaction() as connection:
            is_used = bool(inspect(connection).get_table_names())
    if is_used:
        raise Conflict(
            f"{target.name} is not empty, and a restore replaces nothing. Stop everything that uses it and "
            "set it aside, or name another location."
        )


def tenant_names(ledger: Ledger) -> list[str]:
    with ledger.database.read_transaction() as connection:
        return sorted(connection.scalars(_TENANTS))


def move(ledger: Ledger, url: str) -> LedgerCopy:
    if not isinstance(url, str) or "://" not in url:
        raise InvalidInput("A memory moves to a postgresql://USER@HOST/DATABASE URL.")
    if not ledger.database.is_sqlite:
        raise InvalidInput("This memory is on PostgreSQL already. To copy it, move a backup of it.")
    _require_lasting_key(ledger)
    with closing(Database(url)) as database, ledger.database.exclusive_read() as source:
        with database.admin_transaction() as target:
            if inspect(target).get_table_names():
                raise Conflict(f"{database.name} already has tables. Move to an empty database or schema.")
            format = _format_of(source)
            ledger.sql_on(source).current_master()
            counts = _copy(source, target, format)
            _verify(ledger, target)
        # Otherwise the folder would go on taking writes that PostgreSQL lacks, and serving what it erased.
        if folder := ledger.database.folder:
            folder.mark_moved(database.name)
    ledger.close()
    return LedgerCopy(database.name, *counts)


def _require_lasting_key(ledger: Ledger) -> None:
    if ledger.explicit_key is None and ledger.key_file is None:
        raise MasterKeyError("This memory has a throwaway key, so no copy could be opened. Give it a key=.")


def _format_of(source: Connection) -> str:
    format = stored_format(source)
    if format is None:
        raise StorageError("There is no ledger to copy at that location.")
    return format


def _copy(source: Connection, target: Connection, format: str) -> tuple[int, int]:
    """Copy every row into new tables of the same format. Returns the numbers of tenants and of events."""
    create_tables(target, format)
    tables = MetaData()
    tables.reflect(target, only=lambda name, _: name != schema.VERSION_TABLE)
    for table in tables.sorted_tables:
        with source.execute(select(table).execution_options(yield_per=_BATCH)) as rows:
            for batch in rows.mappings().partitions():
                target.execute(insert(table), [dict(row) for row in batch])
    tenants, events = (
        target.execute(select(func.count()).select_from(table)).scalar_one()
        for table in (schema.tenants, schema.events)
    )
    return tenants, events


def _verify(ledger: Ledger, target: Connection) -> None:
    key = ledger.keyring.signing.public_key()
    for name in target.scalars(_TENANTS).all():
        tenant = Tenant(ledger.sql_on(target, name), lock=False)
        result = chain.verify(key, name, tenant.links(), tenant.head, tenant.anchor())
        if not (result.ok and tenant.is_authentic):
            raise TamperedError(
                f"The chain of the tenant {name!r} is broken at event "
                f"{result.first_bad or tenant.next_seq}, so nothing was moved. "
                "Run `governed-memory audit verify` for that tenant."
            )


@contextmanager
def _atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a draft folder, which takes the final name once it is complete."""

    def refuse_if_taken() -> None:
        if os.path.lexists(folder):
            raise Conflict(f"{folder} exists, and a backup replaces nothing. Name a new folder.")

    refuse_if_taken()
    try:
        with tempfile.TemporaryDirectory(".partial", ".backup-", folder.parent) as scratch:
            draft = Path(scratch, "draft")
            yield draft
            sync(draft)
            refuse_if_taken()
            # Should another backup get there first, this fails: only an empty folder is ever replaced.
            draft.rename(folder)
        sync(folder.parent)
    except OSError as error:
        raise StorageError(f"The backup cannot be written in {folder.parent}: {error.strerror}.") from error
