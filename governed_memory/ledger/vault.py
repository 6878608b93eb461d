"""A master key that Vault's Transit engine makes and wraps. The ledger stores only the wrapped key."""

import os
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from governed_memory.errors import MasterKeyError
from governed_memory.extras import needs_extra
from governed_memory.ledger.crypto import MasterKey

VAULT_KEY_VARIABLE = "GOVERNED_MEMORY_VAULT_KEY"
_SECONDS = 10


class VaultKey:
    """For `key=` and `rotate_key`: the Transit key that wraps the master key. It must exist in Vault.

    Vault is asked when a memory opens and when its key is rotated, and at no other time.

    Args:
        name: The key's name, or "MOUNT/NAME" if the engine is not mounted at "transit".
        client: An `hvac.Client` that you signed in. The default is made from `VAULT_ADDR`, `VAULT_NAMESPACE`,
            `VAULT_CACERT`, and `VAULT_TOKEN` or ~/.vault-token.
    """

    def __init__(self, name: str, *, client: Any = None) -> None:
        mount, _, self._name = (name.strip() if isinstance(name, str) else "").rpartition("/")
        if not self._name:
            raise MasterKeyError("A Vault key needs the name of a Transit key, as NAME or MOUNT/NAME.")
        self._mount = mount.strip("/") or "transit"
        self._client = client

    def __str__(self) -> str:
        return f"{self._mount}/{self._name}"

    def _generate(self) -> MasterKey:
        # Not `encrypt`, which would create a key for a misspelt name.
        with self._transit("datakey/wrapped") as transit:
            made = transit.generate_data_key(self._name, "wrapped", mount_point=self._mount)
            wrapped = made["data"]["ciphertext"]
        # Unwrapping it now shows that the memory will open again.
        return self._unwrap(wrapped)

    def _unwrap(self, wrapped: str) -> MasterKey:
        with self._transit("decrypt") as transit:
            plain = transit.decrypt_data(self._name, wrapped, mount_point=self._mount)["data"]["plaintext"]
            return MasterKey(b64decode(plain), in_vault=wrapped)

    @contextmanager
    def _transit(self, endpoint: str) -> Iterator[Any]:
        try:
            import hvac
        except ImportError as error:
            raise MasterKeyError(needs_extra("A master key in Vault", "vault")) from error
        errors, path = hvac.exceptions, f"{self._mount}/{endpoint}/{self._name}"
        client = self._client or _client_from_environment(hvac)
        try:
            yield client.secrets.transit
        except errors.VaultDown as error:
            is_sealed = "sealed" in str(error.errors)
            problem = "is sealed. Unseal it" if is_sealed else "is down: it answers 503. Start it"
        except (errors.Forbidden, errors.Unauthorized):
            problem = f"refused the token. Check that VAULT_TOKEN is current, and may update {path}"
        except errors.InvalidPath:
            problem = f"has no Transit engine at {self._mount}/. Enable one, or name the key as MOUNT/NAME"
        except errors.VaultError as error:
            said = "; ".join(map(str, error.errors or [type(error).__name__]))
            problem = f"refused {path}: {said}. Check that key and its versions"
        except OSError as error:
            problem = f"is down or cannot be reached ({type(error).__name__}). Check it and VAULT_ADDR"
        except (KeyError, TypeError, ValueError):
            problem = "gave an answer that is not Transit's. Check VAULT_ADDR"
        else:
            return
        finally:
            if client is not self._client:
                client.adapter.close()
        # With no cause, since an error of the HTTP library may quote the token.
        raise MasterKeyError(f"There is no master key, because Vault {problem}.") from None


def _client_from_environment(hvac: Any) -> Any:
    # Without an address, hvac would send the token to whatever listens on localhost.
    if not (address := os.environ.get("VAULT_ADDR", "").strip()):
        raise MasterKeyError("The master key is to come from Vault, but VAULT_ADDR is not set.")
    token, namespace = (os.environ.get(f"VAULT_{name}", "").strip() for name in ("TOKEN", "NAMESPACE"))
    return hvac.Client(address, token or None, timeout=_SECONDS, namespace=namespace or None)
