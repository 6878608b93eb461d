"""Moving a key from one version to the next, for changes made at once and for approved ones alike."""

import math
from collections.abc import Iterator, Set
from dataclasses import replace

from governed_memory.kernel.gates.changes import Key, Version
from governed_memory.kernel.labels import ONCE_CURRENT, Status
from governed_memory.kernel.reviews import LAPSED, ReviewStatus
from governed_memory.ledger.record_rows import StoredRecord, Viewer
from governed_memory.ledger.reviews import StoredReview
from governed_memory.operations.core import Operation


class Slot:
    """The versions of one key."""

    def __init__(self, operation: Operation, id: str) -> None:
        self.id = id
        self._operation = operation
        self._records = operation.ledger.records

    @property
    def current(self) -> StoredRecord | None:
        return next(iter(self._tips(Status.ACTIVE)), None)

    @property
    def target(self) -> StoredRecord | None:
        """The current record, unless it has expired."""
        current = self.current
        return current if current and not current.state.has_expired(self._operation.now) else None

    @property
    def anchor(self) -> StoredRecord | None:
        """The current record or, after a delete, the last one. Held changes are noted on it."""
        return next(iter(self._tips(Status.ACTIVE, Status.RETRACTED)), None)

    @property
    def next_version(self) -> int:
        anchor = self.anchor
        return anchor.state.version + 1 if anchor else 1

    @property
    def is_disputed(self) -> bool:
        """Whether a change to it waits for review."""
        return any(tip.state.pending or tip.state.review for tip in self._records.tips(self.id))

    def held_for(self, conversations: Set[str]) -> StoredRecord | None:
        return next(
            (tip for tip in self._tips(Status.HELD) if not conversations.isdisjoint(tip.state.writers)), None
        )

    def seen_by(self, conversations: Set[str]) -> StoredRecord | None:
        """A conversation sees its own held change in place of the current record."""
        current = self.current
        shadowed = current is not None and not conversations.isdisjoint(current.state.pending)
        return self.held_for(conversations) or (None if shadowed else current)

    def held_by(self, person: str | None) -> StoredRecord | None:
        return next((tip for tip in self._tips(Status.HELD) if tip.content.author == person), None)

    def as_key(self, viewer: Viewer) -> Key:
        """The key as the gate for changes sees it."""
        last = self.anchor
        return Key(None) if last is None else Key(as_version(last, viewer), self._before(last, viewer))

    def lapse_reviews(self, person: str | None = None) -> None:
        """Lapse the open reviews of this key: everyone's, or only those that `person` asked for."""
        tips = self._records.tips(self.id)
        ids = dict.fromkeys(id for tip in tips for id in (*tip.state.pending.values(), tip.state.review))
        for id in filter(None, ids):
            review = self._operation.ledger.reviews.get(id)
            if review and person in (None, review.body.person):
                lapse(self._operation, review)

    def make_way(self) -> None:
        """Retire the current record for a new version."""
        self.lapse_reviews()
        for tip in self._tips(Status.RETRACTED):
            self._records.save(tip, tip.state, tip=False)
        if current := self.current:
            restatus(self._operation, current, Status.SUPERSEDED)

    def retract(self, conversation: str) -> None:
        self.lapse_reviews()
        if current := self.current:
            current.state = replace(current.state, retracted_by=conversation)
            restatus(self._operation, current, Status.RETRACTED)

    def purge(self) -> list[StoredRecord]:
        self.lapse_reviews()
        versions = self._records.versions(self.id)
        self._records.purge(versions)
        return versions

    def _before(self, last: StoredRecord, viewer: Viewer) -> Iterator[Version]:
        for record in reversed(self._records.versions(self.id)):
            if record.id != last.id and record.state.standing.status in ONCE_CURRENT:
                yield as_version(record, viewer)

    def _tips(self, *statuses: Status) -> list[StoredRecord]:
        return [tip for tip in self._records.tips(self.id) if tip.state.standing.status in statuses]


def as_version(record: StoredRecord, viewer: Viewer) -> Version:
    content, state = record.content, record.state
    return Version(
        state.standing,
        record.relation_to(viewer),
        text=content.text,
        metadata=content.metadata,
        source=content.source,
        key=content.key,
        number=state.version,
        published=content.published,
        searchable=bool(content.index),
        deadline=state.deadline.timestamp() if state.deadline else math.inf,
    )


def slot_id(operation: Operation, space: str, namespace: tuple[str, ...], key: str) -> str:
    """A slot's versions go under its declared name, unless they began under an alias before that."""
    records = operation.ledger.records
    found = operation.policy.slot(key)
    if found is None:
        return records.slot(space, namespace, "key", key)
    name, section = found
    ids = {each: records.slot(space, namespace, "key", each) for each in (key, name, *section.aliases)}
    records.load_tips(ids.values())
    used = [id for id in ids.values() if records.tips(id)]
    return next((id for id in used if Slot(operation, id).current), used[0] if used else ids[name])


def restatus(operation: Operation, record: StoredRecord, status: Status) -> None:
    retired_at = None if status is Status.ACTIVE else operation.now
    state = replace(
        record.state, standing=replace(record.state.standing, status=status), retired_at=retired_at
    )
    # A retracted version stays a tip, so that the key's next version follows its number.
    operation.ledger.records.save(record, state, tip=status in (Status.ACTIVE, Status.RETRACTED))


def close_review(operation: Operation, review: StoredReview, status: ReviewStatus) -> None:
    """Take a review off the queue, and its held write, unless approved, out of its conversation's sight."""
    records = operation.ledger.records
    operation.ledger.reviews.save(review, status)
    if review.body.target and (target := records.get(review.body.target)):
        pending = {owner: id for owner, id in target.state.pending.items() if id != review.id}
        records.save(target, replace(target.state, pending=pending))
    if review.body.record and (held := records.get(review.body.record)):
        outcomes = {ReviewStatus.REJECTED: Status.REJECTED, ReviewStatus.LAPSED: Status.LAPSED}
        # An approved write stays held a moment longer, while the current record makes way for it.
        records.save(held, replace(held.state, review=None))
        if status in outcomes:
            restatus(operation, held, outcomes[status])


def lapse(operation: Operation, review: StoredReview) -> None:
    close_review(operation, review, ReviewStatus.LAPSED)
    operation.audit(LAPSED.under_review(review.id), "lapse")
