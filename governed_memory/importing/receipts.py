"""What earlier imports brought in, which is how a rerun tells a new item from one that was deleted since.

Receipts are the encrypted state of one service conversation in each tenant, and hold only digests and ids.
This is a stored format.
"""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

from governed_memory.kernel.principal import Principal
from governed_memory.memory import GovernedMemory

_SERVICE = "import receipts"


class Receipt(NamedTuple):
    """`left` is what the import left in the memory: a record's id, or a conversation's outline."""

    fingerprint: str
    origin: str
    left: str


class Receipts:
    def __init__(self, memory: GovernedMemory, tenant: str) -> None:
        self._memory = memory
        self._service = Principal(_SERVICE, tenant=tenant)

    def find(self, addresses: Iterable[str]) -> dict[str, Receipt]:
        if not (wanted := list(addresses)):
            return {}
        with self._memory.conversation(self._service, id=_SERVICE).state.transaction() as state:
            return {address: Receipt(*json.loads(row)) for address, row in state.get_many(wanted).items()}

    def file(self, receipts: Mapping[str, Receipt]) -> None:
        if receipts:
            with self._memory.conversation(self._service, id=_SERVICE).state.transaction() as state:
                state.keep()
                state.put_many({address: json.dumps(each).encode() for address, each in receipts.items()})


def digest(*parts: object) -> str:
    return sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]
