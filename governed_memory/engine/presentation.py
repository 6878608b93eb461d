"""Stored rows as callers see them."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from governed_memory.engine.sharing import shown_audience
from governed_memory.engine.work import Operation
from governed_memory.errors import TamperedError
from governed_memory.kernel.chain import Link, is_authentic
from governed_memory.kernel.decisions import Decision, Verdict
from governed_memory.kernel.labels import LIVE, Status
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.records import RecordCopy
from governed_memory.ledger.reviews import StoredReview
from governed_memory.results import Event, Record, Review


class Names(dict[str | None, str | None]):
    """Users' names by pseudonym, each looked up once. Someone who was erased has None."""

    def __init__(self, operation: Operation) -> None:
        self._people = operation.ledger.people

    def __missing__(self, pseudonym: str | None) -> str | None:
        return self.setdefault(pseudonym, self._people.name(pseudonym) if pseudonym else None)


def contains(texts: Iterable[str | None], words: str) -> bool:
    """Whether each of the words is somewhere in the texts, whatever its case."""
    said = "\n".join(filter(None, texts)).casefold()
    return all(word in said for word in words.casefold().split())


def present(
    operation: Operation,
    record: RecordCopy,
    decision: Decision | None = None,
    recall: Decision | None = None,
    *,
    author: str | None = None,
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
        metadata=_copy_of_json(content.metadata),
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
        author=author,
    )


def _copy_of_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy_of_json(item) for key, item in value.items()}
    return [_copy_of_json(item) for item in value] if isinstance(value, list) else value


def present_with_author(operation: Operation, record: RecordCopy, names: Names) -> Record:
    return present(operation, record, author=names[record.content.author])


def present_review(
    operation: Operation,
    review: StoredReview,
    conversation: StoredConversation | None = None,
    names: Names | None = None,
) -> Review:
    """Pass the review's `conversation`, and `names`, if they are at hand."""
    ledger, body, names = operation.ledger, review.body, Names(operation) if names is None else names
    records = {
        each.id: present_with_author(operation, each, names) for each in ledger.records.get_many(body.records)
    }
    conversation = conversation or next(ledger.conversations.get_many([review.conversation]), None)
    return Review(
        id=review.id,
        kind=body.kind,
        status=review.status,
        causes=body.causes,
        reason=body.reason,
        user=names[body.person],
        conversation=conversation.body.name if conversation else None,
        event=review.seq,
        opened_at=body.opened_at,
        record=records.get(body.record or ""),
        target=records.get(body.target or ""),
        action=body.action,
        arguments=json.loads(body.arguments) if body.arguments else None,
        expires=body.expires,
        decided_at=body.decided_at,
        note=body.note,
    )


def present_signed(key: Ed25519PublicKey, tenant: str, link: Link) -> Event:
    event = present_event(link)
    if not is_authentic(key, tenant, link):
        raise TamperedError(f"Audit event {link.seq} is not as signed. Run `governed-memory audit verify`.")
    return event


def present_event(link: Link) -> Event:
    try:
        body = json.loads(link.body)
        return Event(
            seq=link.seq,
            time=datetime.fromisoformat(body["time"]).replace(tzinfo=UTC),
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
    except (ValueError, KeyError, TypeError, RecursionError):
        raise TamperedError(
            f"Audit event {link.seq} is unreadable. Run `governed-memory audit verify`."
        ) from None
