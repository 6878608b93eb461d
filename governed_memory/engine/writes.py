"""Writes, previews and rollbacks: scan and embed outside the tenant's lock, then gate and store inside it."""

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, cached_property, partial

from governed_memory.engine.evidence import load_evidence
from governed_memory.engine.inputs import Address, Draft, JsonCopy
from governed_memory.engine.presentation import present
from governed_memory.engine.reads import Objections, Scope, gated, hand_over
from governed_memory.engine.scans import treated, unit_of_work_after
from governed_memory.engine.searches import estimate_tokens
from governed_memory.engine.sharing import (
    KEY_TAG,
    key_tag,
    latest_under,
    may_change,
    new_slot,
    shown_audience,
    stored_audience,
    to_change,
)
from governed_memory.engine.versions import (
    KeyVersions,
    as_version,
    held_again,
    hold_change,
    slot_id,
    slot_to_change,
)
from governed_memory.engine.work import Call, Caller, Operation, UnitOfWork, judge, require, unit_of_work
from governed_memory.errors import Conflict, Denied, NotFound
from governed_memory.index.passages import Embedded
from governed_memory.kernel.access import is_publishing, may_use_space
from governed_memory.kernel.changes import Effect, Outcome, Write, is_at_version, may_write, repeat_digest
from governed_memory.kernel.decisions import PERMITTED, Decision
from governed_memory.kernel.evidence import Evidence
from governed_memory.kernel.labels import ONCE_CURRENT, Label, Standing, Status, Taint
from governed_memory.kernel.lineage import FlowKind
from governed_memory.kernel.names import OWN, checked_readers, is_list, space_of
from governed_memory.kernel.pairs import Pair, pairs_for, pairs_of_parent
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.reads import Reader, may_be_recalled, may_fit_budget
from governed_memory.kernel.reviews import ReviewKind
from governed_memory.kernel.write_labels import Claim, Rollback, inherit, label_write
from governed_memory.ledger.records import Content, RecordCopy, RecordState, StoredRecord
from governed_memory.ledger.transaction import searchable_text
from governed_memory.results import Record

_Labeller = Callable[[Claim, Taint], tuple[Taint, Decision]]
_REMEMBERED_WRITERS = 32


def write(call: Call, caller: Caller, drafts: Sequence[Draft]) -> list[Record]:
    """Store, reinforce or hold each draft, all in one transaction."""
    if not drafts:
        return []
    for audience in {draft.audience for draft in drafts}:
        require(may_use_space, caller.principal, audience, writing=True)
    stays_here = call.core.vectorizer.is_local or not any(map(_needs_a_vector, drafts))
    prepare = partial(_prepared, call, drafts=drafts)
    with unit_of_work_after(call, caller, prepare, may_guess=stays_here) as (work, ready):
        call.core.vectorizer.claim(work.ledger, {len(d.vector.vector) for d in ready if d.vector})
        labelled = _labeller(work.operation.policy, caller.principal.purpose)
        evidence = cache(partial(load_evidence, work))
        as_stored = cache(partial(stored_audience, work.operation))
        for draft in ready:
            draft.audience = as_stored(draft.audience)
        writes = [_Write(work, draft, labelled, evidence) for draft in ready]
        # Which record a listed key names depends on the writes before it.
        work.ledger.records.load_tips(pending.slot.id for pending in writes if not pending.is_listed)
        return list(_presented(work.operation, [pending.apply() for pending in writes]))


def _presented(operation: Operation, written: Sequence[tuple[RecordCopy, Decision]]) -> Iterator[Record]:
    """The records for the caller, with a notice for each that no later conversation could read."""
    recalled = cache(partial(may_be_recalled, operation.policy))
    for record, decision in written:
        recall = recalled(record.state.standing, expired=record.state.has_expired(operation.now))
        if recall.causes:
            operation.notices.append((f"Record {record.id} was stored, but is kept from later reads", recall))
        yield present(operation, record, decision, recall)


