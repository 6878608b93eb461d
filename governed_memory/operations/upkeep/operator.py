"""Auditing what the holder of the master key does, on each tenant's chain."""

from contextlib import AbstractContextManager
from typing import Any

from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.principal import Principal
from governed_memory.ledger.transaction import Transaction
from governed_memory.operations.core import Call, Core, Operation
from governed_memory.telemetry import Measurement

_EVERY_TENANT = "*"
# They are no tenant's user, and so have no pseudonym.
_OPERATOR = "operator"


def measuring(core: Core, name: str) -> AbstractContextManager[Measurement]:
    return core.telemetry.operation(name, _EVERY_TENANT)


def audit(core: Core, name: str, measurement: Measurement, ledger: Transaction, **details: Any) -> None:
    operator = Principal(_OPERATOR, tenant=ledger.tenant.name)
    call = Call(core, name, operator, None, measurement, actor=_OPERATOR)
    Operation(call, ledger).audit(PERMITTED, **details)
