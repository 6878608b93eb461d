"""Reads. The index proposes records, and the read gate judges them in the transaction that is audited."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from governed_memory.engine.inputs import Address, Names, checked_count, checked_flag
from governed_memory.engine.presentation import present
from governed_memory.engine.sharing import latest_under
from governed_memory.engine.versions import KeyVersions, slot_id
from governed_memory.engine.work import (
    Call,
    Caller,
    Operation,
    UnitOfWork,
    existing_conversations,
    judge,
    require,
    unit_of_work,
)
from governed_memory.errors import InvalidInput
from governed_memory.index.filters import compile_filter
from governed_memory.index.ranking import Query
from governed_memory.index.space import Space
from governed_memory.index.view import Gate, Namespace, Selection, View
from governed_memory.kernel.access import as_reader, may_use_space
from governed_memory.kernel.decisions import PERMITTED, Decision
from governed_memory.kernel.labels import Standing
from governed_memory.kernel.names import LISTED, OWN, USER, checked_names, checked_reader, is_list, space_of
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.reads import Reader, Relation, as_read, may_read
from governed_memory.ledger.records import RecordCopy, Viewer
from governed_memory.results import Record, Results

NamespaceTest = Names | Callable[[Namespace], bool]
_ATTEMPTS = 3


class Objections:
    """What the read gate said against records in one read, counted for each space."""

    def __init__(self) -> None:
        self.totals: dict[Decision, int] = defaultdict(int)
        self._by_audience: dict[tuple[str | None, Decision], int] = defaultdict(int)
        self._origins: defaultdict[Decision, set[str]] = defaultdict(set)

    def judged(self, standing: Standing, decision: Decision) -> None:
        self._origins[decision] |= standing.label.origins | standing.inherited.origins

    def count(self, audience: str | None, counts: Mapping[Decision, int]) -> None:
        for decision, count in counts.items():
            self.totals[decision] += count
            self._by_audience[audience, decision] += count

    def for_the_chain(self) -> dict[str, Any]:
        if not self.totals:
            return {}
        counted: Results[None] = Results((), self.totals)
        return {
            "withheld": {rule.value: count for rule, count in counted.withheld.items()},
            "would_withhold": {rule.value: count for rule, count in counted.would_withhold.items()},
            "objections": [self._entry(*case, count) for case, count in self._by_audience.items()],
        }

    def _entry(self, audience: str | None, decision: Decision, count: int) -> dict[str, Any]:
        entry = {
            "audience": audience,
            "causes": [rule.value for rule in decision.causes],
            "count": count,
            "origins": sorted(self._origins[decision]),
            "would": decision.allowed,
        }
        return {name: value for name, value in entry.items() if value}


@dataclass(frozen=True)
class Scope:
    """What a read covers, and how.

    Attributes:
        include_shadowed: Also the current records that the conversation's own held changes hide from it.
    """

    audiences: tuple[str, ...] = ()
    namespace: Callable[[Namespace], bool] | None = None
    metadata: Callable[[Mapping[str, Any]], bool] | None = None
    include_untrusted: bool = False
    include_history: bool = False
    renew: bool = False
    include_shadowed: bool = False
    trusted_only: bool = False

    def selection(self, operation: Operation, viewer: Viewer, objections: Objections) -> Selection:
        who = operation.principal
        readers = as_reader(self.audiences or (*who.audiences, USER + who.user), viewer.person)
        return Selection(self.gate(operation, objections), viewer, readers, self.namespace, self.metadata)

    def gate(self, operation: Operation, objections: Objections) -> Gate:
        reader = Reader(
            operation.policy,
            operation.principal.purpose,
            self.include_untrusted,
            self.include_history,
            self.trusted_only,
        )
        decided: dict[tuple[Standing, Relation], Decision | None] = {}

        def gate(standing: Standing, relation: Relation) -> Decision | None:
            if relation.shadowed and self.include_shadowed:
                relation = relation._replace(shadowed=False)
            if (decision := decided.get((standing, relation))) is None:
                decided[standing, relation] = decision = judge(may_read, reader, standing, relation)
                if decision is not None and decision.causes:
                    objections.judged(as_read(standing, relation), decision)
            return decision

        return gate


def checked_scope(
    audience: Names | None = None,
    namespace: NamespaceTest | None = None,
    filter: Mapping[str, Any] | None = None,
    include_untrusted: bool = False,
    renew: bool = False,
    *,
    include_history: bool = False,
    trusted_only: bool = False,
) -> Scope:
    if checked_flag(trusted_only, "trusted_only") and include_untrusted is True:
        raise InvalidInput("trusted_only and include_untrusted contradict each other. Give one of them.")
    return Scope(
        audiences=tuple(map(checked_reader, checked_names(audience, "audience"))),
        namespace=namespace if callable(namespace) else _starting_with(checked_names(namespace, "namespace")),
        metadata=None if filter is None or filter == {} else compile_filter(filter),
        include_untrusted=checked_flag(include_untrusted, "include_untrusted"),
        include_history=include_history,
        renew=checked_flag(renew, "renew"),
        trusted_only=trusted_only,
    )


def _starting_with(prefix: Namespace) -> Callable[[Namespace], bool] | None:
    return (lambda namespace: namespace[: len(prefix)] == prefix) if prefix else None


def checked_page(limit: int | None, offset: int) -> slice:
    start = checked_count(offset, "offset")
    return slice(start, None if limit is None else start + checked_count(limit, "limit"))


_Proposal = tuple[list[str], Objections]


class _Stale(Exception):
    """A proposed record changed before the transaction began."""


class Finder:
    """How a read picks records from the caller's spaces. It only proposes, and decides nothing."""

    query: Query | None = None
    is_locked = False
    proposes_shadowed = False
    # The one that the records were handed over under.
    policy: Policy | None = None

    def runs_under_lock(self, call: Call, spaces: Sequence[str], *, is_last_attempt: bool) -> bool:
        # Ranking a few cached records takes less time than a second trip to the ledger.
        return call.core.index.is_quick(spaces)

    def load(self, operation: Operation, viewer: Viewer, spaces: Sequence[str]) -> list[Space]:
        """Bring the spaces up to date. No other step may use the ledger."""
        return operation.call.core.index.spaces(operation.ledger, spaces)

    def propose(self, views: Sequence[View]) -> list[str]:
        raise NotImplementedError

    def keep(self, operation: Operation, permitted: list[RecordCopy]) -> list[RecordCopy]:
        """Choose which permitted records to return. The others do not count as read."""
        return permitted