def _labeller(policy: Policy, purpose: str | None) -> _Labeller:
    """`label_write`, cached, since the records of a batch mostly make the same claim."""
    return cache(lambda claim, inherited: judge(label_write, policy, purpose, claim, inherited))


def _prepared(call: Call, policy: Policy, drafts: Sequence[Draft]) -> list[Draft]:
    ready = treated(call, policy, drafts)
    unembedded = list(filter(_needs_a_vector, ready))
    texts = [draft.searchable_text for draft in unembedded]
    vectors = call.core.vectorizer.documents(texts, partial(_stored_vectors, call, unembedded))
    for draft, vector in zip(unembedded, vectors, strict=True):
        draft.vector = vector
    return ready


def _needs_a_vector(draft: Draft) -> bool:
    return bool(draft.index) and draft.vector is None


def _stored_vectors(call: Call, drafts: Sequence[Draft]) -> dict[str, Embedded]:
    """By text, the vectors of the listed records that the drafts replace: a new list needs no embedding."""
    keys = [(draft.namespace, draft.key) for draft in drafts if draft.key and is_list(draft.audience)]
    if not keys:
        return {}
    with call.snapshot() as operation:
        viewer = operation.viewer(set())
        latest = (each for key in keys for each in latest_under(operation, *key))
        ids = [each.id for each in latest if may_change(operation, viewer, each)]
        records = (each.record for each in operation.ledger.survey.by_id(ids))
        known = {searchable_text(each.content): Embedded.load(each.vector) for each in records if each.vector}
        for size in {len(each.vector) for each in known.values()}:
            call.core.vectorizer.check(operation.ledger, size)
    return known


