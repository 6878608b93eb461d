"""Stored rows as callers see them."""

import json
from copy import deepcopy
from datetime import datetime

from governed_memory.engine.sharing import shown_audience
from governed_memory.engine.work import Operation
from governed_memory.errors import TamperedError
from governed_memory.kernel.chain import Link
from governed_memory.kernel.decisions import Decision, Verdict
from governed_memory.kernel.labels import LIVE, Status
from governed_memory.ledger.records import RecordCopy
from governed_memory.ledger.reviews import StoredReview
from governed_memory.results import Event, Record, Review


def present(
    operation: Operation, record: RecordCopy, decision: Decision | None = None, recall: Decision | None = None
) -> Record:
    content, state, standing = record.content, record.state, record.state.standing
    status = standing.status
    if status in LIVE and standing.quarantines:
        status = Status.QUARANTINED
    elif status is Status.ACTIVE and state.has_expired(operation.now):
        status = Status.EXPIRED
    return Record(
        id=record.id,
        text=content.text,
        metadata=deepcopy(content.metadata) if content.metadata else {},
        status=status,
        label=operation.rated(standing),
        source=content.source,
        audience=shown_audience(operation, content.audience),
        namespace=content.namespace,
        key=content.key,
        version=state.version,
        ref=content.ref,
        kind=content.kind,
        subjects=content.subjects,
        parents=content.parents,
        entities=content.entities,
        relations=content.relations,
        confidence=content.confidence,
        at=content.at,
        created_at=content.created_at,
        updated_at=content.written_at,
        retired_at=state.retired_at,
        expires=state.deadline,
        repeats=state.repeats,
        endorsed=standing.endorsed,
        quarantine_reason=state.quarantine_reason,
        review_id=state.review,
        decision=decision,
        recall=recall,
    )


def present_review(operation: Operation, review: StoredReview) -> Review:
    ledger, body = operation.ledger, review.body
    records = {record.id: present(operation, record) for record in ledger.records.get_many(body.records)}
    conversation = next(ledger.conversations.get_many([review.conversation]), None)
    return Review(
        id=review.id,
        kind=body.kind,
        status=review.status,
        causes=body.causes,
        reason=body.reason,
        user=ledger.people.name(body.person),
        conversation=conversation.body.name if conversation else None,
        event=review.seq,
        opened_at=body.opened_at,
        record=records.get(body.record or ""),
        target=records.get(body.target or ""),
        action=body.action,
        arguments=json.loads(body.arguments) if body.arguments else None,
        expires=body.expires,
    )


def present_event(link: Link) -> Event:
    try:
        body = json.loads(link.body)
        return Event(
            seq=link.seq,
            time=datetime.fromisoformat(body["time"]),
            operation=body["operation"],
            verdict=Verdict(body["verdict"]),
            rule=body["rule"],
            actor=body["actor"],
            policy=body["policy"],
            records=tuple(body.get("records", ())),
            hash=link.head.hash,
            signature=link.signature.hex(),
            body=body,
        )
    except (ValueError, KeyError, TypeError):
        raise TamperedError(
            f"Audit event {link.seq} is unreadable. Run `governed-memory audit verify`."
        ) from None
