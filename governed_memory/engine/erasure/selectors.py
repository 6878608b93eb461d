"""Which records an erasure is about, before their versions and descendants are added."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

from governed_memory.engine.inputs import JsonCopy, checked_batch, checked_text
from governed_memory.engine.work import Operation
from governed_memory.errors import InvalidInput
from governed_memory.index.filters import compile_filter
from governed_memory.index.terms import terms
from governed_memory.kernel.labels import ONCE_CURRENT
from governed_memory.kernel.names import OWN, checked_name, optional_name
from governed_memory.ledger.survey import Surveyed

_WILDCARDS = "*%?. "
_NAMES = ("subject", "key", "source", "ref")
_NAME_ONE = "An erasure never means everything: give subject, ids, key, source, ref, metadata or query."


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

    @property
    def is_person(self) -> bool:
        """A subject and nothing else: the person goes, and not just some records about them."""
        return all(getattr(self, part.name) is None for part in fields(self) if part.name != "subject")

    def names(self, user: str) -> bool:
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

    def _has_words(self, found: Surveyed) -> bool:
        content = found.record.content
        said = f"{content.text}\n{content.key or ''}\n{json.dumps(content.metadata, ensure_ascii=False)}"
        # A query may have no keyword at all, as when it is an emoji.
        return self._terms.issubset(terms(said)) if self._terms else self.query == content.text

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
) -> Selector:
    names = dict(zip(_NAMES, (subject, key, source, ref), strict=True))
    selector = Selector(
        **{argument: optional_name(value, argument) for argument, value in names.items()},  # type: ignore[arg-type]
        ids=None if ids is None else _checked_ids([ids] if isinstance(ids, str) else ids),
        metadata=None if metadata is None else _checked_metadata(metadata),
        query=None if query is None else checked_text(query, "query"),
    )
    if selector == Selector():
        raise InvalidInput(f"The selector is empty. {_NAME_ONE}")
    for argument in (*names, "query"):
        _refuse_wildcards([getattr(selector, argument) or "-"], argument)
    return selector


def selected(operation: Operation, selector: Selector, known: Collection[str], since: int) -> list[Surveyed]:
    """The matches now, given that `known` were the matches at the revision `since`."""
    found = candidates(operation, selector, known, since)
    return list({each.id: each for each in found if selector.admits(each)}.values())


def candidates(
    operation: Operation, selector: Selector, known: Collection[str] = (), since: int = -1
) -> Iterable[Surveyed]:
    """The records that meet the selector's indexed parts; with none, `known` and all that changed `since`."""
    survey = operation.ledger.survey
    if indexed := list(_indexed(operation, selector)):
        ids = set.intersection(*indexed)
        return chain(survey.by_id(ids), survey.removed(ids if selector.ids else ()))
    return chain(survey.by_id(known), survey.changed_since(since))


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
    """For a selector that matches no record. A name may truly have spaces around it, so none is trimmed."""
    given = {part: getattr(selector, part) for part in _NAMES}
    trimmed = {part: name.strip() for part, name in given.items() if name and name != name.strip()}
    if not trimmed or _is_known_person(operation, selector):
        return
    meant = replace(selector, **trimmed)
    if _is_known_person(operation, meant) or selected(operation, meant, (), -1):
        raise InvalidInput(
            f"Nothing matches with the spaces around {' and '.join(trimmed)}, "
            "but something does without them. Remove the spaces."
        )


def _is_known_person(operation: Operation, selector: Selector) -> bool:
    return bool(selector.subject and selector.is_person and operation.ledger.people.find(selector.subject))


def own_space(operation: Operation, subject: str) -> str:
    return operation.call.core.ledger.space(operation.principal.tenant, OWN, subject)


def shared_by(operation: Operation, subject: str) -> list[str]:
    """What the subject wrote to shared spaces."""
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
