"""The model has proposed; this decides. It is pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal, NamedTuple

from governed_memory.facts.layout import Kind, address_of, has_many, kind_of, name_of
from governed_memory.facts.results import Outcome
from governed_memory.kernel.labels import Status
from governed_memory.kernel.policy import Policy
from governed_memory.results import Record

WRITES = (Outcome.ADDED, Outcome.SUPERSEDED)


@dataclass(frozen=True)
class Proposal:
    """`text` is as it would be stored. `quoted` says that the model's text is part of the message."""

    text: str
    kind: Kind
    name: str
    ended: bool = False
    sure: bool = True
    quoted: bool = True
    day: date | None = None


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
    """`fact` has the kind and name that it is stored under. A step with a `doubt` waits for a reviewer."""

    outcome: Outcome
    reason: str
    fact: Proposal
    target: Record | None = None
    doubt: str = ""


def decide(policy: Policy, fact: Proposal, namesakes: Sequence[Record], link: Link | None) -> Step:
    """`namesakes` are the known facts with the proposal's name; for an event, the very same event.

    They include the conversation's own held values, each after the current one that it would replace.
    """
    linked, relation = (link.record, _believed(fact, link)) if link else (None, None)
    doubt = "" if fact.sure and relation != "unsure" else "The model is not sure of it."
    if fact.ended:
        if linked is None:
            return Step(Outcome.IGNORED, "It ends no known fact.", fact)
        return Step(Outcome.RETRACTED, "The message says that it no longer holds.", fact, linked, doubt)
    twin = twin_of(fact, namesakes) or (linked if relation == "same" else None)
    if twin and twin.status is Status.ACTIVE:
        return Step(Outcome.REPEATED, "It is known already.", fact, twin)
    if fact.kind is Kind.EVENT:
        return Step(Outcome.ADDED, "Events accumulate.", fact, doubt=doubt)

    # A slot may still have the state that it held before it was declared to have many values.
    many = has_many(policy, fact.name)
    target = next((record for record in namesakes if kind_of(record) is Kind.STATE and not many), twin)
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


def twin_of(fact: Proposal, namesakes: Sequence[Record]) -> Record | None:
    twins = [record for record in namesakes if record.text == fact.text]
    return min(twins, key=lambda record: record.status is not Status.ACTIVE, default=None)


def of_one_kind(facts: Sequence[Proposal]) -> list[Proposal]:
    """A name that one reply uses for a state has no members."""
    states = {fact.name for fact in facts if fact.kind is Kind.STATE and not fact.ended}
    return [
        replace(fact, kind=Kind.STATE) if fact.kind is Kind.MEMBER and fact.name in states else fact
        for fact in facts
    ]


def without_clashes(facts: Sequence[Proposal], steps: Sequence[Step]) -> list[Step]:
    """Of the steps that concern one value, the last write stands; it waits for review if they disagree."""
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
