"""What an action's rule demands of the facts that the conversation read."""

from collections.abc import Container, Sequence, Set
from dataclasses import dataclass
from math import inf

from governed_memory.kernel.decisions import Cause, Rule
from governed_memory.kernel.labels import LIVE, ONCE_CURRENT, Status
from governed_memory.kernel.policy_sections import ActionRule

_HOUR, _DAY = 3_600, 86_400
_NEED_CONFIRMING = (Rule.ACTION_DISPUTED, Rule.ACTION_STALE, Rule.ACTION_JUST_CHANGED)


@dataclass(frozen=True)
class Version:
    """One version of a key. Times are in seconds.

    Attributes:
        value: Equal for two versions that say the same.
        affirmed_at: When it was written, or last repeated by a writer at least as trusted.
        writers: The conversations that wrote or repeated it.
        retracted_by: The conversation that deleted it.
    """

    number: int
    status: Status
    value: object
    affirmed_at: float
    took_effect: float
    retired_at: float | None = None
    expires: float | None = None
    confidence: float | None = None
    writers: tuple[str, ...] = ()
    retracted_by: str | None = None


@dataclass(frozen=True)
class KeyRead:
    """The versions of one key that a conversation read or had held, and how the key stands now.

    Attributes:
        last: The current version or, after a delete, the last one.
        disputed: A change to the key waits for review.
        history: All of its versions, if the rule asks when it changed.
    """

    read: Sequence[Version]
    last: Version | None
    disputed: bool = False
    history: Sequence[Version] = ()


@dataclass(frozen=True)
class Fact:
    """A record that was read, as it stands until its key next changes.

    Attributes:
        stale: It is no longer current, and the conversation does not know what took its place.
        changed_at: When its key's value last changed; None for a first value.
        unconfirmed: It is held, rejected or lapsed. Here it is enough that the conversation wrote it.
    """

    disputed: bool = False
    stale: bool = False
    confidence: float | None = None
    affirmed_at: float = inf
    changed_at: float | None = None
    expires: float | None = None
    unconfirmed: bool = False


def facts_of_key(key: KeyRead, conversations: Set[str]) -> list[Fact]:
    """How each version that `conversations` read stands now. One who knows the last value is judged by it."""
    last = key.last
    knows_last = last is not None and (
        not conversations.isdisjoint(last.writers) or any(each.value == last.value for each in key.read)
    )
    changed_at = _last_change(key)

    def fact(version: Version) -> Fact:
        if version.status not in ONCE_CURRENT:
            # It never took effect, so it is a fact only if the same value has by another way.
            if last is None or last.status is not Status.ACTIVE or last.value != version.value:
                return Fact(confidence=version.confidence, affirmed_at=version.affirmed_at, unconfirmed=True)
            version = last
        if version.status not in LIVE and last:
            if last.retracted_by in conversations:
                return Fact()
            if knows_last:
                version = last
        stale = version.status not in LIVE
        return Fact(key.disputed, stale, version.confidence, version.affirmed_at, changed_at, version.expires)

    return [fact(version) for version in key.read]


def facts_of_destroyed(ids: Set[str], unapproved: Container[str]) -> list[Fact]:
    """A record that was purged or swept stays stale, since nothing says what took its place."""
    return [Fact(stale=True, unconfirmed=id in unapproved) for id in ids]


def demand_causes(rule: ActionRule, facts: Sequence[Fact], section: str, now: float) -> list[Cause]:
    causes = []
    unconfirmed = any(fact.unconfirmed for fact in facts)

    def unmet(name: Rule, fault: str, cure: str, key: str) -> None:
        reason = f"The conversation read a fact that {fault}."
        if unconfirmed and name in _NEED_CONFIRMING:
            reason = "The conversation wrote or read a value that is held for review, rejected or lapsed."
            cure = "Approve it if it is held, start a new conversation"
        causes.append(Cause(name, reason, f"{cure}, or change {section} {key}."))

    if rule.undisputed and (unconfirmed or any(fact.disputed for fact in facts)):
        unmet(Rule.ACTION_DISPUTED, "has an open review", "Decide that review", "undisputed")
    if (least := rule.min_confidence) and any(_is_below(fact.confidence, least) for fact in facts):
        fault = f"has a confidence below {least:g}"
        unmet(Rule.ACTION_LOW_CONFIDENCE, fault, "Write a surer version", "min_confidence")
    if rule.current and (unconfirmed or any(fact.stale or (fact.expires or inf) <= now for fact in facts)):
        cure = "Read its current version, start a new conversation"
        unmet(Rule.ACTION_STALE, "is no longer current", cure, "current")
    if (days := rule.max_age_days) and any(now - fact.affirmed_at > days * _DAY for fact in facts):
        fault = f"is more than {days:g} day(s) old"
        unmet(Rule.ACTION_TOO_OLD, fault, "Write it again if it still holds", "max_age_days")
    if (hours := rule.unchanged_hours) and (
        unconfirmed or any(now - (fact.changed_at or -inf) < hours * _HOUR for fact in facts)
    ):
        unmet(Rule.ACTION_JUST_CHANGED, f"changed in the last {hours:g} hour(s)", "Wait", "unchanged_hours")
    return causes


def _last_change(key: KeyRead) -> float | None:
    """None for a first value. The same value again is no change, unless the history to show it was swept."""
    last = key.last
    if last is None:
        return None
    if last.retired_at:
        return last.retired_at
    earlier = {each.number: each for each in key.history if each.status in ONCE_CURRENT}
    while before := earlier.get(last.number - 1):
        if before.status is Status.RETRACTED or before.value != last.value:
            break
        last = before
    return None if last.number == 1 else last.took_effect


def _is_below(value: float | None, limit: float) -> bool:
    return value is not None and value < limit
