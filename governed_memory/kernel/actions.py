"""The action gate: whether what a conversation has seen may back a privileged action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.demands import Fact, demand_causes
from governed_memory.kernel.labels import Taint, Trust
from governed_memory.kernel.policy import TOOL_PREFIX, Policy
from governed_memory.kernel.policy_sections import ActionRule
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.remedies import describe_doubt, listed, to_reach, toml_key
from governed_memory.kernel.reviews import ReviewStatus, may_ask_again

_STILL_OPEN = Cause(Rule.REVIEW_OPEN, "Its cause is gone, but its review is still open.")
_QUARANTINED = Cause(
    Rule.ACTION_QUARANTINED,
    "The conversation read a record that is now quarantined.",
    "admin.release undoes that.",
)


@dataclass(frozen=True)
class ActionReview:
    """The latest review of this very call: the same action and arguments, in the same conversation."""

    id: str
    status: ReviewStatus
    causes: tuple[Rule, ...] = ()
    expires: datetime | None = None

    def clears(self, causes: Sequence[Cause], now: datetime) -> bool:
        """Whether it is an unspent, unexpired approval, and the reviewer was shown all of these causes."""
        is_valid = self.status is ReviewStatus.APPROVED and self.expires is not None and now < self.expires
        return is_valid and all(cause.rule in self.causes for cause in causes)


@dataclass(frozen=True)
class Attempt:
    """An action, and what went before it in the conversation.

    Attributes:
        is_tool: A guard is about to run it as a tool, whose output the model will then see.
        was_paused: This very tool call was allowed, and was interrupted before it finished.
        allowances_used: How often each allowance of the policy has let a call run.
        facts: What the conversation read, if the rule demands anything of that.
    """

    action: str
    arguments: Mapping[str, object]
    now: datetime
    is_tool: bool = False
    was_paused: bool = False
    review: ActionReview | None = None
    allowances_used: Mapping[str, int] = field(default_factory=dict)
    facts: Sequence[Fact] = ()


@dataclass(frozen=True)
class ActionOutcome:
    """The decision on an action, and the effects that the engine must apply with it.

    Attributes:
        spends_approval: The call runs on the approval of `Attempt.review`, which is then used up.
        lapses_review: `Attempt.review` no longer fits the call, and ends.
        opens_review: The call is held, and needs a new review.
        uses_allowance: The call counts against this allowance.
        ends_pause: The paused call starts again, and may not do so a second time.
        observes: The tool will run, so this source joins the conversation's label.
    """

    decision: Decision
    spends_approval: bool = False
    lapses_review: bool = False
    opens_review: bool = False
    uses_allowance: str | None = None
    ends_pause: bool = False
    observes: str | None = None


def may_act(policy: Policy, principal: Principal, seen: Taint, attempt: Attempt) -> ActionOutcome:
    """Decide whether an action runs, is held or is denied, and what that changes."""
    if found := policy.action_rule(attempt.action):
        outcome = _with_review_effects(_judge(policy, principal, seen, attempt, *found), attempt.review)
    else:
        outcome = ActionOutcome(_allow(Rule.ACTION_UNPRIVILEGED, "The action is not privileged."))
    if attempt.is_tool and outcome.decision.allowed:
        return replace(outcome, observes=policy.source_behind(TOOL_PREFIX + attempt.action))
    return outcome


def _judge(
    policy: Policy, principal: Principal, seen: Taint, attempt: Attempt, pattern: str, rule: ActionRule
) -> ActionOutcome:
    review = attempt.review
    status = review.status if review else None
    if not (again := may_ask_again(rejected=status is ReviewStatus.REJECTED)):
        return ActionOutcome(again)
    if attempt.was_paused and not seen.quarantines:
        resumed = _allow(Rule.ACTION_RESUMED, "The call was allowed before it paused.")
        return ActionOutcome(resumed, ends_pause=True)

    section = f"[actions.{toml_key(pattern)}]"
    binding = _role_causes(principal, rule, section) + _source_causes(policy, seen, rule, section)
    binding += demand_causes(rule, attempt.facts, section)
    taint = _taint_causes(policy, seen, rule, section)
    quarantine = [_QUARANTINED] if seen.quarantines else []
    causes = binding + taint + quarantine
    if causes and review and review.clears(causes, attempt.now):
        approved = _allow(Rule.REVIEW_APPROVED, "A reviewer approved this very call.")
        return ActionOutcome(approved, spends_approval=True)

    allowed = None
    if not causes:
        allowed = ActionOutcome(_allow(Rule.ACTION_TRUSTED, "The conversation has seen only trusted text."))
    elif causes == taint and _within_limits(rule, attempt.arguments):
        if attempt.allowances_used.get(pattern, 0) < rule.max_calls:
            within = _allow(Rule.ACTION_WITHIN_LIMITS, f"{section} always allows this much.")
            allowed = ActionOutcome(within, uses_allowance=pattern)
        else:
            spent = f" The {rule.max_calls} call(s) that max_calls allows regardless are spent."
            causes = [replace(taint[0], reason=taint[0].reason + spent)]
    if allowed is None:
        reviewable = rule.otherwise == "review" and all(each.rule is not Rule.ACTION_ROLES for each in causes)
        return ActionOutcome(
            decide(Verdict.HOLD if reviewable else Verdict.DENY, causes, monitor=policy.monitor)
        )
    if attempt.is_tool and status is ReviewStatus.OPEN:
        # A framework asks again when it resumes a held call, before it applies the reviewer's answer.
        # If the call were allowed now, it would run even when that answer is no.
        return ActionOutcome(decide(Verdict.HOLD, [_STILL_OPEN], monitor=policy.monitor))
    return allowed


def _with_review_effects(outcome: ActionOutcome, review: ActionReview | None) -> ActionOutcome:
    """Keep the call's review if the decision rests on it. Otherwise end it, and open a new one for a hold."""
    decision = outcome.decision
    is_held = decision.verdict is Verdict.HOLD
    if review is None:
        return replace(outcome, opens_review=is_held)
    is_open = review.status is ReviewStatus.OPEN
    still_waits = is_held and is_open and decision.causes in (review.causes, (Rule.REVIEW_OPEN,))
    if still_waits or decision.rule in (Rule.REVIEW_APPROVED, Rule.REVIEW_REJECTED):
        return replace(outcome, decision=decision.under_review(review.id))
    return replace(
        outcome, lapses_review=is_open or review.status is ReviewStatus.APPROVED, opens_review=is_held
    )


