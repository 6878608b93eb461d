"""Work on whole tables: rotating the master key, replacing every vector, and counting rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, bindparam, delete, func, select, update

from governed_memory.errors import MasterKeyError, TamperedError
from governed_memory.kernel.labels import Status
from governed_memory.ledger import master_keys, schema
from governed_memory.ledger.crypto import DESTROYED, DataKey, MasterKey
from governed_memory.ledger.database import Database
from governed_memory.ledger.erasures import ErasureStatus
from governed_memory.ledger.folder import KEY_FILE
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.master_keys import ExplicitKey, new_master, new_secret
from governed_memory.ledger.migrations.runner import stored_format
from governed_memory.ledger.records import opened, vector_place
from governed_memory.ledger.schema import (
    EMBEDDER_SETTING,
    conversations,
    erasures,
    events,
    keys,
    people,
    records,
    reviews,
    settings,
    tenants,
)
from governed_memory.ledger.sql import AnyRow, Sql, with_key
from governed_memory.ledger.transaction import (
    FINGERPRINT_SETTING,
    Embedding,
    Transaction,
    parse_embedding,
    searchable_text,
)
from governed_memory.ledger.vault import VaultKey

_PAGE = 1_000
_KEYS = select(keys).where(keys.c.owner > bindparam("after")).order_by(keys.c.owner).limit(_PAGE)
_REWRAP = update(keys).where(keys.c.owner == bindparam("of"))
Audit = Callable[[str, Transaction], None]
_CURSOR_SETTING = "reindexed-up-to"
_BATCH = 256
_DELETE_SETTING = delete(settings).where(settings.c.name == bindparam("of"))
_HAS_VECTOR = records.c.vector.is_not(None)
_LATER = records.c.id > bindparam("after")
_NEXT = with_key(records, "vector").where(_HAS_VECTOR, _LATER).order_by(records.c.id).limit(_BATCH)
_COUNT = select(func.count().label("records")).where(_HAS_VECTOR, _LATER)
# A record that was erased while its batch was being embedded stays empty.
_REPLACE = update(records).where(records.c.id == bindparam("of"), _HAS_VECTOR)
_SPACES = (
    select(records.c.space)
    .distinct()
    .where(records.c.space > bindparam("after"))
    .order_by(records.c.space)
    .limit(_BATCH)
)


@dataclass(frozen=True)
class Rotation:
    """What `GovernedMemory.rotate_key` did.

    Attributes:
        keys: How many were rewrapped. 0 if the memory was under the new key already.
        purged: Nothing wrapped by the old key is left in the database's files. False on PostgreSQL, and
            while a reader keeps SQLite from emptying its write-ahead log.
        old_key_file: Where the folder's old key is kept, for earlier backups. None if you hold that key.
    """

    keys: int
    purged: bool
    old_key_file: str | None = None


def rotate(ledger: Ledger, new_key: ExplicitKey | None, audit: Audit) -> Rotation:
    if new_key is None and isinstance(ledger.explicit_key, VaultKey):
        new_key = ledger.explicit_key
    if new_key is None and ledger.explicit_key is not None:
        raise MasterKeyError(
            f"This memory's key does not come from its folder's {KEY_FILE}, so a new one would have nowhere "
            "to go. Put a new key in your secret store, and give it as new_key=, or to `rotate-key` with "
            "--new-key-env or --new-key-file."
        )
    secret = new_secret()
    new = new_master(secret if new_key is None else new_key)
    with ledger.database.admin_transaction() as connection:
        stored_format(connection)
        ledger.database.lock_table(connection, tenants)
        # An interrupted rotation may have left the key in force waiting, where the next is about to go.
        if ledger.key_file:
            ledger.key_file.settle(master_keys.wrapped_ledger_key(connection))
        old = ledger.sql_on(connection).current_master()
        rewrapped = _change_master(ledger, connection, old, new, audit)
        kept = _keep_old_key(ledger, old) if rewrapped else None
        if ledger.key_file and new_key is None:
            ledger.key_file.propose(secret)
        ledger.keyring.incoming = new
    ledger.keyring.master = new
    # A provider stays the place to ask after later rotations.
    if new_key is not None and not (callable(ledger.explicit_key) and isinstance(new_key, str | bytes)):
        ledger.explicit_key = new_key
    _tidy_key_file(ledger)
    return Rotation(rewrapped, purged=ledger.checkpoint(), old_key_file=kept)


def _change_master(
    ledger: Ledger, connection: Connection, old: MasterKey, new: MasterKey, audit: Audit
) -> int:
    if new.fingerprint == old.fingerprint:
        return 0
    if master_keys.any_retired(connection, [new]):
        raise MasterKeyError("The new key is one that this memory was rotated away from. Make a fresh one.")
    for name in connection.scalars(select(tenants.c.name)).all():
        transaction = Transaction(ledger.sql_on(connection, name), lock=True)
        audit(name, transaction)
        transaction.flush()
    master_keys.retire(connection, old)
    master_keys.store_for_vault(connection, new)
    return _rewrap(ledger.sql_on(connection), old, new)


def _keep_old_key(ledger: Ledger, old: MasterKey) -> str | None:
    """Keep a folder's outgoing key, since every copy of the ledger made so far opens only with it."""
    if ledger.explicit_key is None and ledger.key_file:
        return str(master_keys.keep_for_backups(old, outside=ledger.key_file.path.parent))
    return None


