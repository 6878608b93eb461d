"""The first step of an erasure: saying what would go. And, at the second, checking that it still would."""

from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pydantic import TypeAdapter

from governed_memory.errors import Conflict, NotFound, TamperedError
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.ledger.conversations import ConversationBody
from governed_memory.ledger.erasures import ErasureStatus, StoredErasure
from governed_memory.ledger.survey import Surveyed
from governed_memory.operations.audit.inspecting import written_here
from governed_memory.operations.core import Call, Operation
from governed_memory.operations.erasure.reach import Reach, reach_of, warn_of_nothing
from governed_memory.operations.erasure.results import ErasurePlan
from governed_memory.operations.erasure.selectors import Selector, refuse_stray_spaces, selected
from governed_memory.operations.presenting import present
from governed_memory.results import Record

_MINUTES = 15


@dataclass(frozen=True)
class _Plan:
    """`matches` are the selector's at `revision`. Stored as JSON under these field names."""

    selector: Selector
    include_lineage: bool
    expires: datetime
    revision: int
    matches: list[str]
    fingerprint: str


_PLAN = TypeAdapter(_Plan)


def plan(call: Call, selector: Selector, *, include_lineage: bool) -> ErasurePlan:
    if selector.query is not None:
        selector = replace(selector, vector=tuple(call.core.vectorizer.query(selector.query).tolist()))
    # A selector with no index reads the whole tenant, which must not happen under its lock.
    with call.snapshot() as operation:
        if selector.vector is not None:
            call.core.vectorizer.check(operation.ledger, len(selector.vector))
        if unknown := len(_unknown(operation, selector.ids or ())):
            raise NotFound(f"{unknown} of the ids name no record of this tenant. Check them, and the tenant.")
        revision = operation.ledger.tenant.revision
        known = [found.id for found in selected(operation, selector, (), -1)]
        if not known:
            refuse_stray_spaces(operation, selector)
    with call.transaction() as operation:
        if selector.vector is not None:
            # A reindex may have begun since.
            call.core.vectorizer.check(operation.ledger, len(selector.vector))
        ledger, matches = operation.ledger, selected(operation, selector, known, revision)
        reach = reach_of(operation, selector, matches, include_lineage=include_lineage)
        expires, ids = operation.now + timedelta(minutes=_MINUTES), [found.id for found in matches]
        stored = _Plan(
            selector, include_lineage, expires, ledger.tenant.revision, ids, reach.fingerprint(operation)
        )
        id = ledger.erasures.add(_PLAN.dump_json(stored), ledger.tenant.next_seq)
        operation.audit(PERMITTED, erasure=id, records=[*reach.records, *reach.related_records])
        if reach.is_empty:
            warn_of_nothing(call.name)
        return ErasurePlan(
            id=id,
            expires=expires,
            nothing_found=reach.is_empty,
            person=reach.person is not None,
            records=_shown(operation, reach.records.values()),
            unreadable=tuple(sorted(id for id, found in reach.records.items() if found.opened is None)),
            conversations=_names(operation, reach.conversations),
            reviews=tuple(sorted(reach.reviews)),
            sensitive=is_sensitive(operation, reach),
            related_records=_shown(operation, reach.related_records.values()),
            related_conversations=_names(operation, reach.related_conversations),
        )


def confirmed(operation: Operation, erasure: StoredErasure) -> Reach:
    """What the plan covers. Raises Conflict unless that is still what it showed."""
    if erasure.plan is None:
        raise Conflict("The plan has expired, or what it covers has changed. Make a new one.")
    stored = _PLAN.validate_json(erasure.plan)
    if stored.expires <= operation.now:
        raise Conflict(f"The plan has expired: one lasts {_MINUTES} minutes. Make a new one.")
    matches = selected(operation, stored.selector, stored.matches, stored.revision)
    reach = reach_of(operation, stored.selector, matches, include_lineage=stored.include_lineage)
    if reach.fingerprint(operation) != stored.fingerprint:
        raise Conflict("What the plan covers has changed since it was made. Make a new one.")
    return reach


def discard_plans(operation: Operation, reach: Reach) -> None:
    """Those that have expired, or that name something within `reach`."""
    erasures, erased = operation.ledger.erasures, reach.records.keys()
    for erasure in erasures.with_status(ErasureStatus.PLANNED):
        stored = _PLAN.validate_json(erasure.plan or b"")
        names_them = reach.subject is not None and stored.selector.names(reach.subject)
        if stored.expires <= operation.now or names_them or not erased.isdisjoint(stored.matches):
            erasures.discard(erasure.id)


def is_sensitive(operation: Operation, reach: Reach) -> bool:
    """What cannot be read may be."""
    labels = [each.opened.state.standing.label if each.opened else None for each in reach.records.values()]
    labels += [body.seen.label if body else None for body in _bodies(operation, reach.conversations)]
    return any(label is None or operation.policy.sensitivity(label) for label in labels)


def _unknown(operation: Operation, ids: Collection[str]) -> set[str]:
    ledger = operation.ledger
    rowless = set(ids) - ledger.survey.statuses(ids).keys()
    return rowless - written_here(ledger, {found.id for found in ledger.survey.removed(rowless)})


def _shown(operation: Operation, records: Iterable[Surveyed]) -> tuple[Record, ...]:
    in_order = sorted(records, key=lambda found: found.position)
    return tuple(present(operation, found.opened) for found in in_order if found.opened)


def _names(operation: Operation, conversations: Set[str]) -> tuple[str, ...]:
    return tuple(sorted(body.name for body in _bodies(operation, conversations) if body))


def _bodies(operation: Operation, conversations: Collection[str]) -> list[ConversationBody | None]:
    """None for one that was tampered with, which must not stand in the way of its own erasure."""
    bodies: list[ConversationBody | None] = []
    for id in conversations:
        try:
            bodies += [each.body for each in operation.ledger.conversations.get_many([id])]
        except TamperedError:
            bodies.append(None)
    return bodies
