"""Finding the master key: the argument, else the environment, else the folder's key file."""

import os
import secrets
from pathlib import Path

from governed_memory.errors import MasterKeyError
from governed_memory.ledger.crypto import KEY_BYTES, MasterKey

KEY_VARIABLE = "GOVERNED_MEMORY_KEY"
KEY_FILE = "master.key"
_HOW_TO_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe(32))"'


def stated_key(key: str | bytes | None) -> MasterKey | None:
    secret = os.environ.get(KEY_VARIABLE) if key is None else key
    return None if secret is None else _checked(secret)


def folder_key(folder: Path | None, *, ledger_is_new: bool) -> MasterKey:
    if folder is None:
        raise MasterKeyError(
            f"PostgreSQL needs a master key: pass key= or set {KEY_VARIABLE}. {_HOW_TO_MAKE_ONE}"
        )
    path = folder / KEY_FILE
    if not ledger_is_new and not path.exists():
        raise MasterKeyError(
            f"This memory has data but no master key. Restore {path}, pass key= or set {KEY_VARIABLE}."
        )
    try:
        if not path.exists():
            _write_key(path)
        return _checked(path.read_bytes().strip())
    except OSError as error:
        raise MasterKeyError(
            f"{path} cannot be used: {error.strerror}. Correct that, pass key= or set {KEY_VARIABLE}."
        ) from error


def _checked(secret: object) -> MasterKey:
    if isinstance(secret, str):
        secret = secret.strip().encode()
    if not isinstance(secret, bytes) or len(secret) < KEY_BYTES:
        raise MasterKeyError(
            f"The master key must be at least {KEY_BYTES} random characters or bytes. {_HOW_TO_MAKE_ONE}"
        )
    return MasterKey(secret)


def _write_key(path: Path) -> None:
    """The file is whole and on disk before anything is encrypted under it."""
    draft = path.with_suffix(".new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(secrets.token_urlsafe(KEY_BYTES) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
