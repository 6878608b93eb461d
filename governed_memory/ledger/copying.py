"""Copying a whole ledger as it is stored: to a backup folder, or to PostgreSQL."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, func, insert, inspect, select, union

from governed_memory.errors import Conflict, InvalidInput, MasterKeyError, StorageError, TamperedError
from governed_memory.kernel import chain
from governed_memory.ledger import schema
from governed_memory.ledger.database import IN_MEMORY, Database, sync
from governed_memory.ledger.engines import is_meant_as_url
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.migrations.runner import migrate, stored_format
from governed_memory.ledger.tenants import Tenant

# Few, since one row may hold megabytes.
_BATCH = 100


@dataclass(frozen=True)
class LedgerCopy:
    """Where a backup or a move went, without any password, and how much it holds."""

    location: str
    tenants: int
    events: int


def back_up(ledger: Ledger, path: str | os.PathLike[str]) -> LedgerCopy:
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if not name.strip() or is_meant_as_url(name) or "\0" in name or name == IN_MEMORY:
        raise InvalidInput("A backup goes to a new folder. Give its path.")
    _require_lasting_key(ledger)
    folder = Path(name).expanduser().absolute()
    with _appearing_whole(folder) as draft:
        with closing(Database(draft)) as backup:
            with backup.setting_up() as target, ledger.database.reading() as source:
                counts = _copy(ledger, source, target)
            if not backup.checkpoint():
                raise StorageError("Something else opened the backup while it was being written. Try again.")
        (draft / "set-up.lock").unlink(missing_ok=True)
    return LedgerCopy(str(folder), *counts)


def move(ledger: Ledger, url: str) -> LedgerCopy:
    if not isinstance(url, str) or "://" not in url:
        raise InvalidInput("A memory moves to a postgresql://USER@HOST/DATABASE URL.")
    if not ledger.database.is_sqlite:
        raise InvalidInput("This memory is on PostgreSQL already. To copy it, move a backup of it.")
    _require_lasting_key(ledger)
    with (
        closing(Database(url)) as database,
        ledger.database.reading_alone() as source,
        database.setting_up() as target,
    ):
        if inspect(target).get_table_names():
            raise Conflict(f"{database.name} already has tables. Move to an empty database or schema.")
        counts = _copy(ledger, source, target)
        _verify(ledger, target)
    return LedgerCopy(database.name, *counts)


def _require_lasting_key(ledger: Ledger) -> None:
    if ledger.stated is None and ledger.key_file is None:
        raise MasterKeyError("This memory has a throwaway key, so no copy could be opened. Give it a key=.")


def _copy(ledger: Ledger, source: Connection, target: Connection) -> tuple[int, int]:
    """Gives the numbers of tenants and of events."""
    # A newer release may have added tables since this one opened the ledger.
    stored_format(source)
    ledger.sql_on(source).master_in_force()
    migrate(target)
    for table in schema.metadata.sorted_tables:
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
    # A tenant whose row was deleted still has events.
    for name in target.scalars(union(select(schema.tenants.c.name), select(schema.events.c.tenant))).all():
        tenant = Tenant(ledger.sql_on(target, name), lock=False)
        result = chain.verify(key, name, tenant.links(), tenant.head, tenant.anchor())
        if not (result.ok and tenant.is_authentic):
            raise TamperedError(
                f"The chain of the tenant {name!r} is broken at event "
                f"{result.first_bad or tenant.next_seq}, so nothing was moved. "
                "Run `governed-memory audit verify` for that tenant."
            )


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    """Gives a draft folder, which takes the final name once it is complete."""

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
