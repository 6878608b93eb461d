"""What earlier imports brought in, which is how a rerun tells a new item from one that was deleted since.

Receipts are the encrypted state of one service conversation in each tenant, and hold no imported text.
Erasing a user destroys theirs, which name their records. A bare mark stays, so that a rerun cannot undo it.
Beside them is each file's manifest: the ids of the records with no key that came from it.
This is a stored format.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from hashlib import sha256
from typing import NamedTuple

from governed_memory.kernel.principal import Principal
from governed_memory.memory import GovernedMemory
from governed_memory.state import StateTransaction

_SERVICE = "import receipts"
_MARKS = ("marks",)
_MANIFEST, _FILES = "manifest", "files"
_DROPPED = ("dropped",)


class Receipt(NamedTuple):
    """What an import brought to one address. `left` is a record's id, or a conversation's outline."""

    fingerprint: str
    origin: str
    left: str

    @property
    def is_erased(self) -> bool:
        return self is _ERASED

    def covers(self, fingerprint: str) -> bool:
        return self.is_erased or self.fingerprint == fingerprint


_ERASED = Receipt("", "", "")


class Writer(NamedTuple):
    """Whom a record was written as. `user` is None in a shared space."""

    user: str | None
    purpose: str | None


class Receipts:
    """Reads and writes a tenant's receipts and manifests."""

    def __init__(self, memory: GovernedMemory, tenant: str) -> None:
        self._memory = memory
        self._service = Principal(_SERVICE, tenant=tenant)

    def find(self, addresses: Iterable[str]) -> dict[str, Receipt]:
        if not (wanted := list(addresses)):
            return {}
        with self._transaction() as state:
            found = {address: Receipt(*json.loads(row)) for address, row in state.get_many(wanted).items()}
            marked = state.get_many(set(wanted) - found.keys(), namespace=_MARKS)
        return found | dict.fromkeys(marked, _ERASED)

    def file(self, by_user: Mapping[str, Mapping[str, Receipt]]) -> None:
        if by_user := {user: receipts for user, receipts in by_user.items() if receipts}:
            with self._transaction() as state:
                state.keep()
                for user, receipts in by_user.items():
                    rows = {address: json.dumps(each).encode() for address, each in receipts.items()}
                    state.put_across({(): rows}, subject=user)
                    state.put_many(dict.fromkeys(receipts, b""), namespace=_MARKS)

    def manifest(self, file: str) -> set[str]:
        """Return the ids of the records that a file held when it was last imported."""
        with self._transaction() as state:
            return set(state.keys(namespace=(_MANIFEST, file)))

    def add_to_manifest(self, file: str, records: Mapping[str, Writer]) -> None:
        if not records:
            return
        by_writer: dict[Writer, list[str]] = {}
        for id, writer in records.items():
            by_writer.setdefault(writer, []).append(id)
        with self._transaction() as state:
            state.keep()
            for writer, ids in by_writer.items():
                manifest = {(_MANIFEST, file): dict.fromkeys(ids, json.dumps(writer).encode())}
                state.put_across(manifest | {(_FILES, id): {file: b""} for id in ids}, subject=writer.user)

    def writers(self, file: str, ids: Iterable[str]) -> dict[str, Writer]:
        with self._transaction() as state:
            rows = state.get_many(ids, namespace=(_MANIFEST, file))
        return {id: Writer(*json.loads(row)) for id, row in rows.items()}

    def in_other_files(self, file: str, ids: Iterable[str]) -> set[str]:
        """Return those of the ids that another file's manifest lists."""
        with self._transaction() as state:
            return {id for id in ids if set(state.keys(namespace=(_FILES, id))) - {file}}

    def remove_from_manifest(self, file: str, ids: Collection[str]) -> None:
        with self._transaction() as state:
            state.delete(*ids, namespace=(_MANIFEST, file))
            for id in ids:
                state.delete(file, namespace=(_FILES, id))

    def mark_dropped(self, ids: Iterable[str]) -> None:
        """Note that an import deletes these records, so that a later one may bring them back."""
        with self._transaction() as state:
            state.put_many(dict.fromkeys(ids, b""), namespace=_DROPPED)

    def dropped(self, ids: Collection[str]) -> set[str]:
        if not ids:
            return set()
        with self._transaction() as state:
            return set(state.get_many(ids, namespace=_DROPPED))

    def _transaction(self) -> AbstractContextManager[StateTransaction]:
        return self._memory.conversation(self._service, id=_SERVICE).state.transaction()


def digest(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]