class _Listing(Finder):
    def __init__(self, pick: Callable[[Sequence[View]], list[str]]) -> None:
        self._pick = pick

    def propose(self, views: Sequence[View]) -> list[str]:
        return self._pick(views)


def listing(call: Call, caller: Caller, scope: Scope, page: slice, *, newest_first: bool) -> Results[Record]:
    def paged(views: Sequence[View]) -> list[str]:
        return [view.id(at) for view, at in _in_order(views, newest_first=newest_first)[page]]

    return Results(*read_proposed(call, caller, scope, _Listing(paged)))


def namespaces(
    call: Call, caller: Caller, scope: Scope, page: slice, depth: int | None
) -> Results[Namespace]:
    """List namespaces. A namespace is text too, so each counts as a read of its oldest record."""

    def founders(views: Sequence[View]) -> list[str]:
        filed = ((view.namespace(at), view.id(at)) for view, at in _in_order(views, newest_first=True))
        oldest = {namespace[:depth]: id for namespace, id in filed if namespace}
        return [oldest[namespace] for namespace in sorted(oldest)[page]]

    records, objections = read_proposed(call, caller, scope, _Listing(founders))
    return Results((record.namespace[:depth] for record in records), objections)


def get(call: Call, caller: Caller, scope: Scope, addresses: Sequence[Address]) -> Results[Record | None]:
    with unit_of_work(call, caller) as work:
        work.ledger.records.get_many(address.id for address in addresses if address.id)
        objections = Objections()
        found = [find(work, scope, address, objections) for address in addresses]
        shown = {record.id: record for record in hand_over(work, scope, filter(None, found), objections)}
        answers = zip(addresses, found, strict=True)
        return Results(
            (_as_asked(shown[record.id], address) if record else None for address, record in answers),
            objections.totals,
        )


