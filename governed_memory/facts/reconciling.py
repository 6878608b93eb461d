"""Look up, ask, decide, and only then change anything."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from governed_memory.errors import Conflict, Denied
from governed_memory.facts.asking import Said
from governed_memory.facts.deciding import (
    WRITES,
    Link,
    Proposal,
    Step,
    decide,
    of_one_kind,
    twin_of,
    without_clashes,
)
from governed_memory.facts.layout import (
    FACTS,
    PREFERENCES,
    Kind,
    address_of,
    canonical_name,
    has_many,
    inferred_ref,
    kind_of,
)
from governed_memory.facts.results import Change, Outcome
from governed_memory.facts.shelf import Shelf
from governed_memory.kernel.decisions import Decision, Rule
from governed_memory.kernel.labels import Status, Trust
from governed_memory.kernel.names import OWN
from governed_memory.results import Record

Matcher = Callable[[Mapping[int, tuple[Proposal, Sequence[Record]]]], Mapping[int, Link]]

_ATTEMPTS = 10


def reconcile(shelf: Shelf, message: str, said: Sequence[Said], match: Matcher) -> list[Change]:
    """One change for each of `said`, in order."""
    changes: dict[int, Change] = {}
    facts: dict[int, Proposal] = {}
    for at, each in enumerate(said):
        try:
            facts[at] = _proposal(shelf, message, each)
        except Denied as denied:
            changes[at] = _refusal(denied)
    for _ in range(_ATTEMPTS):
        with suppress(Conflict):
            made = _attempt(shelf, of_one_kind([*facts.values()]), match) if facts else []
            changes |= zip(facts, made, strict=True)
            return [changes[at] for at in range(len(said))]
    raise Conflict("Other calls kept changing the same facts, so nothing was stored. Try again.")


def _proposal(shelf: Shelf, message: str, said: Said) -> Proposal:
    text, words, day = said.text, said.name or "", None
    if said.kind is Kind.EVENT:
        words, day = "", said.date or today()
    if not said.ended:
        text, words = shelf.as_stored(text, words.replace("_", " "))
    name = canonical_name(shelf.policy, words)
    kind = Kind.MEMBER if has_many(shelf.policy, name) else said.kind
    return Proposal(text, kind, name, said.ended, said.sure, said.text in message, day)


def today() -> date:
    return datetime.now(UTC).date()


def _attempt(shelf: Shelf, facts: Sequence[Proposal], match: Matcher) -> list[Change]:
    """Raises Conflict, having changed nothing, if another call came between the reads and the writes."""
    least = shelf.trust()
    restated = {fact.name for fact in facts if fact.kind is Kind.STATE and not fact.ended}
    # What is to be retracted must be read, whatever its trust.
    namesakes = [
        shelf.namesakes(fact, Trust.UNTRUSTED if fact.ended and fact.name not in restated else least)
        for fact in facts
    ]
    shown = [_to_show(shelf, fact, known, least) for fact, known in zip(facts, namesakes, strict=True)]
    asked = {at: (facts[at], known) for at, known in enumerate(shown) if known}
    links = match(asked) if asked else {}
    decided = [decide(shelf.policy, fact, namesakes[at], links.get(at)) for at, fact in enumerate(facts)]
    steps = without_clashes(facts, decided)

    trust = shelf.trust() if asked else least
    changes: dict[int, Change] = {}
    items: dict[int, dict[str, Any]] = {}
    for at, step in enumerate(steps):
        if step.outcome in (*WRITES, Outcome.REPEATED):
            try:
                items[at] = _rehearsed(shelf, step, shelf.item(step, trust, namesakes[at]), least)
            except Denied as denied:
                changes[at] = _refusal(denied)
    for (at, item), record in zip(items.items(), shelf.chat.write_many(items.values()), strict=True):
        changes[at] = _written(steps[at], record, unread=item["if_version"] is None)
    for at, step in enumerate(steps):
        if step.outcome is Outcome.RETRACTED:
            changes[at] = _retracted(shelf, step, namesakes[at])
        elif at not in changes:
            changes[at] = Change(step.outcome, step.reason, step.target)
        elif changes[at].outcome in WRITES and step.fact.kind is not Kind.EVENT:
            _displace_inferred(shelf, step.fact.name)
    return [changes[at] for at in range(len(steps))]


def _to_show(shelf: Shelf, fact: Proposal, namesakes: Sequence[Record], least: Trust) -> Sequence[Record]:
    if fact.kind is Kind.EVENT:
        return ()
    if not fact.ended and (twin := twin_of(fact, namesakes)) and twin.status is Status.ACTIVE:
        return ()
    if namesakes or shelf.policy.slot(fact.name):
        # A member may be stored once for each level of trust.
        known = [*{(record.text, record.status): record for record in namesakes}.values()]
    else:
        known = shelf.neighbours(fact, least)
    # A held value can be taken back, but what a new one replaces is the current record.
    current = {address_of(record) for record in known if record.status is Status.ACTIVE}
    return [
        each
        for each in known
        if fact.ended or each.status is Status.ACTIVE or address_of(each) not in current
    ]


def _rehearsed(shelf: Shelf, step: Step, item: dict[str, Any], least: Trust) -> dict[str, Any]:
    """Finds a refusal beforehand, so that it does not take the message's other facts with it."""
    try:
        shelf.chat.preview_write(**item)
    except Conflict:
        if step.target and shelf.is_unchanged(step.target, least):
            # So it is only hidden, by the conversation's own held write or delete.
            for version in (step.target.version + 1, 0):
                again: dict[str, Any] = {**item, "if_version": version}
                with suppress(Conflict):
                    shelf.chat.preview_write(**again)
                    return again
        if step.target or step.fact.kind is not Kind.STATE:
            raise
        if any(kind_of(record) is Kind.STATE for record in shelf.namesakes(step.fact, least)):
            raise
        # The key has a less trusted value. Reading it would taint the one that replaces it.
        return _rehearsed(shelf, step, {**item, "if_version": None}, least)
    return item


