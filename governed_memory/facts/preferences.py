"""Preferences: stated ones are facts, and inferred ones are worked out from evidence, with no model."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from governed_memory.conversation import Conversation
from governed_memory.engine.inputs import checked_text
from governed_memory.errors import Conflict, InvalidInput
from governed_memory.facts.extraction import ExtractedFact
from governed_memory.facts.plan import (
    FACTS,
    PREFERENCES,
    SECTION,
    Change,
    Kind,
    Proposal,
    canonical_name,
    digest,
    folded,
    inferred_ref,
    name_of,
)
from governed_memory.facts.reconciliation import reconcile
from governed_memory.facts.store import FactStore
from governed_memory.kernel.facts import EVIDENCE_FLOOR, NO_FLOOR, Floor, counts_as_evidence
from governed_memory.kernel.labels import Status
from governed_memory.kernel.names import OWN, checked_name
from governed_memory.results import Record
from governed_memory.workers import async_twin

_EVIDENCE, _INFERRED = "evidence", "inferred"
# Stored beside an inferred preference. If it is found alone, someone has removed the preference.
_MARKER = "inference"
_NOT_A_FACT = "Seen once, and not established: "


class Preferences:
    """One user's preferences, by name. An inferred one needs evidence from `conversations` conversations."""

    def __init__(self, chat: Conversation, *, conversations: int = 3) -> None:
        if type(conversations) is not int or conversations < 2:
            raise InvalidInput("conversations must be a whole number, 2 or more.")
        self._chat, self._needed = chat, conversations

    def state(self, name: str, text: str, *, source: str | None = None, ref: str | None = None) -> Change:
        """Store a preference that the user stated, as the fact that `remember` would keep under that name."""
        self._name(name)
        said = ExtractedFact.model_construct(text=checked_text(text, "text"), kind=Kind.STATE, name=name)
        return reconcile(FactStore(self._chat, {"source": source, "ref": ref}), text, [said], lambda _: {})[0]

    def note(
        self, name: str, text: str, *, source: str | None = None, ref: str | None = None
    ) -> Record | None:
        """Store this conversation's evidence for a preference. Returns None if it is not trusted.

        Evidence agrees when its text does, but for case and spacing.
        """
        name = self._name(name)
        item: dict[str, Any] = {
            **_described(name, _EVIDENCE),
            "text": _NOT_A_FACT + checked_text(text, "text"),
            # Nested conversations are one occasion, so they share the outermost one's piece.
            "key": f"{_EVIDENCE}:{digest(name, self._chat._caller.home or self._chat.id)}",
            "index": False,
            "source": source,
            "ref": ref,
        }
        if not EVIDENCE_FLOOR.admits(self._chat.preview_write(**item).label.trust):
            return None
        evidence = self._chat.write(**item)
        self._update(name, EVIDENCE_FLOOR)
        return evidence

    def get(self, name: str) -> Record | None:
        """The stated preference, else the one that the evidence supports now, whose `kind` is "inferred"."""
        return self._update(self._name(name), NO_FLOOR)

    def refresh(self) -> None:
        """Bring every inferred preference into line with its evidence, so that searches are right too."""
        for name in dict.fromkeys(map(name_of, self._stored({"$in": [_EVIDENCE, _INFERRED]}))):
            self._update(name, NO_FLOOR)

    astate = async_twin(state)
    anote = async_twin(note)
    aget = async_twin(get)
    arefresh = async_twin(refresh)

    def _name(self, name: str) -> str:
        canonical = canonical_name(self._chat.policy, checked_name(name, "name"))
        if not any(map(str.isalnum, canonical)):
            raise InvalidInput("name must hold a letter or a digit.")
        return canonical

    def _update(self, name: str, floor: Floor) -> Record | None:
        """Bring the inferred preference into line with its evidence, and return the preference that holds."""
        stated = self._stated(name, floor)
        stored = self._stored({"$in": [_EVIDENCE, _INFERRED]}, name)
        evidence = [record for record in stored if record.kind == _EVIDENCE]
        winning = [] if stated else _winning_evidence(evidence, self._needed)
        ids = {record.id for record in winning}
        found = [record for record in stored if record.kind != _EVIDENCE]
        supported = [each for each in found if len(each.parents) >= self._needed and ids >= set(each.parents)]
        standing = next((record for record in supported if record.kind == _INFERRED), None)
        kept = [record for record in supported if standing is None or record.parents == standing.parents]
        self._chat.delete_many(record.id for record in found if record not in kept)
        if winning and not supported and not self._is_stated_unread(name):
            standing = self._infer(name, winning[-self._needed :])
            # A statement made meanwhile found nothing to retract.
            if stated := self._stated(name, floor):
                self._chat.delete_by_ref(inferred_ref(name), namespace=PREFERENCES)
        return stated or standing

    def _stated(self, name: str, floor: Floor) -> Record | None:
        found = FactStore(self._chat, {}).namesakes(Proposal("", Kind.STATE, name), floor)
        return next((record for record in reversed(found) if record.status is Status.ACTIVE), None)

    def _is_stated_unread(self, name: str) -> bool:
        """Whether a statement below the floor exists. A preview finds it without tainting the reader."""
        try:
            self._chat.preview_write("-", key=name, namespace=FACTS, if_version=0, index=False)
        except Conflict:
            return True
        return False

    def _infer(self, name: str, parents: Sequence[Record]) -> Record | None:
        # A key of its own for each set of parents, since a quarantined one could not be written again.
        key = f"{_INFERRED}:{digest([record.id for record in parents])}"
        item: dict[str, Any] = {
            **_described(name, _INFERRED),
            "text": parents[-1].text.removeprefix(_NOT_A_FACT),
            "key": key,
            "if_version": 0,
            "ref": inferred_ref(name),
            "source": parents[-1].source,
            "parents": [record.id for record in parents],
            # Code copied the text from its parents, so theirs is the only label that it needs.
            "independent": True,
        }
        marker = {
            **item,
            **_described(name, _EVIDENCE),
            "text": "A preference was inferred.",
            "key": f"{key}:{_MARKER}",
            "kind": _MARKER,
            "index": False,
        }
        with suppress(Conflict):
            # If the preference itself is quarantined, each reader would otherwise open a review.
            if self._chat.preview_write(**item).decision:
                self._chat.write_many([item, marker])
        record = self._chat.get(key=key, namespace=PREFERENCES, audience=OWN)
        return record if record and record.status is Status.ACTIVE else None

    def _stored(self, kind: object, name: str | None = None) -> list[Record]:
        wanted = {"kind": kind, **({"name": name} if name else {})}
        return self._chat.list(audience=OWN, namespace=PREFERENCES, filter={SECTION: wanted})


def _described(name: str, kind: str) -> dict[str, Any]:
    metadata = {SECTION: {"name": name, "kind": kind}}
    return {"namespace": PREFERENCES, "kind": kind, "metadata": metadata, "identifiers": [SECTION]}


def _winning_evidence(evidence: Sequence[Record], needed: int) -> list[Record]:
    """The evidence, oldest first, for the text that has most of it. In a tie, the text seen last wins."""
    by_text: dict[str, list[Record]] = defaultdict(list)
    for record in reversed(evidence):
        if counts_as_evidence(record.status, record.label.trust):
            by_text[folded(record.text)].append(record)
    most = max(by_text.values(), key=len, default=[])
    return most[::-1] if len(most) >= needed else []
