"""The ledger's own keys. Their rows also tell which master key is in force."""

from collections.abc import Callable, Iterable

from sqlalchemy import Connection, insert, select

from governed_memory.errors import MasterKeyError, TamperedError
from governed_memory.ledger.backup_keys import where_kept
from governed_memory.ledger.crypto import DataKey, Keyring, MasterKey, fingerprint_in
from governed_memory.ledger.folder import KEY_FILE
from governed_memory.ledger.master_key import KEY_VARIABLE
from governed_memory.ledger.schema import keys, settings

BLINDING, SIGNING = "ledger:blinding", "ledger:signing"
MISSING = "The ledger's own keys are missing. Restore it from a backup."


def create(connection: Connection, master: MasterKey) -> None:
    rows = [{"owner": owner, "wrapped": master.wrap(DataKey(), owner)} for owner in (BLINDING, SIGNING)]
    connection.execute(insert(keys), rows)


def wrapped(connection: Connection, owner: str = SIGNING) -> bytes:
    found: bytes | None = connection.scalar(select(keys.c.wrapped).where(keys.c.owner == owner))
    if found is None:
        raise TamperedError(MISSING)
    return found


def keyring(connection: Connection, master: MasterKey, reload: Callable[[], list[MasterKey]]) -> Keyring:
    blinding, signing = (master.unwrap(wrapped(connection, owner), owner) for owner in (BLINDING, SIGNING))
    return Keyring(master, blinding, signing, reload)


def master_among(connection: Connection, load: Callable[[], list[MasterKey]]) -> MasterKey:
    """The master key in force, of those that `load` gives."""
    witness = wrapped(connection)
    hint = where_kept(fingerprint_in(witness)) if connection.dialect.name == "sqlite" else ""
    try:
        given = load()
    except MasterKeyError as error:
        raise MasterKeyError(f"{error} {hint}".strip()) from error
    if master := next((key for key in given if key.wrapped(witness)), None):
        return master
    problem = (
        "The master key was rotated, and this is an old one."
        if any_retired(connection, given)
        else "The master key is not the one this memory was created with, or last rotated to."
    )
    raise MasterKeyError(
        f"{problem} Give the right one as key=, in {KEY_VARIABLE} or as the folder's {KEY_FILE}; "
        f"they are tried in that order. {hint}".strip()
    )


def retire(connection: Connection, master: MasterKey) -> None:
    connection.execute(insert(settings), {"name": _retired(master), "value": ""})


def any_retired(connection: Connection, masters: Iterable[MasterKey]) -> bool:
    names = [_retired(master) for master in masters]
    return connection.scalar(select(settings.c.name).where(settings.c.name.in_(names))) is not None


def _retired(master: MasterKey) -> str:
    return f"retired-key:{master.fingerprint.hex()}"
