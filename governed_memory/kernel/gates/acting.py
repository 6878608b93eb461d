"""The action gate: whether what a conversation has seen may back a privileged action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.gates.demands import Fact, demand_causes
from governed_memory.kernel.gates.remedies import describe_doubt, listed, to_reach, toml_key
from governed_memory.kernel.gates.writing import may_ask_again
from governed_memory.kernel.labels import Exposure, Trust
from governed_memory.kernel.policy import Policy
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.sections import ActionRule


@dataclass(frozen=True)
class Attempt:
    """An action, and what went before it in the conversation.

    Attributes:
        calls_within_limits: For each rule, how often `always_allow` has let it run.
        resumed: This very tool call was allowed, and was interrupted before it finished.
        waiting: This is a tool call that was paused for a review, which is still open.
        rejected: A reviewer refused these very arguments.
        cleared: The causes that an unspent, unexpired approval of these arguments clears.
        facts: What the conversation read, if the rule demands anything of that.
    """

    action: str
    arguments: Mapping[str, object]
    calls_within_limits: Mapping[str, int]
    waiting: bool = False
    rejected: bool = False
    cleared: frozenset[Rule] = frozenset()
    resumed: bool = False
    facts: Sequence[Fact] = ()


def may_act(policy: Policy, principal: Principal, seen: Exposure, attempt: Attempt) -> Decision:
    found = policy.action_rule(attempt.action)
    if found is None:
        return Decision(Verdict.ALLOW, Rule.ACTION_UNPRIVILEGED, "The action is not privileged.")
    pattern, rule = found
    if not (again := may_ask_again(rejected=attempt.rejected)):
        return again
    if attempt.resumed and not seen.quarantines:
        return Decision(Verdict.ALLOW, Rule.ACTION_RESUMED, "The call was allowed before it paused.")
    section = f"[actions.{toml_key(pattern)}]"
    binding = _role_causes(principal, rule, section) + _source_causes(policy, seen, rule, section)
    binding += demand_causes(rule, attempt.facts, section)
    taint = _taint_causes(policy, seen, rule, section)
    if not binding and not taint and attempt.waiting:
        # Or the resume that rejects it would run it.
        cause = Cause(Rule.REVIEW_OPEN, "Its cause is gone, but its review is still open.")
        return decide(Verdict.HOLD, [cause], monitor=policy.monitor)
    if not binding and not taint:
        return Decision(Verdict.ALLOW, Rule.ACTION_TRUSTED, "The conversation has seen only trusted text.")
    if attempt.cleared.issuperset(cause.rule for cause in binding + taint):
        return Decision(Verdict.ALLOW, Rule.REVIEW_APPROVED, "A reviewer approved this very call.")
    if not binding and _within_limits(rule, attempt.arguments):
        if attempt.calls_within_limits.get(pattern, 0) < rule.max_calls:
            return Decision(Verdict.ALLOW, Rule.ACTION_WITHIN_LIMITS, f"{section} always allows this much.")
        spent = f" The {rule.max_calls} call(s) that max_calls allows regardless are spent."
        taint[-1] = replace(taint[-1], reason=taint[-1].reason + spent)
    reviewable = rule.otherwise == "review" and all(cause.rule is not Rule.ACTION_ROLES for cause in binding)
    return decide(Verdict.HOLD if reviewable else Verdict.DENY, binding + taint, monitor=policy.monitor)


def _within_limits(rule: ActionRule, arguments: Mapping[str, object]) -> bool:
    return rule.always_allow is not None and all(
        name in arguments and limit.admits(arguments[name]) for name, limit in rule.always_allow.items()
    )


def _role_causes(principal: Principal, rule: ActionRule, section: str) -> list[Cause]:
    if rule.roles is None or not set(rule.roles).isdisjoint(principal.roles):
        return []
    reason = f"It needs one of the roles {listed(rule.roles)}."
    return [Cause(Rule.ACTION_ROLES, reason, f"Give the Principal one, or change {section} roles.")]


def _source_causes(policy: Policy, seen: Exposure, rule: ActionRule, section: str) -> list[Cause]:
    if rule.sources is None or not (outside := policy.origins_outside(seen.label, rule.sources)):
        return []
    line = f"{section} sources = {listed({*rule.sources, *outside})}"
    reason = f"Text from {listed(outside)} may not back this action."
    return [Cause(Rule.ACTION_SOURCES, reason, f"Policy that would change this: {line}.")]


def _taint_causes(policy: Policy, seen: Exposure, rule: ActionRule, section: str) -> list[Cause]:
    causes = []
    if policy.trust(seen.label) is not Trust.TRUSTED:
        reason = f"The conversation has seen text {describe_doubt(policy, seen.label, Trust.TRUSTED)}."
        remedy = to_reach(policy, seen.label, Trust.TRUSTED)
        if rule.otherwise == "deny":
            remedy = f'To ask a person instead: {section} otherwise = "review". {remedy}'
        if seen.audiences:
            remedy += " If it came in a record, admin.endorse trusts that one for later conversations."
        causes.append(Cause(Rule.ACTION_TAINTED, reason, remedy))
    if seen.quarantines:
        reason = "The conversation read a record that is now quarantined."
        causes.append(Cause(Rule.ACTION_QUARANTINED, reason, "admin.release undoes that."))
    return causes
