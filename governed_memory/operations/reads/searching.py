"""Searches of the present and of the past, with critical slots ahead of the ranking."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from governed_memory.index.ranking import Query, Ranked, rank
from governed_memory.index.space import Space
from governed_memory.index.terms import terms
from governed_memory.index.view import Selection, View
from governed_memory.kernel.gates.contests import may_pin
from governed_memory.kernel.labels import LIVE
from governed_memory.ledger.record_rows import RecordCopy, StoredRecord, Viewer
from governed_memory.limits import MAX_QUERY_TERMS
from governed_memory.operations.core import Call, Operation, require
from governed_memory.operations.reads.objections import Objections
from governed_memory.operations.reads.reading import Finder, read_proposed
from governed_memory.operations.reads.reranking import WordedQuery, reranking_for
from governed_memory.operations.reads.scopes import Scope
from governed_memory.operations.tokens import estimate_tokens
from governed_memory.operations.visit import Caller
from governed_memory.results import Hit, Results


def query_for(
    call: Call,
    text: str,
    vector: object,
    k: int,
    offset: int,
    min_score: float,
    diversity: float = 0.0,
    pool: int = 0,
) -> Query:
    """Embeds the text, unless a vector is given."""
    call.measurement.query = text
    keywords = [*dict.fromkeys(terms(text))][:MAX_QUERY_TERMS]
    meaning = call.core.vectorizer.query(text, vector)
    return WordedQuery(meaning, keywords, k, offset, min_score, diversity, pool, text)


class Search(Finder):
    query: Query

    def __init__(self, call: Call, scope: Scope, query: Query) -> None:
        self._call, self._scope, self.query = call, scope, query
        self._reranking = reranking_for(call, query)
        self._critical: list[str] = []
        self._scores: dict[str, float] = {}

    def run(self, caller: Caller) -> Results[Hit]:
        records, objections = read_proposed(self._call, caller, self._scope, self)
        scores = self._scores
        return Results((Hit(r, scores.get(r.id, 1.0), r.id not in scores) for r in records), objections)

    def runs_under_lock(self, call: Call, spaces: Sequence[str], *, is_last_attempt: bool) -> bool:
        # The last attempt leaves out what changed meanwhile, which a critical slot must never be.
        return (is_last_attempt and bool(self._critical)) or (
            not self._reranking and call.core.index.is_quick(spaces)
        )

    def load(self, operation: Operation, viewer: Viewer, spaces: Sequence[str]) -> list[Space]:
        loaded = super().load(operation, viewer, spaces)
        self._critical = []
        if operation.policy.critical_keys:
            self._pin(operation, viewer, self._under_critical_keys(operation, viewer, loaded))
        return loaded

    def propose(self, views: Sequence[View]) -> list[str]:
        query, critical = self.query, self._critical
        if not critical:
            ranked = self._best(views, query) if query.k else []
        else:
            end = query.offset + query.k
            ranked = self._best(views, replace(query, k=end + len(critical), offset=0))
            pinned = set(critical)
            ranked = [each for each in ranked if each.id not in pinned][query.offset : end]
        self._scores = {each.id: each.score for each in ranked}
        return [*(() if query.offset else critical), *self._scores]

    def _best(self, views: Sequence[View], query: Query) -> list[Ranked]:
        if self._reranking:
            return self._reranking.rank(views, query, self._rank, is_locked=self.is_locked)
        return self._rank(views, query)

    def _rank(self, views: Sequence[View], query: Query) -> list[Ranked]:
        return self._call.core.index.rank(views, query)

    def _pin(self, operation: Operation, viewer: Viewer, candidates: Iterable[StoredRecord]) -> None:
        # A critical value holds until a change to it is approved, for the conversation that asked too.
        scope = replace(self._scope, include_shadowed=True)
        gate = scope.gate(operation, Objections())
        pinned = [
            record
            for record in candidates
            if gate(record.state.standing, record.relation_to(viewer))
            and (scope.namespace is None or scope.namespace(record.content.namespace))
            and (scope.metadata is None or scope.metadata(record.content.metadata))
        ]
        require(may_pin, operation.policy, sum(estimate_tokens(record.content.text) for record in pinned))
        self._critical = [record.id for record in sorted(pinned, key=lambda record: record.position)]
        self.proposes_shadowed = bool(pinned)

    def _under_critical_keys(
        self, operation: Operation, viewer: Viewer, spaces: Sequence[Space]
    ) -> Iterator[StoredRecord]:
        """The index knows no keys, so each is looked up in each namespace that the search covers."""
        records = operation.ledger.records
        gate = replace(self._scope, include_shadowed=True).gate(operation, Objections())
        selection = Selection(gate, viewer, self._scope.namespace)
        slots: dict[str, None] = {}
        for view in (space.view(selection) for space in spaces if len(space)):
            for first in np.unique(view.selected(view.columns.namespace), return_index=True)[1].tolist():
                for key in operation.policy.critical_keys:
                    slots[records.slot(view.space.id, view.entry(first).namespace, "key", key)] = None
        records.load_tips(slots)
        return (tip for slot in slots for tip in records.tips(slot))


class PastSearch(Search):
    """The index holds only live records, so this lays out spaces of its own, for the one search."""

    def __init__(
        self, call: Call, scope: Scope, query: Query, moment: datetime | None, *, every_version: bool
    ) -> None:
        super().__init__(call, scope, query)
        self._moment, self._every_version = moment, every_version

    def runs_under_lock(self, call: Call, spaces: Sequence[str], *, is_last_attempt: bool) -> bool:
        return is_last_attempt and bool(self._critical)

    def load(self, operation: Operation, viewer: Viewer, spaces: Sequence[str]) -> list[Space]:
        versions = {id: self._versions(operation, id) for id in spaces}
        critical = (
            record
            for records in versions.values()
            for record in records
            if operation.policy.is_critical(record.content.key) and self._is_current(record)
        )
        self._pin(operation, viewer, critical)
        loaded = [Space(id) for id in spaces]
        for space in loaded:
            space.follow(lambda id, _: versions[id], operation.ledger.tenant.revision)
        return loaded

    def _rank(self, views: Sequence[View], query: Query) -> list[Ranked]:
        return rank(views, query, lambda *_: None)

    def _versions(self, operation: Operation, space: str) -> list[StoredRecord]:
        survey = operation.ledger.survey
        found = (each.record for each in survey.by_id(survey.ids_in_space(space)))
        return sorted(filter(self._is_wanted, found), key=lambda record: record.position)

    def _is_wanted(self, record: RecordCopy) -> bool:
        if not self._every_version:
            return self._is_current(record)
        if self._moment is None:
            return True
        start, _ = record.validity(self._moment)
        return start is not None and start <= self._moment

    def _is_current(self, record: RecordCopy) -> bool:
        if self._moment is None:
            return record.state.standing.status in LIVE
        start, end = record.validity(self._moment)
        return start is not None and start <= self._moment and (end is None or self._moment < end)
