"""Putting a change or an action on the review queue."""

from dataclasses import replace
from typing import Any

from governed_memory.errors import Denied
from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.kernel.reviews import EarlierReview, ReviewKind, ReviewStatus, may_hold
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
    return decision.under_review(reviews.add(visit.home.id, lookup, visit.ledger.tenant.next_seq, body).id)


def held_again(visit: Visit, hold: Decision, kind: ReviewKind, *request: object) -> Decision:
    """The hold, with the open review of this very change if there is one. Raises Denied after a rejection."""
    review = visit.review_of(kind, *request)
    earlier = EarlierReview(review.id, review.status, review.body.causes) if review else None
    decision = judge(may_hold, hold, earlier)
    if decision.verdict is Verdict.DENY:
        raise Denied(decision)
    return decision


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
    """Open a review of a change. It replaces any other that the same user has open for that key."""
    slot.lapse_reviews(visit.operation.actor)
    target: StoredRecord | None = slot.anchor
    decision = open_review(visit, decision, kind, request, record=record, target=target and target.id)
    if target and decision.review_id:
        pending = target.state.pending | dict.fromkeys(visit.ids, decision.review_id)
        visit.ledger.records.save(target, replace(target.state, pending=pending))
    return decision
