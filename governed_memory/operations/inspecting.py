"""Finding records that were changed behind the kernel's back.

An edited row does not decrypt. One that was deleted, or put back as it once was, is found only where it
contradicts the signed chain.
"""

from collections.abc import Iterator

from governed_memory.kernel.decisions import Verdict
from governed_memory.kernel.labels import LIVE, Status
from governed_memory.ledger.transaction import Transaction
from governed_memory.operations.presenting import present_event
from governed_memory.results import Event

_BATCH = 500
# The statuses that a record can have from then on, once such an event has named it.
_STATUSES_AFTER = {
    "write": frozenset(Status),
    "delete": frozenset(Status) - LIVE,
    **dict.fromkeys(("purge", "erase", "sweep"), frozenset({Status.PURGED})),
}


def altered_records(ledger: Transaction) -> list[str]:
    """Call it once the chain has verified. Its memory grows only with the quarantines in force."""
    altered = {found.id for found in ledger.survey.changed_since() if found.opened is None}
    expected: dict[str, frozenset[Status]] = {}
    quarantined: dict[str, set[str]] = {}
    last = 0
    for event in _carried_out(ledger, after=0):
        last = event.seq
        if event.operation == "quarantine":
            quarantined.setdefault(event.records[0], set()).update(event.records)
        elif event.operation == "release":
            quarantined.pop(event.records[0], None)
        elif statuses := _STATUSES_AFTER.get(event.operation):
            expected |= dict.fromkeys(event.records, statuses)
        if len(expected) >= _BATCH:
            altered.update(_unexpected(ledger, expected))
            expected = {}
    freed = {root: _out_of_quarantine(ledger, root, ids) for root, ids in quarantined.items()}
    # A reviewer may have released some while we looked.
    for event in _carried_out(ledger, after=last):
        if event.operation == "release":
            freed.pop(event.records[0], None)
    return sorted(altered.union(_unexpected(ledger, expected), *freed.values()))


def _carried_out(ledger: Transaction, after: int) -> Iterator[Event]:
    events = map(present_event, ledger.tenant.links(after))
    return (event for event in events if event.verdict is Verdict.ALLOW and event.records)


def _unexpected(ledger: Transaction, expected: dict[str, frozenset[Status]]) -> list[str]:
    statuses = ledger.survey.statuses(expected)
    return [id for id, possible in expected.items() if statuses.get(id) not in possible]


def _out_of_quarantine(ledger: Transaction, root: str, ids: set[str]) -> list[str]:
    found = ledger.survey.by_id(ids)
    return [each.id for each in found if each.opened and root not in each.opened.state.standing.quarantines]
