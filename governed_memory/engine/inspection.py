"""A reviewer's view of what a user or a shared space holds, withheld records included."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from governed_memory.engine.erasure_reach import own_space, shared_by
from governed_memory.engine.presentation import Names, contains, present_with_author
from governed_memory.engine.work import Call, Operation, judge
from governed_memory.kernel.decisions import PERMITTED, Decision
from governed_memory.kernel.labels import LIVE, Status
from governed_memory.kernel.names import LISTED, OWN, members
from governed_memory.kernel.reads import Reader, Relation, may_be_recalled, may_read
from governed_memory.ledger.records import StoredRecord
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
            replace(present_with_author(operation, each, names), recall=_recall(operation, each, sought))
            for each in found
        ]
    return Listing(shown, len(matches))


def _matching(operation: Operation, sought: Sought) -> Iterator[StoredRecord]:
    ledger, user, audience = operation.ledger, sought.user, sought.audience
    ids = []
    if user is not None:
        ids = [*ledger.survey.ids_in_space(own_space(operation, user)), *shared_by(operation, user)]
    elif audience is not None:
        spaces = (
            operation.call.core.ledger.space(ledger.tenant.name, each, "") for each in (audience, LISTED)
        )
        ids = [id for space in spaces for id in ledger.survey.ids_in_space(space)]
    live = [id for id, status in ledger.survey.statuses(ids).items() if status in LIVE]
    for record in ledger.records.get_many(live):
        content = record.content
        if (
            (audience is None or audience in members(content.audience))
            and contains((record.id, content.text, content.key, content.ref), sought.containing or "")
            and not (sought.withheld and _recall(operation, record, sought))
        ):
            yield record


def _recall(operation: Operation, record: StoredRecord, sought: Sought) -> Decision | None:
    """What the read gate would say to a new conversation. None for a record that is not current."""
    standing, expired = record.state.standing, record.state.has_expired(operation.now)
    if standing.status is not Status.ACTIVE:
        return None
    if sought.purpose is None:
        return judge(may_be_recalled, operation.policy, standing, expired=expired)
    relation = Relation(expired=expired, by_peer=sought.user is None and record.content.audience != OWN)
    return judge(may_read, Reader(operation.policy, sought.purpose), standing, relation)
