"""All that goes with the selected records, and what only lineage ties to them."""

import hashlib
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from governed_memory.engine.erasure.selectors import Selector, own_space, shared_by
from governed_memory.engine.work import Operation
from governed_memory.errors import TamperedError
from governed_memory.kernel.labels import ONCE_CURRENT
from governed_memory.kernel.lineage import FlowKind, descendants
from governed_memory.ledger.survey import Surveyed
from governed_memory.notices import logger


@dataclass
class Reach:
    """Conversations go by the ledger's ids. `subject`, `person` and `space` are for a whole person."""

    records: dict[str, Surveyed] = field(default_factory=dict)
    conversations: set[str] = field(default_factory=set)
    reviews: set[str] = field(default_factory=set)
    subject: str | None = None
    person: str | None = None
    space: str | None = None
    related_records: dict[str, Surveyed] = field(default_factory=dict)
    related_conversations: set[str] = field(default_factory=set)

    @property
    def is_empty(self) -> bool:
        return not (self.person or self.records or self.conversations or self.reviews)

    def fingerprint(self, operation: Operation) -> str:
        """A conversation that stores nothing is left out, or a mere search would spoil the plan."""
        covered = [
            sorted((id, found.status) for id, found in self.records.items()),
            sorted(filter(operation.ledger.state.has_any, self.conversations)),
            sorted(self.reviews),
        ]
        return hashlib.sha256(json.dumps(covered).encode()).hexdigest()


def reach_of(
    operation: Operation, selector: Selector, matches: Iterable[Surveyed], *, include_lineage: bool
) -> Reach:
    ledger, reach = operation.ledger, Reach()
    near = _take(operation, selector, reach, matches)
    if selector.subject and selector.is_person:
        reach.subject, reach.person = selector.subject, ledger.people.find(selector.subject)
        reach.space = own_space(operation, selector.subject)
        # What was made from a record outlives its purge.
        purged = set(ledger.survey.ids_in_space(reach.space)) - reach.records.keys()
        near |= purged | _take(operation, selector, reach, _children(operation, purged))
        reach.conversations.update(ledger.conversations.rows_of(reach.person) if reach.person else ())
        near.update(shared_by(operation, selector.subject))
    _relate(operation, reach, near)
    while include_lineage and (reach.related_records or reach.related_conversations):
        reach.conversations |= reach.related_conversations
        _relate(operation, reach, _take(operation, selector, reach, list(reach.related_records.values())))
    reach.reviews.update(ledger.reviews.ids_in(reach.conversations), _reviews_elsewhere(operation, reach))
    return reach


def warn_of_nothing(call: str) -> None:
    logger.warning(
        "%s: this tenant holds nothing that matches. Check the tenant; names are matched exactly.", call
    )


def _reviews_elsewhere(operation: Operation, reach: Reach) -> set[str]:
    """Those of writing or deleting these records. A review's look-up is a keyed hash of what was asked."""
    reviews, askers = operation.ledger.reviews, set[str | None]()
    for record in filter(None, (found.opened for found in reach.records.values())):
        state = record.state
        askers.update(state.writers, state.pending, (record.content.conversation, state.retracted_by))
    ids = set()
    for id in reviews.ids_in(set(filter(None, askers)) - reach.conversations):
        # One that was tampered with must not stand in the erasure's way.
        with suppress(TamperedError):
            if (review := reviews.get(id)) and (review.body.record or review.body.target) in reach.records:
                ids.add(id)
    return ids


def _take(operation: Operation, selector: Selector, reach: Reach, found: Iterable[Surveyed]) -> set[str]:
    """Add records with their versions and their descendants by `parents`. Returns the versions spared."""
    ledger, spared = operation.ledger, set[str]()
    while new := {each.id: each for each in found if each.id not in reach.records}:
        reach.records |= new
        # A change that never took effect is no version of its key, and goes alone.
        once_current = [each for each in new.values() if each.status in ONCE_CURRENT]
        versions = list(ledger.survey.by_slot({each.slot for each in once_current}))
        # A row that was tampered with may claim someone else's key.
        vouched = {each.slot for each in once_current if each.opened}
        taken = {each.id: each for each in versions if each.slot in vouched and not selector.spares(each)}
        spared.update(version.id for version in versions if version.id not in taken)
        found = [*taken.values(), *_children(operation, new)]
    return spared


def _children(operation: Operation, parents: Collection[str]) -> list[Surveyed]:
    """In place of a child that is purged already, its own children."""
    ledger, children, seen = operation.ledger, dict[str, Surveyed](), set[str]()
    while (
        ids := {flow.target for flow in ledger.flows.out_of(parents) if flow.kind is FlowKind.PARENT} - seen
    ):
        seen |= ids
        children |= {found.id: found for found in ledger.survey.by_id(ids)}
        parents = ids - children.keys()
    return list(children.values())


def _relate(operation: Operation, reach: Reach, near: Collection[str]) -> None:
    ledger = operation.ledger
    records, conversations = descendants({*reach.records, *near}, ledger.flows.out_of)
    related = ledger.survey.by_id({*records, *near} - reach.records.keys())
    reach.related_records = {found.id: found for found in related}
    # The conversation that wrote a record most likely has its words in a checkpoint.
    writers = {
        writer
        for found in (*reach.records.values(), *reach.related_records.values())
        if found.opened
        for writer in found.opened.state.writers
    }
    reach.related_conversations = {
        id
        for id in writers.union(conversations) - reach.conversations
        if ledger.state.has_any(id) or ledger.reviews.ids_in([id])
    }
