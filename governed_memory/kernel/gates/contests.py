"""What slots and the rule for conflicts say against a change. The write gate joins it with the rest."""

from dataclasses import dataclass

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.gates.remedies import listed, toml_key
from governed_memory.kernel.labels import Label, Status
from governed_memory.kernel.policy import Policy


@dataclass(frozen=True)
class Contest:
    """A change by `source`, and the key's last version, which it would follow or remove.

    Attributes:
        status: Active, expired or retracted.
        same_value: It is a write of that version's text and metadata.
    """

    source: str
    key: str | None
    status: Status
    label: Label
    last_source: str
    same_author: bool
    same_value: bool


def contest_causes(policy: Policy, audience: str, contest: Contest) -> list[Cause]:
    causes = []
    found = policy.slot(contest.key) if contest.key else None
    if found and found[1].confirm and not (contest.same_value and contest.status is Status.EXPIRED):
        remedy = f"Approve it, or set the policy [slots.{toml_key(found[0])}] confirm = false."
        causes.append(Cause(Rule.SLOT_CONFIRM, "A change to this slot needs a reviewer.", remedy))
    if contest.status is Status.ACTIVE and policy.settles_conflicts_in(audience):
        causes += _conflict_causes(policy, contest)
    return causes


def may_pin(policy: Policy, tokens: int, max_tokens: int | None = None) -> Decision:
    """Critical records are never cut, so they must fit the policy's budget, or the caller's if given."""
    budget = policy.critical.max_tokens if max_tokens is None else max_tokens
    setting = "the policy's [critical] max_tokens" if max_tokens is None else "max_tokens="
    reason = f"The text of critical slots takes {tokens:,} tokens, and the budget is {budget:,}."
    cause = Cause(Rule.SLOT_BUDGET, reason, f"Shorten it, or raise {setting}.")
    return decide(Verdict.DENY, [cause] * (tokens > budget))


def _conflict_causes(policy: Policy, contest: Contest) -> list[Cause]:
    if policy.conflicts.resolve == "review":
        if contest.same_author and contest.source == contest.last_source:
            return []
        reason = "It would change what another user or source put in a shared space."
        remedy = 'Approve it, or set the policy [conflicts] resolve = "newest".'
        return [Cause(Rule.CONFLICT_REVIEW, reason, remedy)]
    if policy.rank(contest.source) <= policy.rank(contest.last_source):
        return []
    reason = f"The source {listed([contest.source])} ranks below that of the record it would change."
    return [Cause(Rule.CONFLICT_OUTRANKED, reason, "Approve it, or move it up in [conflicts] ranking.")]
