"""Deletes, which keep history, and purges, which destroy it."""

from collections.abc import Sequence

from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.gates.access import may_use_space
from governed_memory.kernel.gates.changes import ABSENT, Effect, Removal, can_be_named, may_remove
from governed_memory.kernel.gates.writing import label_removal
from governed_memory.kernel.labels import Status
from governed_memory.kernel.names import OWN
from governed_memory.kernel.reviews import ReviewKind
from governed_memory.ledger.record_rows import StoredRecord
from governed_memory.operations.changes.holding import held_again, hold_change
from governed_memory.operations.changes.versions import Slot, slot_id
from governed_memory.operations.core import Call, judge, require
from governed_memory.operations.requests import Address
from governed_memory.operations.visit import Caller, Visit, visiting


def remove(
    call: Call, caller: Caller, addresses: Sequence[Address], kind: ReviewKind, source: str, *, hold: bool
) -> list[Decision]:
    if not addresses:
        return []
    with visiting(call, caller) as visit:
        visit.ledger.records.get_many(address.id for address in addresses if address.id)
        return [
            _remove(visit, _find(visit, address, kind), kind, source, by_id=bool(address.id), hold=hold)
            for address in addresses
        ]


def remove_by_ref(
    call: Call, caller: Caller, ref: str, audience: str, namespace: tuple[str, ...], source: str
) -> list[Decision]:
    require(may_use_space, caller.principal, audience, writing=True)
    with visiting(call, caller) as visit:
        records = visit.ledger.records
        found = [
            record
            for record in records.get_many(records.tagged("ref", ref))
            if record.space == visit.spaces[audience]
            and record.content.namespace[: len(namespace)] == namespace
            and _can_be_named(visit, record, ReviewKind.DELETE)
        ]
        # A repeat from elsewhere keeps a record alive: it only stops being this ref's.
        kept = records.with_other_refs([record.id for record in found], ref)
        kept |= {record.id for record in found if record.content.ref is None}
        records.drop_ref(kept, ref)
        doomed = [record for record in found if record.id not in kept]
        records.load_tips(record.slot for record in doomed)
        decisions = [_remove(visit, record, ReviewKind.DELETE, source) for record in doomed]
        if not decisions:
            visit.operation.audit(ABSENT)
        return decisions


def _find(visit: Visit, address: Address, kind: ReviewKind) -> StoredRecord | None:
    """Any version of the key that is meant. Another space's record looks the same as none."""
    records = visit.ledger.records
    if address.id:
        record = records.get(address.id)
        return record if record and visit.reaches(record) and _can_be_named(visit, record, kind) else None
    audience = address.audience or OWN
    require(may_use_space, visit.caller.principal, audience, writing=True)
    slot = Slot(
        visit.operation,
        slot_id(visit.operation, visit.spaces[audience], address.namespace, address.key or ""),
    )
    return slot.held_by(visit.viewer.person) or (slot.anchor if kind is ReviewKind.PURGE else slot.current)


def _can_be_named(visit: Visit, record: StoredRecord, kind: ReviewKind) -> bool:
    return can_be_named(record.state.standing, record.relation_to(visit.viewer), kind)


def _remove(
    visit: Visit,
    record: StoredRecord | None,
    kind: ReviewKind,
    source: str,
    *,
    by_id: bool = True,
    hold: bool = False,
) -> Decision:
    """Ask the gate about one record, and apply the effect that it returns."""
    operation = visit.operation
    if record is None:
        return operation.audit(ABSENT)
    audience, slot = record.content.audience, Slot(operation, record.slot)
    require(may_use_space, operation.principal, audience, writing=True)
    author = judge(label_removal, operation.policy, source, visit.seen)
    removal = Removal(author, source, audience, hold, kind=kind, named=record.state.standing, by_id=by_id)
    outcome = judge(may_remove, operation.policy, operation.principal, removal, slot.as_key(visit.viewer))
    decision, affected = outcome.decision, [slot.current or record]
    match outcome.effect:
        case Effect.RETRACT:
            slot.retract(visit.conversation.id)
        case Effect.PURGE:
            affected = slot.purge()
        case Effect.HOLD:
            request = (slot.id, slot.next_version)
            decision = held_again(visit, decision, kind, *request)
            if decision.review_id is None:
                decision = hold_change(visit, slot, decision, kind, *request)
        case Effect.WITHDRAW:
            affected = [record]
            if record.state.standing.status is Status.HELD:
                slot.lapse_reviews(operation.actor)
            if kind is ReviewKind.PURGE:
                visit.ledger.records.purge([record])
    ids = [version.id for version in affected]
    return operation.audit(decision, records=ids, audience=audience, origins=sorted(author.label.origins))
