"""Where the master key comes from, where it is kept for backups, and which one a ledger is under.

A folder's key is in master.key. A new one waits in master.key.next until the ledger has committed to it, so
wherever a process dies, one of the two files opens the ledger.

Copies for backups are kept outside the folder. Only a restore reads them, so no backup opens by itself.

The ledger's own two keys, for signing and for look-ups, are wrapped like any other. Their rows therefore
tell which master key is in force.
"""

import os
import secrets
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select

from governed_memory.errors import MasterKeyError, TamperedError
from governed_memory.ledger.crypto import KEY_BYTES, DataKey, KeyLoader, Keyring, MasterKey, fingerprint_in
from governed_memory.ledger.folder import KEY_FILE, WAL_FILE, data_folder, keep_out_of_git, private_file, sync
from governed_memory.ledger.schema import keys, settings
from governed_memory.ledger.vault import VAULT_KEY_VARIABLE, VaultKey

KEY_VARIABLE = "GOVERNED_MEMORY_KEY"
HOW_TO_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe(32))"'
# Returns the master key or, around a rotation, both the new and the old.
KeyProvider = Callable[[], str | bytes | Sequence[str | bytes]]
ExplicitKey = str | bytes | KeyProvider | VaultKey
VAULT_SETTING = "vault-wrapped-key"
KEPT_KEYS_FOLDER = "governed-memory-keys"
BLINDING, SIGNING = "ledger:blinding", "ledger:signing"
LEDGER_KEYS_MISSING = "The ledger's own keys are missing. Restore it from a backup."


def explicit_key(key: ExplicitKey | None) -> ExplicitKey | None:
    """The key given as an argument or in the environment. None leaves it to the folder's file."""
    if key is not None:
        return key
    secret, name = os.environ.get(KEY_VARIABLE), os.environ.get(VAULT_KEY_VARIABLE)
    if secret and name:
        raise MasterKeyError(
            f"Both {KEY_VARIABLE} and {VAULT_KEY_VARIABLE} are set. Keep the one that the memory is under."
        )
    return VaultKey(name) if name else secret


def new_master(key: ExplicitKey) -> MasterKey:
    """The key for a new ledger, or to rotate to."""
    return key._generate() if isinstance(key, VaultKey) else keys_from(key)[0]


def keys_from(key: ExplicitKey, in_vault: str | None = None) -> list[MasterKey]:
    if isinstance(key, VaultKey):
        if in_vault is None:
            raise MasterKeyError(
                "This memory's master key is not wrapped by Vault. Unset "
                f"{VAULT_KEY_VARIABLE}, and give the key that it has. To move it to Vault, then run: "
                f"governed-memory rotate-key --new-vault-key {key}"
            )
        return [key._unwrap(in_vault)]
    if not callable(key):
        return [checked_key(key)]
    try:
        given = key()
    except Exception as error:
        # Its message may hold anything, so that stays in the cause.
        raise MasterKeyError(
            f"The key provider raised {type(error).__name__}, so there is no master key."
        ) from error
    if not given:
        raise MasterKeyError("The key provider returned nothing, so there is no master key.")
    return [checked_key(secret) for secret in (given if isinstance(given, list | tuple) else [given])]


def checked_key(secret: object) -> MasterKey:
    if isinstance(secret, str):
        secret = secret.removeprefix("\ufeff").strip().encode()
    if not isinstance(secret, bytes) or len(secret) < KEY_BYTES:
        raise MasterKeyError(
            f"The master key must be at least {KEY_BYTES} random characters or bytes. A memory that exists "
            f"needs the key that it has: restore that. Is this a new one? {HOW_TO_MAKE_ONE}"
        )
    return MasterKey(secret)


class KeyFile:
    """A folder's master.key and master.key.next. Change them only within an admin transaction."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / KEY_FILE
        self._next = folder / f"{KEY_FILE}.next"

    def keys(self) -> list[MasterKey]:
        # In this order, a rename between the two reads cannot hide a key.
        found = [key for key in map(_read_key, (self._next, self.path)) if key]
        if not found:
            raise MasterKeyError(
                f"This memory has data but no master key. Restore {self.path}, pass key= or set "
                f"{KEY_VARIABLE}."
            )
        return found

    def exists(self) -> bool:
        with _key_file_errors(self.path):
            return self.path.exists()

    def is_waiting(self) -> bool:
        return self._next.exists()

    def propose(self, secret: bytes) -> None:
        """Write a new key to master.key.next, and to disk, before anything is committed under it."""
        draft = self.path.with_suffix(".new")
        with _key_file_errors(draft):
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(secret + b"\n")
            sync(draft)
            draft.replace(self._next)
            sync(self.path.parent)

    def settle(self, wrapped: bytes) -> None:
        """Make master.key.next the master.key, if the ledger's `wrapped` key shows that it is in force."""
        waiting = _read_key(self._next)
        if waiting and waiting.wrapped(wrapped):
            with _key_file_errors(self.path):
                # A process that died while committing may have left that commit visible but not on disk.
                with suppress(FileNotFoundError):
                    sync(self.path.with_name(WAL_FILE))
                self._next.replace(self.path)
                sync(self.path.parent)

    def remove_if(self, is_retired: Callable[[MasterKey], bool]) -> None:
        if (key := _read_key(self.path)) and is_retired(key):
            with _key_file_errors(self.path):
                self.path.unlink()
                sync(self.path.parent)


def _read_key(path: Path) -> MasterKey | None:
    with _key_file_errors(path), suppress(FileNotFoundError):
        return checked_key(path.read_bytes().removeprefix(BOM_UTF8).strip())
    return None


def new_secret() -> bytes:
    return secrets.token_urlsafe(KEY_BYTES).encode()


