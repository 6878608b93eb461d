"""Opening a ledger, its snapshots and transactions, and the policy that it remembers."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, select

from governed_memory.errors import MasterKeyError, StorageError, TamperedError
from governed_memory.kernel.names import OWN
from governed_memory.ledger import master_keys, schema
from governed_memory.ledger.checks import seal
from governed_memory.ledger.committer import Committer
from governed_memory.ledger.crypto import MasterKey
from governed_memory.ledger.database import POOL_SIZE, Database
from governed_memory.ledger.digest import Versions
from governed_memory.ledger.erasure_log import ErasureLog
from governed_memory.ledger.heads import Heads
from governed_memory.ledger.last_policy import POLICY, last_policy, sound_policy, store_policy
from governed_memory.ledger.master_keys import (
    HOW_TO_MAKE_ONE,
    KEY_VARIABLE,
    ExplicitKey,
    KeyFile,
    explicit_key,
    keys_from,
    new_master,
    new_secret,
)
from governed_memory.ledger.migrations.runner import create_tables, migrate, stored_format
from governed_memory.ledger.session import Session
from governed_memory.ledger.sql import Sql
from governed_memory.ledger.transaction import Known, Transaction
from governed_memory.ledger.vault import VAULT_KEY_VARIABLE, VaultKey

_NEEDS_A_KEY = (
    f"PostgreSQL needs a master key: pass key=, or set {KEY_VARIABLE} or {VAULT_KEY_VARIABLE}. "
    f"{HOW_TO_MAKE_ONE}"
)
_REMEMBERED_GROUPS = 4_096
_DERIVED = 512


class Ledger:
    def __init__(
        self,
        location: str | os.PathLike[str],
        key: ExplicitKey | None,
        wait: float | None = None,
        pool_size: int = POOL_SIZE,
        head_file: Path | None = None,
    ) -> None:
        heads = Heads(head_file)
        # None where the ledger makes its own: the folder's file, or a throwaway.
        self.explicit_key = key = explicit_key(key)
        given = [] if key is None or isinstance(key, VaultKey) else keys_from(key)
        self._database = Database(location, wait, pool_size)
        self.backend = self._database.backend
        self.key_file = KeyFile(self._database.folder.path) if self._database.folder else None
        # Reading a row from SQLite costs less than remembering it.
        self._known = Known(heads, None if self._database.is_sqlite else Versions(_REMEMBERED_GROUPS))
        self.policy_edition = 0
        # What callers have worked out from rows, and will bring up to date themselves.
        self.derived = Versions(_DERIVED)
        # Each is told when calls may have read records whose commit then failed.
        self.on_undone: list[Callable[[], None]] = [self.derived.clear]
        self._committer = Committer(self._database, self._begin, self._note, self._tell_of_undoing)
        try:
            self._open(self._ask_vault(key) if isinstance(key, VaultKey) else given)
            self._require_published_heads()
        except BaseException:
            self._database.close()
            raise
        self.erasure_log = ErasureLog(self._database, self.keyring, location)

    @property
    def database(self) -> Database:
        """The database itself, for work that spans tenants."""
        return self._database

    @contextmanager
    def snapshot(self, tenant: str, *, is_fresh: bool = False) -> Iterator[Transaction]:
        """Read the ledger as it was at one moment, with no lock. With `is_fresh`, no cache is used."""
        known = Known(self._known.heads) if is_fresh else self._known
        with self._database.calling(), self._database.session(writing=False) as session:
            snapshot = Transaction(Sql(session, self.keyring, tenant), lock=False, known=known)
            self._note(snapshot)
            yield snapshot

    @contextmanager
    def transaction(self, tenant: str) -> Iterator[Transaction]:
        """Holds the tenant's lock, and commits its changes with their audit events or not at all."""
        with self._committer.transaction(tenant) as transaction:
            yield transaction
        if destroyed := bool(transaction.sql.destroyed):
            if self._known.rows:
                self._known.rows.clear()
            self.erasure_log.write_or_warn()
        self._database.scrub(destroyed_a_key=destroyed)

    def space(self, tenant: str, audience: str, user: str) -> str:
        return self.keyring.blind(tenant, "space", audience, user if audience == OWN else None)

    def checkpoint(self) -> bool:
        """Empties SQLite's write-ahead log, and says whether it could. Call it outside any transaction."""
        return self._database.checkpoint()

    def close(self) -> None:
        self._known.heads.publish()
        self._database.close()

    def sql_on(self, connection: Connection, tenant: str = "") -> Sql:
        """A tenant's `Sql` on a connection that spans tenants, in this database or in a copy of it."""
        return Sql.on(connection, self.keyring, tenant)

    def _begin(self, session: Session, tenant: str) -> Transaction:
        transaction = Transaction(Sql(session, self.keyring, tenant), lock=True, known=self._known)
        self._note(transaction)
        digest, edition = transaction.tenant.digest, self.policy_edition
        if edition and transaction.tenant.is_authentic and digest.get(POLICY) < edition:
            digest.changes[POLICY] = edition
        return transaction

    def _note(self, committed: Transaction) -> None:
        tenant = committed.tenant
        if tenant.calls and tenant.is_authentic and not tenant.went_back:
            self._known.heads.note(tenant.name, tenant.position)

    def _tell_of_undoing(self) -> None:
        for listener in self.on_undone:
            listener()

    def _require_published_heads(self) -> None:
        for tenant in list(self._known.heads.seen):
            with self.snapshot(tenant) as snapshot:
                if snapshot.tenant.went_back:
                    raise TamperedError(
                        f"The tenant {tenant!r} is behind the head in {self._known.heads.file}, so the "
                        "ledger was rolled back or replaced. If you restored it on purpose, delete that file."
                    )

    def _seal_every_tenant(self, connection: Connection) -> None:
        names = connection.scalars(select(schema.tenants.c.name)).all()
        found = {
            name: Transaction(self.sql_on(connection, name), lock=True, known=self._known) for name in names
        }
        # A head that was altered stays as it is, for `verify` to report.
        authentic = {name: each for name, each in found.items() if each.tenant.is_authentic}
        seal(self.sql_on(connection), authentic)
        for transaction in authentic.values():
            transaction.flush()

    def _ask_vault(self, key: VaultKey) -> list[MasterKey]:
        """Between transactions, so that a slow Vault holds up no other process."""
        with self._database.admin_transaction() as connection:
            is_new = stored_format(connection) is None
            in_vault = None if is_new else master_keys.stored_for_vault(connection)
        return [new_master(key)] if is_new else keys_from(key, in_vault)

    def _open(self, given: list[MasterKey]) -> None:
        def load(in_vault: str | None) -> list[MasterKey]:
            # Another process may have created the ledger, or rotated its key, since Vault was asked.
            return given if given and given[0].in_vault == in_vault else self._load_keys(in_vault)

        with self._database.admin_transaction() as connection:
            if folder := self._database.folder:
                # A move may have ended while this waited for the lock.
                folder.require_not_moved()
                folder.protect()
            found = stored_format(connection)
            if found is None:
                master = given[0] if given else self._first_key()
                create_tables(connection)
                master_keys.create_ledger_keys(connection, master)
            else:
                master = master_keys.find_master(connection, load)
            self.keyring = master_keys.load_keyring(connection, master, self._load_keys)
            if found not in (None, schema.FORMAT):
                migrate(connection, self.keyring)
                self._seal_every_tenant(connection)
        if self.key_file and not given and self.key_file.is_waiting():
            with self._database.admin_transaction() as connection:
                self.key_file.settle(master_keys.wrapped_ledger_key(connection))

    def _load_keys(self, in_vault: str | None) -> list[MasterKey]:
        return candidate_keys(self.explicit_key, self._database, in_vault)

    def _first_key(self) -> MasterKey:
        if not self._database.is_sqlite:
            raise MasterKeyError(_NEEDS_A_KEY)
        if self.key_file and self.key_file.exists():
            raise StorageError(f"The ledger beside {self.key_file.path} has no tables. Restore a backup.")
        secret = new_secret()
        if self.key_file:
            self.key_file.propose(secret)
        return MasterKey(secret)


