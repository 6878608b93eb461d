"""Reads. The index proposes; what is returned is brought up to date and gated in the auditing transaction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from governed_memory.index.ranking import Query
from governed_memory.index.space import Space
from governed_memory.index.view import Namespace, Selection, View
from governed_memory.kernel.decisions import PERMITTED, Decision
from governed_memory.kernel.gates.access import may_use_space
from governed_memory.ledger.record_rows import RecordCopy, Viewer
from governed_memory.operations.changes.versions import Slot, slot_id
from governed_memory.operations.core import Call, Operation, require
from governed_memory.operations.presenting import present
from governed_memory.operations.reads.objections import Objections
from governed_memory.operations.reads.scopes import Scope
from governed_memory.operations.requests import Address
from governed_memory.operations.visit import Caller, Visit, existing, visiting
from governed_memory.results import Record, Results

_ATTEMPTS = 3
_Proposal = tuple[list[str], Objections]


class _Stale(Exception):
    """A proposed record changed before the transaction began."""


class Finder:
    """How a read picks records from the caller's spaces. It only proposes, and decides nothing."""

    query: Query | None = None
    is_locked = False
    proposes_shadowed = False

    def runs_under_lock(self, call: Call, spaces: Sequence[str], *, is_last_attempt: bool) -> bool:
        # Ranking a few cached records takes less time than a second visit to the ledger.
        return call.core.index.is_quick(spaces)

    def load(self, operation: Operation, viewer: Viewer, spaces: Sequence[str]) -> list[Space]:
        """The one step that may use the ledger."""
        return operation.call.core.index.spaces(operation.ledger, spaces)

    def propose(self, views: Sequence[View]) -> list[str]:
        raise NotImplementedError

    def keep(self, operation: Operation, permitted: list[RecordCopy]) -> list[RecordCopy]:
        """Those to hand over. The others do not count as read."""
        return permitted


class _Listing(Finder):
    def __init__(self, pick: Callable[[Sequence[View]], list[str]]) -> None:
        self._pick = pick

    def propose(self, views: Sequence[View]) -> list[str]:
        return self._pick(views)


def listing(call: Call, caller: Caller, scope: Scope, page: slice, *, newest_first: bool) -> Results[Record]:
    def paged(views: Sequence[View]) -> list[str]:
        return [view.entry(at).id for view, at in _in_order(views, newest_first=newest_first)[page]]

    return Results(*read_proposed(call, caller, scope, _Listing(paged)))


def namespaces(
    call: Call, caller: Caller, scope: Scope, page: slice, depth: int | None
) -> Results[Namespace]:
    """A namespace is text too, so listing one counts as reading the oldest record in it."""

    def founders(views: Sequence[View]) -> list[str]:
        entries = (view.entry(at) for view, at in _in_order(views, newest_first=True))
        oldest = {entry.namespace[:depth]: entry.id for entry in entries if entry.namespace}
        return [oldest[namespace] for namespace in sorted(oldest)[page]]

    records, objections = read_proposed(call, caller, scope, _Listing(founders))
    return Results((record.namespace[:depth] for record in records), objections)


def get(call: Call, caller: Caller, scope: Scope, addresses: Sequence[Address]) -> Results[Record | None]:
    with visiting(call, caller) as visit:
        visit.ledger.records.get_many(address.id for address in addresses if address.id)
        objections = Objections()
        found = [find(visit, scope, address, objections) for address in addresses]
        shown = {record.id: record for record in hand_over(visit, scope, filter(None, found), objections)}
        answers = zip(addresses, found, strict=True)
        return Results(
            (_as_asked(shown[record.id], address) if record else None for address, record in answers),
            objections.totals,
        )


def _as_asked(record: Record, address: Address) -> Record:
    """A store that asks by one of a slot's aliases expects that key back."""
    return record if address.key in (None, record.key) else replace(record, key=address.key)


def find(visit: Visit, scope: Scope, address: Address, objections: Objections) -> RecordCopy | None:
    """The nearest record at the address that passes the gate."""
    return next(iter(gated(visit, scope, _candidates(visit, address), objections)), None)


def history(call: Call, caller: Caller, scope: Scope, address: Address) -> Results[Record]:
    with visiting(call, caller) as visit:
        objections = Objections()
        versions: list[RecordCopy] = []
        for slot in _slots(visit, address):
            versions = versions or list(gated(visit, scope, visit.ledger.records.versions(slot), objections))
        return Results(hand_over(visit, scope, versions, objections), objections.totals)


