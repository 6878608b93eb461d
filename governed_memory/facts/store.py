"""Where facts are stored, and how a conversation finds and writes them.

A state is stored under the key NAME, so it has one current value. Each member of a many-valued fact has the
key NAME in a namespace of its own, one level down. An event has the key "event:DIGEST", which is no name.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

from governed_memory.conversation import Conversation
from governed_memory.engine.inputs import FactOptions, WriteOptions
from governed_memory.errors import InvalidInput
from governed_memory.facts.plan import (
    FACTS,
    SECTION,
    Address,
    Kind,
    Outcome,
    Proposal,
    Step,
    address_of,
    digest,
    folded,
    kind_of,
    name_of,
)
from governed_memory.kernel.facts import Floor
from governed_memory.kernel.labels import Status, Trust
from governed_memory.kernel.names import checked_audience, checked_names
from governed_memory.kernel.policy import Policy
from governed_memory.results import Record

# A least score would lose synonyms: "Joined Globex" is hardly nearer to "Works at Initech" than noise.
_NEIGHBOURS = 5
_DECIDED_HERE = WriteOptions.__optional_keys__ - FactOptions.__optional_keys__


class FactStore:
    """Finds the facts of one space and namespace, and builds the writes that change them.

    Every read goes through the conversation, and returns only the facts that its `floor` admits.
    """

    def __init__(self, chat: Conversation, options: Mapping[str, Any]) -> None:
        self.chat = chat
        # Each option is used many times, and an iterator would be empty after the first.
        self.options: dict[str, Any] = {
            name: tuple(value) if isinstance(value, Iterator) else value
            for name, value in options.items()
            if value is not None
        }
        if taken := self.options.keys() & _DECIDED_HERE:
            raise InvalidInput(f"{min(taken)}= is decided for each fact. Leave it out.")
        metadata = self.options.get("metadata", {})
        if not isinstance(metadata, Mapping) or SECTION in metadata:
            raise InvalidInput(f'metadata must be a dict without the reserved key "{SECTION}".')
        self.namespace = checked_names(self.options.get("namespace", FACTS), "namespace")
        self.audience = checked_audience(self.options.get("audience"))

    @cached_property
    def policy(self) -> Policy:
        return self.chat.policy

    def trust(self) -> Trust:
        """The trust that a fact written now would have."""
        return self.chat.preview_write("-", **self.options, index=False).label.trust

    def as_stored(self, text: str, name: str) -> tuple[str, str]:
        """The text and the name, redacted. The name becomes a key, which the write itself does not redact."""
        options: Any = {**self.options, "metadata": {"name": name}, "identifiers": None, "index": False}
        record = self.chat.preview_write(text, **options)
        return record.text, record.metadata["name"]

    def namesakes(self, fact: Proposal, floor: Floor) -> list[Record]:
        """The known facts with the proposal's name or, for an event, with its text and date."""
        if fact.kind is not Kind.EVENT:
            return self._named(fact.name, floor)
        keys = [
            {**each._asdict(), "audience": self.audience} for each in self._event_addresses(fact, floor.least)
        ]
        return [record for record in self.chat.get_many(keys) if record]

    def is_unchanged(self, record: Record, floor: Floor) -> bool:
        """Whether the record is still the current or the held version."""
        return any(each.id == record.id for each in self._named(name_of(record), floor))

    def neighbours(self, fact: Proposal, floor: Floor) -> list[Record]:
        """The nearest known facts, which may be this one under another name."""
        # Critical slots would come with every search, however far they are.
        critical = [name for name, slot in self.policy.slots.items() if slot.critical]
        hits = self.chat.search(_searchable(fact), _NEIGHBOURS, **self._selection(floor, {"$nin": critical}))
        found = {hit.record.id: hit.record for hit in hits}
        for held in [record for record in found.values() if record.status is Status.HELD]:
            named = self._named(name_of(held), floor)
            found |= {record.id: record for record in named if address_of(record) == address_of(held)}
        # The filter saw the trust that each fact was written with, and the policy may have changed since.
        return [record for record in found.values() if floor.admits(record.label.trust)]

    def item(self, step: Step, trust: Trust, namesakes: Sequence[Record]) -> dict[str, Any]:
        """The item for `write_many` that carries out a step."""
        fact, target = step.fact, step.target
        if target and step.outcome is Outcome.REPEATED:
            # In full, since the gate stores a repeat as a new version if it serves more purposes.
            fact = replace(
                fact, text=target.text, kind=kind_of(target), name=name_of(target), relations=target.relations
            )
        section = {"name": fact.name, "kind": fact.kind.value, "trust": trust.value}
        return {
            **self.options,
            **(address_of(target) if target else self._new_address(fact, trust, namesakes))._asdict(),
            "text": fact.text,
            "index": True if fact.kind is Kind.EVENT else _searchable(fact),
            "kind": "fact",
            "at": fact.day,
            "relations": fact.relations,
            "metadata": {**self.options.get("metadata", {}), SECTION: section},
            "identifiers": [*checked_names(self.options.get("identifiers"), "identifiers"), SECTION],
            "if_version": target.version if target else 0,
            "hold": bool(step.doubt),
            "reinforce": step.outcome is Outcome.REPEATED,
        }

    def _new_address(self, fact: Proposal, trust: Trust, namesakes: Sequence[Record]) -> Address:
        """Where a new fact goes. It follows from the fact, so that concurrent calls conflict."""
        if fact.kind is Kind.STATE:
            return Address(self.namespace, fact.name)
        if fact.kind is Kind.EVENT:
            return self._event_addresses(fact, trust)[0]
        # A member keeps its address when it is reworded, so the first choice may be taken.
        taken = {record.namespace for record in namesakes}
        places = ((*self.namespace, digest(fact.text, trust, attempt)) for attempt in count())
        return Address(next(place for place in places if place not in taken), fact.name)

    def _event_addresses(self, fact: Proposal, trust: Trust) -> list[Address]:
        """Where the event is stored, and where format 2, which ignored case, would have stored it."""
        day = str(fact.day)
        digests = (digest("exact", fact.text, day, trust), digest(folded(fact.text), day, trust))
        return [Address(self.namespace, f"event:{each}") for each in digests]

    def _named(self, name: str, floor: Floor) -> list[Record]:
        return self.chat._list_with_shadowed(**self._selection(floor, {"$eq": name}))

    def _selection(self, floor: Floor, name: Mapping[str, object]) -> dict[str, Any]:
        depth = len(self.namespace)
        wanted = {
            "name": name,
            "kind": {"$in": [Kind.STATE.value, Kind.MEMBER.value]},
            "trust": {"$in": [level.value for level in floor.levels]},
        }
        return {
            "audience": self.audience,
            "namespace": lambda namespace: (
                namespace[:depth] == self.namespace and len(namespace) <= depth + 1
            ),
            "filter": {SECTION: wanted},
        }


def _searchable(fact: Proposal) -> str:
    return f"{fact.name}: {fact.text}"
