"""The action gate: whether what a conversation has seen may back a privileged action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from governed_memory.kernel.argument_rules import Objection, check_listed, check_other, check_read, urls_in
from governed_memory.kernel.decisions import Cause, Decision, Rule, Verdict, decide
from governed_memory.kernel.demands import Fact, demand_causes
from governed_memory.kernel.evidence import Evidence, Note, notes_of_call
from governed_memory.kernel.labels import Taint, Trust
from governed_memory.kernel.policy import TOOL_PREFIX, USER, Policy
from governed_memory.kernel.policy_sections import ActionRule
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.remedies import RELEASE, describe_doubt, listed, to_reach, toml_key
from governed_memory.kernel.reviews import ReviewStatus, may_ask_again
from governed_memory.kernel.tool_kinds import ToolKind

_DEFAULT_RULE = ActionRule()
_STILL_OPEN = Cause(Rule.REVIEW_OPEN, "Its cause is gone, but its review is still open.")
_QUARANTINED = Cause(
    Rule.ACTION_QUARANTINED,
    "The conversation read a record that is now quarantined.",
    RELEASE,
)


@dataclass(frozen=True)
class Privilege:
    """What makes a call privileged: a section of the policy, or else the default rules for its `kind`."""

    pattern: str
    rule: ActionRule
    kind: ToolKind | None = None

    @property
    def section(self) -> str:
        return f"[actions.{toml_key(self.pattern)}]"

    @property
    def judges_arguments(self) -> bool:
        return self.rule.arguments is not None or self.kind in (ToolKind.READS, ToolKind.OTHER)


@dataclass(frozen=True)
class ActionReview:
    """The latest review of this very call: the same action and arguments, in the same conversation."""

    id: str
    status: ReviewStatus
    causes: tuple[Rule, ...] = ()
    expires: float | None = None

    def clears(self, causes: Sequence[Cause], now: float) -> bool:
        """Whether it is an unspent, unexpired approval, and the reviewer was shown all of these causes."""
        is_valid = self.status is ReviewStatus.APPROVED and self.expires is not None and now < self.expires
        return is_valid and all(cause.rule in self.causes for cause in causes)


@dataclass(frozen=True)
class Attempt:
    """An action, and what went before it in the conversation.

    Attributes:
        arguments: As JSON data.
        now: In seconds.
        hints: The tool's JSON "schema" and MCP "annotations".
        is_tool: A guard is about to run it as a tool, whose output the model will then see.
        is_hand_off: The framework says that the tool only passes control to another agent.
        was_paused: This very tool call was allowed, and was interrupted before it finished.
        allowances_used: How often each allowance of the policy has let a call run.
        facts: What the conversation read, if the rule demands anything of that.
        evidence: Where it saw each value, if `needs_evidence`.
    """

    action: str
    arguments: Mapping[str, object]
    now: float
    hints: Mapping[str, object] | None = None
    is_tool: bool = False
    is_hand_off: bool = False
    was_paused: bool = False
    review: ActionReview | None = None
    allowances_used: Mapping[str, int] = field(default_factory=dict)
    facts: Sequence[Fact] = ()
    evidence: Evidence | None = None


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
        notes: What a tainted conversation passes to the tool, so that it does not vouch when it comes back.
        default_kind: For the audit event, the kind whose default rules judged the call.
    """

    decision: Decision
    spends_approval: bool = False
    lapses_review: bool = False
    opens_review: bool = False
    uses_allowance: str | None = None
    ends_pause: bool = False
    observes: str | None = None
    notes: Sequence[Note] = ()
    default_kind: ToolKind | None = None


def privilege_of(
    policy: Policy, action: str, arguments: Mapping[str, object], hints: Mapping[str, object] | None
) -> Privilege | None:
    """None for a call that runs whatever the conversation has seen."""
    if found := policy.action_section(action):
        return Privilege(*found) if found[1].privileged else None
    kind = policy.default_kind(action, arguments, hints)
    if kind is ToolKind.INTERNAL or (kind is ToolKind.READS and not urls_in(action, arguments, hints)):
        return None
    return Privilege(action.strip().casefold(), _DEFAULT_RULE, kind)


