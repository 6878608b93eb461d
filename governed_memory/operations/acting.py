"""Authorising an action, and spending the approval or allowance that it ran on."""

import json
from collections.abc import Mapping
from dataclasses import replace

from pydantic_core import to_jsonable_python

from governed_memory.kernel.decisions import Decision, Rule, Verdict
from governed_memory.kernel.gates.acting import Attempt, may_act
from governed_memory.kernel.labels import Exposure, Label
from governed_memory.kernel.policy import TOOL_PREFIX
from governed_memory.ledger.flows import Observation
from governed_memory.ledger.reviews import ReviewKind, ReviewStatus, StoredReview
from governed_memory.operations.core import Call, judge
from governed_memory.operations.holding import is_open_for, open_review
from governed_memory.operations.observing import take_in
from governed_memory.operations.versions import lapse
from governed_memory.operations.visit import Caller, Visit, visiting


class ParallelCalls:
    """Stands for tool calls that were all chosen before any of them ran.

    None can have been influenced by another's output, so all are judged by the label that the conversation
    had when the first of them started, in whatever order they do.
    """

    def __init__(self) -> None:
        self._labels: dict[str, Label] = {}


def authorize(
    call: Call,
    caller: Caller,
    action: str,
    arguments: Mapping[str, object],
    *,
    is_tool: bool,
    among: ParallelCalls | None,
) -> Decision:
    call.refusal_details["action"] = action
    with visiting(call, caller) as visit:
        operation, seen = visit.operation, visit.seen
        if among is not None:
            # Quarantines are not part of the label, and hold at once.
            seen = replace(seen, label=among._labels.setdefault(visit.conversation.id, seen.label))
        decision = _decide(visit, seen, action, arguments, is_tool=is_tool)
        source = operation.policy.source_behind(TOOL_PREFIX + action) if is_tool and decision else None
        if source:
            take_in(visit, Observation(source, tool=action))
        origins = sorted(seen.label.origins)
        return operation.audit(
            decision, action=action, source=source, origins=origins, flagged=seen.label.flagged
        )


def _decide(
    visit: Visit, seen: Exposure, action: str, arguments: Mapping[str, object], *, is_tool: bool
) -> Decision:
    operation = visit.operation
    rule = judge(operation.policy.action_rule, action)
    canonical = judge(_canonical, arguments) if rule else ""
    review = visit.review_of(ReviewKind.ACTION, action, canonical) if rule else None
    status = review and review.status
    waiting, rejected = is_tool and status is ReviewStatus.OPEN, status is ReviewStatus.REJECTED
    attempt = Attempt(
        action, arguments, visit.calls_within_limits, waiting, rejected, _cleared(visit, review)
    )
    decision = judge(may_act, operation.policy, operation.principal, seen, attempt)
    if rule and decision.rule is Rule.ACTION_WITHIN_LIMITS:
        visit.calls_within_limits[rule[0]] = visit.calls_within_limits.get(rule[0], 0) + 1
    if review and decision.rule is Rule.REVIEW_APPROVED:
        visit.ledger.reviews.save(review, ReviewStatus.SPENT)
    held_already = review is not None and decision.verdict is Verdict.HOLD and is_open_for(review, decision)
    if review and (held_already or decision.rule in (Rule.REVIEW_APPROVED, Rule.REVIEW_REJECTED)):
        decision = replace(decision, review_id=review.id)
    elif review and review.status in (ReviewStatus.OPEN, ReviewStatus.APPROVED):
        lapse(operation, review)
    if decision.verdict is Verdict.HOLD and not held_already:
        request = (action, canonical)
        decision = open_review(
            visit, decision, ReviewKind.ACTION, request, action=action, arguments=canonical
        )
    return decision


def _cleared(visit: Visit, review: StoredReview | None) -> frozenset[Rule]:
    if review is None or review.status is not ReviewStatus.APPROVED:
        return frozenset()
    expires = review.body.expires
    return frozenset(review.body.causes if expires and visit.operation.now < expires else ())


def _canonical(arguments: Mapping[str, object]) -> str:
    """What an approval covers. An argument that is not JSON counts by its repr."""
    plain = to_jsonable_python(dict(arguments), bytes_mode="base64", inf_nan_mode="constants", fallback=repr)
    return json.dumps(plain, sort_keys=True)
