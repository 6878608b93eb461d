"""What a model is told of a refused call or a held change.

It gets the rule and the reason. The remedy is for the developer, who finds it in the log.
"""

from governed_memory.errors import Denied
from governed_memory.kernel.decisions import Decision, Rule, Verdict

# Not an order, which the scanner would flag when a client sends the message back.
_DO_NOT_RETRY = "The user should be told. Trying again now will not help."


def refusal_message(decision: Decision) -> str:
    """The text that a model gets in place of the result of a call that was denied or held."""
    outcome = "Held for review" if decision.verdict is Verdict.HOLD else "Denied"
    return f"{outcome} by the rule {decision.rule}. {decision.reason} {_DO_NOT_RETRY}"


class Refusal(Denied):
    """A `Denied` whose text is `refusal_message`, for a framework that shows its model a tool's exception."""

    def __str__(self) -> str:
        return refusal_message(self.decision)


class HeldChanges:
    """The writes and deletes of one tool call that were held for review.

    A held change raises nothing, so the tool would tell the model that it is done.
    """

    def __init__(self) -> None:
        self._rules: list[Rule] = []

    @property
    def note(self) -> str | None:
        """The text to add to the tool's result, or None if nothing was held."""
        if not self._rules:
            return None
        return (
            f"A change to memory is held for review by the rule {self._rules[0]}, and takes effect elsewhere "
            f"only if it is approved. {_DO_NOT_RETRY}"
        )

    def add(self, decision: Decision) -> None:
        """Keep `decision` if it held a write or a delete."""
        is_of_an_action = decision.rule.startswith("action.") or decision.rule is Rule.REVIEW_OPEN
        if decision.verdict is Verdict.HOLD and decision.review_id and not is_of_an_action:
            self._rules.append(decision.rule)