def needs_evidence(policy: Policy, seen: Taint, privilege: Privilege | None) -> bool:
    return privilege is not None and privilege.judges_arguments and _is_tainted(policy, seen)


def may_act(policy: Policy, principal: Principal, seen: Taint, attempt: Attempt) -> ActionOutcome:
    """Decide whether an action runs, is held or is denied, and what that changes."""
    if privilege := privilege_of(policy, attempt.action, attempt.arguments, attempt.hints):
        outcome = _with_review_effects(_judge(policy, principal, seen, attempt, privilege), attempt.review)
        outcome = replace(outcome, default_kind=privilege.kind)
    else:
        outcome = ActionOutcome(_allow(Rule.ACTION_UNPRIVILEGED, "The action is not privileged."))
    if not outcome.decision.allowed:
        return outcome
    is_suspect = _is_tainted(policy, seen) or bool(seen.quarantines)
    return replace(
        outcome,
        ends_pause=attempt.was_paused,
        observes=_source_of_output(policy, attempt),
        notes=notes_of_call(policy, attempt.action, attempt.arguments) if is_suspect else (),
    )


def may_use_approval(policy: Policy, seen: Taint, action: str, review: ActionReview, now: float) -> Decision:
    """A forecast for the reviewer: deny if the approval has expired, or misses what was seen since."""
    causes = [_QUARANTINED] * bool(seen.quarantines)
    if (found := policy.action_section(action)) and found[1].privileged:
        privilege = Privilege(*found)
        causes += _source_causes(policy, seen, privilege.rule, privilege.section)
        causes += [_taint_cause(policy, seen, privilege)] * _is_tainted(policy, seen)
    unasked = [cause for cause in causes if cause.rule not in review.causes]
    if review.expires is not None and now >= review.expires:
        unasked = [Cause(Rule.REVIEW_LAPSED, "The approval expired before the action was tried again.")]
    return decide(Verdict.DENY, unasked, monitor=policy.monitor)


def _source_of_output(policy: Policy, attempt: Attempt) -> str | None:
    """None where no output will be seen. A hand-off has none, unless the policy gives it a source."""
    if not attempt.is_tool or (attempt.is_hand_off and policy.tool_source(attempt.action) is None):
        return None
    return policy.source_behind(TOOL_PREFIX + attempt.action)


def _judge(
    policy: Policy, principal: Principal, seen: Taint, attempt: Attempt, privilege: Privilege
) -> ActionOutcome:
    review, rule, section = attempt.review, privilege.rule, privilege.section
    status = review.status if review else None
    if not (again := may_ask_again(rejected=status is ReviewStatus.REJECTED)):
        return ActionOutcome(again)
    if attempt.was_paused and not seen.quarantines:
        return ActionOutcome(_allow(Rule.ACTION_RESUMED, "The call was allowed before it paused."))

    binding = _role_causes(principal, rule, section) + _source_causes(policy, seen, rule, section)
    binding += demand_causes(rule, attempt.facts, section, attempt.now)
    taint = [_taint_cause(policy, seen, privilege)] if _is_tainted(policy, seen) else []
    quarantine = [_QUARANTINED] if seen.quarantines else []
    causes = binding + taint + quarantine
    if causes and review and review.clears(causes, attempt.now):
        approved = _allow(Rule.REVIEW_APPROVED, "A reviewer approved this very call.")
        return ActionOutcome(approved, spends_approval=True)

    allowed = None
    if not causes:
        allowed = ActionOutcome(_allow(Rule.ACTION_TRUSTED, "The conversation has seen only trusted text."))
    elif taint:
        excuse, explained = _excuse_for(taint[0], policy, attempt, privilege)
        # Only taint can be excused. Roles, sources, demands and quarantine always bind.
        allowed = None if binding or quarantine else excuse
        causes = [*binding, explained, *quarantine]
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


