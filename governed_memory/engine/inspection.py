"""A reviewer's view of what a user or a shared space holds, withheld records included."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from governed_memory.engine.erasure_reach import shared_by
from governed_memory.engine.presentation import Names, contains, present_with_author
from governed_memory.engine.work import Call, Operation, judge
from governed_memory.kernel.decisions import PERMITTED, Decision
from governed_memory.kernel.labels import LIVE, Status
from governed_memory.kernel.names import LISTED, OWN, PERSON, members
from governed_memory.kernel.reads import Reader, may_be_recalled, may_read
from governed_memory.ledger.records import StoredRecord, Viewer
from governed_memory.results import Listing, Record


@dataclass(frozen=True)
class Sought:
    user: str | None
    audience: str | None
    purpose: str | None
    containing: str | None
    withheld: bool


def records(call: Call, sought: Sought, page: slice) -> Listing[Record]:
    with call.snapshot() as operation:
        matches = sorted(_matching(operation, sought), key=lambda record: -record.position)
    with call.transaction() as operation:
        # Read again, since one may have been erased since the snapshot.
        found, names = operation.ledger.records.get_many(each.id for each in matches[page]), Names(operation)
        person = operation.ledger.people.find(sought.user) if sought.user else None
        operation.audit(PERMITTED, person=person, records=[record.id for record in found])
        shown = [
            replace(
                present_with_author(operation, each, names),
                recall=_recall(operation, each, sought.purpose, person),
            )
            for each in found
        ]
    return Listing(shown, len(matches))


def _matching(operation: Operation, sought: Sought) -> Iterator[StoredRecord]:
    ledger, user, audience = operation.ledger, sought.user, sought.audience
    person = ledger.people.find(user) if user else None

    def in_space(name: str) -> list[str]:
        return ledger.survey.ids_in_space(
            operation.call.core.ledger.space(ledger.tenant.name, name, user or "")
        )

    ids = [*in_space(OWN), *shared_by(operation, user)] if user else in_space(audience or OWN)
    live = [id for id, status in ledger.survey.statuses({*ids, *in_space(LISTED)}).items() if status in LIVE]
    for record in ledger.records.get_many(live):
        content, readers = record.content, members(record.content.audience)
        is_theirs = content.audience == OWN or content.author == person or f"{PERSON}{person}" in readers
        if (
            (user is None or is_theirs)
            and audience in (None, *readers)
            and contains((record.id, content.text, content.key, content.ref), sought.containing or "")
            and not (sought.withheld and _recall(operation, record, sought.purpose, person))
        ):
            yield record


def _recall(
    operation: Operation, record: StoredRecord, purpose: str | None, person: str | None
) -> Decision | None:
    """What the read gate would say to a new conversation. None for a record that is not current."""
    standing, expired = record.state.standing, record.state.has_expired(operation.now)
    if standing.status is not Status.ACTIVE:
        return None
    if purpose is None:
        return judge(may_be_recalled, operation.policy, standing, expired=expired)
    relation = record.relation_to(Viewer(frozenset(), person, operation.now))
    return judge(may_read, Reader(operation.policy, purpose), standing, relation)
