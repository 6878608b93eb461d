"""All that a tenant holds about one person, as the JSON that docs/erasure.md describes."""

import json
import os
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from governed_memory.engine.erasure_reach import (
    ATTEMPTS,
    Reach,
    Selector,
    is_unerased,
    matching_records,
    reach_of,
    refuse_stray_spaces,
    shared_by,
    similar_names,
    warn_of_nothing,
)
from governed_memory.engine.presentation import present, present_event, present_review
from governed_memory.engine.work import Call, Operation
from governed_memory.errors import Conflict, InvalidInput, NotFound, StorageError
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.lineage import FlowKind
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.folder import private_file
from governed_memory.ledger.state import Address
from governed_memory.limits import MAX_STATE_BYTES
from governed_memory.results import as_json

Taken = TypeVar("Taken")
_FORMAT = 1
_NESTED = (dict, list, Iterator)


def export(call: Call, subject: str, release: Collection[str], take: Callable[[Any], Taken]) -> Taken:
    """Give `take` the document, whose long lists are iterators over a snapshot, and then audit that."""
    for _ in range(ATTEMPTS):
        with call.snapshot() as operation:
            reach, records, document = _document(operation, subject, release)
            taken, revision = take(document), operation.ledger.tenant.revision
        with call.transaction() as operation:
            if is_unerased(operation, reach, records, revision):
                operation.audit(PERMITTED, person=reach.person, records=sorted(records))
                return taken
    raise Conflict("This person's data kept being erased while it was exported. Try again.")


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    try:
        if os.path.lexists(path):
            raise InvalidInput(f"{path} exists. Name another file.")
        with private_file(path) as file:
            yield file
    except OSError as error:
        raise StorageError(f"{path} cannot be written: {error.strerror}.") from error


def write_json(file: BinaryIO, document: object) -> None:
    """Replace the file's content with the document, in ASCII, one item at a time."""
    file.seek(0)
    file.truncate()
    file.writelines(piece.encode() for piece in _pieces(document, "\n"))
    file.write(b"\n")


def _pieces(value: object, margin: str) -> Iterator[str]:
    # Given `indent`, json.dumps leaves cycles behind at each call, which keep the collector busy.
    if not isinstance(value, _NESTED) and not isinstance(value := as_json(value), _NESTED):
        yield json.dumps(value)
        return
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    named = (
        ((f"{json.dumps(key)}: ", item) for key, item in value.items())
        if isinstance(value, dict)
        else (("", item) for item in value)
    )
    comma = ""
    yield opening
    for name, item in named:
        yield f"{comma}{margin}  {name}"
        yield from _pieces(item, f"{margin}  ")
        comma = ","
    yield margin + closing if comma else closing


def _document(
    operation: Operation, subject: str, release: Collection[str]
) -> tuple[Reach, list[str], dict[str, object]]:
    """Also the person's reach, and the ids of the records that are shown whole."""
    ledger, selector = operation.ledger, Selector(subject=subject)
    reach = reach_of(
        operation, selector, matching_records(operation, selector, (), -1), include_lineage=False
    )
    if reach.is_empty:
        refuse_stray_spaces(operation, selector)
        warn_of_nothing(operation.call.name)
    records, others = _split_by_owner(operation, reach, subject, set(release))
    conversations = sorted(ledger.conversations.get_many(reach.conversations), key=_oldest_first)
    # Only those of their own conversations: `reach.reviews` has other people's too.
    theirs = ledger.reviews.ids_in(reach.conversations)
    reviews = sorted(filter(None, map(ledger.reviews.get, theirs)), key=lambda review: review.seq)
    mark = f'"actor":"{reach.person}"'.encode()
    links = ledger.tenant.links() if reach.person else ()
    document = {
        "format": _FORMAT,
        "tenant": operation.principal.tenant,
        "subject": subject,
        "nothing_found": reach.is_empty,
        "similar_names": len(similar_names(operation, subject)),
        "pseudonym": reach.person,
        "exported_at": operation.now,
        "records": (present(operation, each.record) for each in ledger.survey.by_id(records)),
        "others_records": others,
        "conversations": (_conversation(operation, each) for each in conversations),
        "reviews": (_review(as_json(present_review(operation, review))) for review in reviews),
        "entries": _entries(ledger.state.about(reach.person) if reach.person else ()),
        "events": (present_event(link).body for link in links if mark in link.body),
    }
    return reach, records, document


def _split_by_owner(
    operation: Operation, reach: Reach, subject: str, released: set[str]
) -> tuple[list[str], list[str]]:
    """The records that the subject wrote or that were released to them, and the rest, each oldest first."""
    own = reach.places.get(reach.space or "", [])
    records, others = [*own], list[tuple[int, str]]()
    elsewhere = {*reach.records, *shared_by(operation, subject)}.difference(id for _, id in own)
    for each in operation.ledger.survey.by_id(elsewhere):
        is_theirs = each.record.content.author == reach.person or each.id in released
        (records if is_theirs else others).append((each.position, each.id))
    if unknown := len(released.difference(id for _, id in records)):
        raise NotFound(f"{unknown} of the ids to release are not in this person's export. Check them.")
    return [id for _, id in sorted(records)], [id for _, id in sorted(others)]


def _conversation(operation: Operation, conversation: StoredConversation) -> dict[str, object]:
    ledger, body = operation.ledger, conversation.body
    sources = defaultdict(list)
    for flow in ledger.flows.into(conversation.id):
        sources[flow.kind].append(flow.source)
    return {
        "id": body.name,
        "purpose": body.purpose,
        "created_at": body.created_at,
        "label": operation.policy.rate(body.seen.label),
        "read": sources[FlowKind.READ],
        "observed": [ledger.flows.observation(conversation, id) for id in sources[FlowKind.OBSERVE]],
        "seen": ledger.evidence.texts(conversation),
        "state": _entries(ledger.state.all(conversation)),
    }


def _review(review: dict[str, Any]) -> dict[str, Any]:
    """The review with its records as ids, since the target of a change may be someone else's."""
    return review | {name: review[name] and review[name]["id"] for name in ("record", "target")}


def _entries(entries: Iterable[tuple[Address, bytes]]) -> Iterator[dict[str, object]]:
    return (
        {
            "namespace": namespace,
            "key": key,
            "text": _inflated(value).decode(errors="replace"),
            "base64": b64encode(value).decode(),
        }
        for (namespace, key), value in entries
    )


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
