"""Rotating the master key, with an event on every tenant's chain."""

from governed_memory.ledger.master_key import StatedKey
from governed_memory.ledger.rotation import Rotation, rotate
from governed_memory.operations.core import Core
from governed_memory.operations.upkeep import operator

_NAME = "rotate_key"


def rotate_key(core: Core, new_key: StatedKey | None) -> Rotation:
    with operator.measuring(core, _NAME) as measurement:
        return rotate(
            core.ledger, new_key, lambda _, ledger: operator.audit(core, _NAME, measurement, ledger)
        )
