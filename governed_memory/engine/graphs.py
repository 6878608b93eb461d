"""The entities, relations and records around one entity."""

from collections.abc import Sequence
from typing import NamedTuple

from governed_memory.engine.inputs import checked_count, checked_hops
from governed_memory.engine.reads import Finder, Scope, read_proposed
from governed_memory.engine.work import Call, Caller, Operation
from governed_memory.index.entities import declared, key_of, names_in
from governed_memory.index.graph import around
from governed_memory.index.view import View
from governed_memory.kernel.names import checked_name
from governed_memory.ledger.records import RecordCopy
from governed_memory.limits import MAX_NAMES
from governed_memory.results import Graph, Record, Relation, Results


class Walk(NamedTuple):
    entity: str
    hops: int
    limit: int


def checked_walk(entity: object, hops: object, limit: object) -> Walk:
    return Walk(checked_name(entity, "entity"), checked_hops(hops), checked_count(limit, "limit", MAX_NAMES))


class _Around(Finder):
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._reached_from: dict[str, str | None] = {}

    def propose(self, views: Sequence[View]) -> list[str]:
        self._reached_from = around(views, *self._walk)
        return list(self._reached_from)

    def keep(self, operation: Operation, permitted: list[RecordCopy]) -> list[RecordCopy]:
        """Leave out what was reached through a record that has been withheld since."""
        kept: dict[str, RecordCopy] = {}
        for record in permitted:
            if (before := self._reached_from[record.id]) is None or before in kept:
                kept[record.id] = record
        return list(kept.values())


def related(call: Call, caller: Caller, scope: Scope, walk: Walk) -> Graph:
    return graph_of(call.measurement.returning(Results(*read_proposed(call, caller, scope, _Around(walk)))))


def graph_of(records: Results[Record]) -> Graph:
    """Drawn from the records as the caller gets them, so it can say nothing that they do not."""
    spelling: dict[str, str] = {}
    naming: dict[str, dict[str, None]] = {}
    for record in records:
        for name in (*declared(record.entities, record.relations), *names_in(record.text)):
            naming.setdefault(spelling.setdefault(key_of(name), name), {})[record.id] = None
    relations = tuple(
        Relation(spelling[key_of(subject)], predicate, spelling[key_of(object)], record.id)
        for record in records
        for subject, predicate, object in record.relations
    )
    return Graph({name: tuple(ids) for name, ids in naming.items()}, relations, records)