def _written(step: Step, record: Record, *, unread: bool) -> Change:
    decision = record.decision
    previous = step.target if step.target and step.target.status is Status.ACTIVE else None
    if decision is not None and not decision.allowed:
        return Change(Outcome.HELD, _why_held(step, decision), record, previous, decision)
    if unread:
        return Change(Outcome.SUPERSEDED, "It replaces a less trusted value.", record, None, decision)
    return Change(step.outcome, step.reason, record, previous, decision)


def _retracted(shelf: Shelf, step: Step, namesakes: Sequence[Record]) -> Change:
    """By id, so that a value written meanwhile stays."""
    target = step.target
    assert target is not None, "Only a known fact is retracted."
    copies = [each for each in namesakes if each != target and each.text == target.text]
    held = [each for each in (target, *copies) if each.status is Status.HELD]
    current = [each for each in (target, *copies) if each.status is not Status.HELD]
    if step.doubt and not current:
        return Change(Outcome.IGNORED, "It may end a value that is waiting for review already.")
    try:
        decisions = shelf.chat.delete_many(
            [each.id for each in (*held, *current)], source=shelf.options.get("source"), hold=bool(step.doubt)
        )
    except Denied as denied:
        return replace(_refusal(denied), previous=next(iter(current), None))
    if not current:
        reason = "It ends no current fact, and withdraws a value that was waiting for review."
        return Change(Outcome.IGNORED, reason, decision=decisions[0])
    # The fact still holds while any copy of it does.
    decision, target = min(
        zip(decisions[len(held) :], current, strict=True), key=lambda pair: pair[0].allowed
    )
    if decision.rule is Rule.RECORD_ABSENT:
        return Change(Outcome.IGNORED, "Another call changed the fact meanwhile.", decision=decision)
    if not decision.allowed:
        return Change(Outcome.HELD, _why_held(step, decision), None, target, decision)
    return Change(step.outcome, step.reason, None, target, decision)


def _displace_inferred(shelf: Shelf, name: str) -> None:
    if (shelf.namespace, shelf.audience) == (FACTS, OWN):
        shelf.chat.delete_by_ref(
            inferred_ref(name), namespace=PREFERENCES, source=shelf.options.get("source")
        )


def _why_held(step: Step, decision: Decision) -> str:
    return step.doubt if decision.rule is Rule.REVIEW_REQUESTED else decision.reason


def _refusal(denied: Denied) -> Change:
    return Change(Outcome.REFUSED, denied.decision.reason, decision=denied.decision)
