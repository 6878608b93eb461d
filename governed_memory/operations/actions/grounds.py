"""Loading what a conversation has read or had held, for the action gate."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from governed_memory.kernel.gates.demands import Fact, KeyRead, Version, facts_of_destroyed, facts_of_key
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
    by_slot = defaultdict(list)
    for record in found:
        by_slot[record.slot].append(record)
    facts = facts_of_destroyed(wanted - {record.id for record in found}, unapproved)
    for versions in by_slot.values():
        key = _key_read(visit.operation, versions, with_history=bool(rule.unchanged_hours))
        facts += facts_of_key(key, visit.ids, visit.operation.now)
    return facts


def _key_read(operation: Operation, read: list[StoredRecord], *, with_history: bool) -> KeyRead:
    slot, now = Slot(operation, read[0].slot), operation.now
    last = slot.anchor
    has_history = with_history and last is not None and last.state.version > 1
    return KeyRead(
        [_version(record, now) for record in read],
        _version(last, now) if last else None,
        slot.is_disputed,
        [_version(each, now) for each in operation.ledger.records.versions(slot.id)] if has_history else (),
    )


def _version(record: StoredRecord, now: datetime) -> Version:
    content, state = record.content, record.state
    return Version(
        state.version,
        state.standing.status,
        content.value,
        affirmed_at=max(content.written_at, state.repeated_at or content.written_at),
        took_effect=record.took_effect,
        retired_at=state.retired_at,
        expired=state.has_expired(now),
        confidence=content.confidence,
        writers=state.writers,
        retracted_by=state.retracted_by,
    )
