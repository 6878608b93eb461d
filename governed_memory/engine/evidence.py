"""Keeping and loading the evidence of where a conversation saw each value."""

from collections.abc import Iterable
from math import inf

from governed_memory.engine.work import UnitOfWork
from governed_memory.kernel.evidence import Evidence, Note, log_until
from governed_memory.kernel.lineage import conversations_behind
from governed_memory.limits import MAX_EVIDENCE_BYTES


def keep_notes(work: UnitOfWork, notes: Iterable[Note]) -> None:
    """Call this before auditing the event that the notes belong to."""
    work.ledger.evidence.append(work.conversation, notes, work.ledger.tenant.next_seq)


def load_evidence(work: UnitOfWork, before: float = inf) -> Evidence:
    """The logs of the conversation, and of those that it is nested with or continues."""
    ledger, policy = work.ledger, work.operation.policy
    behind = conversations_behind(work.ids, ledger.tenant.next_seq, ledger.flows.shared_into)
    owners = [*work.group.values(), *ledger.conversations.get_many(behind.keys() - work.ids)]
    size = sum(owner.body.evidence_bytes for owner in owners)
    if size > MAX_EVIDENCE_BYTES or any(owner.body.evidence_overflowed for owner in owners):
        return Evidence(policy, overflowed=True)
    logs = [
        (channel, log_until(log, behind[owner.id]))
        for owner in owners
        for channel, log in ledger.evidence.logs(owner)
    ]
    return Evidence(policy, logs, before=before, has_gaps=len(owners) < len(behind))
