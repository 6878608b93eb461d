"""Deletes, which keep history, and purges, which destroy it."""

from collections.abc import Sequence
from dataclasses import replace

from governed_memory.kernel.decisions import PERMITTED, Decision, Rule, Verdict
from governed_memory.kernel.gates.access import may_use_space
from governed_memory.kernel.gates.writing import may_change
from governed_memory.kernel.labels import LIVE, ONCE_CURRENT, Standing, Status
from governed_memory.kernel.names import OWN
from governed_memory.kernel.reviews import ReviewKind
from governed_memory.ledger.record_rows import StoredRecord
from governed_memory.operations.changes.holding import earlier_review, hold_change
from governed_memory.operations.changes.versions import Slot, contest, slot_id
from governed_memory.operations.core import Call, Operation, judge, require
from governed_memory.operations.requests import Address
from governed_memory.operations.visit import Caller, Visit, visiting

_ABSENT = Decision(Verdict.ALLOW, Rule.RECORD_ABSENT, "There is nothing to remove.")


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
            visit.operation.audit(_ABSENT)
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
    return slot.held_for(visit.ids) or (slot.anchor if kind is ReviewKind.PURGE else slot.current)


def _can_be_named(visit: Visit, record: StoredRecord, kind: ReviewKind) -> bool:
    status = record.state.standing.status
    ever_seen = status in ONCE_CURRENT or not visit.ids.isdisjoint(record.state.writers)
    return ever_seen and (kind is ReviewKind.PURGE or status in LIVE)


def _remove(
    visit: Visit,
    record: StoredRecord | None,
    kind: ReviewKind,
    source: str,
    *,
    by_id: bool = True,
    hold: bool = False,
) -> Decision:
    operation = visit.operation
    if record is None:
        return operation.audit(_ABSENT)
    audience = record.content.audience
    require(may_use_space, operation.principal, audience, writing=True)
    slot = Slot(operation, record.slot)
    is_all_there_is = (slot.anchor if kind is ReviewKind.PURGE else slot.current) is None
    if record.state.standing.status not in ONCE_CURRENT and (by_id or is_all_there_is):
        return _withdraw(visit, slot, record, kind)
    author = operation.policy.exposure_to(source).join(visit.seen)
    purpose = operation.principal.purpose
    decision = judge(
        may_change,
        operation.policy,
        purpose,
        author,
        audience,
        _targets(operation, slot, kind),
        adds_text=False,
        hold=hold,
        contest=contest(operation, slot, source),
    )
    affected = [slot.current or record]
    if not decision.allowed:
        request = (slot.id, slot.next_version)
        review = earlier_review(visit, decision, kind, *request)
        decision = (
            replace(decision, review_id=review.id)
            if review
            else hold_change(visit, slot, decision, kind, *request)
        )
    elif kind is ReviewKind.PURGE:
        affected = slot.purge()
    else:
        slot.retract(visit.conversation.id)
    ids = [version.id for version in affected]
    return operation.audit(decision, records=ids, audience=audience, origins=sorted(author.label.origins))


def _withdraw(visit: Visit, slot: Slot, draft: StoredRecord, kind: ReviewKind) -> Decision:
    """The conversation's own write, which never took effect, so no gate has anything to protect."""
    if draft.state.standing.status is Status.HELD:
        slot.lapse_reviews(visit.ids)
    if kind is ReviewKind.PURGE:
        visit.ledger.records.purge([draft])
    return visit.operation.audit(PERMITTED, records=[draft.id], audience=draft.content.audience)


def _targets(operation: Operation, slot: Slot, kind: ReviewKind) -> list[Standing]:
    versions = operation.ledger.records.versions(slot.id) if kind is ReviewKind.PURGE else [slot.current]
    return [
        version.state.standing
        for version in versions
        if version
        and version.state.standing.status in ONCE_CURRENT
        and not version.state.has_expired(operation.now)
    ]
