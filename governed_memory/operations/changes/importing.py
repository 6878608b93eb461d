"""What an import needs beside writes. It hands over no stored text, so it taints nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.labels import Status
from governed_memory.operations.changes.versions import Slot, slot_id
from governed_memory.operations.core import Call
from governed_memory.operations.requests import Draft


class Occupant(NamedTuple):
    """The last record under a key, whether or not a read would show it."""

    id: str
    version: int
    is_deleted: bool
    is_alike: bool


def occupants(call: Call, drafts: Sequence[Draft]) -> list[Occupant | None]:
    with call.snapshot() as operation:
        records = operation.ledger.records
        slots = [
            slot_id(operation, call.spaces[each.audience], each.namespace, each.key or "") for each in drafts
        ]
        records.load_tips(slots)
        anchors = [Slot(operation, slot).anchor for slot in slots]
    return [
        Occupant(
            anchor.id,
            anchor.state.version,
            is_deleted=anchor.state.standing.status is Status.RETRACTED,
            is_alike=(anchor.content.text, anchor.content.metadata) == (draft.text, draft.metadata.value),
        )
        if anchor
        else None
        for anchor, draft in zip(anchors, drafts, strict=True)
    ]


def date_renewals(call: Call, times: Mapping[str, datetime], *, only_later: bool) -> None:
    """Count each record's `ttl` from when its old store last renewed it."""
    with call.transaction() as operation:
        records, changed = operation.ledger.records, []
        for record in records.get_many(times):
            state, time = record.state, min(times[record.id], operation.now)
            is_ours = record.space == call.spaces.get(record.content.audience)
            if is_ours and state.renewed_at and (time > state.renewed_at or not only_later):
                records.save(record, replace(state, renewed_at=time))
                changed.append(record.id)
        if changed:
            operation.audit(PERMITTED, records=changed)
