"""Authorising an action, and spending the approval or allowance that it ran on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_jsonable_python

from governed_memory.errors import Denied, InvalidInput
from governed_memory.kernel.decisions import PERMITTED, Decision, Rule, Verdict
from governed_memory.kernel.gates.acting import Attempt, may_act
from governed_memory.kernel.labels import Exposure, Label
from governed_memory.kernel.names import checked_name, optional_name
from governed_memory.kernel.policy import TOOL_PREFIX
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.flows import Observation
from governed_memory.ledger.reviews import StoredReview
from governed_memory.operations.actions.grounds import facts_read
from governed_memory.operations.actions.observing import take_in
from governed_memory.operations.changes.holding import is_open_for, open_review
from governed_memory.operations.changes.versions import lapse
from governed_memory.operations.core import Call, Core, judge
from governed_memory.operations.visit import Caller, Visit, calling, visiting


class ParallelCalls:
    """Stands for tool calls that were all chosen before any of them ran.

    None can have been influenced by another's output, so all are judged by the label that the conversation
    had when the first of them started, in whatever order they do.
    """

    def __init__(self) -> None:
        self._labels: dict[str, Label] = {}


@dataclass(frozen=True)
class Request:
    """`id` names one tool call, the same after a resume."""

    action: str
    arguments: Mapping[str, object]
    is_tool: bool = False
    id: str | None = None

    @property
    def canonical(self) -> str:
        """The arguments as a reviewer sees them. One that is not JSON counts by its repr."""
        plain = to_jsonable_python(
            dict(self.arguments), bytes_mode="base64", inf_nan_mode="constants", fallback=repr
        )
        return json.dumps(plain, sort_keys=True)

    @property
    def identity(self) -> tuple[str, object]:
        """What a review covers: neither the name's case nor 3.0 for 3 makes it another call."""
        return self.action.casefold(), json.loads(self.canonical, parse_float=_whole_if_possible)


def request(action: object, arguments: object, *, is_tool: bool = False, id: object = None) -> Request:
    if not isinstance(arguments, Mapping | None):
        raise InvalidInput(f"arguments must be a dict, not {type(arguments).__name__}.")
    return Request(checked_name(action, "action"), arguments or {}, is_tool, optional_name(id, "call_id"))


def authorize(
    core: Core,
    caller: Caller,
    request: Request,
    among: ParallelCalls | None = None,
    earlier_tools: Sequence[str] = (),
) -> Decision:
    """Any refusal is returned, not raised."""
    try:
        with calling(core, caller, "authorize") as call:
            return _authorize(call, caller, request, among, earlier_tools)
    except Denied as denied:
        return denied.decision


def _authorize(
    call: Call, caller: Caller, request: Request, among: ParallelCalls | None, earlier_tools: Sequence[str]
) -> Decision:
    call.refusal_details["action"] = request.action
    with visiting(call, caller) as visit:
        seen = _judged_by(visit, among, earlier_tools)
        decision = _decide(visit, seen, request, visit.calls_within_limits)
        if decision.rule is Rule.REVIEW_APPROVED and (review := _review_of(visit, request)):
            visit.ledger.reviews.save(review, ReviewStatus.SPENT)
        if decision.rule is Rule.ACTION_RESUMED:
            _set_paused(visit, request, paused=False)
        source = None
        if request.is_tool and decision.allowed:
            source = visit.operation.policy.source_behind(TOOL_PREFIX + request.action)
            take_in(visit, Observation(source, tool=request.action))
        return _audited(visit, seen, request, decision, source)


def holds(
    call: Call,
    caller: Caller,
    requests: Sequence[Request],
    among: ParallelCalls | None,
    earlier_tools: Sequence[str],
) -> list[Decision | None]:
    """Open the reviews that these calls would need if they were made in this order. Nothing is spent."""
    with visiting(call, caller) as visit:
        seen, allowance = _judged_by(visit, among, earlier_tools), dict(visit.calls_within_limits)
        held: list[Decision | None] = []
        for request in requests:
            decision = _decide(visit, seen, request, allowance)
            held.append(
                _audited(visit, seen, request, decision) if decision.verdict is Verdict.HOLD else None
            )
        if not any(decision is not None for decision in held):
            visit.operation.audit(PERMITTED)
        return held


