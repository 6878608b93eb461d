"""Rotating the master key, with an event on every tenant's chain."""

from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.master_key import StatedKey
from governed_memory.ledger.rotation import Rotation, rotate
from governed_memory.ledger.transaction import Transaction
from governed_memory.operations.core import Call, Core, Operation

_NAME = "rotate_key"
_EVERY_TENANT = "*"
# Whoever holds the master key. They are no tenant's user, and so have no pseudonym.
_OPERATOR = "operator"


def rotate_key(core: Core, new_key: StatedKey | None) -> Rotation:
    with core.telemetry.operation(_NAME, _EVERY_TENANT) as measurement:

        def audit(tenant: str, ledger: Transaction) -> None:
            call = Call(core, _NAME, Principal(_OPERATOR, tenant=tenant), None, measurement, actor=_OPERATOR)
            Operation(call, ledger).audit(PERMITTED)

        return rotate(core.ledger, new_key, audit)
