"""What a reviewer does: deciding reviews, following lineage, quarantining, releasing and endorsing."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta

from governed_memory.engine.presentation import Names, present, present_with_author
from governed_memory.engine.versions import KeyVersions, close_review, restatus
from governed_memory.engine.work import Call, Operation, judge
from governed_memory.errors import Conflict, NotFound
from governed_memory.kernel.actions import ActionReview, may_use_approval
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.labels import Status
from governed_memory.kernel.lineage import Flow, FlowKind, descendants
from governed_memory.kernel.reviews import REJECTED, Approval, ReviewKind, ReviewStatus, may_approve
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.records import Noted, StoredRecord
from governed_memory.ledger.reviews import StoredReview
from governed_memory.results import Lineage, Listing, Quarantine, QuarantineNote, Record

_QUARANTINE_TAG = ("quarantine", "")


def one(operation: Operation, id: str) -> StoredReview:
    review = _find(operation, id)
    operation.audit(PERMITTED, reviews=[id], records=review.body.records)
    return review


def approve(operation: Operation, id: str, note: str | None) -> StoredReview:
    """Carry out a held change, or start the time in which a held action may run."""
    review = _find_open(operation, id)
    asker = next(operation.ledger.conversations.get_many([review.conversation]), None)
    approval = _approval(operation, review, asker)
    if not approval.decision.allowed:
        raise Conflict(f"{approval.decision.reason} {approval.decision.remedy}")
    review.body = replace(review.body, decided_by=operation.actor, note=note)
    if review.body.kind is ReviewKind.ACTION:
        lifetime = timedelta(minutes=operation.policy.reviews.approval_minutes)
        review.body = replace(review.body, expires=operation.now + lifetime)
    close_review(operation, review, ReviewStatus.APPROVED)
    changed = _carry_out(operation, review, approval)
    operation.audit(approval.decision.under_review(id), records=changed)
    return review


def reject(operation: Operation, id: str, note: str | None) -> StoredReview:
    review = _find_open(operation, id)
    review.body = replace(review.body, decided_by=operation.actor, note=note)
    close_review(operation, review, ReviewStatus.REJECTED)
    operation.audit(REJECTED.under_review(id), records=review.body.records)
    return review


def obstacle(operation: Operation, review: StoredReview, asker: StoredConversation | None) -> str | None:
    """Why an open change cannot be approved now, or why an approval would not let the action run."""
    body, now = review.body, operation.now.timestamp()
    if body.action is None and review.status is ReviewStatus.OPEN:
        decision = _approval(operation, review, asker).decision
    elif body.action is None or review.status not in (ReviewStatus.OPEN, ReviewStatus.APPROVED):
        return None
    elif asker is None:
        return "Its conversation has been cleared."
    else:
        asked = ActionReview(
            id=review.id,
            status=review.status,
            causes=body.causes,
            expires=body.expires.timestamp() if body.expires else None,
        )
        decision = judge(may_use_approval, operation.policy, asker.body.seen, body.action, asked, now)
    return None if decision.allowed else decision.reason


def _approval(operation: Operation, review: StoredReview, asker: StoredConversation | None) -> Approval:
    ledger, body = operation.ledger, review.body
    held, target = (ledger.records.get(id) if id else None for id in (body.record, body.target))
    return judge(
        may_approve,
        body.causes,
        held=held.state.standing if held else None,
        expired=held is not None and held.state.has_expired(operation.now),
        displaces=target is not None
        and (held is None or KeyVersions(operation, target.slot).target is not None),
        asker_quarantined=bool(asker and asker.body.seen.quarantines),
        target_quarantined=bool(target and target.state.standing.quarantines),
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
    if reach.root:
        roots = reach.root.state.standing.quarantines
    else:
        marks = [each.state.standing.quarantines for each in reach.descendants]
        marks += [each.body.seen.quarantines for each in reach.conversations]
        roots = frozenset({id}) & frozenset().union(*marks)
    return replace(
        _audited(operation, reach), edges=edges, quarantines=_quarantines(operation, sorted(roots))
    )


def quarantines(call: Call, page: slice) -> Listing[Quarantine]:
    """Those in force, the latest first."""
    with call.snapshot() as operation:
        marked = operation.ledger.records.get_many(operation.ledger.records.tagged(*_QUARANTINE_TAG))
        found = _quarantines(
            operation, sorted({id for each in marked for id in each.state.standing.quarantines})
        )
    latest_first = sorted(
        found, key=lambda each: max((-note.at.timestamp() for note in each.notes[-1:] if note.at), default=0)
    )
    ids = [each.id for each in latest_first[page]]
    with call.transaction() as operation:
        operation.audit(PERMITTED, records=ids)
        return Listing(_quarantines(operation, ids), len(found))


def _quarantines(operation: Operation, ids: Collection[str]) -> tuple[Quarantine, ...]:
    names, roots = Names(operation), {each.id: each for each in operation.ledger.records.get_many(ids)}
    return tuple(
        Quarantine(
            id,
            present_with_author(operation, roots[id], names),
            tuple(QuarantineNote(reason, names[by], at) for reason, by, at in _notes(roots[id])),
        )
        if id in roots
        else Quarantine(id, None, ())
        for id in ids
    )


def _notes(root: StoredRecord) -> tuple[Noted, ...]:
    state = root.state
    return state.quarantine_notes or (Noted(state.quarantine_reason, None, None),) * bool(
        state.quarantine_reason
    )


def quarantine(operation: Operation, id: str, reason: str | None, *, cascade: bool) -> Lineage:
    reach = _reach(operation, id, cascade=cascade)
    if root := reach.root:
        notes = _notes(root)
        if not any((each.reason, each.by) == (reason, operation.actor) for each in notes):
            notes += (Noted(reason, operation.actor, operation.now),)
        first_reason = root.state.quarantine_reason or reason
        root.state = replace(root.state, quarantine_reason=first_reason, quarantine_notes=notes)
    for record in reach.records:
        operation.ledger.records.tag(record, *_QUARANTINE_TAG)
    _mark(operation, reach, quarantined=True)
    return _audited(operation, reach)


def release(operation: Operation, id: str) -> Lineage:
    reach = _reach(operation, id, cascade=True)
    roots = reach.root.state.standing.quarantines if reach.root else frozenset({id})
    if id not in roots:
        cure = f"It descends from a quarantined record: release {', '.join(sorted(roots))}." if roots else ""
        raise Conflict(f"No quarantine began at this record. {cure}".strip())
    reach.descendants = [record for record in reach.descendants if id in record.state.standing.quarantines]
    reach.conversations = [each for each in reach.conversations if id in each.body.seen.quarantines]
    if reach.root:
        reach.root.state = replace(reach.root.state, quarantine_reason=None, quarantine_notes=None)
    _mark(operation, reach, quarantined=False)
    return _audited(operation, reach)


def endorse(operation: Operation, id: str) -> Record:
    record = _find_record(operation, id)
    if record.state.pending and not record.state.standing.endorsed:
        # Their reviewers saw the record as it no longer is.
        KeyVersions(operation, record.slot).lapse_reviews()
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
        flows = list(ledger.flows.out_of(sources))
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


def _mark(operation: Operation, reach: _Reach, *, quarantined: bool) -> None:
    def marked(quarantines: frozenset[str]) -> frozenset[str]:
        return quarantines | {reach.id} if quarantined else quarantines - {reach.id}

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
    names = Names(operation)
    return Lineage(
        present_with_author(operation, reach.root, names) if reach.root else None,
        tuple(present_with_author(operation, record, names) for record in reach.descendants),
        tuple(sorted(conversation.body.name for conversation in reach.conversations)),
    )
