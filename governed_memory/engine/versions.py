"""A key's versions: how they are replaced, held for review, deleted and purged."""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import Any

from governed_memory.engine.inputs import Address
from governed_memory.engine.sharing import latest_under, may_change, stored_audience, to_change
from governed_memory.engine.webhooks import announce
from governed_memory.engine.work import Call, Caller, Operation, UnitOfWork, judge, require, unit_of_work
from governed_memory.errors import Denied, InvalidInput
from governed_memory.kernel.access import may_use_space
from governed_memory.kernel.changes import ABSENT, Effect, Key, Removal, Version, can_be_named, may_remove
from governed_memory.kernel.decisions import Decision, Verdict
from governed_memory.kernel.labels import ONCE_CURRENT, Status
from governed_memory.kernel.names import OWN, is_list, space_of
from governed_memory.kernel.reviews import LAPSED, EarlierReview, ReviewKind, ReviewStatus, may_hold
from governed_memory.kernel.write_labels import label_removal
from governed_memory.ledger.records import StoredRecord, Viewer
from governed_memory.ledger.reviews import ReviewBody, StoredReview


class KeyVersions:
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
        """The version that these conversations see: their own held write, or else the current one."""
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
        index=content.index,
        audience=content.audience,
        deadline=state.deadline.timestamp() if state.deadline else math.inf,
    )


def slot_id(operation: Operation, space: str, namespace: tuple[str, ...], key: str) -> str:
    """The ledger's id for a key.

    A slot of the policy goes under its declared name, unless it was stored under an alias before that.
    """
    records = operation.ledger.records
    found = operation.policy.slot(key)
    if found is None:
        return records.slot(space, namespace, "key", key)
    name, section = found
    ids = {each: records.slot(space, namespace, "key", each) for each in (key, name, *section.aliases)}
    records.load_tips(ids.values())
    used = [id for id in ids.values() if records.tips(id)]
    return next((id for id in used if KeyVersions(operation, id).current), used[0] if used else ids[name])


def restatus(operation: Operation, record: StoredRecord, status: Status) -> None:
    """Change a record's status, and note when it stopped being current."""
    retired_at = None if status is Status.ACTIVE else operation.now
    state = replace(
        record.state, standing=replace(record.state.standing, status=status), retired_at=retired_at
    )
    # A retracted version stays a tip, so that the key's next version follows its number.
    operation.ledger.records.save(record, state, tip=status in (Status.ACTIVE, Status.RETRACTED))


def close_review(operation: Operation, review: StoredReview, status: ReviewStatus) -> None:
    """Give a review its outcome. A held write that is rejected or lapses gets that status too."""
    records = operation.ledger.records
    review.body = replace(review.body, decided_at=review.body.decided_at or operation.now)
    operation.ledger.reviews.save(review, status)
    announce(operation, review)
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
    """Close a review that can no longer be decided, and audit that."""
    close_review(operation, review, ReviewStatus.LAPSED)
    operation.audit(LAPSED.under_review(review.id), "lapse")


def open_review(
    work: UnitOfWork, decision: Decision, kind: ReviewKind, request: tuple[object, ...], **about: Any
) -> Decision:
    """Add a review to the queue, and return the decision that names it. Audit that decision next."""
    operation, reviews = work.operation, work.ledger.reviews
    body = ReviewBody(kind, decision.causes, decision.reason, operation.actor, operation.now, **about)
    lookup = reviews.lookup(work.home.id, kind, *request)
    review = reviews.add(work.home.id, lookup, work.ledger.tenant.next_seq, body)
    announce(operation, review)
    return decision.under_review(review.id)


def held_again(work: UnitOfWork, hold: Decision, kind: ReviewKind, *request: object) -> Decision:
    """The hold, with the open review of this very change if there is one. Raises Denied after a rejection."""
    review = work.review_of(kind, *request)
    earlier = EarlierReview(review.id, review.status, review.body.causes) if review else None
    decision = judge(may_hold, hold, earlier)
    if decision.verdict is Verdict.DENY:
        raise Denied(decision)
    return decision


def hold_change(
    work: UnitOfWork,
    slot: KeyVersions,
    decision: Decision,
    kind: ReviewKind,
    *request: object,
    record: str | None = None,
) -> Decision:
    """Open a review of a change. It replaces any other that the same user has open for that key."""
    slot.lapse_reviews(work.operation.actor)
    target: StoredRecord | None = slot.anchor
    decision = open_review(work, decision, kind, request, record=record, target=target and target.id)
    if target and decision.review_id:
        pending = target.state.pending | dict.fromkeys(work.ids, decision.review_id)
        work.ledger.records.save(target, replace(target.state, pending=pending))
    return decision


def remove(
    call: Call, caller: Caller, addresses: Sequence[Address], kind: ReviewKind, source: str, *, hold: bool
) -> list[Decision]:
    """Delete or purge each addressed record, in one transaction."""
    if not addresses:
        return []
    with unit_of_work(call, caller) as work:
        work.ledger.records.get_many(address.id for address in addresses if address.id)
        return [
            _remove(work, _find(work, address, kind), kind, source, by_id=bool(address.id), hold=hold)
            for address in addresses
        ]


