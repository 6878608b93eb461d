"""Authorising an action: load what the gate needs, ask it, and apply the effects that it returns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from governed_memory.engine.evidence import keep_notes, load_evidence
from governed_memory.engine.facts_read import FarBehind, facts_read, seconds
from governed_memory.engine.observations import as_json, take_in
from governed_memory.engine.versions import lapse, open_review
from governed_memory.engine.work import (
    Call,
    Caller,
    Core,
    UnitOfWork,
    begin_call,
    judge,
    unit_of_work,
)
from governed_memory.errors import Denied, InvalidInput
from governed_memory.kernel.actions import (
    ActionOutcome,
    ActionReview,
    Attempt,
    may_act,
    needs_evidence,
    privilege_of,
)
from governed_memory.kernel.argument_rules import shapes_of
from governed_memory.kernel.decisions import PERMITTED, Decision, Rule, Verdict
from governed_memory.kernel.labels import Label, Taint
from governed_memory.kernel.names import checked_name, optional_name
from governed_memory.kernel.policy import TOOL_PREFIX, Policy
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.kernel.tool_kinds import schema_properties
from governed_memory.ledger.conversations import Observation
from governed_memory.ledger.reviews import StoredReview
from governed_memory.limits import check_size


class ParallelCalls:
    """Stands for tool calls that were all chosen before any of them ran.

    None can have been influenced by another's output, so all are judged by the label that the conversation
    had when the first of them started, in whatever order they do. Nor can one's output vouch for another.
    """

    def __init__(self) -> None:
        self._starts: dict[str, tuple[Label, int]] = {}


@dataclass(frozen=True)
class Request:
    """`id` names one tool call, the same after a resume."""

    action: str
    arguments: Mapping[str, object]
    is_tool: bool = False
    id: str | None = None
    hints: Mapping[str, object] | None = None
    is_hand_off: bool = False

    @cached_property
    def data(self) -> Mapping[str, object]:
        """The arguments as JSON data."""
        return cast(Mapping[str, object], as_json(dict(self.arguments)))

    @property
    def canonical(self) -> str:
        """The arguments as a reviewer sees them."""
        return json.dumps(self.data, sort_keys=True)

    @property
    def identity(self) -> tuple[str, object]:
        """What a review covers: neither the name's case nor 3.0 for 3 makes it another call."""
        return self.action.casefold(), json.loads(self.canonical, parse_float=_whole_if_possible)


def request(
    action: object, arguments: object, *, is_tool: bool = False, id: object = None, hints: object = None
) -> Request:
    if not isinstance(arguments, Mapping | None):
        raise InvalidInput(f"arguments must be a dict, not {type(arguments).__name__}.")
    if not isinstance(hints, Mapping | None):
        raise InvalidInput(f"hints must be a dict, not {type(hints).__name__}.")
    check_size(arguments, "arguments")
    check_size(hints, "hints")
    return Request(
        checked_name(action, "action"), arguments or {}, is_tool, optional_name(id, "call_id"), hints
    )


def authorize(
    core: Core,
    caller: Caller,
    request: Request,
    among: ParallelCalls | None = None,
    earlier_tools: Sequence[str] = (),
) -> Decision:
    """Any refusal is returned, not raised."""
    try:
        with begin_call(core, caller, "authorize") as call:
            try:
                return _authorize(call, caller, request, among, earlier_tools, is_brief=True)
            except FarBehind as behind:
                # The conversation has read much that is new, which must not be loaded under the lock.
                with call.snapshot() as operation:
                    facts_read(operation, behind.conversations, with_history=behind.with_history)
            return _authorize(call, caller, request, among, earlier_tools, is_brief=False)
    except Denied as denied:
        return denied.decision


def _authorize(
    call: Call,
    caller: Caller,
    request: Request,
    among: ParallelCalls | None,
    earlier_tools: Sequence[str],
    *,
    is_brief: bool,
) -> Decision:
    call.refusal_details["action"] = request.action
    with unit_of_work(call, caller) as work:
        seen, before = _judged_by(work, among, earlier_tools)
        outcome, review = _ask_gate(work, seen, before, request, work.calls_within_limits, is_brief=is_brief)
        decision = _update_reviews(work, request, outcome, review)
        keep_notes(work, outcome.notes)
        _count(work.calls_within_limits, outcome)
        if review and outcome.spends_approval:
            work.ledger.reviews.save(review, ReviewStatus.SPENT)
        if outcome.ends_pause:
            _set_paused(work, request, paused=False)
        if outcome.observes:
            take_in(work, Observation(outcome.observes, tool=request.action))
        return _audited(work, seen, request, decision, outcome)


def holds(
    call: Call,
    caller: Caller,
    requests: Sequence[Request],
    among: ParallelCalls | None,
    earlier_tools: Sequence[str],
) -> list[Decision | None]:
    """Open the reviews that these calls would need if they were made in this order. Nothing is spent."""
    with unit_of_work(call, caller) as work:
        seen, before = _judged_by(work, among, earlier_tools)
        allowances = dict(work.calls_within_limits)
        held: list[Decision | None] = []
        for request in requests:
            outcome, review = _ask_gate(work, seen, before, request, allowances)
            decision = _update_reviews(work, request, outcome, review)
            _count(allowances, outcome)
            held.append(
                _audited(work, seen, request, decision, outcome) if decision.verdict is Verdict.HOLD else None
            )
        if not any(decision is not None for decision in held):
            work.operation.audit(PERMITTED)
        return held


