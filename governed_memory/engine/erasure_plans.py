"""Planning an erasure, checking that a plan still holds, and what erasures and sweeps return."""

from collections.abc import Collection, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from governed_memory.engine.erasure_reach import (
    ATTEMPTS,
    Reach,
    Selector,
    candidates,
    conversations_quoting,
    is_unerased,
    matching_records,
    reach_of,
    refuse_stray_spaces,
    similar_names,
    surroundings,
    warn_of_nothing,
)
from governed_memory.engine.presentation import present
from governed_memory.engine.work import Call, Operation
from governed_memory.errors import Conflict, InvalidInput, NotFound, TamperedError
from governed_memory.index.passages import Embedded
from governed_memory.index.view import Vectors
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.ledger.conversations import ConversationBody
from governed_memory.ledger.erasures import ErasureStatus, StoredErasure, Surveyed
from governed_memory.results import Record, as_json

_MINUTES = 15
_CHANGED = "What the plan covers has changed since it was made. Make a new one."


@dataclass(frozen=True, kw_only=True)
class ErasurePlan:
    """What `Admin.erase` would destroy. Conversations go by the ids that the application knows.

    Attributes:
        nothing_found: Nothing matches, so nothing would go. The name or the tenant may be wrong.
        person: Whether a user's name and pseudonym would be unlinked.
        unreadable: The ids of records that would go too, but were tampered with and cannot be shown.
        sensitive: Whether erasing it needs the role `admin`.
        related_records: They stay. `include_lineage=True` takes those that lineage ties to the records.
        related_conversations: They read or wrote the records, or observed the query. They stay likewise.
        similar_records: The ids of the related records that are only alike in meaning to the query.
        owners: For each record and related record, by id, the user who wrote it; None if they were erased.
        similar_names: Other users whose names differ from the subject only in case. Nothing of theirs goes.
        selected_by: The arguments of `plan_erasure` that make this plan again.
    """

    id: str
    expires: datetime
    person: bool
    records: tuple[Record, ...]
    unreadable: tuple[str, ...]
    conversations: tuple[str, ...]
    reviews: tuple[str, ...]
    sensitive: bool
    related_records: tuple[Record, ...]
    related_conversations: tuple[str, ...]
    similar_records: tuple[str, ...]
    owners: dict[str, str | None]
    similar_names: tuple[str, ...]
    nothing_found: bool
    selected_by: dict[str, Any] = field(default_factory=dict)


class Outcome(StrEnum):
    PURGED = "purged"
    UNREACHABLE = "unreachable"
    PENDING = "pending"
    FAILED = "failed"


@dataclass(frozen=True)
class ErasureStep:
    """What became of the data in one place. `unreachable` bytes may remain, but nothing serves them."""

    name: str
    outcome: Outcome
    detail: str


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """A signed account of an erasure. It names nobody, and holds no text.

    Attributes:
        complete: False if a step failed or was interrupted; the same call to `erase` tries those again.
        nothing_found: Nothing matched, so nothing was erased. The name or the tenant may have been wrong.
        event: The audit event of the destruction.
        reference: What the operator filed it under, such as a ticket's number.
        operator: The pseudonym of whoever began it. `credential` is the id of their API key.
        operator_name: In `Admin.receipts`, their name, unless they were erased. It is not in the document.
        person: The pseudonym that was unlinked.
        conversations: By the ledger's ids, as on the audit chain.
        left: How many related records and conversations were not included.
        similar_names: How many other users, who were not erased, have the name in another case.
        document: All of it as JSON, with its signature, for `verify_statement`.
    """

    plan: str
    tenant: str
    complete: bool
    nothing_found: bool = False
    erased_at: datetime
    event: int
    reference: str | None = None
    operator: str | None = None
    credential: str | None = None
    operator_name: str | None = field(default=None, compare=False)
    person: str | None
    records: tuple[str, ...]
    conversations: tuple[str, ...]
    reviews: tuple[str, ...]
    left: dict[str, int]
    similar_names: int = 0
    steps: tuple[ErasureStep, ...]
    cannot_vouch_for: tuple[str, ...]
    signature: str = ""
    document: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """How much a sweep destroyed or, in a dry run, would have. `steps` are as in a `Receipt`."""

    expired: int
    history: int
    conversations: int
    events: int
    steps: tuple[ErasureStep, ...]

    @property
    def complete(self) -> bool:
        return all(step.outcome is not Outcome.FAILED for step in self.steps)


@dataclass(frozen=True)
class StoredPlan:
    """A plan, with the ids that matched at `revision`. Stored as JSON under these field names."""

    selector: Selector
    include_lineage: bool
    expires: datetime
    revision: int
    matches: list[str]
    fingerprint: str
    similar_records: tuple[str, ...] = ()
    similar_names: int = 0
    quoting: tuple[str, ...] = ()
    several_people: bool = False