def remove_by_ref(
    call: Call, caller: Caller, ref: str, audience: str, namespace: tuple[str, ...], source: str
) -> list[Decision]:
    """Delete the records that were written with this ref and no other."""
    require(may_use_space, caller.principal, audience, writing=True)
    with unit_of_work(call, caller) as work:
        records = work.ledger.records
        found = [
            record
            for record in records.get_many(records.tagged("ref", ref))
            if record.space == work.spaces[space_of(audience)]
            and _is_callers(work, record)
            and record.content.namespace[: len(namespace)] == namespace
            and _can_be_named(work, record, ReviewKind.DELETE)
        ]
        # A repeat from elsewhere keeps a record alive: it only stops being this ref's.
        kept = records.with_other_refs([record.id for record in found], ref)
        kept |= {record.id for record in found if record.content.ref is None}
        records.drop_ref(kept, ref)
        doomed = [record for record in found if record.id not in kept]
        records.load_tips(record.slot for record in doomed)
        decisions = [_remove(work, record, ReviewKind.DELETE, source) for record in doomed]
        if not decisions:
            work.operation.audit(ABSENT)
        return decisions


def _find(work: UnitOfWork, address: Address, kind: ReviewKind) -> StoredRecord | None:
    """The version that an address names. A record in another space is not found."""
    records = work.ledger.records
    if address.id:
        record = records.get(address.id)
        is_known = record is not None and (work.reaches(record) or _is_callers(work, record))
        return record if record and is_known and _can_be_named(work, record, kind) else None
    if (id := slot_to_change(work, address)) is None:
        return None
    slot = KeyVersions(work.operation, id)
    found = slot.held_by(work.viewer.person) or (slot.anchor if kind is ReviewKind.PURGE else slot.current)
    if found is None and not is_list(address.audience or OWN):
        # "Nothing to remove" would pass for success, while its readers still find it.
        for each in latest_under(work.operation, address.namespace, address.key or ""):
            if each.state.standing.status is Status.ACTIVE and may_change(work.operation, work.viewer, each):
                raise InvalidInput(
                    "That key has a list of readers. Give its id, or its list as the audience."
                )
    return found


def slot_to_change(work: UnitOfWork, address: Address) -> str | None:
    """The ledger's id for a key that the caller means to change. With a list, None if there is no record."""
    operation, audience, place = (
        work.operation,
        address.audience or OWN,
        (address.namespace, address.key or ""),
    )
    require(may_use_space, work.caller.principal, audience, writing=True)
    if not is_list(audience):
        return slot_id(operation, work.spaces[audience], *place)
    latest = to_change(operation, work.viewer, *place, stored_audience(operation, audience))
    return latest.slot if latest else None


def _is_callers(work: UnitOfWork, record: StoredRecord) -> bool:
    """Whether it is in the caller's spaces or, by the list that its key has now, theirs to change."""
    if not is_list(record.content.audience):
        return work.reaches(record)
    return may_change(work.operation, work.viewer, KeyVersions(work.operation, record.slot).anchor or record)


def _can_be_named(work: UnitOfWork, record: StoredRecord, kind: ReviewKind) -> bool:
    return can_be_named(record.state.standing, record.relation_to(work.viewer), kind)


def _remove(
    work: UnitOfWork,
    record: StoredRecord | None,
    kind: ReviewKind,
    source: str,
    *,
    by_id: bool = True,
    hold: bool = False,
) -> Decision:
    """Ask the gate about one record, and apply the effect that it returns."""
    operation = work.operation
    if record is None:
        return operation.audit(ABSENT)
    slot = KeyVersions(operation, record.slot)
    audience = (slot.anchor or record).content.audience
    require(may_use_space, operation.principal, audience, writing=True, person=work.viewer.person)
    author = judge(label_removal, operation.policy, source, work.seen)
    removal = Removal(author, source, audience, hold, kind=kind, named=record.state.standing, by_id=by_id)
    outcome = judge(may_remove, operation.policy, operation.principal, removal, slot.as_key(work.viewer))
    decision, affected = outcome.decision, [slot.current or record]
    match outcome.effect:
        case Effect.RETRACT:
            slot.retract(work.conversation.id)
        case Effect.PURGE:
            affected = slot.purge()
        case Effect.HOLD:
            request = (slot.id, slot.next_version)
            decision = held_again(work, decision, kind, *request)
            if decision.review_id is None:
                decision = hold_change(work, slot, decision, kind, *request)
        case Effect.WITHDRAW:
            affected = [record]
            if record.state.standing.status is Status.HELD:
                slot.lapse_reviews(operation.actor)
            if kind is ReviewKind.PURGE:
                work.ledger.records.purge([record])
    ids = [version.id for version in affected]
    return operation.audit(decision, records=ids, audience=audience, origins=sorted(author.label.origins))