def pause(call: Call, caller: Caller, request: Request) -> None:
    with unit_of_work(call, caller) as work:
        _set_paused(work, request, paused=True)
        work.operation.audit(PERMITTED, action=request.action)


def _judged_by(
    work: UnitOfWork, among: ParallelCalls | None, earlier_tools: Sequence[str]
) -> tuple[Taint, int]:
    """What the conversation had seen when it chose the call, and the first event after that."""
    policy = work.operation.policy
    for tool in earlier_tools:
        source = policy.source_behind(TOOL_PREFIX + tool)
        if work.seen.join(policy.taint_from(source)) != work.seen:
            take_in(work, Observation(source, tool=tool))
            work.operation.audit(PERMITTED, "observe", source=source, tool=tool)
    start = (work.seen.label, work.ledger.tenant.next_seq)
    label, before = among._starts.setdefault(work.conversation.id, start) if among else start
    # Quarantines are not part of the label, and hold at once.
    return replace(work.seen, label=label), before


def _ask_gate(
    work: UnitOfWork,
    seen: Taint,
    before: int,
    request: Request,
    allowances: Mapping[str, int],
    *,
    is_brief: bool = False,
) -> tuple[ActionOutcome, StoredReview | None]:
    """Load what the gate needs and ask it. Also returns the review that the outcome's effects refer to."""
    operation, policy, paused = work.operation, work.operation.policy, work.home.body.paused_calls
    found = judge(lambda: privilege_of(policy, request.action, request.data, request.hints))
    review = work.review_of(ReviewKind.ACTION, *judge(lambda: request.identity)) if found else None
    facts = []
    if found and found.rule.judges_facts:
        facts = facts_read(
            operation, work.ids, with_history=bool(found.rule.unchanged_hours), is_brief=is_brief
        )
    attempt = Attempt(
        request.action,
        request.data,
        operation.now.timestamp(),
        hints=request.hints,
        is_tool=request.is_tool,
        is_hand_off=request.is_hand_off,
        was_paused=bool(paused and request.id) and _pause_key(work, request) in paused,
        review=_as_reviewed(review) if review else None,
        allowances_used=allowances,
        facts=facts,
        evidence=load_evidence(work, before) if needs_evidence(policy, seen, found) else None,
    )
    return judge(may_act, policy, operation.principal, seen, attempt), review


def _as_reviewed(review: StoredReview) -> ActionReview:
    return ActionReview(review.id, review.status, review.body.causes, seconds(review.body.expires))


def _update_reviews(
    work: UnitOfWork, request: Request, outcome: ActionOutcome, review: StoredReview | None
) -> Decision:
    if review and outcome.lapses_review:
        lapse(work.operation, review)
    if not outcome.opens_review:
        return outcome.decision
    about = {"action": request.action, "arguments": request.canonical}
    return open_review(work, outcome.decision, ReviewKind.ACTION, request.identity, **about)


def _count(allowances: dict[str, int], outcome: ActionOutcome) -> None:
    if name := outcome.uses_allowance:
        allowances[name] = allowances.get(name, 0) + 1


def _audited(
    work: UnitOfWork, seen: Taint, request: Request, decision: Decision, outcome: ActionOutcome
) -> Decision:
    # Arguments' names go on the chain only if the tool declares them, or the decision names some already.
    names_arguments = bool(decision.failed_arguments or schema_properties(request.hints))
    has_shapes = Rule.ACTION_TAINTED in decision.causes and names_arguments
    failed = [
        {
            "name": argument.name,
            "check": argument.check.value,
            "sources": sorted({each.source for each in argument.seen_in}),
            "tools": sorted({each.tool for each in argument.seen_in if each.tool}),
        }
        for argument in decision.failed_arguments
    ]
    if name := _name_in_metrics(work.operation.policy, request):
        work.operation.call.measurement.tools[request.action] = name
    return work.operation.audit(
        decision,
        action=request.action,
        source=outcome.observes,
        origins=sorted(seen.label.origins),
        flagged=seen.label.flagged,
        kind=outcome.default_kind and outcome.default_kind.name.lower(),
        arguments=failed,
        shapes=judge(shapes_of, request.action, request.data, request.hints) if has_shapes else None,
    )


def _name_in_metrics(policy: Policy, request: Request) -> str | None:
    """Only a name that a real tool or the policy has. Any other may be text that a model made up."""
    if (request.hints or {}).get("schema") or request.action in policy.tools:
        return request.action
    section = policy.action_section(request.action)
    return section[0] if section else None


def _pause_key(work: UnitOfWork, request: Request) -> str:
    return work.ledger.reviews.lookup(work.home.id, "paused", request.id, *request.identity)


def _set_paused(work: UnitOfWork, request: Request, *, paused: bool) -> None:
    calls, key = work.home.body.paused_calls, _pause_key(work, request)
    body = replace(work.home.body, paused_calls=calls | {key} if paused else calls - {key})
    work.ledger.conversations.save(work.home, body)


def _whole_if_possible(digits: str) -> int | float:
    number = float(digits)
    return int(number) if number.is_integer() else number