class Confirmed(NamedTuple):
    plan: StoredPlan
    reach: Reach
    surroundings: list[object]


_PLAN = TypeAdapter(StoredPlan)


def plan_erasure(
    call: Call, selector: Selector, *, min_score: float, include_lineage: bool, several_people: bool
) -> ErasurePlan:
    meaning = None if selector.query is None else call.core.vectorizer.query(selector.query)
    # A selector with no index reads the whole tenant, which must not happen under its lock.
    for _ in range(ATTEMPTS):
        with call.snapshot() as operation:
            revision = operation.ledger.tenant.revision
            known, alike = _search(operation, selector, meaning, min_score)
            if not several_people:
                _refuse_several_people(selector, operation.ledger.survey.by_id(known))
            matches = matching_records(operation, selector, known, revision)
            names = similar_names(operation, selector.subject)
            quoting = conversations_quoting(operation, selector)
            reach = reach_of(operation, selector, matches, quoting, include_lineage=include_lineage)
            stored = StoredPlan(
                selector=selector,
                include_lineage=include_lineage,
                expires=operation.now + timedelta(minutes=_MINUTES),
                revision=revision,
                matches=list(known),
                fingerprint=reach.fingerprint(operation),
                similar_records=tuple(sorted(alike - reach.records.keys() - reach.related_records)),
                similar_names=len(names),
                quoting=tuple(quoting),
                several_people=several_people,
            )
            plan = _presented(operation, "", stored, reach, names)
        with call.transaction() as operation:
            if is_unerased(operation, reach, _listed(plan), revision):
                id = operation.ledger.erasures.add(_PLAN.dump_json(stored), operation.ledger.tenant.next_seq)
                operation.audit(PERMITTED, erasure=id, records=_listed(plan))
                if reach.is_empty:
                    warn_of_nothing(call.name)
                return replace(plan, id=id)
    raise Conflict("What the plan covers kept being erased while it was made. Try again.")


def planned(call: Call, id: str) -> ErasurePlan:
    with call.snapshot() as operation:
        if (erasure := operation.ledger.erasures.get(id)) is None:
            raise NotFound("This tenant has no erasure plan with that id. Check the id and the tenant.")
        if erasure.status is ErasureStatus.STARTED:
            raise Conflict("The plan has been carried out, and has a receipt.")
        stored, reach, _ = confirm_plan(operation, erasure)
        plan = _presented(operation, id, stored, reach, similar_names(operation, stored.selector.subject))
    with call.transaction() as operation:
        if not is_unerased(operation, reach, _listed(plan), reach.revision):
            raise Conflict(_CHANGED)
        operation.audit(PERMITTED, erasure=id, records=_listed(plan))
    return plan


def _listed(plan: ErasurePlan) -> list[str]:
    return [*(record.id for record in (*plan.records, *plan.related_records)), *plan.unreadable]


def _presented(
    operation: Operation, id: str, stored: StoredPlan, reach: Reach, names: tuple[str, ...]
) -> ErasurePlan:
    """The plan as its maker sees it."""
    records, authors = _shown(operation, reach.records)
    related, related_authors = _shown(operation, {*reach.related_records, *stored.similar_records})
    options = {"include_lineage": stored.include_lineage, "several_people": stored.several_people}
    return ErasurePlan(
        id=id,
        expires=stored.expires,
        nothing_found=reach.is_empty,
        person=reach.person is not None,
        records=records,
        unreadable=tuple(sorted(reach.unreadable)),
        conversations=_names(operation, reach.conversations),
        reviews=tuple(sorted(reach.reviews)),
        sensitive=is_sensitive(operation, reach),
        related_records=related,
        related_conversations=_names(operation, reach.related_conversations),
        similar_records=stored.similar_records,
        owners=_owners(operation, authors | related_authors),
        similar_names=names,
        selected_by={name: value for name, value in (as_json(stored.selector) | options).items() if value},
    )


def _search(
    operation: Operation, selector: Selector, meaning: Vectors | None, min_score: float
) -> tuple[set[str], set[str]]:
    """The ids of the records that match, and of those that lack the query's words but mean much the same."""
    if meaning is not None:
        operation.call.core.vectorizer.check(operation.ledger, len(meaning))
    if unknown := len(_unknown(operation, (*(selector.ids or ()), *selector.keep))):
        raise NotFound(f"{unknown} of the ids name no record of this tenant. Check them, and the tenant.")
    matches, alike, but_for_query = set(), set(), replace(selector, query=None)
    for found in candidates(operation, selector):
        if selector.admits(found):
            matches.add(found.id)
        elif meaning is not None and but_for_query.admits(found):
            vector = found.record.vector
            if vector and Embedded.load(vector).nearness(meaning) >= min_score:
                alike.add(found.id)
    if not matches:
        refuse_stray_spaces(operation, selector)
    return matches, alike


