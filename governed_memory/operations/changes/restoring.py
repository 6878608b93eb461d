"""The first half of a rollback: reading an earlier version, to be written again through the write gate."""

from governed_memory.errors import Denied, NotFound
from governed_memory.kernel.gates.access import may_use_space
from governed_memory.kernel.gates.writing import Rollback
from governed_memory.kernel.labels import ONCE_CURRENT
from governed_memory.kernel.names import OWN
from governed_memory.ledger.record_rows import StoredRecord
from governed_memory.operations.arguments import JsonCopy
from governed_memory.operations.changes.versions import slot_id
from governed_memory.operations.core import Call, require
from governed_memory.operations.reads.objections import Objections
from governed_memory.operations.reads.reading import gated, hand_over
from governed_memory.operations.reads.scopes import Scope
from governed_memory.operations.requests import Address, Draft
from governed_memory.operations.visit import Caller, Visit, visiting


def draft(
    call: Call, caller: Caller, scope: Scope, address: Address, number: int | None, source: str
) -> Draft:
    with visiting(call, caller) as visit:
        stored, objections = _version(visit, address, number), Objections()
        require(may_use_space, caller.principal, stored.content.audience, writing=True)
        # The write returns the text, so a version that is withheld cannot be restored.
        if (old := next(iter(gated(visit, scope, [stored], objections)), None)) is None:
            raise Denied(next(iter(objections.totals)))
        hand_over(visit, scope, [old], objections)
    content, label = old.content, old.state.standing.label
    return Draft(
        content.text,
        content.source,
        ref=content.ref,
        key=content.key,
        namespace=content.namespace,
        audience=content.audience,
        purposes=tuple(label.purposes),
        subjects=content.subjects,
        metadata=JsonCopy(content.metadata, "metadata"),
        at=content.at,
        expires=old.state.expires,
        ttl=old.state.ttl,
        # As its child, it shares the old version's quarantines and its erasure.
        parents=(old.id,),
        confidence=content.confidence,
        kind=content.kind,
        index=content.index,
        # Its own label, not the one that an endorsement gives its readers.
        rollback=Rollback(label, source),
    )


def _version(visit: Visit, address: Address, number: int | None) -> StoredRecord:
    records = visit.ledger.records
    if address.key is None:
        found = list(filter(visit.reaches, records.get_many([address.id or ""])))
    else:
        audience = address.audience or OWN
        require(may_use_space, visit.caller.principal, audience, writing=True)
        slot = slot_id(visit.operation, visit.spaces[audience], address.namespace, address.key)
        found = [record for record in records.versions(slot) if record.state.version == number]
    for record in reversed(found):
        if record.state.standing.status in ONCE_CURRENT:
            return record
    raise NotFound("There is no such version, or it was never current. `history` lists them.")