def _rewrap(sql: Sql, old: MasterKey, new: MasterKey) -> int:
    count, after = 0, ""
    while rows := sql.rows(_KEYS, after=after):
        live = [
            {"of": owner, "wrapped": new.wrap(old.unwrap(wrapped, owner), owner)}
            for owner, wrapped in rows
            if wrapped != DESTROYED
        ]
        sql.run(_REWRAP, live)
        count, after = count + len(live), rows[-1].owner
    return count


def _tidy_key_file(ledger: Ledger) -> None:
    """Take the old key out of the folder: replace it with the generated one, or else remove it."""
    if ledger.key_file:
        with ledger.database.admin_transaction() as connection:
            ledger.key_file.settle(master_keys.wrapped_ledger_key(connection))
            ledger.key_file.remove_if(lambda key: master_keys.any_retired(connection, [key]))


class EmbeddingInput(NamedTuple):
    """The text that a record's vector is made from, and the key that seals the vector."""

    id: str
    text: str
    key: DataKey


class Reembedding:
    """Every tenant's vectors, for one transaction. They are replaced in order of id, batch by batch."""

    def __init__(self, ledger: Ledger, connection: Connection) -> None:
        self._ledger, self._connection = ledger, connection
        self._sql = ledger.sql_on(connection)

    @property
    def embedding(self) -> Embedding | None:
        stored = self._sql.setting(EMBEDDER_SETTING)
        return parse_embedding(stored) if stored else None

    @property
    def fingerprint(self) -> str | None:
        return self._sql.setting(FINGERPRINT_SETTING)

    def set_fingerprint(self, fingerprint: str) -> None:
        self._sql.upsert(settings, [{"name": FINGERPRINT_SETTING, "value": fingerprint}], "value")

    @property
    def cursor(self) -> str:
        """The id of the last record that has its new vector."""
        return self._sql.setting(_CURSOR_SETTING) or ""

    def count_after(self, cursor: str) -> int:
        return int(self._sql.rows(_COUNT, after=cursor)[0].records)

    def batch_after(self, cursor: str) -> list[EmbeddingInput]:
        return [self._source(row) for row in self._sql.rows(_NEXT, after=cursor)]

    def spaces_after(self, space: str) -> list[str]:
        return [row.space for row in self._sql.rows(_SPACES, after=space)]

    def replace(self, batch: Sequence[EmbeddingInput], vectors: Sequence[bytes]) -> None:
        rows = [
            {"of": id, "vector": key.seal(vector, vector_place(id))}
            for (id, _, key), vector in zip(batch, vectors, strict=True)
        ]
        self._sql.run(_REPLACE, rows)
        self._sql.upsert(settings, [{"name": _CURSOR_SETTING, "value": batch[-1].id}], "value")

    def record(self, embedding: Embedding) -> Iterator[Transaction]:
        """Record the embedder, and yield each tenant's transaction for its audit event.

        Each tenant gets a new revision, from which other processes learn of the change.
        """
        stored_format(self._connection)
        self._sql.upsert(settings, [{"name": EMBEDDER_SETTING, "value": embedding.stored}], "value")
        self._sql.run(_DELETE_SETTING, [{"of": _CURSOR_SETTING}])
        for name in self._connection.scalars(select(tenants.c.name)).all():
            transaction = Transaction(self._ledger.sql_on(self._connection, name), lock=True)
            transaction.tenant.next_revision()
            yield transaction
            transaction.flush()

    def _source(self, row: AnyRow) -> EmbeddingInput:
        try:
            record = opened(row, self._sql.key_of(row))
        except TamperedError as error:
            raise TamperedError(
                f"The record {row.id} of the tenant {row.tenant!r} was changed outside governed-memory. "
                "Erase it by its id, and reindex again; or restore the ledger from a backup."
            ) from error
        return EmbeddingInput(record.id, searchable_text(record.content), record.key)