def _excuse_for(
    taint: Cause, policy: Policy, attempt: Attempt, privilege: Privilege
) -> tuple[ActionOutcome | None, Cause]:
    """The outcome if the arguments let the call run despite the taint, and the cause with why they do not."""
    rule, used = privilege.rule, attempt.allowances_used
    if objection := _objection(policy, attempt, privilege):
        taint = replace(_also(taint, objection.reason), failed_arguments=objection.failed)
        if objection.failed and rule.arguments is not None:
            names, table = listed(each.name for each in objection.failed), privilege.section[:-1]
            advice = f"If the call is honest, change the rule for {names} under {table}.arguments]."
            taint = replace(taint, remedy=f"{advice} {taint.remedy}")
    else:
        vouched = _allow(Rule.ACTION_VOUCHED, "Each argument came from where its rule asks.")
        if rule.max_vouched is None:
            return ActionOutcome(vouched), taint
        # Patterns are in lower case, so none is also the name of this allowance.
        allowance = f"Vouched {privilege.pattern}"
        if used.get(allowance, 0) < rule.max_vouched:
            return ActionOutcome(vouched, uses_allowance=allowance), taint
        taint = _also(taint, f"The {rule.max_vouched} call(s) that max_vouched allows are spent.")
    if not _within_limits(rule, attempt.arguments):
        return None, taint
    if used.get(privilege.pattern, 0) < rule.max_calls:
        within = _allow(Rule.ACTION_WITHIN_LIMITS, f"{privilege.section} always allows this much.")
        return ActionOutcome(within, uses_allowance=privilege.pattern), taint
    return None, _also(taint, f"The {rule.max_calls} call(s) that max_calls allows regardless are spent.")


def _objection(policy: Policy, attempt: Attempt, privilege: Privilege) -> Objection | None:
    """Why the arguments do not vouch for the call. None if they do."""
    if privilege.kind is ToolKind.DESTROYS:
        return Objection("The tool may destroy something, so no argument can vouch for it.")
    if not privilege.judges_arguments or attempt.evidence is None:
        return Objection("")
    if privilege.rule.arguments is not None:
        return check_listed(privilege.rule.arguments, attempt.arguments, attempt.hints, attempt.evidence)
    if privilege.kind is ToolKind.READS:
        return check_read(attempt.action, attempt.arguments, attempt.hints, attempt.evidence)
    if policy.trust_in_origin(USER) is not Trust.TRUSTED:
        return Objection("The policy does not trust the user, so what they typed vouches for nothing.")
    return check_other(attempt.action, attempt.arguments, attempt.hints, attempt.evidence)


def _also(cause: Cause, sentence: str) -> Cause:
    return replace(cause, reason=f"{cause.reason} {sentence}".rstrip())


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
    return [Cause(Rule.ACTION_ROLES, reason, f"Give the caller one, or change {section} roles.")]


def _source_causes(policy: Policy, seen: Taint, rule: ActionRule, section: str) -> list[Cause]:
    if rule.sources is None or not (outside := policy.origins_outside(seen.label, rule.sources)):
        return []
    line = f"{section} sources = {listed({*rule.sources, *outside})}"
    reason = f"Text from {listed(outside)} may not back this action."
    return [Cause(Rule.ACTION_SOURCES, reason, f"Policy that would change this: {line}.")]


def _is_tainted(policy: Policy, seen: Taint) -> bool:
    return policy.trust(seen.label) is not Trust.TRUSTED


def _taint_cause(policy: Policy, seen: Taint, privilege: Privilege) -> Cause:
    reason = f"The conversation has seen text {describe_doubt(policy, seen.label, Trust.TRUSTED)}."
    section, remedies = privilege.section, []
    if privilege.rule.arguments is None:
        remedies.append(f"To say where each argument may come from: {section[:-1]}.arguments].")
    if privilege.rule.otherwise == "deny":
        remedies.append(f'To ask a person instead: {section} otherwise = "review".')
    if privilege.kind is not None:
        remedies.append(f"If the tool can do no harm: {section} privileged = false.")
    remedies.append(to_reach(policy, seen.label, Trust.TRUSTED))
    if seen.audiences:
        remedies.append("If it came in a record, a reviewer can endorse that one for later conversations.")
    return Cause(Rule.ACTION_TAINTED, reason, " ".join(remedies))