def _as_asked(record: Record, address: Address) -> Record:
    """The record under the key that was asked for, which may be another alias of its slot."""
    return record if address.key in (None, record.key) else replace(record, key=address.key)


def find(work: UnitOfWork, scope: Scope, address: Address, objections: Objections) -> RecordCopy | None:
    """The nearest record at the address that passes the gate."""
    return next(iter(gated(work, scope, _candidates(work, address), objections)), None)


def history(call: Call, caller: Caller, scope: Scope, address: Address) -> Results[Record]:
    with unit_of_work(call, caller) as work:
        objections = Objections()
        versions: list[RecordCopy] = []
        for slot in _slots(work, address):
            if not versions:
                stored = filter(work.reaches, work.ledger.records.versions(slot))
                versions = list(gated(work, scope, stored, objections))
        return Results(hand_over(work, scope, versions, objections), objections.totals)


def read_proposed(
    call: Call, caller: Caller, scope: Scope, finder: Finder
) -> tuple[list[Record], Mapping[Decision, int]]:
    """Let `finder` propose records, then gate and audit them. Try again if one changed meanwhile."""
    for audience in scope.audiences:
        require(may_use_space, caller.principal, audience, writing=False)
    reachable = call.spaces
    # No list names "user", the caller's own space: there they are "user:NAME".
    named = reachable if not scope.audiences else scope.audiences + (LISTED,) * (scope.audiences != (OWN,))
    audiences = {reachable[audience]: audience for audience in named if audience in reachable}
    ids, query = list(audiences), finder.query

    def catch_up(operation: Operation, viewer: Viewer) -> list[Space]:
        if query:
            call.core.vectorizer.check(operation.ledger, len(query.vector))
        return finder.load(operation, viewer, ids)

    def choose(operation: Operation, viewer: Viewer, spaces: list[Space]) -> _Proposal:
        objections = Objections()
        selection = scope.selection(operation, viewer, objections)
        views = [space.view(selection, query.terms if query else None) for space in spaces if len(space)]
        for view in views:
            objections.count(audiences[view.space.id], view.objections)
        return finder.propose(views), objections

    def is_for_the_lock() -> bool:
        finder.is_locked = finder.runs_under_lock(call, ids, is_last_attempt=not attempts_left)
        return finder.is_locked

    def ahead_of_the_lock() -> _Proposal | None:
        with call.snapshot() as operation:
            viewer = operation.viewer(
                {each.id for each in existing_conversations(operation, caller).values()}
            )
            spaces = catch_up(operation, viewer)
        # Spaces may turn out small once they are loaded.
        return None if is_for_the_lock() else choose(operation, viewer, spaces)

    attempts_left = _ATTEMPTS
    while True:
        attempts_left -= 1
        early = None if is_for_the_lock() else ahead_of_the_lock()
        try:
            with unit_of_work(call, caller) as work:
                if early and query:
                    # A reindex may have begun while the spaces were loading.
                    call.core.vectorizer.check(work.ledger, len(query.vector))
                current = [] if early else catch_up(work.operation, work.viewer)
                proposed, objections = early or choose(work.operation, work.viewer, current)
                stored = filter(work.reaches, _fetch(work, proposed, current))
                admitted = replace(scope, include_shadowed=True) if finder.proposes_shadowed else scope
                records = list(gated(work, admitted, stored, Objections()))
                if len(records) < len(proposed) and attempts_left:
                    raise _Stale
                kept, finder.policy = finder.keep(work.operation, records), work.operation.policy
                return hand_over(work, scope, kept, objections), objections.totals
        except _Stale:
            continue