def read_proposed(
    call: Call, caller: Caller, scope: Scope, finder: Finder
) -> tuple[list[Record], Mapping[Decision, int]]:
    for audience in scope.audiences:
        require(may_use_space, caller.principal, audience, writing=False)
    reachable = call.spaces
    audiences = {reachable[audience]: audience for audience in scope.audiences or reachable}
    ids, query = list(audiences), finder.query

    def catch_up(operation: Operation, viewer: Viewer) -> list[Space]:
        if query:
            call.core.vectorizer.check(operation.ledger, len(query.vector))
        return finder.load(operation, viewer, ids)

    def choose(operation: Operation, viewer: Viewer, spaces: list[Space]) -> _Proposal:
        objections = Objections()
        selection = Selection(scope.gate(operation, objections), viewer, scope.namespace, scope.metadata)
        views = [space.view(selection, query.terms if query else None) for space in spaces if len(space)]
        for view in views:
            objections.count(audiences[view.space.id], view.objections)
        return finder.propose(views), objections

    def ahead_of_the_lock() -> _Proposal:
        with call.snapshot() as operation:
            viewer = operation.viewer({each.id for each in existing(operation, caller).values()})
            spaces = catch_up(operation, viewer)
        return choose(operation, viewer, spaces)

    attempts_left = _ATTEMPTS
    while True:
        attempts_left -= 1
        finder.is_locked = finder.runs_under_lock(call, ids, is_last_attempt=not attempts_left)
        early = None if finder.is_locked else ahead_of_the_lock()
        try:
            with visiting(call, caller) as visit:
                if early and query:
                    # A reindex may have begun while the spaces were loading.
                    call.core.vectorizer.check(visit.ledger, len(query.vector))
                current = [] if early else catch_up(visit.operation, visit.viewer)
                proposed, objections = early or choose(visit.operation, visit.viewer, current)
                stored = filter(visit.reaches, _fetch(visit, proposed, current))
                admitted = replace(scope, include_shadowed=True) if finder.proposes_shadowed else scope
                records = list(gated(visit, admitted, stored, Objections()))
                if len(records) < len(proposed) and attempts_left:
                    raise _Stale
                kept = finder.keep(visit.operation, records)
                return hand_over(visit, scope, kept, objections), objections.totals
        except _Stale:
            continue


def _fetch(visit: Visit, ids: Sequence[str], current: Sequence[Space]) -> Sequence[RecordCopy]:
    """Spaces that caught up under this transaction's lock are exactly as the ledger is."""
    copies = [copy for id in ids for space in current if (copy := space.copies.get(id))]
    return copies if len(copies) == len(ids) else visit.ledger.records.get_many(ids)


def _in_order(views: Sequence[View], *, newest_first: bool) -> list[tuple[View, int]]:
    places = {position: (view, at) for view in views for at, position in enumerate(view.positions.tolist())}
    return [places[position] for position in sorted(places, reverse=newest_first)]


def _slots(visit: Visit, address: Address) -> list[str]:
    """Where an address may point, nearest space first."""
    records = visit.ledger.records
    if address.id:
        return [record.slot for record in records.get_many([address.id]) if visit.reaches(record)]
    if address.audience:
        require(may_use_space, visit.caller.principal, address.audience, writing=False)
    spaces = [visit.spaces[address.audience]] if address.audience else visit.spaces.values()
    return [slot_id(visit.operation, space, address.namespace, address.key or "") for space in spaces]


def _candidates(visit: Visit, address: Address) -> Sequence[RecordCopy]:
    if address.id:
        return list(filter(visit.reaches, visit.ledger.records.get_many([address.id])))
    slots = _slots(visit, address)
    visit.ledger.records.load_tips(slots)
    return [record for slot in slots if (record := Slot(visit.operation, slot).seen_by(visit.ids))]


def gated(
    visit: Visit, scope: Scope, records: Iterable[RecordCopy], objections: Objections
) -> Iterable[RecordCopy]:
    """The records that pass the read gate, each with the label that it has for this reader."""
    gate = scope.gate(visit.operation, objections)
    for record in records:
        decision = gate(record.state.standing, record.relation_to(visit.viewer))
        if decision is not None and decision.causes:
            objections.count(record.content.audience, {decision: 1})
        if decision:
            yield record.as_read_by(visit.viewer)


def hand_over(
    visit: Visit, scope: Scope, permitted: Iterable[RecordCopy], objections: Objections
) -> list[Record]:
    """Audit the read, and let the conversation take on the labels of what it gets."""
    operation, records = visit.operation, list(permitted)
    origins = {origin for record in records for origin in record.state.standing.inherited.origins}
    decision = operation.audit(
        PERMITTED,
        records=[record.id for record in records],
        origins=sorted(origins),
        **objections.for_the_chain(),
    )
    visit.read(records, decision.event or 0)
    renewable = (each for each in records if each.state.ttl is not None and each.state.retired_at is None)
    renewed = [record.id for record in renewable] if scope.renew else []
    for stored in visit.ledger.records.get_many(renewed):
        visit.ledger.records.save(stored, replace(stored.state, renewed_at=operation.now))
    operation.notices += [
        ("A read left out a record", said) for said in objections.totals if said.would or not records
    ]
    show = _on_timeline if scope.include_history else present
    return [show(operation, record) for record in records]


def _on_timeline(operation: Operation, record: RecordCopy) -> Record:
    valid_from, valid_to = record.validity(operation.now)
    return replace(present(operation, record), valid_from=valid_from, valid_to=valid_to)
