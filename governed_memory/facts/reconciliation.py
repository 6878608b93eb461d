"""`remember`: a model proposes the facts of a message, and code applies them to the known ones."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, Unpack

from governed_memory.conversation import Conversation
from governed_memory.engine.inputs import FactOptions, checked_time
from governed_memory.errors import Conflict, Denied, InvalidInput
from governed_memory.facts.extraction import ExtractedFact, asker, match, propose
from governed_memory.facts.plan import (
    FACTS,
    PREFERENCES,
    WRITES,
    Change,
    Kind,
    Link,
    Outcome,
    Proposal,
    Step,
    address_of,
    canonical_name,
    has_many,
    inferred_ref,
    kind_of,
    of_one_kind,
    plan_step,
    repeat_of,
    without_clashes,
)
from governed_memory.facts.store import FactStore
from governed_memory.kernel.decisions import Decision, Rule
from governed_memory.kernel.facts import Floor, floor_for, taints_its_facts
from governed_memory.kernel.labels import Status, Trust
from governed_memory.kernel.names import OWN
from governed_memory.kernel.policy import READS
from governed_memory.limits import MAX_TEXT_CHARS
from governed_memory.results import Record
from governed_memory.workers import async_twin

Matcher = Callable[[Mapping[int, tuple[Proposal, Sequence[Record]]]], Mapping[int, Link]]
_ATTEMPTS = 10


def remember(
    chat: Conversation,
    text: str,
    *,
    llm: object,
    instructions: str | None = None,
    **options: Unpack[FactOptions],
) -> list[Change]:
    """Add, supersede or retract the facts that `text` states, and say for each what happened and why.

    Args:
        llm: As for `extract_facts`. It proposes; code and the gates decide.
        instructions: The application's own guidance, added to the prompt.
        options: Those of a write, such as `source=`, for every fact. The namespace is "facts" unless given.

    Raises:
        ExtractionError: The model failed, or its reply cannot be read. No record was changed.
        Denied: The caller may write nothing there. A refusal of one fact is reported instead.
    """
    ask, store = asker(llm), FactStore(chat, options)
    if not isinstance(text, str) or len(text) > MAX_TEXT_CHARS:
        raise InvalidInput(f"text must be a string of at most {MAX_TEXT_CHARS:,} characters.")
    if not text.strip():
        return []
    # Raises for bad options or a closed space, before the model is called.
    store.trust()
    # This source adds no origin, so only the scanner's flag counts.
    if taints_its_facts(chat.guard.screen([text], source=READS)[0]):
        chat.observe(READS, text=text)
        store.options.pop("independent", None)
    said = propose(ask, text, store.policy, day_of(store.options), instructions)
    return reconcile(store, text, said, partial(match, ask, chat, text))


aremember = async_twin(remember)


def reconcile(store: FactStore, message: str, said: Sequence[ExtractedFact], match: Matcher) -> list[Change]:
    """Apply the facts that a model found, and return one change for each, in order."""
    changes: dict[int, Change] = {}
    facts: dict[int, Proposal] = {}
    for at, each in enumerate(said):
        try:
            facts[at] = _proposal(store, message, each)
        except Denied as denied:
            changes[at] = _refusal(denied)
    for _ in range(_ATTEMPTS):
        with suppress(Conflict):
            made = _attempt(store, of_one_kind([*facts.values()]), match) if facts else []
            changes |= zip(facts, made, strict=True)
            return [changes[at] for at in range(len(said))]
    raise Conflict("Other calls kept changing the same facts, so nothing was stored. Try again.")


def _proposal(store: FactStore, message: str, said: ExtractedFact) -> Proposal:
    text, words, day = said.text, said.name or "", None
    if said.kind is Kind.EVENT:
        words, day = "", said.date or day_of(store.options)
    if not said.ended:
        text, words = store.as_stored(text, words.replace("_", " "))
    name = canonical_name(store.policy, words)
    kind = Kind.MEMBER if has_many(store.policy, name) else said.kind
    # What was redacted from the text must not be kept as a name.
    relations = tuple(each for each in said.relations if all(end in text for end in each if end in said.text))
    return Proposal(text, kind, name, said.ended, said.sure, said.text in message, day, relations)


def day_of(options: Mapping[str, Any]) -> date:
    """The day on which a message was written: that of its `created_at`, or else today."""
    given = options.get("created_at")
    return (datetime.now(UTC) if given is None else checked_time(given, "created_at")).date()


def _attempt(store: FactStore, facts: Sequence[Proposal], match: Matcher) -> list[Change]:
    """Read the known facts, ask the model about them, plan a step for each new one, and take the steps.

    Raises Conflict, having changed nothing, if another call came between the reads and the writes.
    """
    writer = store.trust()
    floor = floor_for(writer)
    restated = {fact.name for fact in facts if fact.kind is Kind.STATE and not fact.ended}
    namesakes = [
        store.namesakes(fact, floor_for(writer, retracts=fact.ended and fact.name not in restated))
        for fact in facts
    ]
    shown = [_to_show(store, fact, known, floor) for fact, known in zip(facts, namesakes, strict=True)]
    asked = {at: (facts[at], known) for at, known in enumerate(shown) if known}
    links = match(asked) if asked else {}
    planned = [plan_step(store.policy, fact, namesakes[at], links.get(at)) for at, fact in enumerate(facts)]
    # What was read for the model may have lowered the conversation's trust.
    trust = store.trust() if asked else writer
    return _take_steps(store, without_clashes(facts, planned), namesakes, trust, floor)


def _take_steps(
    store: FactStore, steps: Sequence[Step], namesakes: Sequence[Sequence[Record]], trust: Trust, floor: Floor
) -> list[Change]:
    """Make the writes in one transaction, and then the retractions."""
    changes: dict[int, Change] = {}
    items: dict[int, dict[str, Any]] = {}
    for at, step in enumerate(steps):
        if step.outcome in (*WRITES, Outcome.REPEATED):
            try:
                items[at] = _previewed(store, step, store.item(step, trust, namesakes[at]), floor)
            except Denied as denied:
                changes[at] = _refusal(denied)
    for (at, item), record in zip(items.items(), store.chat.write_many(items.values()), strict=True):
        changes[at] = _written(steps[at], record, unread=item["if_version"] is None)
    for at, step in enumerate(steps):
        if step.outcome is Outcome.RETRACTED:
            changes[at] = _retracted(store, step, namesakes[at])
        elif at not in changes:
            changes[at] = Change(step.outcome, step.reason, step.target)
        elif changes[at].outcome in WRITES and step.fact.kind is not Kind.EVENT:
            _displace_inferred(store, step.fact.name)
    return [changes[at] for at in range(len(steps))]


def _to_show(store: FactStore, fact: Proposal, namesakes: Sequence[Record], floor: Floor) -> Sequence[Record]:
    """The known facts that the model must compare with this one. An event or an exact repeat needs none."""
    if fact.kind is Kind.EVENT:
        return ()
    if not fact.ended and (repeated := repeat_of(fact, namesakes)) and repeated.status is Status.ACTIVE:
        return ()
    if namesakes or store.policy.slot(fact.name):
        # A member may be stored once for each level of trust.
        known = [*{(record.text, record.status): record for record in namesakes}.values()]
    else:
        known = store.neighbours(fact, floor)
    # A held value can be taken back, but what a new one replaces is the current record.
    current = {address_of(record) for record in known if record.status is Status.ACTIVE}
    return [
        each
        for each in known
        if fact.ended or each.status is Status.ACTIVE or address_of(each) not in current
    ]


def _previewed(store: FactStore, step: Step, item: dict[str, Any], floor: Floor) -> dict[str, Any]:
    """The item, with an `if_version` that holds now.

    Raises Denied here, since a refusal in the batch would undo the message's other facts too.
    """
    try:
        store.chat.preview_write(**item)
    except Conflict:
        if step.target and store.is_unchanged(step.target, floor):
            # Nobody changed the target, so the conversation's own held write or delete is hiding it.
            for version in (step.target.version + 1, 0):
                again: dict[str, Any] = {**item, "if_version": version}
                with suppress(Conflict):
                    store.chat.preview_write(**again)
                    return again
        if step.target or step.fact.kind is not Kind.STATE:
            raise
        if any(kind_of(record) is Kind.STATE for record in store.namesakes(step.fact, floor)):
            raise
        # The key has a less trusted value. Reading it would taint the one that replaces it.
        return _previewed(store, step, {**item, "if_version": None}, floor)
    return item


def _written(step: Step, record: Record, *, unread: bool) -> Change:
    decision = record.decision
    previous = step.target if step.target and step.target.status is Status.ACTIVE else None
    if decision is not None and not decision.allowed:
        return Change(Outcome.HELD, _why_held(step, decision), record, previous, decision)
    if unread:
        return Change(Outcome.SUPERSEDED, "It replaces a less trusted value.", record, None, decision)
    return Change(step.outcome, step.reason, record, previous, decision)


def _retracted(store: FactStore, step: Step, namesakes: Sequence[Record]) -> Change:
    """Delete the step's target and its copies. They go by id, so that a value written meanwhile stays."""
    target = step.target
    assert target is not None, "Only a known fact is retracted."
    copies = [each for each in namesakes if each != target and each.text == target.text]
    held = [each for each in (target, *copies) if each.status is Status.HELD]
    current = [each for each in (target, *copies) if each.status is not Status.HELD]
    if step.doubt and not current:
        return Change(Outcome.IGNORED, "It may end a value that is waiting for review already.")
    try:
        decisions = store.chat.delete_many(
            [each.id for each in (*held, *current)], source=store.options.get("source"), hold=bool(step.doubt)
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


def _displace_inferred(store: FactStore, name: str) -> None:
    """Retract the inferred preference of this name, which a stated fact overrides."""
    if (store.namespace, store.audience) == (FACTS, OWN):
        store.chat.delete_by_ref(
            inferred_ref(name), namespace=PREFERENCES, source=store.options.get("source")
        )


def _why_held(step: Step, decision: Decision) -> str:
    return step.doubt if decision.rule is Rule.REVIEW_REQUESTED else decision.reason


def _refusal(denied: Denied) -> Change:
    return Change(Outcome.REFUSED, denied.decision.reason, decision=denied.decision)