def _refuse_several_people(selector: Selector, matches: Iterable[Surveyed]) -> None:
    """Refuse matches by several writers, unless a subject or ids chose them. A key has its last writer."""
    if selector.subject or selector.ids:
        return
    written = sorted(
        (each.position, each.slot, each.opened.content.author) for each in matches if each.opened
    )
    writers = {slot: author for _, slot, author in written}
    if (count := len(set(writers.values()))) > 1:
        raise InvalidInput(
            f"That selects records of {count:,} people. Name one as the subject, or plan for several people "
            "(several_people, or --several-people) to see whose they are."
        )


def _owners(operation: Operation, authors: dict[str, str]) -> dict[str, str | None]:
    names: dict[str, str | None] = {}
    for author in set(authors.values()):
        # An altered name must not block the erasure.
        with suppress(TamperedError):
            names[author] = operation.ledger.people.name(author)
    return {id: names.get(author) for id, author in authors.items()}


def confirm_plan(operation: Operation, erasure: StoredErasure, earlier: Confirmed | None = None) -> Confirmed:
    """The plan and what it covers. Raises Conflict unless that is still what it showed.

    Under the lock, pass what a snapshot confirmed. Only if something near it has changed is it found anew.
    """
    if erasure.plan is None:
        raise Conflict("The plan has expired, or what it covers has changed. Make a new one.")
    stored = _PLAN.validate_json(erasure.plan)
    if stored.expires <= operation.now:
        raise Conflict(f"The plan has expired: one lasts {_MINUTES} minutes. Make a new one.")
    selector = stored.selector
    if earlier is None or earlier.surroundings != surroundings(operation, selector, earlier.reach):
        matches = matching_records(operation, selector, stored.matches, stored.revision)
        reach = reach_of(operation, selector, matches, stored.quoting, include_lineage=stored.include_lineage)
        earlier = Confirmed(stored, reach, surroundings(operation, selector, reach))
    if earlier.reach.fingerprint(operation) != stored.fingerprint:
        raise Conflict(_CHANGED)
    return earlier


def discard_plans(operation: Operation, reach: Reach) -> None:
    """Discard the plans that have expired, or that name something within `reach`."""
    erasures, erased = operation.ledger.erasures, reach.records.keys()
    for erasure in erasures.with_status(ErasureStatus.PLANNED):
        stored = _PLAN.validate_json(erasure.plan or b"")
        names_them = reach.subject is not None and stored.selector.names(reach.subject)
        if stored.expires <= operation.now or names_them or not erased.isdisjoint(stored.matches):
            erasures.discard(erasure.id)


def is_sensitive(operation: Operation, reach: Reach) -> bool:
    """Whether anything within reach is sensitive. What cannot be read counts as sensitive."""
    seen = [body.seen.label if body else None for body in _bodies(operation, reach.conversations)]
    return bool(reach.unreadable) or any(
        label is None or operation.policy.sensitivity(label) for label in (*reach.labels, *seen)
    )


def _unknown(operation: Operation, ids: Collection[str]) -> set[str]:
    ledger = operation.ledger
    rowless = set(ids) - ledger.survey.statuses(ids).keys()
    return rowless - {
        found.id for found in ledger.survey.removed(rowless) if ledger.records.was_written(found.id)
    }


def _shown(operation: Operation, ids: Collection[str]) -> tuple[tuple[Record, ...], dict[str, str]]:
    """The readable ones of these records, oldest first, and the author of each."""
    records, positions, authors = [], {}, {}
    for found in operation.ledger.survey.by_id(ids):
        if found.opened:
            records.append(present(operation, found.opened))
            positions[found.id], authors[found.id] = found.position, found.opened.content.author
    return tuple(sorted(records, key=lambda record: positions[record.id])), authors


def _names(operation: Operation, conversations: Set[str]) -> tuple[str, ...]:
    return tuple(sorted(body.name for body in _bodies(operation, conversations) if body))


def _bodies(operation: Operation, conversations: Collection[str]) -> list[ConversationBody | None]:
    """The conversations' bodies, with None for a tampered one, which must not block its own erasure."""
    bodies: list[ConversationBody | None] = []
    for id in conversations:
        try:
            bodies += [each.body for each in operation.ledger.conversations.get_many([id])]
        except TamperedError:
            bodies.append(None)
    return bodies
