"""Listing reviews. They are picked in a snapshot, and shown in batches, so nobody waits for a long queue."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from governed_memory.engine.presentation import Names, contains, present_review
from governed_memory.engine.reviews import obstacle
from governed_memory.engine.work import Call, Operation
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.reviews import StoredReview
from governed_memory.results import Listing, Review

_BATCH = 100


@dataclass(frozen=True)
class Wanted:
    statuses: tuple[ReviewStatus, ...]
    user: str | None
    kind: ReviewKind | None
    containing: str | None


def queue(call: Call, wanted: Wanted, page: slice, *, newest_first: bool) -> Listing[Review]:
    with call.snapshot() as operation:
        ids = list(_matching(operation, wanted))
    listed, found = (ids[::-1] if newest_first else ids)[page], []
    for batch in list(_batches(listed)) or [()]:
        with call.transaction() as operation:
            # One may have been decided or erased since the snapshot.
            reviews = [
                each for each in operation.ledger.reviews.get_many(batch) if each.status in wanted.statuses
            ]
            records = [id for review in reviews for id in review.body.records]
            operation.audit(PERMITTED, reviews=[review.id for review in reviews], records=records)
            found += shown(operation, reviews)
    return Listing(found, len(ids))


def shown(operation: Operation, reviews: Sequence[StoredReview]) -> list[Review]:
    """Reviews as a reviewer sees them: with who decided each, and what stands in its way."""
    ledger = operation.ledger
    ledger.records.get_many(id for review in reviews for id in review.body.records)
    askers = {
        each.id: each for each in ledger.conversations.get_many({each.conversation for each in reviews})
    }
    names = Names(operation)
    return [
        replace(
            present_review(operation, review, askers.get(review.conversation), names),
            decided_by=names[review.body.decided_by],
            obstacle=obstacle(operation, review, askers.get(review.conversation)),
        )
        for review in reviews
    ]


def _matching(operation: Operation, wanted: Wanted) -> Iterator[str]:
    ledger = operation.ledger
    rows = ledger.reviews.queue(wanted.statuses)
    if wanted.user is not None:
        theirs = set(ledger.conversations.rows_of(ledger.people.find(wanted.user) or ""))
        rows = [row for row in rows if row.conversation in theirs]
    ids = [row.id for row in rows]
    if wanted.kind is None and wanted.containing is None:
        yield from ids
        return
    for batch in _batches(ids):
        reviews = [each for each in ledger.reviews.get_many(batch) if wanted.kind in (None, each.body.kind)]
        if wanted.containing is not None:
            ledger.records.get_many(id for review in reviews for id in review.body.records)
            reviews = [each for each in reviews if contains(_texts(operation, each), wanted.containing)]
        yield from (review.id for review in reviews)
        ledger.records.forget()


def _texts(operation: Operation, review: StoredReview) -> Iterator[str | None]:
    body = review.body
    yield from (review.id, body.action, body.note, *body.causes)
    yield body.arguments and json.dumps(json.loads(body.arguments), ensure_ascii=False)
    for record in operation.ledger.records.get_many(body.records):
        yield from (record.content.text, record.content.key)


def _batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
