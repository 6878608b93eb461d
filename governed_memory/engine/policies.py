"""Setting a tenant's own policy, and its history."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from governed_memory.engine.presentation import Names
from governed_memory.engine.work import Operation
from governed_memory.errors import Conflict
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.policy import Policy
from governed_memory.ledger.policies import PolicyBody


@dataclass(frozen=True, kw_only=True)
class PolicyVersion:
    """One call of `Admin.set_policy`. `by` and `at` are None for a policy from before the ledger's format 3.

    Attributes:
        settings: The policy without its defaults, or None if this version removed it.
        toml: The text that it was read from, comments included, if that is known.
    """

    version: int
    settings: dict[str, Any] | None
    toml: str | None
    note: str | None
    by: str | None
    at: datetime | None


def store(
    operation: Operation, policy: Policy | None, toml: str | None, note: str | None, if_version: int | None
) -> Policy:
    ledger = operation.ledger
    earlier = _unrecorded(operation)
    latest = ledger.policies.count() + len(earlier)
    if if_version not in (None, latest):
        raise Conflict(
            f"The policy is at version {latest}, not {if_version}. Read it again, and redo the change."
        )
    ledger.tenant.policy = policy.canonical.decode() if policy else None
    ledger.policies.add(
        [*earlier, PolicyBody(ledger.tenant.policy, toml, note, operation.actor, operation.now)]
    )
    previous, operation.policy = operation.policy, policy or operation.call.core.policy
    operation.audit(PERMITTED, previous_policy=previous.hash, stored=policy is not None, version=latest + 1)
    return operation.policy


def history(operation: Operation) -> list[PolicyVersion]:
    names = Names(operation)
    return [
        PolicyVersion(
            version=version,
            settings=json.loads(body.canonical) if body.canonical else None,
            toml=body.toml,
            note=body.note,
            by=names[body.by],
            at=body.at,
        )
        for version, body in enumerate(_unrecorded(operation) or operation.ledger.policies.all(), 1)
    ]


def _unrecorded(operation: Operation) -> list[PolicyBody]:
    """The policy that an earlier release stored, which counts as the first version."""
    stored = operation.ledger.tenant.policy
    return [PolicyBody(stored)] if stored and not operation.ledger.policies.count() else []
