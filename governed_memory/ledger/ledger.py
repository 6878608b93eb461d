"""Opening a ledger, its snapshots and transactions, and the policy that it remembers."""

import hmac
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy import Connection

from governed_memory.errors import MasterKeyError, StorageError, TamperedError
from governed_memory.kernel.names import OWN
from governed_memory.ledger import master_keys, schema
from governed_memory.ledger.crypto import MasterKey
from governed_memory.ledger.database import POOL_SIZE, Database
from governed_memory.ledger.erasure_log import ErasureLog, store_entry
from governed_memory.ledger.forks import this_process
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
from governed_memory.ledger.schema import settings
from governed_memory.ledger.sql import Sql
from governed_memory.ledger.transaction import Transaction
from governed_memory.ledger.vault import VAULT_KEY_VARIABLE, VaultKey

_NEEDS_A_KEY = (
    f"PostgreSQL needs a master key: pass key=, or set {KEY_VARIABLE} or {VAULT_KEY_VARIABLE}. "
    f"{HOW_TO_MAKE_ONE}"
)
_POLICY_SETTING = "policy"


class Ledger:
    def __init__(
        self,
        location: str | os.PathLike[str],
        key: ExplicitKey | None,
        wait: float | None = None,
        pool_size: int = POOL_SIZE,
    ) -> None:
        # None where the ledger makes its own: the folder's file, or a throwaway.
        self.explicit_key = key = explicit_key(key)
        given = [] if key is None or isinstance(key, VaultKey) else keys_from(key)
        self._database = Database(location, wait, pool_size)
        self.backend = self._database.backend
        self.key_file = KeyFile(self._database.folder.path) if self._database.folder else None
        try:
            self._open(self._ask_vault(key) if isinstance(key, VaultKey) else given)
        except BaseException:
            self._database.close()
            raise
        self.erasure_log = ErasureLog(self._database, self.keyring, location)

    @property
    def database(self) -> Database:
        """The database itself, for work that spans tenants."""
        return self._database

    @contextmanager
    def snapshot(self, tenant: str) -> Iterator[Transaction]:
        """Read without the tenant's lock. What is found may be stale by the time it is used."""
        with self._database.cursor(writing=False) as cursor:
            yield Transaction(Sql(cursor, self._database.backend, self.keyring, tenant), lock=False)

    @contextmanager
    def transaction(self, tenant: str) -> Iterator[Transaction]:
        """Holds the tenant's lock, and commits its changes with their audit events or not at all."""
        process = this_process()
        with self._database.cursor(writing=True, tenant=tenant) as cursor:
            sql = Sql(cursor, self._database.backend, self.keyring, tenant)
            transaction = Transaction(sql, lock=True)
            yield transaction
            if process != this_process():
                raise StorageError("This transaction began before a fork, and is the parent's to finish.")
            transaction.flush()
            store_entry(sql)
        if sql.destroyed:
            self.erasure_log.write_or_warn()
        self._database.scrub(destroyed_a_key=bool(sql.destroyed))

    def space(self, tenant: str, audience: str, user: str) -> str:
        return self.keyring.blind(tenant, "space", audience, user if audience == OWN else None)

    def checkpoint(self) -> bool:
        """Empties SQLite's write-ahead log, and says whether it could. Call it outside any transaction."""
        return self._database.checkpoint()

    def close(self) -> None:
        self._database.close()

    def sql_on(self, connection: Connection, tenant: str = "") -> Sql:
        """A tenant's `Sql` on a connection that spans tenants, in this database or in a copy of it."""
        return Sql(connection.connection.cursor(), connection.dialect.name, self.keyring, tenant)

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
    stored = _stored_policy(ledger)
    if stored is None:
        return None
    canonical = stored.partition(" ")[2]
    if not hmac.compare_digest(stored.encode(), _with_mac(ledger, canonical).encode()):
        raise TamperedError(
            "The policy that this memory remembers was changed outside governed-memory. "
            "Open it with policy= to replace that."
        )
    return canonical


def remember_policy(ledger: Ledger, canonical: str) -> bool:
    """Store the policy, and return whether that changed anything."""
    value = _with_mac(ledger, canonical)
    if is_new := _stored_policy(ledger) != value:
        with ledger.database.admin_transaction() as connection:
            ledger.sql_on(connection).upsert(settings, [{"name": _POLICY_SETTING, "value": value}], "value")
    return is_new


def _stored_policy(ledger: Ledger) -> str | None:
    with ledger.database.read_transaction() as connection:
        return ledger.sql_on(connection).setting(_POLICY_SETTING)


def _with_mac(ledger: Ledger, canonical: str) -> str:
    return f"{ledger.keyring.blind('', _POLICY_SETTING, canonical)} {canonical}"
