"""Lineage, quarantine, release and endorsement."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from governed_memory.errors import Conflict, NotFound
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.lineage import Flow, FlowKind, descendants
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.record_rows import StoredRecord
from governed_memory.operations.changes.versions import Slot
from governed_memory.operations.core import Operation
from governed_memory.operations.presenting import present
from governed_memory.results import Lineage, Record


@dataclass
class _Reach:
    """`root` is None once it is purged; what it reached can still be quarantined and released."""

    id: str
    root: StoredRecord | None
    descendants: list[StoredRecord]
    conversations: list[StoredConversation]
    flows: list[Flow]

    @property
    def records(self) -> list[StoredRecord]:
        return [self.root, *self.descendants] if self.root else self.descendants


def lineage(operation: Operation, id: str) -> Lineage:
    reach = _reach(operation, id, cascade=True)
    names = {conversation.id: conversation.body.name for conversation in reach.conversations}
    edges = tuple(
        (flow.kind.value, names.get(flow.source, flow.source), names.get(flow.target, flow.target))
        for flow in sorted(reach.flows, key=lambda flow: (flow.first, flow.source, flow.target))
    )
    return replace(_audited(operation, reach), edges=edges)


def quarantine(operation: Operation, id: str, reason: str | None, *, cascade: bool) -> Lineage:
    reach = _reach(operation, id, cascade=cascade)
    for record in reach.records:
        if id not in record.state.standing.quarantines:
            _lapse_changes_to(operation, record)
    _mark(operation, reach, quarantined=True, reason=reason)
    return _audited(operation, reach)


def release(operation: Operation, id: str) -> Lineage:
    reach = _reach(operation, id, cascade=True)
    roots = reach.root.state.standing.quarantines if reach.root else frozenset({id})
    if id not in roots:
        cure = f"It descends from a quarantined record: release {', '.join(sorted(roots))}." if roots else ""
        raise Conflict(f"No quarantine began at this record. {cure}".strip())
    reach.descendants = [record for record in reach.descendants if id in record.state.standing.quarantines]
    reach.conversations = [each for each in reach.conversations if id in each.body.seen.quarantines]
    _mark(operation, reach, quarantined=False)
    return _audited(operation, reach)


def endorse(operation: Operation, id: str) -> Record:
    record = _find(operation, id)
    if not record.state.standing.endorsed:
        _lapse_changes_to(operation, record)
    standing = replace(record.state.standing, endorsed=True)
    operation.ledger.records.save(record, replace(record.state, standing=standing))
    operation.audit(PERMITTED, records=[id], origins=sorted(standing.label.origins))
    return present(operation, record)


def _find(operation: Operation, id: str) -> StoredRecord:
    record = operation.ledger.records.get(id)
    if record is None:
        raise NotFound("This tenant has no record with that id. Check the id and the tenant.")
    return record


def _reach(operation: Operation, id: str, *, cascade: bool) -> _Reach:
    ledger = operation.ledger
    met: set[Flow] = set()

    def flows_from(sources: Collection[str]) -> list[Flow]:
        flows = ledger.flows.out_of(sources)
        met.update(flows)
        return flows if cascade else [flow for flow in flows if flow.kind in (FlowKind.READ, FlowKind.SHARE)]

    root = None if ledger.records.was_purged(id) else _find(operation, id)
    records, conversations = descendants([id], flows_from)
    reached = {*records, *conversations}
    return _Reach(
        id,
        root,
        ledger.records.get_many(records),
        list(ledger.conversations.get_many(conversations)),
        [flow for flow in met if flow.target in reached],
    )


def _lapse_changes_to(operation: Operation, record: StoredRecord) -> None:
    """Their reviewers would be deciding about a record that is no longer as it was."""
    if record.state.pending:
        Slot(operation, record.slot).lapse_reviews()


def _mark(operation: Operation, reach: _Reach, *, quarantined: bool, reason: str | None = None) -> None:
    def marked(quarantines: frozenset[str]) -> frozenset[str]:
        return quarantines | {reach.id} if quarantined else quarantines - {reach.id}

    if reach.root:
        reach.root.state = replace(reach.root.state, quarantine_reason=reason)
    for record in reach.records:
        standing = replace(record.state.standing, quarantines=marked(record.state.standing.quarantines))
        operation.ledger.records.save(record, replace(record.state, standing=standing))
    for conversation in reach.conversations:
        seen = replace(conversation.body.seen, quarantines=marked(conversation.body.seen.quarantines))
        operation.ledger.conversations.save(conversation, replace(conversation.body, seen=seen))


def _audited(operation: Operation, reach: _Reach) -> Lineage:
    operation.audit(
        PERMITTED,
        records=[reach.id, *(record.id for record in reach.descendants)],
        conversations=sorted(conversation.id for conversation in reach.conversations),
    )
    return Lineage(
        present(operation, reach.root) if reach.root else None,
        tuple(present(operation, record) for record in reach.descendants),
        tuple(sorted(conversation.body.name for conversation in reach.conversations)),
    )
