"""What a reviewer does: deciding reviews, following lineage, quarantining, releasing and endorsing."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta

from governed_memory.engine.presentation import present, present_review
from governed_memory.engine.versions import KeyVersions, close_review, restatus
from governed_memory.engine.work import Operation, judge
from governed_memory.errors import Conflict, NotFound
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.labels import Status
from governed_memory.kernel.lineage import Flow, FlowKind, descendants
from governed_memory.kernel.reviews import REJECTED, Approval, ReviewKind, ReviewStatus, may_approve
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.records import StoredRecord
from governed_memory.ledger.reviews import StoredReview
from governed_memory.results import Lineage, Record, Review


def queue(operation: Operation, status: ReviewStatus) -> list[Review]:
    return _shown(operation, operation.ledger.reviews.with_status(status))


def one(operation: Operation, id: str) -> Review:
    return _shown(operation, [_find(operation, id)])[0]


def approve(operation: Operation, id: str) -> Review:
    """Carry out a held change, or start the time in which a held action may run."""
    review = _find_open(operation, id)
    approval = _approval(operation, review)
    if not approval.decision.allowed:
        raise Conflict(f"{approval.decision.reason} {approval.decision.remedy}")
    if review.body.kind is ReviewKind.ACTION:
        lifetime = timedelta(minutes=operation.policy.reviews.approval_minutes)
        review.body = replace(review.body, expires=operation.now + lifetime)
    close_review(operation, review, ReviewStatus.APPROVED)
    changed = _carry_out(operation, review, approval)
    operation.audit(approval.decision.under_review(id), records=changed)
    return present_review(operation, review)


def reject(operation: Operation, id: str) -> Review:
    review = _find_open(operation, id)
    close_review(operation, review, ReviewStatus.REJECTED)
    operation.audit(REJECTED.under_review(id), records=review.body.records)
    return present_review(operation, review)


def _approval(operation: Operation, review: StoredReview) -> Approval:
    ledger, body = operation.ledger, review.body
    held, target = (ledger.records.get(id) if id else None for id in (body.record, body.target))
    askers = ledger.conversations.get_many([review.conversation])
    return judge(
        may_approve,
        body.causes,
        held=held.state.standing if held else None,
        expired=held is not None and held.state.has_expired(operation.now),
        displaces=target is not None
        and (held is None or KeyVersions(operation, target.slot).target is not None),
        asker_quarantined=any(asker.body.seen.quarantines for asker in askers),
    )


def _carry_out(operation: Operation, review: StoredReview, approval: Approval) -> list[str]:
    found = operation.ledger.records.get_many(review.body.records)
    if not found:
        return []
    record, slot = found[0], KeyVersions(operation, found[0].slot)
    if review.body.kind is ReviewKind.PURGE:
        return [version.id for version in slot.purge()]
    if review.body.kind is ReviewKind.DELETE:
        slot.retract(review.conversation)
        return [record.id]
    slot.make_way()
    standing = replace(record.state.standing, endorsed=approval.endorses)
    record.state = replace(record.state, standing=standing, valid_from=operation.now)
    restatus(operation, record, Status.ACTIVE)
    return [record.id]


def _find(operation: Operation, id: str) -> StoredReview:
    review = operation.ledger.reviews.get(id)
    if review is None:
        raise NotFound("This tenant has no review with that id. Check the id and the tenant.")
    return review


def _find_open(operation: Operation, id: str) -> StoredReview:
    review = _find(operation, id)
    if review.status is not ReviewStatus.OPEN:
        raise Conflict(f"The review is {review.status} already, and only an open one can be decided.")
    return review


def _shown(operation: Operation, reviews: list[StoredReview]) -> list[Review]:
    """Present reviews, and audit that the reviewer saw their text."""
    records = [id for review in reviews for id in review.body.records]
    operation.audit(PERMITTED, reviews=[review.id for review in reviews], records=records)
    return [present_review(operation, review) for review in reviews]


@dataclass
class _Reach:
    """The records and conversations that a record's text reached. `root` is None once it is purged."""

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
    record = _find_record(operation, id)
    if not record.state.standing.endorsed:
        _lapse_changes_to(operation, record)
    standing = replace(record.state.standing, endorsed=True)
    operation.ledger.records.save(record, replace(record.state, standing=standing))
    operation.audit(PERMITTED, records=[id], origins=sorted(standing.label.origins))
    return present(operation, record)


def _find_record(operation: Operation, id: str) -> StoredRecord:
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

    root = None if ledger.records.was_purged(id) else _find_record(operation, id)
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
    """Lapse the reviews of changes to a record, since their reviewers saw it as it no longer is."""
    if record.state.pending:
        KeyVersions(operation, record.slot).lapse_reviews()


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
