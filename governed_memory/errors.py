"""Every error this package raises. No message holds stored text, a query or a tool's arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from governed_memory.kernel.decisions import Decision


class GovernedMemoryError(Exception):
    """The root of all errors."""


class Denied(GovernedMemoryError):
    """A gate refused the call. `decision` says by which rule, and what would change it."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision


class InvalidInput(GovernedMemoryError, ValueError):
    """An argument is malformed or past a limit. Nothing was changed."""


class PolicyError(InvalidInput):
    """The policy cannot be read, or has a key or value that means nothing."""


class IdentityError(GovernedMemoryError):
    """Nobody said who is calling, or two answers disagree."""


class Throttled(IdentityError):
    """Too many sign-ins have failed. `retry_after` is in seconds."""

    def __init__(self, retry_after: int) -> None:
        super().__init__(retry_after)
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"Too many sign-ins have failed. Check the credential, and wait {self.retry_after} seconds."


class NotFound(GovernedMemoryError, LookupError):
    """No such record, review or event is within the caller's reach."""


class Conflict(GovernedMemoryError):
    """What the call was meant to change has changed already."""


class EmbedderError(GovernedMemoryError):
    """The embedder failed, gave unusable vectors, or is not the one this memory was built with."""


class StorageError(GovernedMemoryError):
    """The ledger cannot be opened, read or written."""


class MasterKeyError(StorageError):
    """The master key is missing, too short or not this memory's."""


class FormatError(StorageError):
    """The memory was written by a newer release."""


class TamperedError(StorageError):
    """A row was changed behind the kernel's back."""
