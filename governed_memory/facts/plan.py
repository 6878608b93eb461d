"""Kinds and names of facts, and the step to take for each new one. Nothing here reads or writes."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import StrEnum
from hashlib import sha256
from typing import Literal, NamedTuple

from governed_memory.kernel.decisions import Decision
from governed_memory.kernel.labels import Status
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.policy_sections import spelling
from governed_memory.results import Record

SECTION = "remembered"
FACTS = ("facts",)
PREFERENCES = ("preferences",)


class Kind(StrEnum):
    STATE = "state"  # one value at a time, such as an employer
    MEMBER = "member"  # one of several values, such as an allergy
    EVENT = "event"  # something that happened on a day


class Address(NamedTuple):
    namespace: tuple[str, ...]
    key: str


def address_of(record: Record) -> Address:
    return Address(record.namespace, record.key or "")


def kind_of(record: Record) -> Kind:
    return Kind(record.metadata[SECTION]["kind"])


def name_of(record: Record) -> str:
    return str(record.metadata[SECTION]["name"])


def canonical_name(policy: Policy, words: str) -> str:
    """The declared slot's name, or else the words without case and separators, as slots are matched."""
    visible = "".join(letter for letter in words if unicodedata.category(letter)[0] != "C")
    bare = re.sub("^event:+", "event", spelling(unicodedata.normalize("NFKC", visible)))
    declared = policy.slot(words) or policy.slot(bare)
    return declared[0] if declared else bare


def has_many(policy: Policy, name: str) -> bool:
    declared = policy.slot(name)
    return declared is not None and declared[1].many


def folded(text: str) -> str:
    """The text without case and spacing. It groups texts, and never shows that one repeats another."""
    return " ".join(text.casefold().split()).rstrip(".。")


def digest(*parts: object) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()[:20]


def inferred_ref(name: str) -> str:
    """The ref of an inferred preference, by which a stated one retracts it without reading it."""
    return f"inferred:{name}"


class Outcome(StrEnum):
    ADDED = "added"
    SUPERSEDED = "superseded"
    RETRACTED = "retracted"
    REPEATED = "repeated"
    HELD = "held"
    REFUSED = "refused"
    IGNORED = "ignored"


@dataclass(frozen=True)
class Change:
    """One fact of a message, what happened to it, and why.

    Attributes:
        record: What was written, is held, or was there already.
        previous: What was superseded or retracted, or would be on approval, if it was read.
        decision: What the gates said, if they were asked.
    """

    outcome: Outcome
    reason: str
    record: Record | None = None
    previous: Record | None = None
    decision: Decision | None = None


WRITES = (Outcome.ADDED, Outcome.SUPERSEDED)


@dataclass(frozen=True)
class Proposal:
    """A fact that the model found, ready to be stored.

    Attributes:
        text: The text after redaction.
        ended: The message says that the fact no longer holds.
        quoted: The model's text is an exact part of the message.
    """

    text: str
    kind: Kind
    name: str
    ended: bool = False
    sure: bool = True
    quoted: bool = True
    day: date | None = None
    relations: tuple[tuple[str, str, str], ...] = ()


class Link(NamedTuple):
    """The known fact that the model ties a proposal to.

    Attributes:
        record: None if the model named one that it was not shown.
        masked: The model saw the record with a secret masked, and the proposal's text is not the record's.
        ambiguous: Also, the proposal has a secret of its own, or another masked record looked the same.
    """

    record: Record | None
    relation: Literal["same", "ends", "unsure"]
    masked: bool = False
    ambiguous: bool = False


@dataclass(frozen=True)
class Step:
    """What to do with one proposal.

    Attributes:
        fact: The proposal, with the kind and name that it is stored under.
        target: The known fact that it repeats, replaces or retracts.
        doubt: Why a reviewer should see it first, if one should.
    """

    outcome: Outcome
    reason: str
    fact: Proposal
    target: Record | None = None
    doubt: str = ""


