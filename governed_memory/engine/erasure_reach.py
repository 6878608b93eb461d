"""Which records, conversations and reviews an erasure or an export covers."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from governed_memory.engine.inputs import JsonCopy, checked_batch, checked_text
from governed_memory.engine.work import Operation
from governed_memory.errors import InvalidInput, TamperedError
from governed_memory.index.filters import compile_filter
from governed_memory.index.terms import terms
from governed_memory.kernel.labels import ONCE_CURRENT, Label
from governed_memory.kernel.lineage import FlowKind, descendants
from governed_memory.kernel.names import OWN, checked_name, optional_name
from governed_memory.ledger.erasures import Surveyed
from governed_memory.notices import logger

_WILDCARDS = "*%?. "
_NAMES = ("subject", "key", "source", "ref")
_NAME_ONE = "An erasure never means everything: give subject, ids, key, source, ref, metadata or query."
# How often a plan or an export is made again, because an erasure overtook it.
ATTEMPTS = 3


@dataclass(frozen=True)
class Selector:
    """A record must meet every part that is given. Stored as JSON under these field names."""

    subject: str | None = None
    ids: tuple[str, ...] | None = None
    source: str | None = None
    ref: str | None = None
    metadata: dict[str, Any] | None = None
    query: str | None = None
    key: str | None = None
    keep: tuple[str, ...] = ()

    @property
    def is_person(self) -> bool:
        """Whether it is a subject alone, which erases the person and not just records about them."""
        return self == Selector(self.subject, keep=self.keep)

    def names(self, user: str) -> bool:
        """Whether the user's name stands anywhere in the selector."""
        if self.subject == user:
            return True
        said = json.dumps([self.key, self.source, self.ref, self.metadata, self.query], ensure_ascii=False)
        name = re.escape(json.dumps(user, ensure_ascii=False)[1:-1])
        return re.search(rf"(?<![^\W_]){name}(?![^\W_])", said, re.IGNORECASE) is not None

    def spares(self, version: Surveyed) -> bool:
        """Whether another version of a selected record's key is someone else's, or from somewhere else."""
        if version.opened is None:
            return False
        content = version.opened.content
        return (
            bool(self.subject and content.subjects and self.subject not in content.subjects)
            or self.source not in (None, content.source)
            or self.ref not in (None, content.ref)
        )

    def admits(self, found: Surveyed) -> bool:
        """Whether the record meets the parts that no index answers."""
        return (
            (self.source is None or found.record.content.source == self.source)
            and (self.key is None or found.record.content.key == self.key)
            and (self.metadata is None or self._filter(found.record.content.metadata))
            and (self.query is None or self._has_words(found))
        )

    def has_words_in(self, text: str) -> bool:
        """Whether the text holds every keyword of the query, and there is one."""
        return bool(self._terms) and self._terms.issubset(terms(text))

    def _has_words(self, found: Surveyed) -> bool:
        content = found.record.content
        fields = json.dumps([content.metadata, content.entities, content.relations], ensure_ascii=False)
        said = f"{content.text}\n{content.key or ''}\n{fields}"
        # A query may have no keyword at all, as when it is an emoji.
        return self.has_words_in(said) if self._terms else self.query == content.text

    @cached_property
    def _filter(self) -> Callable[[Mapping[str, Any]], bool]:
        return compile_filter(self.metadata or {})

    @cached_property
    def _terms(self) -> frozenset[str]:
        return frozenset(terms(self.query or ""))


def checked_selector(
    subject: object,
    ids: Iterable[str] | None,
    key: object,
    source: object,
    ref: object,
    metadata: object,
    query: object,
    keep: Iterable[str],
) -> Selector:
    given = zip(_NAMES, (subject, key, source, ref), strict=True)
    names: dict[str, Any] = {argument: optional_name(value, argument) for argument, value in given}
    selector = Selector(
        **names,
        ids=None if ids is None else _checked_ids([ids] if isinstance(ids, str) else ids),
        metadata=None if metadata is None else _checked_metadata(metadata),
        query=None if query is None else checked_text(query, "query"),
    )
    if selector == Selector():
        raise InvalidInput(f"The selector is empty. {_NAME_ONE}")
    for argument in (*names, "query"):
        _refuse_wildcards([getattr(selector, argument) or "-"], argument)
    kept = checked_batch([keep] if isinstance(keep, str) else keep, "keep")
    return replace(selector, keep=tuple(checked_name(id, "Each of keep").strip() for id in kept))


