"""Putting a change or an action on the review queue."""

from dataclasses import replace
from typing import Any

from governed_memory.errors import Denied
from governed_memory.kernel.decisions import Decision, Rule
from governed_memory.kernel.gates.writing import may_ask_again
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.record_rows import StoredRecord
from governed_memory.ledger.reviews import ReviewBody, StoredReview
from governed_memory.operations.changes.versions import Slot
from governed_memory.operations.core import judge
from governed_memory.operations.visit import Visit


def open_review(
    visit: Visit, decision: Decision, kind: ReviewKind, request: tuple[object, ...], **about: Any
) -> Decision:
    """Call this just before auditing the decision that it returns."""
    operation, reviews = visit.operation, visit.ledger.reviews
    body = ReviewBody(kind, decision.causes, decision.reason, operation.actor, operation.now, **about)
    lookup = reviews.lookup(visit.home.id, kind, *request)
    return replace(
        decision, review_id=reviews.add(visit.home.id, lookup, visit.ledger.tenant.next_seq, body).id
    )


def earlier_review(
    visit: Visit, decision: Decision, kind: ReviewKind, *request: object
) -> StoredReview | None:
    """The open review of this very change, if there is one. Raises Denied if it was rejected."""
    review = visit.review_of(kind, *request)
    if review is None:
        return None
    if not (again := judge(may_ask_again, rejected=review.status is ReviewStatus.REJECTED)):
        raise Denied(replace(again, review_id=review.id))
    return review if is_open_for(review, decision) else None


def is_open_for(review: StoredReview, decision: Decision) -> bool:
    return review.status is ReviewStatus.OPEN and decision.causes in (review.body.causes, (Rule.REVIEW_OPEN,))


def hold_change(
    visit: Visit,
    slot: Slot,
    decision: Decision,
    kind: ReviewKind,
    *request: object,
    record: str | None = None,
) -> Decision:
    """There is one open review for each key and conversation, so this one replaces any other."""
    slot.lapse_reviews(visit.ids)
    target: StoredRecord | None = slot.anchor
    decision = open_review(visit, decision, kind, request, record=record, target=target and target.id)
    if target and decision.review_id:
        pending = target.state.pending | dict.fromkeys(visit.ids, decision.review_id)
        visit.ledger.records.save(target, replace(target.state, pending=pending))
    return decision
