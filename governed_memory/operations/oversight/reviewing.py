"""A reviewer's side of the queue."""

from dataclasses import replace
from datetime import timedelta

from governed_memory.errors import Conflict, NotFound
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.labels import Status
from governed_memory.kernel.reviews import REJECTED, Approval, ReviewKind, ReviewStatus, may_approve
from governed_memory.ledger.reviews import StoredReview
from governed_memory.operations.changes.versions import Slot, close_review, restatus
from governed_memory.operations.core import Operation, judge
from governed_memory.operations.presenting import present_review
from governed_memory.results import Review


def queue(operation: Operation, status: ReviewStatus) -> list[Review]:
    return _shown(operation, operation.ledger.reviews.with_status(status))


def one(operation: Operation, id: str) -> Review:
    return _shown(operation, [_find(operation, id)])[0]


def approve(operation: Operation, id: str) -> Review:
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
        displaces=target is not None and (held is None or Slot(operation, target.slot).target is not None),
        asker_quarantined=any(asker.body.seen.quarantines for asker in askers),
    )


def _carry_out(operation: Operation, review: StoredReview, approval: Approval) -> list[str]:
    found = operation.ledger.records.get_many(review.body.records)
    if not found:
        return []
    record, slot = found[0], Slot(operation, found[0].slot)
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
    """Reviewers read people's text, so that is audited too."""
    records = [id for review in reviews for id in review.body.records]
    operation.audit(PERMITTED, reviews=[review.id for review in reviews], records=records)
    return [present_review(operation, review) for review in reviews]