def _fetch(work: UnitOfWork, ids: Sequence[str], current: Sequence[Space]) -> Sequence[RecordCopy]:
    """The proposed records: from spaces that caught up under this lock, or else from the ledger."""
    copies = [copy for id in ids for space in current if (copy := space.copies.get(id))]
    return copies if len(copies) == len(ids) else work.ledger.records.get_many(ids)


def _in_order(views: Sequence[View], *, newest_first: bool) -> list[tuple[View, int]]:
    places = {position: (view, at) for view in views for at, position in enumerate(view.positions.tolist())}
    return [places[position] for position in sorted(places, reverse=newest_first)]


def _slots(work: UnitOfWork, address: Address) -> list[str]:
    """Where an address may point, nearest space first."""
    records = work.ledger.records
    if address.id:
        return [record.slot for record in records.get_many([address.id]) if work.reaches(record)]
    operation, audience, place = work.operation, address.audience, (address.namespace, address.key or "")
    if audience and not is_list(audience):
        require(may_use_space, work.caller.principal, audience, writing=False)
        return [slot_id(operation, work.spaces[audience], *place)]
    spaces = [] if audience else [work.spaces[each] for each in work.caller.principal.audiences]
    listed = filter(work.reaches, latest_under(operation, *place))
    return [*(slot_id(operation, space, *place) for space in spaces), *(each.slot for each in listed)]


def _candidates(work: UnitOfWork, address: Address) -> Sequence[RecordCopy]:
    if address.id:
        return list(filter(work.reaches, work.ledger.records.get_many([address.id])))
    slots = _slots(work, address)
    work.ledger.records.load_tips(slots)
    seen = (KeyVersions(work.operation, slot).seen_by(work.ids) for slot in slots)
    return [record for record in seen if record and work.reaches(record)]


def gated(
    work: UnitOfWork, scope: Scope, records: Iterable[RecordCopy], objections: Objections
) -> Iterable[RecordCopy]:
    """The records that pass the read gate, each with the label that it has for this reader."""
    gate = scope.gate(work.operation, objections)
    for record in records:
        decision = gate(record.state.standing, record.relation_to(work.viewer))
        if decision is not None and decision.causes:
            objections.count(space_of(record.content.audience), {decision: 1})
        if decision:
            yield record.as_read_by(work.viewer)


def hand_over(
    work: UnitOfWork, scope: Scope, permitted: Iterable[RecordCopy], objections: Objections
) -> list[Record]:
    """Audit the read, and let the conversation take on the labels of what it gets."""
    operation, records = work.operation, list(permitted)
    origins = {origin for record in records for origin in record.state.standing.inherited.origins}
    decision = operation.audit(
        PERMITTED,
        records=[record.id for record in records],
        origins=sorted(origins),
        **objections.for_the_chain(),
    )
    work.read(records, decision.event or 0)
    if scope.renew:
        renewable = (each for each in records if each.state.ttl is not None and each.state.retired_at is None)
        for stored in work.ledger.records.get_many(record.id for record in renewable):
            work.ledger.records.save(stored, replace(stored.state, renewed_at=operation.now))
    operation.notices += [
        ("A read left out a record", said) for said in objections.totals if said.would or not records
    ]
    show = _on_timeline if scope.include_history else present
    return [show(operation, record) for record in records]


def _on_timeline(operation: Operation, record: RecordCopy) -> Record:
    valid_from, valid_to = record.validity(operation.now)
    return replace(present(operation, record), valid_from=valid_from, valid_to=valid_to)