def plan_step(policy: Policy, fact: Proposal, namesakes: Sequence[Record], link: Link | None) -> Step:
    """Choose the step for one proposal. The gates judge it when it is taken.

    `namesakes` are the known facts with the proposal's name or, for an event, its text and date. They
    include the conversation's own held values, each after the current one that it would replace.
    """
    linked, relation = (link.record, _believed(fact, link)) if link else (None, None)
    doubt = "" if fact.sure and relation != "unsure" else "The model is not sure of it."
    if fact.ended:
        if linked is None:
            return Step(Outcome.IGNORED, "It ends no known fact.", fact)
        return Step(Outcome.RETRACTED, "The message says that it no longer holds.", fact, linked, doubt)
    repeated = repeat_of(fact, namesakes) or (linked if relation == "same" else None)
    if repeated and repeated.status is Status.ACTIVE:
        return Step(Outcome.REPEATED, "It is known already.", fact, repeated)
    if fact.kind is Kind.EVENT:
        return Step(Outcome.ADDED, "Events accumulate.", fact, doubt=doubt)

    # A slot may still have the state that it held before it was declared to have many values.
    many = has_many(policy, fact.name)
    target = next((record for record in namesakes if kind_of(record) is Kind.STATE and not many), repeated)
    # Members stand side by side, so one goes only if the model says that it has ended.
    if target is None and linked and (relation == "ends" or (kind_of(linked) is Kind.STATE and not many)):
        target = linked
    if target:
        target = next((each for each in namesakes if address_of(each) == address_of(target)), target)
    if target and not many:
        if kind_of(target) is not fact.kind:
            doubt = "It may belong beside the known value, and not in its place."
        fact = replace(fact, kind=kind_of(target), name=name_of(target))
    elif not many and (namesakes or policy.slot(fact.name)):
        fact = replace(fact, kind=Kind.MEMBER if namesakes else Kind.STATE)
    if _is_verbatim(policy, fact.name) and not fact.quoted:
        doubt = "The slot takes only the user's exact words, and these are not in the message."
    if target and target.status is Status.ACTIVE:
        return Step(Outcome.SUPERSEDED, "It replaces the known value.", fact, target, doubt)
    return Step(Outcome.ADDED, "It is new.", fact, target, doubt)


def _believed(fact: Proposal, link: Link) -> str | None:
    """The model's relation, corrected where the model could not see a difference or tends to overlook it."""
    if link.record is None or link.relation == "unsure":
        return "unsure"
    if link.ambiguous and (fact.ended or (link.relation == "ends" and kind_of(link.record) is Kind.MEMBER)):
        return "unsure"
    if link.relation == "same" and link.masked:
        return None if link.ambiguous else "unsure"
    is_recased = link.record.text != fact.text and link.record.text.lower() == fact.text.lower()
    return "ends" if link.relation == "same" and is_recased else link.relation


def repeat_of(fact: Proposal, namesakes: Sequence[Record]) -> Record | None:
    """The known fact with exactly this text. A current one is preferred to a held one."""
    repeats = [record for record in namesakes if record.text == fact.text]
    return min(repeats, key=lambda record: record.status is not Status.ACTIVE, default=None)


def of_one_kind(facts: Sequence[Proposal]) -> list[Proposal]:
    """Turn members into states where the same reply also uses their name for a state."""
    states = {fact.name for fact in facts if fact.kind is Kind.STATE and not fact.ended}
    return [
        replace(fact, kind=Kind.STATE) if fact.kind is Kind.MEMBER and fact.name in states else fact
        for fact in facts
    ]


def without_clashes(facts: Sequence[Proposal], steps: Sequence[Step]) -> list[Step]:
    """Keep one step for each value: the last write. It waits for review if the others give another text."""
    steps = _with_one_successor(facts, steps)
    rank = {Outcome.ADDED: 0, Outcome.SUPERSEDED: 0, Outcome.REPEATED: 1, Outcome.RETRACTED: 2}
    order = sorted((rank[step.outcome], -at) for at, step in enumerate(steps) if step.outcome in rank)
    settled, owners = list(steps), dict[object, int]()
    for at in (-back for _, back in order):
        step, claims = steps[at], _claims(facts[at], steps[at])
        rival = next((owners[claim] for claim in claims if claim in owners), None)
        if rival is None:
            owners |= dict.fromkeys(claims, at)
            continue
        settled[at] = Step(Outcome.IGNORED, "Another fact in the message settles it.", step.fact)
        if not step.fact.ended and step.fact.text != steps[rival].fact.text:
            settled[rival] = replace(settled[rival], doubt="The message gives more than one value for it.")
    return settled


def _with_one_successor(facts: Sequence[Proposal], steps: Sequence[Step]) -> list[Step]:
    """Of several members that replace one, the first takes its place and the others stand beside it."""
    settled, successors = list(steps), dict[str, str]()
    for at, step in enumerate(steps):
        if step.target and step.outcome in WRITES and facts[at].kind is step.fact.kind is Kind.MEMBER:
            text = step.fact.text
            if successors.setdefault(step.target.id, text) != text:
                settled[at] = Step(Outcome.ADDED, "It is new.", step.fact, doubt=step.doubt)
    return settled


def _claims(said: Proposal, step: Step) -> list[object]:
    """Tokens for all that a step touches. Two steps clash if they share one."""
    fact = step.fact
    claims: list[object] = [step.target.id] if step.target else []
    if fact.ended:
        return claims
    if (kind_of(step.target) if step.target else fact.kind) is Kind.STATE:
        return [*claims, ("state", said.name), ("state", fact.name)]
    return [*claims, (fact.kind, fact.name, fact.text, fact.day)]


def _is_verbatim(policy: Policy, name: str) -> bool:
    declared = policy.slot(name)
    return declared is not None and declared[1].verbatim
