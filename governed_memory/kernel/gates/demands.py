"""What an action's rule demands of the facts that the conversation read."""

from collections.abc import Sequence
from dataclasses import dataclass

from governed_memory.kernel.decisions import Cause, Rule
from governed_memory.kernel.sections import ActionRule

_NEED_CONFIRMING = (Rule.ACTION_DISPUTED, Rule.ACTION_STALE, Rule.ACTION_JUST_CHANGED)


@dataclass(frozen=True)
class Fact:
    """A record that was read, as it stands now.

    Attributes:
        stale: It is no longer current, and the conversation does not know what took its place.
        age_days: Since it was written, or last repeated.
        changed_hours_ago: Since its key's value last changed; None for a first value.
        unconfirmed: It is held, rejected or lapsed. Here it is enough that the conversation wrote it.
    """

    disputed: bool = False
    stale: bool = False
    confidence: float | None = None
    age_days: float = 0
    changed_hours_ago: float | None = None
    unconfirmed: bool = False


def demand_causes(rule: ActionRule, facts: Sequence[Fact], section: str) -> list[Cause]:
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
    if rule.current and (unconfirmed or any(fact.stale for fact in facts)):
        cure = "Read its current version, start a new conversation"
        unmet(Rule.ACTION_STALE, "is no longer current", cure, "current")
    if (days := rule.max_age_days) and any(fact.age_days > days for fact in facts):
        fault = f"is more than {days:g} day(s) old"
        unmet(Rule.ACTION_TOO_OLD, fault, "Write it again if it still holds", "max_age_days")
    if (hours := rule.unchanged_hours) and (
        unconfirmed or any(_is_below(fact.changed_hours_ago, hours) for fact in facts)
    ):
        unmet(Rule.ACTION_JUST_CHANGED, f"changed in the last {hours:g} hour(s)", "Wait", "unchanged_hours")
    return causes


def _is_below(value: float | None, limit: float) -> bool:
    return value is not None and value < limit