class _Write:
    """One draft of a batch: its label, and the key whose versions it joins."""

    def __init__(
        self, work: UnitOfWork, draft: Draft, labelled: _Labeller, evidence: Callable[[], Evidence]
    ) -> None:
        self._evidence = evidence
        self._work, self._draft = work, draft
        self._operation, self._records = work.operation, work.ledger.records
        self._id = str(uuid.uuid4())
        policy = self._operation.policy
        purposes, sensitivity = frozenset(draft.purposes), frozenset(draft.sensitivity)
        claim = Claim(draft.source, purposes, sensitivity, draft.flagged, draft.audience)
        self._author, self._labelling = labelled(claim, self._inherited())
        if not self._labelling.allowed:
            raise Denied(self._labelling)
        if policy.is_critical(draft.key):
            require(may_fit_budget, policy, estimate_tokens(draft.text))
        self._space, self.is_listed = work.spaces[space_of(draft.audience)], is_list(draft.audience)

    @cached_property
    def slot(self) -> KeyVersions:
        return KeyVersions(self._operation, self._slot_id())

    def apply(self) -> tuple[RecordCopy, Decision]:
        """Ask the gate, and apply the effect that it returns."""
        self._check_version()
        operation, target = self._operation, self.slot.target
        key = self.slot.as_key(self._work.viewer)
        outcome = judge(may_write, operation.policy, operation.principal, self._proposal(), key)
        if outcome.effect is Effect.HOLD:
            return self._hold(outcome.decision)
        if outcome.effect is Effect.REINFORCE:
            assert target is not None, "Only a current record can be repeated."
            self._reinforce(target, outcome)
            return self._audited(self._shown(target, outcome), outcome.decision)
        version = self.slot.next_version
        self.slot.make_way()
        return self._audited(self._store(Status.ACTIVE, version, target), outcome.decision)

    def _proposal(self) -> Write:
        draft, expires = self._draft, self._expires()
        ends = [end for end in (expires, draft.ttl and self._operation.now + draft.ttl) if end]
        return Write(
            self._author,
            draft.rollback.source if draft.rollback else draft.source,
            draft.audience,
            draft.hold,
            text=draft.text,
            metadata=draft.metadata.value,
            has_key=draft.key is not None,
            reinforce=draft.reinforce,
            index=draft.index,
            deadline=min((end.timestamp() for end in ends), default=math.inf),
            labelling=self._labelling,
        )

    def _inherited(self) -> Taint:
        draft, work = self._draft, self._work
        parents = [each for each in self._records.get_many(draft.parents) if work.reaches(each)]
        if len(parents) < len(set(draft.parents)):
            raise NotFound("parents names a record that is not in the caller's spaces. Pass records' ids.")
        drawn_on = [
            Taint.from_record(each.as_read_by(work.viewer).state.standing, each.content.audience)
            for each in parents
        ]
        policy = self._operation.policy
        return judge(
            inherit, policy, work.seen, drawn_on, independent=draft.independent, rollback=draft.rollback
        )

    def _slot_id(self) -> str:
        """The ledger's id for the write's key. With no key, repeats of one text share an id."""
        draft = self._draft
        if draft.key is not None and self.is_listed:
            latest = to_change(self._operation, self._work.viewer, draft.namespace, draft.key, draft.audience)
            return latest.slot if latest else new_slot()
        if draft.key is not None:
            return slot_id(self._operation, self._space, draft.namespace, draft.key)
        if draft.at is not None:
            return self._records.slot(self._space, draft.namespace, "event", self._id)
        digest = repeat_digest(draft.text, draft.metadata.value, draft.kind, draft.index, self._author.label)
        others = (*draft.entities, *draft.relations, *[draft.audience] * self.is_listed)
        return self._records.slot(self._space, draft.namespace, "text", digest, *others)

    def _check_version(self) -> None:
        expected, operation = self._draft.if_version, self._operation
        if expected is None:
            return
        seen = self.slot.seen_by(self._work.ids)
        version = as_version(seen, self._work.viewer) if seen else None
        if not judge(is_at_version, Reader(operation.policy, operation.principal.purpose), version, expected):
            raise Conflict(f"The key is not at version {expected}. Read it again, then retry.")

    def _hold(self, hold: Decision) -> tuple[RecordCopy, Decision]:
        draft = self._draft
        wording = _folded(draft.text) if draft.key else ""
        request = (
            self.slot.id,
            repeat_digest(wording, draft.metadata.value, draft.kind, draft.index, Label()),
            *[draft.audience] * self.is_listed,
        )
        decision = held_again(self._work, hold, ReviewKind.WRITE, *request)
        held = self.slot.held_for(self._work.ids)
        if decision.review_id and held and self._is_unchanged(held):
            return self._audited(held, decision)
        decision = hold_change(self._work, self.slot, hold, ReviewKind.WRITE, *request, record=self._id)
        record = self._store(Status.HELD, self.slot.next_version, self.slot.target, decision.review_id)
        return self._audited(record, decision)

    def _is_unchanged(self, held: StoredRecord) -> bool:
        content, draft = held.content, self._draft
        is_same = (content.text, content.audience) == (draft.text, draft.audience)
        return is_same and held.state.standing.label == self._author.label

    def _store(
        self, status: Status, version: int, earlier: StoredRecord | None, review: str | None = None
    ) -> StoredRecord:
        draft, now, conversation = self._draft, self._operation.now, self._work.conversation.id
        content = Content(
            text=draft.text,
            source=draft.source,
            audience=draft.audience,
            conversation=conversation,
            author=self._operation.actor,
            written_at=draft.updated_at or (None if earlier else draft.created_at) or now,
            created_at=earlier.content.created_at if earlier else draft.created_at or draft.updated_at or now,
            metadata=draft.metadata.value,
            key=draft.key,
            namespace=draft.namespace,
            ref=draft.ref,
            kind=draft.kind,
            at=draft.at,
            subjects=draft.subjects,
            parents=draft.parents,
            confidence=draft.confidence,
            index=draft.index,
            entities=draft.entities,
            relations=draft.relations,
            flagged=draft.flagged,
            published=is_publishing(self._operation.principal, draft.audience),
        )
        standing = Standing(self._author.label, status, quarantines=self._author.quarantines)
        writers = (conversation, *sorted(self._work.ids - {conversation}))
        renewed_at = None if draft.ttl is None else now
        state = RecordState(
            standing,
            version,
            writers,
            0,
            self._expires(),
            draft.ttl,
            renewed_at,
            review=review,
            pairs=self._pairs(),
        )
        # Only a first version can be backdated, or two would have been current at once.
        if content.written_at > now or (version > 1 and content.written_at < now):
            state = replace(state, valid_from=now)
        vector = draft.vector.stored if draft.index and draft.vector else None
        record = self._records.add(self._id, self._space, self.slot.id, content, state, vector)
        seq = self._work.ledger.tenant.next_seq
        if not draft.independent:
            self._work.ledger.flows.add(FlowKind.WRITE, conversation, record.id, seq)
        for parent in draft.parents:
            self._work.ledger.flows.add(FlowKind.PARENT, parent, record.id, seq)
        self._tag(record, draft.ref)
        if draft.key is not None and self.is_listed:
            self._records.tag(record, KEY_TAG, key_tag(self._operation, draft.namespace, draft.key))
        if draft.audience != OWN:
            self._records.tag(record, "author", content.author)
        return record

    def _reinforce(self, record: StoredRecord, outcome: Outcome) -> None:
        """Count a repeat on the record, whose label never changes."""
        if self._draft.key is not None:
            self.slot.lapse_reviews(self._operation.actor)
        state, expires, ttl = record.state, self._expires(), self._draft.ttl
        first, *others = dict.fromkeys((*state.writers, *sorted(self._work.ids)))
        state = replace(state, repeats=state.repeats + 1, writers=(first, *others[-_REMEMBERED_WRITERS:]))
        if record.content.author == self._operation.actor:
            state = replace(state, pairs=self._pairs(state.pairs))
        if outcome.prolongs:
            state = replace(
                state,
                expires=max(state.expires, expires) if state.expires and expires else None,
                ttl=max(state.ttl, ttl) if state.ttl and ttl else None,
                renewed_at=self._operation.now,
            )
        if outcome.confirms:
            state = replace(state, repeated_at=self._operation.now)
        self._records.save(record, state)
        # The empty ref stands for a write that had none, which no re-crawl may take away.
        self._tag(record, self._draft.ref or ("" if record.content.ref else None))

    def _pairs(self, earlier: tuple[Pair, ...] = ()) -> tuple[Pair, ...]:
        """Where the conversation saw the record's values, with those that it has or inherits already."""
        draft = self._draft
        for parent in self._records.get_many(draft.parents):
            restores_own = draft.rollback is not None and parent.content.author == self._work.viewer.person
            earlier += pairs_of_parent(parent.state.pairs, restores_own=restores_own)
        parts = [draft.text, draft.metadata.value, draft.key]
        return judge(pairs_for, self._operation.policy, self._evidence(), parts, earlier)

    def _tag(self, record: StoredRecord, ref: str | None) -> None:
        if ref is not None:
            self._records.tag(record, "ref", ref)
        for subject in self._draft.subjects:
            self._records.tag(record, "subject", subject)

    def _expires(self) -> datetime | None:
        expires = self._draft.expires
        return self._operation.now + expires if isinstance(expires, timedelta) else expires

    def _shown(self, record: StoredRecord, outcome: Outcome) -> RecordCopy:
        """The repeated record, as far as its writer may see it."""
        if not outcome.shows:
            names = ("source", "ref", "subjects", "parents", "confidence", "entities", "relations")
            brought = {name: getattr(self._draft, name) for name in names}
            return RecordCopy(record.id, record.space, replace(record.content, **brought), record.state)
        shown = record.as_read_by(self._work.viewer)
        if outcome.reads:
            self._work.read([shown], self._work.ledger.tenant.next_seq)
        return shown

    def _audited(self, record: RecordCopy, decision: Decision) -> tuple[RecordCopy, Decision]:
        label = self._author.label
        return record, self._operation.audit(
            decision,
            records=[record.id],
            audience=self._draft.audience,
            source=self._draft.source,
            origins=sorted(label.origins),
            flagged=label.flagged,
            sensitivity=sorted(self._operation.policy.sensitivity(label)),
            redacted=list(self._draft.redacted),
        )