@contextmanager
def _key_file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MasterKeyError(
            f"{path} cannot be used: {error.strerror}. Correct that, pass key= or set {KEY_VARIABLE}."
        ) from error


def keep_for_backups(key: MasterKey, outside: Path, place: Path | None = None) -> Path:
    """Copy the key to `place`, by default in the user's data folder, and return the copy's path.

    Raises:
        MasterKeyError: That place cannot be written, or lies within the memory's folder, `outside`.
    """
    try:
        place = place or _kept_keys_folder()
        if place.resolve().is_relative_to(outside.resolve()):
            raise _not_kept(f"{place} is inside the memory's folder")
        if found := next((file for file in _copies(place, key.fingerprint) if _holds(file, key)), None):
            return found
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        keep_out_of_git(place, ["*"])
        # Fingerprints are short, so two keys may share one.
        path = place / f"{key.fingerprint.hex()}-{os.urandom(4).hex()}.key"
        with private_file(path) as file:
            file.write(key.secret + b"\n")
        sync(place.parent)
    except OSError as error:
        raise _not_kept(f"{place} cannot be written ({error.strerror})") from error
    except RuntimeError as error:
        raise _not_kept("this user has no home folder") from error
    return path


def find_kept_key(connection: Connection, backup: Path) -> tuple[MasterKey, Path]:
    """A backup's key, and its file: one that `keep_for_backups` wrote, or a copied folder's master.key."""
    places = [backup.with_name(KEPT_KEYS_FOLDER)]
    with suppress(RuntimeError):  # This user has no home folder.
        places.append(_kept_keys_folder())
    fingerprint = fingerprint_in(wrapped_ledger_key(connection))
    files = [backup / KEY_FILE, *(file for place in places for file in _copies(place, fingerprint))]
    found = {key: file for file in files if (key := _read_key(file))}

    def load(_: str | None) -> list[MasterKey]:
        if not found:
            raise MasterKeyError(f"The backup's master key was not found. Pass key= or set {KEY_VARIABLE}.")
        return list(found)

    master = find_master(connection, load)
    return master, found[master]


def _kept_key_hint(fingerprint: bytes) -> str:
    """A sentence for the error of a ledger that lacks the key with this fingerprint."""
    return (
        f"If this is a backup of a folder with its own key, that was kept as {fingerprint.hex()}-*.key in "
        f"{data_folder() / KEPT_KEYS_FOLDER} of the user who made it, or else in "
        f"{KEPT_KEYS_FOLDER} beside the backup."
    )


def _kept_keys_folder() -> Path:
    return data_folder().expanduser().absolute() / KEPT_KEYS_FOLDER


def _copies(place: Path, fingerprint: bytes) -> list[Path]:
    return sorted(place.glob(f"{fingerprint.hex()}-*.key"))


def _holds(file: Path, key: MasterKey) -> bool:
    return file.read_bytes().strip() == key.secret


def _not_kept(reason: str) -> MasterKeyError:
    return MasterKeyError(
        f"The master key cannot be kept for this memory's backups, since {reason}. "
        "Set XDG_DATA_HOME to a folder that lasts, apart from the memory and its backups."
    )


def create_ledger_keys(connection: Connection, master: MasterKey) -> None:
    rows = [{"owner": owner, "wrapped": master.wrap(DataKey(), owner)} for owner in (BLINDING, SIGNING)]
    connection.execute(insert(keys), rows)
    store_for_vault(connection, master)


def store_for_vault(connection: Connection, master: MasterKey) -> None:
    """Store the key in force as Vault wrapped it, if it did, and no earlier one."""
    connection.execute(delete(settings).where(settings.c.name == VAULT_SETTING))
    if master.in_vault:
        connection.execute(insert(settings), {"name": VAULT_SETTING, "value": master.in_vault})


def stored_for_vault(connection: Connection) -> str | None:
    found: str | None = connection.scalar(select(settings.c.value).where(settings.c.name == VAULT_SETTING))
    return found


def wrapped_ledger_key(connection: Connection, owner: str = SIGNING) -> bytes:
    found: bytes | None = connection.scalar(select(keys.c.wrapped).where(keys.c.owner == owner))
    if found is None:
        raise TamperedError(LEDGER_KEYS_MISSING)
    return found


def load_keyring(connection: Connection, master: MasterKey, reload: KeyLoader) -> Keyring:
    blinding, signing = (
        master.unwrap(wrapped_ledger_key(connection, owner), owner) for owner in (BLINDING, SIGNING)
    )
    return Keyring(master, blinding, signing, reload)


def find_master(connection: Connection, load: KeyLoader) -> MasterKey:
    """The master key in force, of those that `load` gives."""
    signing_key, in_vault = wrapped_ledger_key(connection), stored_for_vault(connection)
    hint = _kept_key_hint(fingerprint_in(signing_key)) if connection.dialect.name == "sqlite" else ""
    if in_vault:
        hint = f"This memory's key is wrapped by Vault: {VAULT_KEY_VARIABLE} or key=VaultKey(NAME) opens it."
    try:
        given = load(in_vault)
    except MasterKeyError as error:
        raise MasterKeyError(f"{error} {hint}".strip()) from error
    if master := next((key for key in given if key.wrapped(signing_key)), None):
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
    """Record that the ledger was rotated away from this key, so that it is never used again."""
    connection.execute(insert(settings), {"name": _retired_setting(master), "value": ""})


def any_retired(connection: Connection, masters: Iterable[MasterKey]) -> bool:
    names = [_retired_setting(master) for master in masters]
    return connection.scalar(select(settings.c.name).where(settings.c.name.in_(names))) is not None


def _retired_setting(master: MasterKey) -> str:
    return f"retired-key:{master.fingerprint.hex()}"