def matching_records(
    operation: Operation, selector: Selector, known: Collection[str], since: int
) -> Iterator[Surveyed]:
    """The matches now, given that `known` were the matches at the revision `since`. One may come twice."""
    return filter(selector.admits, candidates(operation, selector, known, since))


def candidates(
    operation: Operation, selector: Selector, known: Collection[str] = (), since: int = -1
) -> Iterable[Surveyed]:
    """The records that meet the selector's indexed parts; with none, `known` and all that changed `since`."""
    survey = operation.ledger.survey
    if indexed := list(_indexed(operation, selector)):
        ids = set.intersection(*indexed)
        return chain(survey.by_id(ids), survey.removed(ids if selector.ids else ()))
    return chain(survey.by_id(known), survey.changed_since(since))


def conversations_quoting(operation: Operation, selector: Selector) -> list[str]:
    """The conversations that observed the query's words, and keep them as evidence. Use a snapshot."""
    if selector.query is None:
        return []
    ledger = operation.ledger
    if selector.subject is None:
        conversations = ledger.conversations.all()
    else:
        conversations = ledger.conversations.owned_by(ledger.people.find(selector.subject) or "")
    return [each.id for each in conversations if any(map(selector.has_words_in, ledger.evidence.texts(each)))]


def similar_names(operation: Operation, subject: str | None) -> tuple[str, ...]:
    """Other spellings of the subject that the tenant knows."""
    if subject is None:
        return ()
    ledger = operation.ledger
    # Someone who is only ever a record's subject is stored as a keyed hash, which can only be guessed at.
    guesses = {subject.lower(), subject.upper(), subject.title()} - {subject}
    mentioned = {name for name in guesses if ledger.records.tagged("subject", name)}
    return tuple(sorted(mentioned.union(ledger.people.named_like(subject))))


def refuse_stray_spaces(operation: Operation, selector: Selector) -> None:
    """Refuse a selector that would match if its names were trimmed. Call it when nothing matched."""
    given = {part: getattr(selector, part) for part in _NAMES}
    trimmed = {part: name.strip() for part, name in given.items() if name and name != name.strip()}
    if not trimmed or _is_known_person(operation, selector):
        return
    meant = replace(selector, **trimmed)
    if _is_known_person(operation, meant) or any(matching_records(operation, meant, (), -1)):
        raise InvalidInput(
            f"Nothing matches with the spaces around {' and '.join(trimmed)}, "
            "but something does without them. Remove the spaces."
        )


def _is_known_person(operation: Operation, selector: Selector) -> bool:
    return bool(selector.subject and selector.is_person and operation.ledger.people.find(selector.subject))


def own_space(operation: Operation, subject: str) -> str:
    return operation.call.core.ledger.space(operation.principal.tenant, OWN, subject)


def shared_by(operation: Operation, subject: str) -> list[str]:
    """The ids of what the subject wrote to shared spaces."""
    person = operation.ledger.people.find(subject)
    return operation.ledger.records.tagged("author", person) if person else []


def _indexed(operation: Operation, selector: Selector) -> Iterator[set[str]]:
    ledger = operation.ledger
    if selector.ids is not None:
        yield set(selector.ids)
    if selector.ref is not None:
        yield set(ledger.records.tagged("ref", selector.ref))
    if selector.subject is not None:
        shared = ledger.survey.statuses(shared_by(operation, selector.subject))
        yield {
            *ledger.survey.ids_in_space(own_space(operation, selector.subject)),
            *ledger.records.tagged("subject", selector.subject),
            *(id for id, status in shared.items() if status not in ONCE_CURRENT),
        }


def _checked_ids(ids: Iterable[str]) -> tuple[str, ...]:
    checked = tuple(checked_name(id, "Each of ids").strip() for id in checked_batch(ids, "ids"))
    if not checked:
        raise InvalidInput(f"ids is empty. {_NAME_ONE}")
    _refuse_wildcards(checked, "ids")
    return checked


def _checked_metadata(metadata: object) -> dict[str, Any]:
    copy = JsonCopy(metadata, "metadata")
    _refuse_wildcards(filter(None, copy.strings), "metadata")
    if not copy.value or compile_filter(copy.value)({}):
        raise InvalidInput(
            f"metadata is empty, or a wildcard: it matches records that have none. {_NAME_ONE}"
        )
    return copy.value


def _refuse_wildcards(values: Iterable[str], argument: str) -> None:
    if any(not value.strip(_WILDCARDS) for value in values):
        raise InvalidInput(f"{argument} is a wildcard. {_NAME_ONE}")