def _folded(text: str) -> str:
    """The text without its case and spacing, so that a rejection covers all such variants."""
    return " ".join(text.casefold().split())


class _Undo(Exception):
    pass


class _Rehearsal(Call):
    @contextmanager
    def transaction(self) -> Iterator[Operation]:
        with suppress(_Undo), self.core.ledger.transaction(self.principal.tenant) as ledger:
            yield Operation(self, ledger)
            raise _Undo


def preview(call: Call, caller: Caller, draft: Draft) -> Record:
    """Make the real write in a transaction that is undone, and return what it would have returned."""
    # First, since a conversation whose creation was undone would look erased.
    with unit_of_work(call, caller) as work:
        event = work.operation.audit(PERMITTED, audience=space_of(draft.audience), source=draft.source).event
    rehearsal = _Rehearsal(
        call.core, call.name, call.principal, call.adapter, call.measurement, call.refusal_details
    )
    (record,) = write(rehearsal, caller, [draft])
    assert record.decision is not None, "A write says what the gate decided."
    return replace(record, id="", review_id=None, decision=record.decision.under_review(None).audited(event))


def rollback_draft(
    call: Call, caller: Caller, scope: Scope, address: Address, number: int | None, source: str
) -> Draft:
    """Read an earlier version through the read gate, and return it as a draft to write again."""
    with unit_of_work(call, caller) as work:
        stored, objections = _version(work, address, number), Objections()
        # It keeps today's readers, or those who were taken off the list would be let in again.
        audience = (KeyVersions(work.operation, stored.slot).anchor or stored).content.audience
        require(may_use_space, caller.principal, audience, writing=True, person=work.viewer.person)
        audience = checked_readers(shown_audience(work.operation, audience))
        # The write returns the text, so a version that is withheld cannot be restored.
        if (old := next(iter(gated(work, scope, [stored], objections)), None)) is None:
            raise Denied(next(iter(objections.totals)))
        hand_over(work, scope, [old], objections)
    content, label = old.content, old.state.standing.label
    return Draft(
        content.text,
        content.source,
        ref=content.ref,
        key=content.key,
        namespace=content.namespace,
        audience=audience,
        purposes=tuple(label.purposes),
        subjects=content.subjects,
        metadata=JsonCopy(content.metadata, "metadata"),
        at=content.at,
        expires=old.state.expires,
        ttl=old.state.ttl,
        # As its child, it shares the old version's quarantines and its erasure.
        parents=(old.id,),
        confidence=content.confidence,
        kind=content.kind,
        index=content.index,
        entities=content.entities,
        relations=content.relations,
        # Its own label, not the one that an endorsement gives its readers.
        rollback=Rollback(label, source),
    )


def _version(work: UnitOfWork, address: Address, number: int | None) -> StoredRecord:
    records = work.ledger.records
    if address.key is None:
        found = list(filter(work.reaches, records.get_many([address.id or ""])))
    else:
        versions = records.versions(slot) if (slot := slot_to_change(work, address)) else []
        found = [record for record in versions if record.state.version == number and work.reaches(record)]
    for record in reversed(found):
        if record.state.standing.status in ONCE_CURRENT:
            return record
    raise NotFound("There is no such version, or it was never current. `history` lists them.")
