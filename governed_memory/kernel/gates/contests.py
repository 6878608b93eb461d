"""The budget of critical slots."""

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.policy import Policy


def may_pin(policy: Policy, tokens: int, max_tokens: int | None = None) -> Decision:
    """Critical records are never cut, so they must fit the policy's budget, or the caller's if given."""
    budget = policy.critical.max_tokens if max_tokens is None else max_tokens
    setting = "the policy's [critical] max_tokens" if max_tokens is None else "max_tokens="
    reason = f"The text of critical slots takes {tokens:,} tokens, and the budget is {budget:,}."
    cause = Cause(Rule.SLOT_BUDGET, reason, f"Shorten it, or raise {setting}.")
    return decide(Verdict.DENY, [cause] * (tokens > budget))
