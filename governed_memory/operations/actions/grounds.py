"""What a conversation has read or had held, and how that stands now."""

from collections.abc import Container, Iterable
from datetime import datetime, timedelta

from governed_memory.kernel.gates.demands import Fact
from governed_memory.kernel.labels import LIVE, ONCE_CURRENT, Status
from governed_memory.kernel.lineage import FlowKind
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.kernel.sections import ActionRule
from governed_memory.ledger.record_rows import StoredRecord
from governed_memory.operations.changes.versions import Slot
from governed_memory.operations.core import Operation
from governed_memory.operations.visit import Visit


def read_before(operation: Operation, conversations: Iterable[str], seq: int) -> dict[str, int]:
    """The event at which each record was first read, also in nested and continued conversations."""
    return _traced(operation, conversations, seq)[0]


def _traced(
    operation: Operation, conversations: Iterable[str], seq: int
) -> tuple[dict[str, int], dict[str, int]]:
    """Also the conversations that count, each with the last event of it that does."""
    read: dict[str, int] = {}
    reached: dict[str, int] = {}
    pending = [(conversation, seq) for conversation in conversations]
    while pending:
        conversation, until = pending.pop()
        if until <= reached.get(conversation, 0):
            continue
        reached[conversation] = until
        for flow in operation.ledger.flows.into(conversation):
            if flow.first <= until and flow.kind is FlowKind.READ:
                read[flow.source] = min(flow.first, read.get(flow.source, until))
            elif flow.first <= until and flow.kind is FlowKind.SHARE:
                pending.append((flow.source, min(until, flow.last)))
    return read, reached


def facts_read(visit: Visit, rule: ActionRule) -> list[Fact]:
    records = visit.ledger.records
    read, reached = _traced(visit.operation, visit.ids, visit.ledger.tenant.next_seq)
    unapproved = {
        review.body.record
        for conversation, until in reached.items()
        for review in visit.ledger.reviews.of_conversation(conversation)
        if review.body.record and review.seq <= until and review.status is not ReviewStatus.APPROVED
    }
    found = records.get_many(wanted := read.keys() | unapproved)
    records.load_tips(record.slot for record in found)
    gone = wanted - {record.id for record in found}
    destroyed = [Fact(stale=True, unconfirmed=id in unapproved) for id in gone]
    up_to_date = {record.slot for record in found if _knows_last_value(visit, record)}
    return destroyed + [_fact(visit, rule, record, up_to_date) for record in found]


def _knows_last_value(visit: Visit, read: StoredRecord) -> bool:
    last = Slot(visit.operation, read.slot).anchor
    if last is None:
        return False
    return last.content.value == read.content.value or not visit.ids.isdisjoint(last.state.writers)


def _fact(visit: Visit, rule: ActionRule, record: StoredRecord, up_to_date: Container[str]) -> Fact:
    now, slot = visit.operation.now, Slot(visit.operation, record.slot)
    last = slot.anchor
    if record.state.standing.status not in ONCE_CURRENT:
        # It never took effect, so it is a fact only if the same value has by another way.
        if slot.current is None or slot.current.content.value != record.content.value:
            return Fact(
                confidence=record.content.confidence, age_days=_age_days(record, now), unconfirmed=True
            )
        record = slot.current
    if record.state.standing.status not in LIVE and last:
        if last.state.retracted_by in visit.ids:
            return Fact()
        if record.slot in up_to_date:
            record = last
    return Fact(
        disputed=slot.is_disputed,
        stale=record.state.standing.status not in LIVE or record.state.has_expired(now),
        confidence=record.content.confidence,
        age_days=_age_days(record, now),
        changed_hours_ago=_hours_since_change(visit.operation, last) if rule.unchanged_hours else None,
    )


def _age_days(record: StoredRecord, now: datetime) -> float:
    written = record.content.written_at
    return (now - max(written, record.state.repeated_at or written)) / timedelta(days=1)


def _hours_since_change(operation: Operation, last: StoredRecord | None) -> float | None:
    """Writing the same value again is no change. Where history was swept, it is taken to be one."""
    if last is None or (last.state.version == 1 and last.state.standing.status is Status.ACTIVE):
        return None
    if last.state.retired_at:
        return (operation.now - last.state.retired_at) / timedelta(hours=1)
    earlier = {
        each.state.version: each
        for each in operation.ledger.records.versions(last.slot)
        if each.state.standing.status in ONCE_CURRENT
    }
    while before := earlier.get(last.state.version - 1):
        if before.state.standing.status is Status.RETRACTED or before.content.value != last.content.value:
            break
        last = before
    return None if last.state.version == 1 else (operation.now - last.took_effect) / timedelta(hours=1)
