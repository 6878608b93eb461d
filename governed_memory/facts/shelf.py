"""One space's facts, as one writer finds and changes them, through its conversation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

from governed_memory.conversation import Conversation
from governed_memory.engine.inputs import FactOptions, WriteOptions
from governed_memory.errors import InvalidInput
from governed_memory.facts.deciding import Proposal, Step
from governed_memory.facts.layout import (
    FACTS,
    SECTION,
    Address,
    Kind,
    address_of,
    digest,
    folded,
    kind_of,
    name_of,
)
from governed_memory.facts.results import Outcome
from governed_memory.kernel.labels import Status, Trust
from governed_memory.kernel.names import checked_audience, checked_names
from governed_memory.kernel.policy import Policy
from governed_memory.results import Record

# A floor on the score would lose synonyms: "Joined Globex" is hardly nearer to "Works at Initech" than noise.
_NEIGHBOURS = 5
_DECIDED_HERE = WriteOptions.__optional_keys__ - FactOptions.__optional_keys__


class Shelf:
    """It reads no fact less trusted than the writer, unless asked to, so those neither taint nor sway it."""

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
        """That of a write made now."""
        return self.chat.preview_write("-", **self.options, index=False).label.trust

    def as_stored(self, text: str, name: str) -> tuple[str, str]:
        """Keys are not scanned for sensitive data, so all that goes into one is redacted first."""
        options: Any = {**self.options, "metadata": {"name": name}, "identifiers": None, "index": False}
        record = self.chat.preview_write(text, **options)
        return record.text, record.metadata["name"]

    def namesakes(self, fact: Proposal, least: Trust) -> list[Record]:
        if fact.kind is not Kind.EVENT:
            return self._named(fact.name, least)
        keys = [{**each._asdict(), "audience": self.audience} for each in self._event_addresses(fact, least)]
        return [record for record in self.chat.get_many(keys) if record]

    def is_unchanged(self, record: Record, least: Trust) -> bool:
        return any(each.id == record.id for each in self._named(name_of(record), least))

    def neighbours(self, fact: Proposal, least: Trust) -> list[Record]:
        """The facts that may be this one under another name. Critical ones would come with every search."""
        critical = [name for name, slot in self.policy.slots.items() if slot.critical]
        hits = self.chat.search(_searchable(fact), _NEIGHBOURS, **self._selection(least, {"$nin": critical}))
        found = {hit.record.id: hit.record for hit in hits}
        for held in [record for record in found.values() if record.status is Status.HELD]:
            named = self._named(name_of(held), least)
            found |= {record.id: record for record in named if address_of(record) == address_of(held)}
        # The policy may have changed since the trust was noted.
        return [record for record in found.values() if record.label.trust.rank >= least.rank]

    def item(self, step: Step, trust: Trust, namesakes: Sequence[Record]) -> dict[str, Any]:
        """The write that carries a step out."""
        fact, target = step.fact, step.target
        if target and step.outcome is Outcome.REPEATED:
            # In full, since the gate stores a repeat as a new version if it serves more purposes.
            fact = replace(fact, text=target.text, kind=kind_of(target), name=name_of(target))
        section = {"name": fact.name, "kind": fact.kind.value, "trust": trust.value}
        return {
            **self.options,
            **(address_of(target) if target else self._new_address(fact, trust, namesakes))._asdict(),
            "text": fact.text,
            "index": True if fact.kind is Kind.EVENT else _searchable(fact),
            "kind": "fact",
            "at": fact.day,
            "metadata": {**self.options.get("metadata", {}), SECTION: section},
            "identifiers": [*checked_names(self.options.get("identifiers"), "identifiers"), SECTION],
            "if_version": target.version if target else 0,
            "hold": bool(step.doubt),
            "reinforce": step.outcome is Outcome.REPEATED,
        }

    def _new_address(self, fact: Proposal, trust: Trust, namesakes: Sequence[Record]) -> Address:
        """The same for the same words, so that concurrent calls meet at one key."""
        if fact.kind is Kind.STATE:
            return Address(self.namespace, fact.name)
        if fact.kind is Kind.EVENT:
            return self._event_addresses(fact, trust)[0]
        # A member keeps its address when it is reworded.
        taken = {record.namespace for record in namesakes}
        places = ((*self.namespace, digest(fact.text, trust, attempt)) for attempt in count())
        return Address(next(place for place in places if place not in taken), fact.name)

    def _event_addresses(self, fact: Proposal, trust: Trust) -> list[Address]:
        """Where the event is stored, and where format 2, which ignored case, would have stored it."""
        day = str(fact.day)
        digests = (digest("exact", fact.text, day, trust), digest(folded(fact.text), day, trust))
        return [Address(self.namespace, f"event:{each}") for each in digests]

    def _named(self, name: str, least: Trust) -> list[Record]:
        return self.chat._list_with_shadowed(**self._selection(least, {"$eq": name}))

    def _selection(self, least: Trust, name: Mapping[str, object]) -> dict[str, Any]:
        depth = len(self.namespace)
        wanted = {
            "name": name,
            "kind": {"$in": [Kind.STATE.value, Kind.MEMBER.value]},
            "trust": {"$in": [level.value for level in Trust if level.rank >= least.rank]},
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
