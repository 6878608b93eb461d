"""Writes: scan and embed outside the tenant's lock, then label, gate and store inside it."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, partial
from hashlib import sha256
from json import dumps

from governed_memory.errors import Conflict, Denied, NotFound
from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.kernel.gates.access import may_use_space
from governed_memory.kernel.gates.contests import may_pin
from governed_memory.kernel.gates.reading import Reader, may_be_recalled, may_read
from governed_memory.kernel.gates.writing import Claim, label_write, may_change
from governed_memory.kernel.labels import Exposure, Label, Standing, Status
from governed_memory.kernel.lineage import FlowKind
from governed_memory.kernel.names import OWN
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.reviews import ReviewKind
from governed_memory.ledger.record_rows import Content, RecordState, StoredRecord
from governed_memory.operations.changes.holding import earlier_review, hold_change
from governed_memory.operations.changes.redacting import treated
from governed_memory.operations.changes.versions import Slot, contest, slot_id
from governed_memory.operations.core import Call, Operation, judge, require
from governed_memory.operations.presenting import present
from governed_memory.operations.requests import Draft
from governed_memory.operations.scanning import visiting_after
from governed_memory.operations.tokens import estimate_tokens
from governed_memory.operations.visit import Caller, Visit
from governed_memory.results import Record

_Labeller = Callable[[Claim, Exposure], tuple[Exposure, Decision]]
_REMEMBERED_WRITERS = 32
_REPEAT = Decision(Verdict.ALLOW, Rule.VERSION_REPEAT)


def write(call: Call, caller: Caller, drafts: Sequence[Draft]) -> list[Record]:
    if not drafts:
        return []
    for audience in {draft.audience for draft in drafts}:
        require(may_use_space, caller.principal, audience, writing=True)
    with visiting_after(call, caller, lambda policy: _prepared(call, policy, drafts)) as (visit, ready):
        call.core.vectorizer.claim(visit.ledger, {len(d.vector) for d in ready if d.vector is not None})
        labelled = _labeller(visit.operation.policy, caller.principal.purpose)
        writes = [_Write(visit, draft, labelled) for draft in ready]
        visit.ledger.records.load_tips(pending.slot.id for pending in writes)
        outcomes = [pending.apply() for pending in writes]
        _notice_unreadable(visit.operation, [record for record, _ in outcomes])
        return [present(visit.operation, record, decision) for record, decision in outcomes]


def _notice_unreadable(operation: Operation, records: Sequence[StoredRecord]) -> None:
    recalled = cache(partial(may_be_recalled, operation.policy))
    for record in records:
        recall = recalled(record.state.standing, expired=record.state.has_expired(operation.now))
        if recall.causes:
            operation.notices.append((f"Record {record.id} was stored, but is kept from later reads", recall))


def _labeller(policy: Policy, purpose: str | None) -> _Labeller:
    """The records of a batch mostly make the same claim."""
    return cache(lambda claim, inherited: judge(label_write, policy, purpose, claim, inherited))


def _prepared(call: Call, policy: Policy, drafts: Sequence[Draft]) -> list[Draft]:
    ready = treated(call, policy, drafts)
    unembedded = [draft for draft in ready if draft.index and draft.vector is None]
    vectors = call.core.vectorizer.documents([draft.searchable_text for draft in unembedded])
    for draft, vector in zip(unembedded, vectors, strict=True):
        draft.vector = vector
    return ready


class _Write:
    def __init__(self, visit: Visit, draft: Draft, labelled: _Labeller) -> None:
        self._visit, self._draft = visit, draft
        self._operation, self._records = visit.operation, visit.ledger.records
        self._id = str(uuid.uuid4())
        policy = self._operation.policy
        purposes, sensitivity = frozenset(draft.purposes), frozenset(draft.sensitivity)
        claim = Claim(draft.source, purposes, sensitivity, draft.flagged, draft.audience)
        self._author, self._labelling = labelled(claim, self._inherited())
        if not self._labelling.allowed:
            raise Denied(self._labelling)
        if policy.is_critical(draft.key):
            require(may_pin, policy, estimate_tokens(draft.text))
        self._space = visit.spaces[draft.audience]
        self.slot = Slot(self._operation, self._slot_id())

    def apply(self) -> tuple[StoredRecord, Decision]:
        self._check_version()
        draft, target = self._draft, self.slot.target
        source = draft.rollback.source if draft.rollback else draft.source
        value = (draft.text, draft.metadata.value)
        decision = judge(
            may_change,
            self._operation.policy,
            self._operation.principal.purpose,
            self._author,
            draft.audience,
            [target.state.standing] if target else [],
            adds_text=True,
            hold=draft.hold,
            contest=contest(self._operation, self.slot, source, value) if draft.key else None,
        )
        if target and (
            draft.key is None or (draft.reinforce and _folded(draft.text) == _folded(target.content.text))
        ):
            if draft.key is not None:
                self.slot.lapse_reviews(self._visit.ids)
            self._reinforce(target, may_prolong=decision.allowed)
            return self._allowed(target, _REPEAT)
        if target and decision.rule is Rule.VERSION_REPEAT:
            self.slot.lapse_reviews(self._visit.ids)
            may_prolong = not self._operation.policy.settles_conflicts_in(draft.audience)
            self._reinforce(target, may_prolong=may_prolong)
            return self._allowed(target, decision)
        if not decision.allowed:
            return self._hold(decision)
        version = self.slot.next_version
        self.slot.make_way()
        record = self._store(Status.ACTIVE, version, target)
        return self._allowed(record, decision)

    def _inherited(self) -> Exposure:
        inherited = Exposure() if self._draft.independent else self._visit.seen
        parents = [
            parent for parent in self._records.get_many(self._draft.parents) if self._visit.reaches(parent)
        ]
        if len(parents) < len(set(self._draft.parents)):
            raise NotFound("parents names a record that is not in the caller's spaces. Pass records' ids.")
        for parent in parents:
            inherited = inherited.join(Exposure.from_record(parent.state.standing, parent.content.audience))
        if rollback := self._draft.rollback:
            asker = self._operation.policy.exposure_to(rollback.source)
            inherited = inherited.join(Exposure(rollback.label)).join(asker)
        return inherited

    def _slot_id(self) -> str:
        """Repeats share a slot as a key's versions do, so one look-up finds either."""
        draft = self._draft
        if draft.key is not None:
            return slot_id(self._operation, self._space, draft.namespace, draft.key)
        if draft.at is not None:
            return self._records.slot(self._space, draft.namespace, "event", self._id)
        digest = _digest(_folded(draft.text), draft, self._author.label)
        return self._records.slot(self._space, draft.namespace, "text", digest)

    def _check_version(self) -> None:
        if self._draft.if_version is None:
            return
        seen = self.slot.seen_by(self._visit.ids)
        accepted = {seen.state.version} if seen else {0}
        if seen:
            reader = Reader(self._operation.policy, self._operation.principal.purpose)
            relation = seen.state.relation_to(self._visit.ids, self._operation.now)
            # A record that is withheld looks absent, and reading again would never show its version.
            if not judge(may_read, reader, seen.state.standing, relation):
                accepted.add(0)
        if self._draft.if_version not in accepted:
            raise Conflict(f"The key is not at version {self._draft.if_version}. Read it again, then retry.")

    def _hold(self, decision: Decision) -> tuple[StoredRecord, Decision]:
        wording = _folded(self._draft.text) if self._draft.key else ""
        request = (self.slot.id, _digest(wording, self._draft, Label()))
        review = earlier_review(self._visit, decision, ReviewKind.WRITE, *request)
        held = self.slot.held_for(self._visit.ids)
        if review and held and self._is_unchanged(held):
            return self._audited(held, replace(decision, review_id=review.id))
        decision = hold_change(self._visit, self.slot, decision, ReviewKind.WRITE, *request, record=self._id)
        record = self._store(Status.HELD, self.slot.next_version, self.slot.target, decision.review_id)
        return self._audited(record, decision)

    def _is_unchanged(self, held: StoredRecord) -> bool:
        same_text = self._draft.key is None or held.content.text == self._draft.text
        return same_text and held.state.standing.label == self._author.label

    def _store(
        self, status: Status, version: int, earlier: StoredRecord | None, review: str | None = None
    ) -> StoredRecord:
        draft, now, conversation = self._draft, self._operation.now, self._visit.conversation.id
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
            flagged=draft.flagged,
        )
        standing = Standing(self._author.label, status, quarantines=self._author.quarantines)
        writers = (conversation, *sorted(self._visit.ids - {conversation}))
        renewed_at = None if draft.ttl is None else now
        state = RecordState(
            standing, version, writers, 0, self._expires(), draft.ttl, renewed_at, review=review
        )
        # Only a first version can be backdated, or two would have been current at once.
        if content.written_at > now or (version > 1 and content.written_at < now):
            state = replace(state, valid_from=now)
        vector = draft.vector.astype("<f4").tobytes() if draft.index and draft.vector is not None else None
        record = self._records.add(self._id, self._space, self.slot.id, content, state, vector)
        seq = self._visit.ledger.tenant.next_seq
        if not draft.independent:
            self._visit.ledger.flows.add(FlowKind.WRITE, conversation, record.id, seq)
        for parent in draft.parents:
            self._visit.ledger.flows.add(FlowKind.PARENT, parent, record.id, seq)
        self._tag(record, draft.ref)
        if draft.audience != OWN:
            self._records.tag(record, "author", content.author)
        return record

    def _reinforce(self, record: StoredRecord, *, may_prolong: bool) -> None:
        """The label never changes. A writer who could replace the record can make it live longer."""
        state, expires, ttl = record.state, self._expires(), self._draft.ttl
        first, *others = dict.fromkeys((*state.writers, *sorted(self._visit.ids)))
        state = replace(state, repeats=state.repeats + 1, writers=(first, *others[-_REMEMBERED_WRITERS:]))
        if may_prolong:
            state = replace(
                state,
                expires=max(state.expires, expires) if state.expires and expires else None,
                ttl=max(state.ttl, ttl) if state.ttl and ttl else None,
                renewed_at=self._operation.now,
            )
        trust = self._operation.policy.trust
        if trust(self._author.label).rank >= trust(state.standing.inherited).rank:
            state = replace(state, repeated_at=self._operation.now)
        self._records.save(record, state)
        # The empty ref stands for a write that had none, which no re-crawl may take away.
        self._tag(record, self._draft.ref or ("" if record.content.ref else None))

    def _tag(self, record: StoredRecord, ref: str | None) -> None:
        if ref is not None:
            self._records.tag(record, "ref", ref)
        for subject in self._draft.subjects:
            self._records.tag(record, "subject", subject)

    def _expires(self) -> datetime | None:
        expires = self._draft.expires
        return self._operation.now + expires if isinstance(expires, timedelta) else expires

    def _allowed(self, record: StoredRecord, decision: Decision) -> tuple[StoredRecord, Decision]:
        """In monitor mode, a denial that the label would have met is the one to report."""
        return self._audited(record, self._labelling if self._labelling.would else decision)

    def _audited(self, record: StoredRecord, decision: Decision) -> tuple[StoredRecord, Decision]:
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
    return " ".join(text.casefold().split())


def _digest(text: str, draft: Draft, label: Label) -> str:
    labelled = [sorted(label.origins), sorted(label.purposes), sorted(label.sensitivity), label.flagged]
    facts = [text, draft.metadata.value, draft.kind, draft.index, labelled]
    return sha256(dumps(facts, sort_keys=True).encode()).hexdigest()