def candidate_keys(explicit: ExplicitKey | None, database: Database, in_vault: str | None) -> list[MasterKey]:
    """The keys that may open a ledger: the explicit ones, or else its folder's."""
    if explicit is not None:
        return keys_from(explicit, in_vault)
    if database.folder is None:
        raise MasterKeyError(_NEEDS_A_KEY)
    return KeyFile(database.folder.path).keys()


def look_for_ledger(url: str) -> tuple[str, bool]:
    """The database's name without its password, and whether it holds a ledger. Creates nothing."""
    with closing(Database(url)) as database, database.read_transaction() as connection:
        return database.name, stored_format(connection) is not None


def remembered_policy(ledger: Ledger) -> str | None:
    """The canonical JSON of the policy that the memory was last given, or None."""
    with ledger.database.read_transaction() as connection:
        ledger.policy_edition, canonical = last_policy(ledger.sql_on(connection))
    return canonical


def remember_policy(ledger: Ledger, canonical: str) -> bool:
    """Store the policy, and return whether that changed anything."""
    with ledger.database.read_transaction() as connection:
        last = sound_policy(ledger.sql_on(connection))
    if is_new := last.canonical != canonical:
        with ledger.database.admin_transaction() as connection:
            last = store_policy(ledger.sql_on(connection), canonical)
    ledger.policy_edition = last.edition
    return is_new