def pause(call: Call, caller: Caller, request: Request) -> None:
    with visiting(call, caller) as visit:
        if judge(visit.operation.policy.action_rule, request.action):
            _set_paused(visit, request, paused=True)
        visit.operation.audit(PERMITTED, action=request.action)


def _judged_by(visit: Visit, among: ParallelCalls | None, earlier_tools: Sequence[str]) -> Exposure:
    policy = visit.operation.policy
    for tool in earlier_tools:
        source = policy.source_behind(TOOL_PREFIX + tool)
        if visit.seen.join(policy.exposure_to(source)) != visit.seen:
            take_in(visit, Observation(source, tool=tool))
            visit.operation.audit(PERMITTED, "observe", source=source, tool=tool)
    if among is None:
        return visit.seen
    # Quarantines are not part of the label, and hold at once.
    return replace(visit.seen, label=among._labels.setdefault(visit.conversation.id, visit.seen.label))


def _decide(visit: Visit, seen: Exposure, request: Request, allowance: dict[str, int]) -> Decision:
    """Counts a call within limits in `allowance`, and keeps the request's review in step."""
    operation = visit.operation
    rule = judge(operation.policy.action_rule, request.action)
    review = _review_of(visit, request) if rule else None
    status = review and review.status
    attempt = Attempt(
        request.action,
        request.arguments,
        allowance,
        waiting=request.is_tool and status is ReviewStatus.OPEN,
        rejected=status is ReviewStatus.REJECTED,
        cleared=_cleared(visit, review),
        resumed=bool(rule and request.id) and _pause_key(visit, request) in visit.home.body.paused_calls,
        facts=facts_read(visit, rule[1]) if rule and rule[1].judges_facts else (),
    )
    decision = judge(may_act, operation.policy, operation.principal, seen, attempt)
    if rule and decision.rule is Rule.ACTION_WITHIN_LIMITS:
        allowance[rule[0]] = allowance.get(rule[0], 0) + 1
    held_already = review is not None and decision.verdict is Verdict.HOLD and is_open_for(review, decision)
    if review and (held_already or decision.rule in (Rule.REVIEW_APPROVED, Rule.REVIEW_REJECTED)):
        return replace(decision, review_id=review.id)
    if review and status in (ReviewStatus.OPEN, ReviewStatus.APPROVED):
        lapse(operation, review)
    if decision.verdict is not Verdict.HOLD:
        return decision
    about = {"action": request.action, "arguments": request.canonical}
    return open_review(visit, decision, ReviewKind.ACTION, request.identity, **about)


def _audited(
    visit: Visit, seen: Exposure, request: Request, decision: Decision, source: str | None = None
) -> Decision:
    origins, flagged = sorted(seen.label.origins), seen.label.flagged
    return visit.operation.audit(
        decision, action=request.action, source=source, origins=origins, flagged=flagged
    )


def _review_of(visit: Visit, request: Request) -> StoredReview | None:
    return visit.review_of(ReviewKind.ACTION, *judge(lambda: request.identity))


def _cleared(visit: Visit, review: StoredReview | None) -> frozenset[Rule]:
    if review is None or review.status is not ReviewStatus.APPROVED:
        return frozenset()
    expires = review.body.expires
    return frozenset(review.body.causes if expires and visit.operation.now < expires else ())


def _pause_key(visit: Visit, request: Request) -> str:
    return visit.ledger.reviews.lookup(visit.home.id, "paused", request.id, *request.identity)


def _set_paused(visit: Visit, request: Request, *, paused: bool) -> None:
    calls, key = visit.home.body.paused_calls, _pause_key(visit, request)
    body = replace(visit.home.body, paused_calls=calls | {key} if paused else calls - {key})
    visit.ledger.conversations.save(visit.home, body)


def _whole_if_possible(digits: str) -> int | float:
    number = float(digits)
    return int(number) if number.is_integer() else number