@contextmanager
def read_vectors(ledger: Ledger) -> Iterator[Reembedding]:
    with ledger.database.read_transaction() as connection:
        yield Reembedding(ledger, connection)


@contextmanager
def write_vectors(ledger: Ledger) -> Iterator[Reembedding]:
    """A transaction that no tenant's transaction runs beside."""
    with ledger.database.admin_transaction() as connection:
        ledger.database.lock_table(connection, tenants)
        yield Reembedding(ledger, connection)


@dataclass(frozen=True)
class Stats:
    """What one tenant holds.

    Attributes:
        records: By stored status. A quarantined or expired record counts under the status beneath.
        spaces: Those with a record that is not purged.
        reviews: By status.
        events: Those kept, so without any that were trimmed.
        erasures: Those carried out or begun.
        ledger_bytes: Of the whole ledger, all tenants together.
    """

    tenant: str
    records: dict[str, int]
    spaces: int
    people: int
    conversations: int
    reviews: dict[str, int]
    events: int
    erasures: int
    ledger_bytes: int


def stats(database: Database, tenant: str) -> Stats:
    """Count a tenant's rows by their clear columns. Nothing is decrypted."""
    with database.read_transaction() as connection:

        def count(table: Table, *conditions: ColumnElement[bool]) -> int:
            return connection.scalar(select(func.count()).where(table.c.tenant == tenant, *conditions)) or 0

        def by_status(table: Table) -> dict[str, int]:
            status = table.c.status
            counts = select(status, func.count()).where(table.c.tenant == tenant).group_by(status)
            return {row[0]: row[1] for row in connection.execute(counts.order_by(status))}

        spaces = select(func.count(records.c.space.distinct())).where(
            records.c.tenant == tenant, records.c.status != Status.PURGED.value
        )
        return Stats(
            tenant=tenant,
            records=by_status(records),
            spaces=connection.scalar(spaces) or 0,
            people=count(people),
            # An erased conversation leaves an empty row.
            conversations=count(conversations, conversations.c.body != b""),
            reviews=by_status(reviews),
            events=count(events),
            erasures=count(erasures, erasures.c.status == ErasureStatus.STARTED.value),
            ledger_bytes=_size(connection),
        )


def _size(connection: Connection) -> int:
    if connection.dialect.name == "sqlite":
        pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(connection.exec_driver_sql(pages).scalar_one())
    sizes = (func.pg_total_relation_size(func.to_regclass(name)) for name in schema.metadata.tables)
    return sum(connection.execute(select(*sizes)).one())
