"""Moving a key from one version to the next, for changes made at once and for approved ones alike."""

from collections.abc import Set
from dataclasses import replace

from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.kernel.gates.contests import Contest
from governed_memory.kernel.labels import Status
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.ledger.record_rows import StoredRecord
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

    def open_reviews(self, conversations: Set[str] | None = None) -> list[StoredReview]:
        """Everyone's, or only those of `conversations`."""
        ids: dict[str | None, None] = {}
        for tip in self._records.tips(self.id):
            waiting = tip.state.pending
            if tip.state.standing.status is Status.HELD and tip.state.review:
                waiting = dict.fromkeys(tip.state.writers, tip.state.review)
            ids |= {
                id: None for owner, id in waiting.items() if conversations is None or owner in conversations
            }
        return [review for id in ids if id and (review := self._operation.ledger.reviews.get(id))]

    def lapse_reviews(self, conversations: Set[str] | None = None) -> None:
        for review in self.open_reviews(conversations):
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

    def _tips(self, *statuses: Status) -> list[StoredRecord]:
        return [tip for tip in self._records.tips(self.id) if tip.state.standing.status in statuses]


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


def contest(
    operation: Operation, slot: Slot, source: str, value: tuple[str, object] | None = None
) -> Contest | None:
    """`value` is a write's text and metadata. None if there is nothing to contest, or no rule that could."""
    policy = operation.policy
    if not (policy.slots or policy.conflicts.resolve != "newest") or (last := slot.anchor) is None:
        return None
    status = last.state.standing.status
    return Contest(
        source,
        last.content.key,
        Status.EXPIRED if status is Status.ACTIVE and slot.target is None else status,
        last.state.standing.inherited,
        last.content.source,
        same_author=last.content.author == operation.actor,
        same_value=last.content.value == value,
    )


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
    operation.audit(Decision(Verdict.DENY, Rule.REVIEW_LAPSED, review_id=review.id), "lapse")
