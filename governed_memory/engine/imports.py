"""What an import needs beside writes. It hands over no stored text, so it taints nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from governed_memory.engine.inputs import Draft
from governed_memory.engine.versions import KeyVersions, lapse, slot_id
from governed_memory.engine.work import Call, Operation
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.labels import LIVE, Status
from governed_memory.kernel.lineage import FlowKind


class LastVersion(NamedTuple):
    """The last record under a key, whether or not a read would show it."""

    id: str
    version: int
    is_deleted: bool
    is_alike: bool


def last_versions(call: Call, drafts: Sequence[Draft]) -> list[LastVersion | None]:
    """Return the last version under each draft's key, or None where the key was never used."""
    with call.snapshot() as operation:
        records = operation.ledger.records
        slots = [
            slot_id(operation, call.spaces[each.audience], each.namespace, each.key or "") for each in drafts
        ]
        records.load_tips(slots)
        anchors = [KeyVersions(operation, slot).anchor for slot in slots]
    return [
        LastVersion(
            anchor.id,
            anchor.state.version,
            is_deleted=anchor.state.standing.status is Status.RETRACTED,
            is_alike=(anchor.content.text, anchor.content.metadata) == (draft.text, draft.metadata.value),
        )
        if anchor
        else None
        for anchor, draft in zip(anchors, drafts, strict=True)
    ]


def statuses(call: Call, ids: Collection[str]) -> dict[str, Status]:
    """Return each record's status. A purged or erased record is left out."""
    with call.snapshot() as operation:
        return {record.id: record.state.standing.status for record in operation.ledger.records.get_many(ids)}


def imported_under(call: Call, ref: str, audience: str, namespace: tuple[str, ...], source: str) -> set[str]:
    """Return the ids of the live records with no key that imports stored in one place, under `ref` alone."""
    with call.snapshot() as operation:
        records = operation.ledger.records
        ids = {
            record.id
            for record in records.get_many(records.tagged("ref", ref))
            if record.space == call.spaces[audience]
            and record.state.standing.status in LIVE
            and (record.content.key, record.content.namespace, record.content.source)
            == (None, namespace, source)
            and not _was_written_in_a_conversation(operation, record.id)
        }
        return ids - records.with_other_refs(ids, ref)


def release(call: Call, ids: Collection[str], ref: str, shared: Collection[str]) -> list[str]:
    """Detach records from the file `ref`, and return the ids of the current ones that nothing else needs.

    `shared` are those that another file holds. Reviews of the others lapse, or approving one would make
    obsolete text current.
    """
    with call.transaction() as operation:
        records = operation.ledger.records
        kept = {*shared, *(id for id in ids if _was_written_in_a_conversation(operation, id))}
        records.drop_ref(kept, ref)
        unneeded = records.get_many(id for id in ids if id not in kept)
        for record in unneeded:
            if record.state.review and (review := operation.ledger.reviews.get(record.state.review)):
                lapse(operation, review)
        operation.audit(PERMITTED, records=list(ids))
        return [record.id for record in unneeded if record.state.standing.status is Status.ACTIVE]


def _was_written_in_a_conversation(operation: Operation, id: str) -> bool:
    """An import's writes are independent, so no conversation flows into them."""
    return any(flow.kind is FlowKind.WRITE for flow in operation.ledger.flows.into(id))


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
