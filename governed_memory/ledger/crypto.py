"""Keys: the master key wraps every other one, and nothing else is derived from it."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from governed_memory.errors import MasterKeyError, TamperedError

KEY_BYTES = 32
_NONCE_BYTES = 12
_FINGERPRINT_BYTES = 4
DESTROYED = bytes(_FINGERPRINT_BYTES + _NONCE_BYTES + KEY_BYTES + 16)
ROTATED = "The master key was rotated while this memory was open."


class DataKey:
    """AES-256-GCM. `place` names the row and column, so ciphertext moved elsewhere does not open."""

    def __init__(self, secret: bytes | None = None) -> None:
        self.secret = secret or os.urandom(KEY_BYTES)
        self._cipher = AESGCM(self.secret)

    def seal(self, plain: bytes, place: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, place.encode())

    def open(self, sealed: bytes, place: str) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place.encode())
        except (InvalidTag, ValueError, TypeError):
            what = " ".join(place.split("/")[:2])
            raise TamperedError(
                f"The ledger's {what} was changed outside governed-memory. Restore it from a backup."
            ) from None


class MasterKey:
    """`in_vault` is this key as Vault wrapped it, if it comes from there."""

    def __init__(self, secret: bytes, in_vault: str | None = None) -> None:
        derived = HKDF(SHA256(), KEY_BYTES + _FINGERPRINT_BYTES, None, b"governed-memory master").derive(
            secret
        )
        self.secret, self.in_vault = secret, in_vault
        self._key = DataKey(derived[:KEY_BYTES])
        self.fingerprint = derived[KEY_BYTES:]

    def wrap(self, key: DataKey, owner: str) -> bytes:
        return self.fingerprint + self._key.seal(key.secret, f"key/{owner}")

    def wrapped(self, wrapped: bytes) -> bool:
        """Whether this master key, and not another, wrapped it."""
        return fingerprint_in(wrapped) == self.fingerprint

    def unwrap(self, wrapped: bytes, owner: str) -> DataKey:
        return DataKey(self._key.open(wrapped[_FINGERPRINT_BYTES:], f"key/{owner}"))


def fingerprint_in(wrapped: bytes) -> bytes:
    """The fingerprint of the master key that wrapped this key."""
    return wrapped[:_FINGERPRINT_BYTES]


# Gives the keys that may open a ledger, from what the ledger stores for Vault to unwrap, if anything.
KeyLoader = Callable[[str | None], list[MasterKey]]


class Keyring:
    """The keys that belong to the ledger as a whole."""

    def __init__(self, master: MasterKey, blinding: DataKey, signing: DataKey, reload: KeyLoader) -> None:
        # It may have been rotated since. `Sql` checks, so wrap and unwrap through that.
        self.master = master
        # The key that this process is rotating to. Its other threads may see the commit first.
        self.incoming = master
        self._reload = reload
        self.signing = Ed25519PrivateKey.from_private_bytes(signing.secret)
        self._blinding = blinding.secret
        # Every commit encrypts under this key, which would wear out GCM's random nonces.
        self.digests = AESSIV(hashlib.blake2b(key=self._blinding, person=b"digest").digest())
        self._row_hash = hashlib.blake2b(key=self._blinding, person=b"row", digest_size=12)

    def follow(self, signing_key: bytes, in_vault: Callable[[], str | None]) -> MasterKey:
        """The master key that wrapped the ledger's signing key, loaded again if it has been rotated."""
        for known in (self.master, self.incoming):
            if known.wrapped(signing_key):
                self.master = known
                return known
        try:
            found = next((key for key in self._reload(in_vault()) if key.wrapped(signing_key)), None)
        except MasterKeyError as error:
            raise MasterKeyError(f"{ROTATED} {error}") from error
        if found is None:
            raise MasterKeyError(f"{ROTATED} Open it again with the new key.")
        self.master = self.incoming = found
        return found

    def fingerprint(self, columns: Sequence[object]) -> int:
        """A keyed hash of a row, the same from either database. SQLite gives a boolean as a number."""
        hashed, shape = self._row_hash.copy(), list(columns)
        for at, value in enumerate(columns):
            if type(value) is bytes:
                hashed.update(value)
                shape[at] = [len(value)]
            elif type(value) is bool:
                shape[at] = int(value)
        text = ascii(shape).encode()
        hashed.update(text + len(text).to_bytes(8))
        return int.from_bytes(hashed.digest())

    def blind(self, *parts: object) -> str:
        """A keyed hash of the parts, by which a row can be looked up without storing them."""
        return hashlib.blake2b(json.dumps(parts).encode(), key=self._blinding, digest_size=16).hexdigest()
