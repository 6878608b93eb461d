"""Authorising an action, and spending the approval or allowance that it ran on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_jsonable_python

from governed_memory.errors import Denied, InvalidInput
from governed_memory.kernel.decisions import PERMITTED, Decision, Verdict
from governed_memory.kernel.gates.acting import ActionOutcome, ActionReview, Attempt, may_act
from governed_memory.kernel.labels import Exposure, Label
from governed_memory.kernel.names import checked_name, optional_name
from governed_memory.kernel.policy import TOOL_PREFIX
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger.flows import Observation
from governed_memory.ledger.reviews import StoredReview
from governed_memory.operations.actions.grounds import facts_read
from governed_memory.operations.actions.observing import take_in
from governed_memory.operations.changes.holding import open_review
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
    hints: Mapping[str, object] | None = None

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


def request(
    action: object, arguments: object, *, is_tool: bool = False, id: object = None, hints: object = None
) -> Request:
    if not isinstance(arguments, Mapping | None):
        raise InvalidInput(f"arguments must be a dict, not {type(arguments).__name__}.")
    if not isinstance(hints, Mapping | None):
        raise InvalidInput(f"hints must be a dict, not {type(hints).__name__}.")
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
        outcome, review = _ask_gate(visit, seen, request, visit.calls_within_limits)
        decision = _update_reviews(visit, request, outcome, review)
        _count(visit.calls_within_limits, outcome)
        if review and outcome.spends_approval:
            visit.ledger.reviews.save(review, ReviewStatus.SPENT)
        if outcome.ends_pause:
            _set_paused(visit, request, paused=False)
        if outcome.observes:
            take_in(visit, Observation(outcome.observes, tool=request.action))
        return _audited(visit, seen, request, decision, outcome.observes)


def holds(
    call: Call,
    caller: Caller,
    requests: Sequence[Request],
    among: ParallelCalls | None,
    earlier_tools: Sequence[str],
) -> list[Decision | None]:
    """Open the reviews that these calls would need if they were made in this order. Nothing is spent."""
    with visiting(call, caller) as visit:
        seen, allowances = _judged_by(visit, among, earlier_tools), dict(visit.calls_within_limits)
        held: list[Decision | None] = []
        for request in requests:
            outcome, review = _ask_gate(visit, seen, request, allowances)
            decision = _update_reviews(visit, request, outcome, review)
            _count(allowances, outcome)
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


def _ask_gate(
    visit: Visit, seen: Exposure, request: Request, allowances: Mapping[str, int]
) -> tuple[ActionOutcome, StoredReview | None]:
    """Load what the gate needs and ask it. Also returns the review that the outcome's effects refer to."""
    operation = visit.operation
    found = judge(operation.policy.action_rule, request.action)
    review = visit.review_of(ReviewKind.ACTION, *judge(lambda: request.identity)) if found else None
    attempt = Attempt(
        request.action,
        request.arguments,
        operation.now,
        is_tool=request.is_tool,
        was_paused=bool(found and request.id) and _pause_key(visit, request) in visit.home.body.paused_calls,
        review=review and ActionReview(review.id, review.status, review.body.causes, review.body.expires),
        allowances_used=allowances,
        facts=facts_read(visit, found[1]) if found and found[1].judges_facts else (),
    )
    return judge(may_act, operation.policy, operation.principal, seen, attempt), review


def _update_reviews(
    visit: Visit, request: Request, outcome: ActionOutcome, review: StoredReview | None
) -> Decision:
    if review and outcome.lapses_review:
        lapse(visit.operation, review)
    if not outcome.opens_review:
        return outcome.decision
    about = {"action": request.action, "arguments": request.canonical}
    return open_review(visit, outcome.decision, ReviewKind.ACTION, request.identity, **about)


def _count(allowances: dict[str, int], outcome: ActionOutcome) -> None:
    if name := outcome.uses_allowance:
        allowances[name] = allowances.get(name, 0) + 1


def _audited(
    visit: Visit, seen: Exposure, request: Request, decision: Decision, source: str | None = None
) -> Decision:
    origins, flagged = sorted(seen.label.origins), seen.label.flagged
    return visit.operation.audit(
        decision, action=request.action, source=source, origins=origins, flagged=flagged
    )


def _pause_key(visit: Visit, request: Request) -> str:
    return visit.ledger.reviews.lookup(visit.home.id, "paused", request.id, *request.identity)


def _set_paused(visit: Visit, request: Request, *, paused: bool) -> None:
    calls, key = visit.home.body.paused_calls, _pause_key(visit, request)
    body = replace(visit.home.body, paused_calls=calls | {key} if paused else calls - {key})
    visit.ledger.conversations.save(visit.home, body)


def _whole_if_possible(digits: str) -> int | float:
    number = float(digits)
    return int(number) if number.is_integer() else number
