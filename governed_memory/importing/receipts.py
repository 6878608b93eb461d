"""What earlier imports brought in, which is how a rerun tells a new item from one that was deleted since.

Receipts are the encrypted state of one service conversation in each tenant, and hold only digests and ids.
Erasing a user destroys theirs, which name their records. A bare mark stays, so that a rerun cannot undo it.
This is a stored format.
"""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

from governed_memory.kernel.principal import Principal
from governed_memory.memory import GovernedMemory

_SERVICE = "import receipts"
_MARKS = ("marks",)


class Receipt(NamedTuple):
    """`left` is what the import left in the memory: a record's id, or a conversation's outline."""

    fingerprint: str
    origin: str
    left: str

    @property
    def is_erased(self) -> bool:
        return self is _ERASED

    def covers(self, fingerprint: str) -> bool:
        return self.is_erased or self.fingerprint == fingerprint


_ERASED = Receipt("", "", "")


class Receipts:
    def __init__(self, memory: GovernedMemory, tenant: str) -> None:
        self._memory = memory
        self._service = Principal(_SERVICE, tenant=tenant)

    def find(self, addresses: Iterable[str]) -> dict[str, Receipt]:
        if not (wanted := list(addresses)):
            return {}
        with self._memory.conversation(self._service, id=_SERVICE).state.transaction() as state:
            found = {address: Receipt(*json.loads(row)) for address, row in state.get_many(wanted).items()}
            marked = state.get_many(set(wanted) - found.keys(), namespace=_MARKS)
        return found | dict.fromkeys(marked, _ERASED)

    def file(self, by_user: Mapping[str, Mapping[str, Receipt]]) -> None:
        if by_user := {user: receipts for user, receipts in by_user.items() if receipts}:
            with self._memory.conversation(self._service, id=_SERVICE).state.transaction() as state:
                state.keep()
                for user, receipts in by_user.items():
                    rows = {address: json.dumps(each).encode() for address, each in receipts.items()}
                    state.put_across({(): rows}, subject=user)
                    state.put_many(dict.fromkeys(receipts, b""), namespace=_MARKS)


def digest(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]