@dataclass
class Reach:
    """All that an erasure would destroy, and what only lineage ties to it.

    Conversations go by the ledger's ids. `subject`, `person` and `space` are set only for a whole person.

    Attributes:
        records: The status of each. The fields from `places` to `waiting` are all else that is kept of them.
        places: For each space, the position and id of its records.
        askers: The conversations that wrote them, or asked to change them.
        waiting: The reviews that they wait for.
        traced: The records and conversations whose lineage was followed, at `revision`.
        lookouts: The spaces of those records, with the slots that were seen in each.
        met: The other conversations that lineage led to, whether or not they hold anything.
    """

    records: dict[str, str] = field(default_factory=dict)
    conversations: set[str] = field(default_factory=set)
    reviews: set[str] = field(default_factory=set)
    subject: str | None = None
    person: str | None = None
    space: str | None = None
    places: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)
    labels: set[Label] = field(default_factory=set)
    writers: set[str] = field(default_factory=set)
    askers: set[str] = field(default_factory=set)
    waiting: set[str] = field(default_factory=set)
    related_records: set[str] = field(default_factory=set)
    related_conversations: set[str] = field(default_factory=set)
    revision: int = 0
    traced: set[str] = field(default_factory=set)
    lookouts: dict[str, set[str]] = field(default_factory=dict)
    met: set[str] = field(default_factory=set)

    def add(self, found: Surveyed) -> None:
        self.records[found.id] = found.status
        self.places.setdefault(found.space, []).append((found.position, found.id))
        self.watch(found)
        if found.opened is None:
            self.unreadable.add(found.id)
            return
        content, state = found.opened.content, found.opened.state
        self.labels.add(state.standing.label)
        self.writers.update(state.writers)
        self.askers.update(
            state.writers, state.pending, filter(None, (content.conversation, state.retracted_by))
        )
        self.waiting.update(filter(None, (state.review, *state.pending.values())))

    def watch(self, found: Surveyed) -> None:
        self.lookouts.setdefault(found.space, set()).add(found.slot)

    @property
    def is_empty(self) -> bool:
        return not (self.person or self.records or self.conversations or self.reviews)

    def fingerprint(self, operation: Operation) -> str:
        """A hash of what is covered. It omits empty conversations, so that a search spoils no plan."""
        covered = [
            sorted(self.records.items()),
            sorted(filter(operation.ledger.state.has_any, self.conversations)),
            sorted(self.reviews),
        ]
        return hashlib.sha256(json.dumps(covered).encode()).hexdigest()


def is_unerased(operation: Operation, reach: Reach, records: Iterable[str], revision: int) -> bool:
    """Whether what a snapshot found at that revision may still leave: none of it has been erased since."""
    ledger = operation.ledger
    is_gone = reach.person is not None and ledger.people.find(reach.subject or "") != reach.person
    return not is_gone and ledger.records.erased_since(revision).isdisjoint(records)


def surroundings(operation: Operation, selector: Selector, reach: Reach) -> list[object]:
    """While this stays as it was when `reach` was found, `reach_of` would find the same again.

    It must cover all that `reach_of` reads. It is quick, since it opens no record that is unchanged.
    """
    ledger, subject = operation.ledger, selector.subject or ""
    person = ledger.people.find(subject)
    slots = set[str]().union(*reach.lookouts.values())
    changed = ledger.records.changed_in(reach.lookouts, reach.revision)
    return [
        list(_indexed(operation, selector)) or any(matching_records(operation, selector, (), reach.revision)),
        any(id in reach.traced or slot in slots for id, slot in changed),
        ledger.survey.outflow(reach.traced),
        person and {person, *ledger.conversations.rows_of(person), *shared_by(operation, subject)},
        set(ledger.reviews.ids_in(reach.conversations | reach.askers)),
        {id for id in reach.met if _may_quote(operation, id)},
    ]


