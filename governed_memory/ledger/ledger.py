"""Opening a ledger, and the two ways into it: a snapshot to read, a transaction to change."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, insert, select

from governed_memory.errors import MasterKeyError, TamperedError
from governed_memory.kernel.names import OWN
from governed_memory.ledger import schema
from governed_memory.ledger.crypto import KEY_BYTES, DataKey, Keyring, MasterKey
from governed_memory.ledger.database import Database
from governed_memory.ledger.master_key import KEY_FILE, KEY_VARIABLE, folder_key, stated_key
from governed_memory.ledger.migrations.runner import migrate, stored_format
from governed_memory.ledger.sql import Sql
from governed_memory.ledger.transaction import Transaction

_LEDGER_KEYS = ("ledger:blinding", "ledger:signing")


class Ledger:
    def __init__(self, location: str | os.PathLike[str], key: str | bytes | None) -> None:
        master = stated_key(key)
        self._database = Database(location)
        self.backend = self._database.backend
        try:
            with self._database.setting_up() as connection:
                self.keyring = self._set_up(connection, master)
        except BaseException:
            self._database.close()
            raise

    @contextmanager
    def snapshot(self, tenant: str) -> Iterator[Transaction]:
        """For reading without the tenant's lock. What it finds may be stale by the time it is used."""
        with self._database.cursor(writing=False) as cursor:
            yield Transaction(Sql(cursor, self._database.backend, self.keyring, tenant), lock=False)

    @contextmanager
    def transaction(self, tenant: str) -> Iterator[Transaction]:
        """Holds the tenant's lock, and commits its changes with their audit events or not at all."""
        with self._database.cursor(writing=True) as cursor:
            transaction = Transaction(Sql(cursor, self._database.backend, self.keyring, tenant), lock=True)
            yield transaction
            transaction.flush()

    def space(self, tenant: str, audience: str, user: str) -> str:
        return self.keyring.blind(tenant, "space", audience, user if audience == OWN else None)

    def checkpoint(self) -> bool:
        """Empties SQLite's write-ahead log, and says whether it could. Call it outside any transaction."""
        return self._database.checkpoint()

    def close(self) -> None:
        self._database.close()

    def _set_up(self, connection: Connection, master: MasterKey | None) -> Keyring:
        found = stored_format(connection)
        if master is None and self._database.in_memory:
            master = MasterKey(os.urandom(KEY_BYTES))
        master = master or folder_key(self._database.folder, ledger_is_new=found is None)
        if found != schema.FORMAT:
            migrate(connection)
        if found is None:
            rows = [{"owner": owner, "wrapped": master.wrap(DataKey(), owner)} for owner in _LEDGER_KEYS]
            connection.execute(insert(schema.keys), rows)
        return Keyring(master, *(_ledger_key(connection, master, owner) for owner in _LEDGER_KEYS))


def _ledger_key(connection: Connection, master: MasterKey, owner: str) -> DataKey:
    wrapped = connection.scalar(select(schema.keys.c.wrapped).where(schema.keys.c.owner == owner))
    if wrapped is None:
        raise TamperedError("The ledger's own keys are missing. Restore it from a backup.")
    if not master.wrapped(wrapped):
        raise MasterKeyError(
            "The master key is not the one this memory was created with. Give the right one as key=, "
            f"in {KEY_VARIABLE} or as the folder's {KEY_FILE}; they are tried in that order."
        )
    return master.unwrap(wrapped, owner)
