"""All that a tenant holds about one person, as the JSON that docs/erasure.md describes."""

import zlib
from base64 import b64encode
from collections.abc import Collection, Iterable
from typing import Any

from governed_memory.engine.erasure_reach import (
    Reach,
    Selector,
    matching_records,
    reach_of,
    refuse_stray_spaces,
    shared_by,
    similar_names,
    warn_of_nothing,
)
from governed_memory.engine.presentation import present, present_event, present_review
from governed_memory.engine.work import Call, Operation
from governed_memory.errors import NotFound
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.lineage import FlowKind
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.erasures import Surveyed
from governed_memory.ledger.state import Address
from governed_memory.limits import MAX_STATE_BYTES
from governed_memory.results import as_json

_FORMAT = 1


def export(call: Call, subject: str, release: Collection[str]) -> dict[str, Any]:
    with call.transaction() as operation:
        ledger, selector = operation.ledger, Selector(subject=subject)
        reach = reach_of(
            operation, selector, matching_records(operation, selector, (), -1), include_lineage=False
        )
        if reach.is_empty:
            refuse_stray_spaces(operation, selector)
            warn_of_nothing(call.name)
        records, others = _split_by_owner(operation, reach, subject, set(release))
        conversations = sorted(ledger.conversations.get_many(reach.conversations), key=_oldest_first)
        # Only those of their own conversations: `reach.reviews` has other people's too.
        theirs = ledger.reviews.ids_in(reach.conversations)
        reviews = sorted(filter(None, map(ledger.reviews.get, theirs)), key=lambda review: review.seq)
        document = {
            "format": _FORMAT,
            "tenant": operation.principal.tenant,
            "subject": subject,
            "nothing_found": reach.is_empty,
            "similar_names": len(similar_names(operation, subject)),
            "pseudonym": reach.person,
            "exported_at": operation.now,
            "records": [present(operation, each.record) for each in records],
            "others_records": others,
            "conversations": [_conversation(operation, each) for each in conversations],
            "reviews": [_review(as_json(present_review(operation, review))) for review in reviews],
            "entries": _entries(ledger.state.about(reach.person) if reach.person else ()),
        }
        operation.audit(PERMITTED, person=reach.person, records=sorted(each.id for each in records))
    # The chain has no index by person, so it is read after the lock is given back.
    with call.snapshot() as operation:
        mark = f'"actor":"{reach.person}"'.encode()
        links = operation.ledger.tenant.links() if reach.person else ()
        events = [present_event(link).body for link in links if mark in link.body]
    return {**as_json(document), "events": events}


def _split_by_owner(
    operation: Operation, reach: Reach, subject: str, released: set[str]
) -> tuple[list[Surveyed], list[str]]:
    """The records that the subject wrote or that were released to them, and the ids of the rest."""
    shared = operation.ledger.survey.by_id(shared_by(operation, subject))
    found = reach.records | {each.id: each for each in shared}
    if unknown := len(released - found.keys()):
        raise NotFound(f"{unknown} of the ids to release are not in this person's export. Check them.")
    records, others = [], []
    for each in sorted(found.values(), key=lambda each: each.position):
        if each.space == reach.space or each.record.content.author == reach.person or each.id in released:
            records.append(each)
        else:
            others.append(each.id)
    return records, others


def _conversation(operation: Operation, conversation: StoredConversation) -> dict[str, object]:
    ledger, body = operation.ledger, conversation.body
    flows = list(ledger.flows.into(conversation.id))
    return {
        "id": body.name,
        "purpose": body.purpose,
        "created_at": body.created_at,
        "label": operation.policy.rate(body.seen.label),
        "read": [flow.source for flow in flows if flow.kind is FlowKind.READ],
        "observed": [
            ledger.flows.observation(conversation, flow.source)
            for flow in flows
            if flow.kind is FlowKind.OBSERVE
        ],
        "seen": ledger.evidence.texts(conversation),
        "state": _entries(ledger.state.all(conversation)),
    }


def _review(review: dict[str, Any]) -> dict[str, Any]:
    """The review with its records as ids, since the target of a change may be someone else's."""
    return review | {name: review[name] and review[name]["id"] for name in ("record", "target")}


def _entries(entries: Iterable[tuple[Address, bytes]]) -> list[dict[str, object]]:
    return [
        {
            "namespace": namespace,
            "key": key,
            "text": _inflated(value).decode(errors="replace"),
            "base64": b64encode(value).decode(),
        }
        for (namespace, key), value in entries
    ]


def _inflated(value: bytes) -> bytes:
    """Decompress a long checkpoint, which is a marker byte and zlib's data. Other values are unchanged."""
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(value[1:], MAX_STATE_BYTES)
    except zlib.error:
        return value
    return inflated if inflater.eof else value


def _oldest_first(conversation: StoredConversation) -> tuple[object, ...]:
    return conversation.body.created_at, conversation.body.name