def reach_of(
    operation: Operation,
    selector: Selector,
    matches: Iterable[Surveyed],
    quoting: Collection[str] = (),
    *,
    include_lineage: bool,
) -> Reach:
    """All that goes with the matches. The `quoting` conversations are related, whatever their lineage."""
    ledger, reach = operation.ledger, Reach(revision=operation.ledger.tenant.revision)
    near = _take(operation, selector, reach, matches)
    if selector.subject and selector.is_person:
        person, space = ledger.people.find(selector.subject), own_space(operation, selector.subject)
        in_space = set(ledger.survey.ids_in_space(space))
        # A record that is kept in their own space is still filed under their name.
        if in_space.isdisjoint(selector.keep):
            reach.subject, reach.person, reach.space = selector.subject, person, space
        # What was made from a record outlives its purge.
        purged = in_space.difference(reach.records, selector.keep)
        near |= purged | _take(operation, selector, reach, _children(operation, purged))
        reach.conversations.update(ledger.conversations.rows_of(person) if person else ())
        near.update(shared_by(operation, selector.subject))
    _relate(operation, reach, near)
    reach.related_conversations.update(quoting)
    while include_lineage and (
        reach.related_records.difference(selector.keep) or reach.related_conversations
    ):
        reach.conversations |= reach.related_conversations
        _relate(
            operation, reach, _take(operation, selector, reach, ledger.survey.by_id(reach.related_records))
        )
    reach.traced.update(selector.keep)
    for kept in ledger.survey.by_id(selector.keep):
        reach.related_records.add(kept.id)
        reach.watch(kept)
    reach.reviews.update(ledger.reviews.ids_in(reach.conversations), _reviews_elsewhere(operation, reach))
    return reach


def warn_of_nothing(call: str) -> None:
    logger.warning(
        "%s: this tenant holds nothing that matches. Check the tenant; names are matched exactly.", call
    )


def _reviews_elsewhere(operation: Operation, reach: Reach) -> set[str]:
    """Other conversations' reviews of writing or deleting these records. Each holds a hash of one."""
    reviews, ids = operation.ledger.reviews, set()
    for id in reviews.ids_in(reach.askers - reach.conversations):
        # One that was tampered with must not stand in the erasure's way.
        with suppress(TamperedError):
            if (review := reviews.get(id)) and (review.body.record or review.body.target) in reach.records:
                ids.add(id)
    return ids


def _take(operation: Operation, selector: Selector, reach: Reach, found: Iterable[Surveyed]) -> set[str]:
    """Add records with their versions and their descendants by `parents`. Returns the versions spared."""
    survey, spared, kept = operation.ledger.survey, set[str](), set(selector.keep)
    while True:
        new, slots, vouched = [], set(), set()
        for each in found:
            if each.id not in reach.records and each.id not in kept:
                reach.add(each)
                new.append(each.id)
                # A change that never took effect is no version of its key, and goes alone.
                if each.status in ONCE_CURRENT:
                    slots.add(each.slot)
                    # A row that was tampered with may claim someone else's key.
                    if each.opened:
                        vouched.add(each.slot)
        if not new:
            return spared
        versions = survey.ids_in_slots(slots) - reach.records.keys()
        taken = {
            each.id for each in survey.by_id(versions) if each.slot in vouched and not selector.spares(each)
        }
        spared |= versions - taken
        found = chain(survey.by_id(taken), _children(operation, new))


def _children(operation: Operation, parents: Collection[str]) -> Iterator[Surveyed]:
    """The records derived from these by `parents`. A purged child is replaced by its own children."""
    ledger, seen = operation.ledger, set[str]()
    while (
        ids := {flow.target for flow in ledger.flows.out_of(parents) if flow.kind is FlowKind.PARENT} - seen
    ):
        seen |= ids
        parents = purged = set(ids)
        for found in ledger.survey.by_id(ids):
            purged.remove(found.id)
            yield found


def _relate(operation: Operation, reach: Reach, near: Collection[str]) -> None:
    """Set what is related: `near`, and what lineage ties to that or to the records."""
    ledger = operation.ledger
    records, conversations = descendants({*reach.records, *near}, ledger.flows.out_of)
    reach.traced.update(reach.records, near, records, conversations)
    # The conversation that wrote a record most likely has its words in a checkpoint.
    reach.related_records, met = set(), reach.writers.union(conversations)
    for found in ledger.survey.by_id({*records, *near} - reach.records.keys()):
        reach.related_records.add(found.id)
        reach.watch(found)
        met.update(found.opened.state.writers if found.opened else ())
    met -= reach.conversations
    reach.met |= met
    reach.related_conversations = {id for id in met if _may_quote(operation, id)}


def _may_quote(operation: Operation, conversation: str) -> bool:
    """Whether it holds any state, review or evidence."""
    ledger = operation.ledger
    if ledger.state.has_any(conversation) or ledger.reviews.ids_in([conversation]):
        return True
    try:
        return any(each.body.evidence_bytes for each in ledger.conversations.get_many([conversation]))
    except TamperedError:
        return True
