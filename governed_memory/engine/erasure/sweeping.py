"""Retention: find what is past its time without the tenant's lock, then destroy it a batch at a time."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import takewhile

from governed_memory.engine.erasure.destroying import destroy, follow_up
from governed_memory.engine.erasure.planning import discard_plans
from governed_memory.engine.erasure.reach import Reach
from governed_memory.engine.erasure.results import ErasureStep, Outcome, Sweep
from governed_memory.engine.presentation import present_event
from governed_memory.engine.work import Call, Operation
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.survey import Surveyed

_BATCH = 1_000


def sweep(call: Call, *, dry_run: bool) -> Sweep:
    with call.snapshot() as operation:
        ledger = operation.ledger
        records = {each.id: why for each in ledger.survey.changed_since() if (why := _due(operation, each))}
        conversations = _idle_conversations(operation)
        if dry_run:
            counts = Counter(records.values())
            return Sweep(
                expired=counts["expired"],
                history=counts["history"],
                conversations=len(conversations),
                events=_old_events(operation),
                steps=(),
            )
    counts, steps = Counter[str](), dict[str, ErasureStep]()
    ids = [*records, *conversations]
    for start in range(0, len(ids) + 1, _BATCH):
        for step in _sweep_batch(
            call, ids[start : start + _BATCH], counts, is_last=start + _BATCH > len(ids)
        ):
            if step.name not in steps or step.outcome is Outcome.FAILED:
                steps[step.name] = step
    return Sweep(
        expired=counts["expired"],
        history=counts["history"],
        conversations=counts["conversations"],
        events=_trim_chain(call),
        steps=tuple(steps.values()),
    )


def _sweep_batch(call: Call, ids: list[str], counts: Counter[str], *, is_last: bool) -> Iterable[ErasureStep]:
    """Each is judged again under the lock, since it may have been renewed or used meanwhile."""
    with call.transaction() as operation:
        ledger, reach = operation.ledger, Reach()
        for found in ledger.survey.by_id(ids):
            if why := _due(operation, found):
                reach.records[found.id] = found
                counts[why] += 1
        for conversation in list(ledger.conversations.get_many(ids)):
            if _is_idle(operation, conversation):
                reach.conversations.add(conversation.id)
                counts["conversations"] += 1
        reach.reviews.update(
            ledger.reviews.ids_in(reach.conversations), _orphans(operation) if is_last else ()
        )
        discard_plans(operation, reach)
        work = destroy(operation, reach)
        operation.audit(PERMITTED, records=work.records, conversations=work.conversations)
    return follow_up(call, work)


def _due(operation: Operation, found: Surveyed) -> str | None:
    state, limit = found.record.state, _limit(operation, operation.policy.retention.history_days)
    if state.has_expired(operation.now):
        return "expired"
    return "history" if limit and state.retired_at and state.retired_at <= limit else None


def _idle_conversations(operation: Operation) -> list[str]:
    if operation.policy.retention.conversation_days is None:
        return []
    return [each.id for each in operation.ledger.conversations.all() if _is_idle(operation, each)]


def _is_idle(operation: Operation, conversation: StoredConversation) -> bool:
    body, limit = conversation.body, _limit(operation, operation.policy.retention.conversation_days)
    return bool(limit and body.used_on and not body.kept and body.used_on < limit.date())


def _orphans(operation: Operation) -> list[str]:
    """Decided reviews hold an action's arguments, and outlive a conversation that is cleared."""
    if (limit := _limit(operation, operation.policy.retention.conversation_days)) is None:
        return []
    ledger = operation.ledger
    return [
        review.id
        for status in set(ReviewStatus) - {ReviewStatus.OPEN}
        for review in ledger.reviews.with_status(status)
        if review.body.opened_at <= limit and not any(ledger.conversations.get_many([review.conversation]))
    ]


def _old_events(operation: Operation) -> int:
    if (limit := _limit(operation, operation.policy.retention.audit_days)) is None:
        return 0
    return sum(
        1 for _ in takewhile(lambda link: present_event(link).time < limit, operation.ledger.tenant.links())
    )


def _trim_chain(call: Call) -> int:
    total, trimmed = 0, _BATCH
    while trimmed == _BATCH:
        with call.transaction() as operation:
            limit = _limit(operation, operation.policy.retention.audit_days)
            if trimmed := operation.ledger.tenant.trim(limit, _BATCH) if limit else 0:
                operation.audit(PERMITTED, "trim", events=trimmed)
        total += trimmed
    return total


def _limit(operation: Operation, days: int | None) -> datetime | None:
    return None if days is None else operation.now - timedelta(days=days)
