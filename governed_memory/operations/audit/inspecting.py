"""Finding records that were changed behind the kernel's back.

An edited row does not decrypt. One that was deleted, or put back as it once was, is found only where it
contradicts the signed chain.
"""

from collections.abc import Set

from governed_memory.kernel.decisions import Verdict
from governed_memory.kernel.labels import LIVE, Status
from governed_memory.ledger.transaction import Transaction
from governed_memory.operations.presenting import present_event
from governed_memory.results import Event

_BATCH = 500
_KEPT = frozenset(Status) - {Status.PURGED}
# What a record's status can be once such an event has named it, until another does. None is having no row.
_STATUSES_AFTER: dict[str, Set[Status | None]] = {
    "write": _KEPT,
    "delete": _KEPT - LIVE,
    **dict.fromkeys(("purge", "erase", "sweep"), frozenset({Status.PURGED, None})),
    # Only when the request was trimmed from the chain, so that it may have been for anything.
    "approve": frozenset(Status),
}


def altered_records(ledger: Transaction) -> list[str]:
    """Call it once the chain has verified."""
    unreadable = {found.id for found in ledger.survey.changed_since() if found.opened is None}
    replay = _Replay(ledger)
    replay.catch_up()
    replay.compare()
    freed = {root: _out_of_quarantine(ledger, root, ids) for root, ids in replay.quarantined.items()}
    # Writers carry on, so what explains a row may have joined the chain while we looked.
    suspects = set(replay.suspects)
    replay.released.clear()
    replay.catch_up()
    suspects &= replay.suspects
    return sorted(unreadable.union(suspects, *(ids for r, ids in freed.items() if r not in replay.released)))


def written_here(ledger: Transaction, ids: Set[str]) -> set[str]:
    """Those that this tenant's chain knows as its records."""
    events = map(present_event, ledger.tenant.links() if ids else ())
    return {id for event in events if event.operation == "write" for id in event.records if id in ids}


class _Replay:
    """Its memory grows with what was held, quarantined or later destroyed at one time, not with the chain.

    Attributes:
        suspects: Their rows contradict the events so far, which a later event may explain.
    """

    def __init__(self, ledger: Transaction) -> None:
        self._ledger = ledger
        self._seq = 0
        self._expected: dict[str, Set[Status | None]] = {}
        self._requests: dict[str, str] = {}
        self.suspects: set[str] = set()
        self.quarantined: dict[str, set[str]] = {}
        self.released: set[str] = set()

    def catch_up(self) -> None:
        for event in map(present_event, self._ledger.tenant.links(self._seq)):
            if event.seq != self._seq + 1:
                # A sweep has trimmed the chain past us, and with it whatever would have explained these.
                self._expected, self.suspects, self.quarantined = {}, set(), {}
            self._seq = event.seq
            self._note(event)
            if len(self._expected) >= _BATCH:
                self.compare()

    def compare(self) -> None:
        statuses = self._ledger.survey.statuses(self._expected)
        self.suspects.update(
            id for id, possible in self._expected.items() if statuses.get(id) not in possible
        )
        self._expected = {}

    def _note(self, event: Event) -> None:
        operation, review = event.operation, event.body.get("review")
        if operation in ("approve", "reject", "lapse"):
            operation = self._requests.pop(review or "", operation)
        elif review and event.verdict is Verdict.HOLD and event.records:
            self._requests[review] = operation
        # A write that is held is stored all the same.
        is_stored = event.operation == "write" and event.verdict is Verdict.HOLD
        if not event.records or not (is_stored or event.verdict is Verdict.ALLOW):
            return
        if operation == "quarantine":
            self.quarantined.setdefault(event.records[0], set()).update(event.records)
        elif operation == "release":
            self.quarantined.pop(event.records[0], None)
            self.released.add(event.records[0])
        elif statuses := _STATUSES_AFTER.get(operation):
            self._expected |= dict.fromkeys(event.records, statuses)
            self.suspects.difference_update(event.records)


def _out_of_quarantine(ledger: Transaction, root: str, ids: set[str]) -> list[str]:
    found = ledger.survey.by_id(ids)
    return [each.id for each in found if each.opened and root not in each.opened.state.standing.quarantines]
