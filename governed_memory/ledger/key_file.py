"""The folder's master.key.

A new key waits in master.key.next until the ledger has committed to it. So wherever a process dies, one of
the two files opens the ledger.
"""

import os
import secrets
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from governed_memory.errors import MasterKeyError
from governed_memory.ledger.crypto import KEY_BYTES, MasterKey
from governed_memory.ledger.files import sync
from governed_memory.ledger.folder import KEY_FILE, WAL_FILE
from governed_memory.ledger.master_key import KEY_VARIABLE, checked_key


class KeyFile:
    """Whoever changes the files holds the folder's set-up lock."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / KEY_FILE
        self._next = folder / f"{KEY_FILE}.next"

    def keys(self) -> list[MasterKey]:
        # In this order, a rename between the two reads cannot hide a key.
        found = [key for key in map(self._read, (self._next, self.path)) if key]
        if not found:
            raise MasterKeyError(
                f"This memory has data but no master key. Restore {self.path}, pass key= or set "
                f"{KEY_VARIABLE}."
            )
        return found

    def exists(self) -> bool:
        with _using(self.path):
            return self.path.exists()

    def is_waiting(self) -> bool:
        return self._next.exists()

    def propose(self, secret: bytes) -> None:
        """The file is whole and on disk before anything under it is committed."""
        draft = self.path.with_suffix(".new")
        with _using(draft):
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(secret + b"\n")
            sync(draft)
            draft.replace(self._next)
            sync(self.path.parent)

    def settle(self, wrapped: bytes) -> None:
        """If the waiting key is the one that wrapped this, it becomes master.key."""
        waiting = self._read(self._next)
        if waiting and waiting.wrapped(wrapped):
            with _using(self.path):
                # A process that died while committing may have left that commit visible but not on disk.
                with suppress(FileNotFoundError):
                    sync(self.path.with_name(WAL_FILE))
                self._next.replace(self.path)
                sync(self.path.parent)

    def remove_if(self, is_retired: Callable[[MasterKey], bool]) -> None:
        if (key := self._read(self.path)) and is_retired(key):
            with _using(self.path):
                self.path.unlink()
                sync(self.path.parent)

    def _read(self, path: Path) -> MasterKey | None:
        with _using(path), suppress(FileNotFoundError):
            return checked_key(path.read_bytes().removeprefix(BOM_UTF8).strip())
        return None


def new_secret() -> bytes:
    return secrets.token_urlsafe(KEY_BYTES).encode()


@contextmanager
def _using(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MasterKeyError(
            f"{path} cannot be used: {error.strerror}. Correct that, pass key= or set {KEY_VARIABLE}."
        ) from error
