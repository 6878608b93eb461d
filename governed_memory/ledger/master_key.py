"""A master key that is stated: by the argument, by a provider or by the environment."""

import os
from collections.abc import Callable, Sequence

from governed_memory.errors import MasterKeyError
from governed_memory.ledger.crypto import KEY_BYTES, MasterKey

KEY_VARIABLE = "GOVERNED_MEMORY_KEY"
HOW_TO_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe(32))"'

# Gives the master key; or, around a rotation, the new one and the old.
KeyProvider = Callable[[], str | bytes | Sequence[str | bytes]]
StatedKey = str | bytes | KeyProvider


def stated_key(key: StatedKey | None) -> StatedKey | None:
    return os.environ.get(KEY_VARIABLE) if key is None else key


def keys_from(key: StatedKey) -> list[MasterKey]:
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