def _allow(rule: Rule, reason: str) -> Decision:
    return Decision(Verdict.ALLOW, rule, reason)


def _within_limits(rule: ActionRule, arguments: Mapping[str, object]) -> bool:
    return rule.always_allow is not None and all(
        name in arguments and limit.admits(arguments[name]) for name, limit in rule.always_allow.items()
    )


def _role_causes(principal: Principal, rule: ActionRule, section: str) -> list[Cause]:
    if rule.roles is None or not set(rule.roles).isdisjoint(principal.roles):
        return []
    reason = f"It needs one of the roles {listed(rule.roles)}."
    return [Cause(Rule.ACTION_ROLES, reason, f"Give the Principal one, or change {section} roles.")]


def _source_causes(policy: Policy, seen: Taint, rule: ActionRule, section: str) -> list[Cause]:
    if rule.sources is None or not (outside := policy.origins_outside(seen.label, rule.sources)):
        return []
    line = f"{section} sources = {listed({*rule.sources, *outside})}"
    reason = f"Text from {listed(outside)} may not back this action."
    return [Cause(Rule.ACTION_SOURCES, reason, f"Policy that would change this: {line}.")]


def _taint_causes(policy: Policy, seen: Taint, rule: ActionRule, section: str) -> list[Cause]:
    if policy.trust(seen.label) is Trust.TRUSTED:
        return []
    reason = f"The conversation has seen text {describe_doubt(policy, seen.label, Trust.TRUSTED)}."
    remedy = to_reach(policy, seen.label, Trust.TRUSTED)
    if rule.otherwise == "deny":
        remedy = f'To ask a person instead: {section} otherwise = "review". {remedy}'
    if seen.audiences:
        remedy += " If it came in a record, admin.endorse trusts that one for later conversations."
    return [Cause(Rule.ACTION_TAINTED, reason, remedy)]
