"""Rewrapping every live key under a new master key, in one transaction."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select, update

from governed_memory.errors import MasterKeyError
from governed_memory.ledger import backup_keys, own_keys
from governed_memory.ledger.crypto import DESTROYED, MasterKey
from governed_memory.ledger.folder import KEY_FILE
from governed_memory.ledger.key_file import new_secret
from governed_memory.ledger.ledger import Ledger
from governed_memory.ledger.master_key import StatedKey, keys_from
from governed_memory.ledger.migrations.runner import stored_format
from governed_memory.ledger.schema import keys, tenants
from governed_memory.ledger.sql import Sql
from governed_memory.ledger.transaction import Transaction

_PAGE = 1_000
_KEYS = select(keys).where(keys.c.owner > bindparam("after")).order_by(keys.c.owner).limit(_PAGE)
_REWRAP = update(keys).where(keys.c.owner == bindparam("of"))

Audit = Callable[[str, Transaction], None]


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


def rotate(ledger: Ledger, new_key: StatedKey | None, audit: Audit) -> Rotation:
    if new_key is None and ledger.stated is not None:
        raise MasterKeyError(
            f"This memory's key does not come from its folder's {KEY_FILE}, so a new one would have nowhere "
            "to go. Put a new key in your secret store, and give it as new_key=, or to `rotate-key` with "
            "--new-key-env or --new-key-file."
        )
    secret = new_secret()
    new = keys_from(secret if new_key is None else new_key)[0]
    with ledger.database.setting_up() as connection:
        stored_format(connection)
        ledger.database.hold_writers(connection, tenants)
        # An interrupted rotation may have left the key in force waiting, where the next is about to go.
        if ledger.key_file:
            ledger.key_file.settle(own_keys.wrapped(connection))
        old = ledger.sql_on(connection).master_in_force()
        rewrapped = _change_master(ledger, connection, old, new, audit)
        kept = _keep_for_backups(ledger, old) if rewrapped else None
        if ledger.key_file and new_key is None:
            ledger.key_file.propose(secret)
        ledger.keyring.incoming = new
    ledger.keyring.master = new
    # A provider stays the place to ask after later rotations.
    if new_key is not None and (callable(new_key) or not callable(ledger.stated)):
        ledger.stated = new_key
    _tidy_key_file(ledger)
    return Rotation(rewrapped, purged=ledger.checkpoint(), old_key_file=kept)


def _change_master(
    ledger: Ledger, connection: Connection, old: MasterKey, new: MasterKey, audit: Audit
) -> int:
    if new.fingerprint == old.fingerprint:
        return 0
    if own_keys.any_retired(connection, [new]):
        raise MasterKeyError("The new key is one that this memory was rotated away from. Make a fresh one.")
    for name in connection.scalars(select(tenants.c.name)).all():
        transaction = Transaction(ledger.sql_on(connection, name), lock=True)
        audit(name, transaction)
        transaction.flush()
    own_keys.retire(connection, old)
    return _rewrap(ledger.sql_on(connection), old, new)


def _keep_for_backups(ledger: Ledger, old: MasterKey) -> str | None:
    """The folder's file is about to go, and any copy of the ledger made so far opens only with it."""
    if ledger.stated is None and ledger.key_file:
        return str(backup_keys.keep(old, outside=ledger.key_file.path.parent))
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
    """The old key leaves the folder: replaced by the one that was made, or removed if one was stated."""
    if ledger.key_file:
        with ledger.database.setting_up() as connection:
            ledger.key_file.settle(own_keys.wrapped(connection))
            ledger.key_file.remove_if(lambda key: own_keys.any_retired(connection, [key]))
