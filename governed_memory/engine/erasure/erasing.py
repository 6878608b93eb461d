"""The second step: destroy in one transaction, follow up outside it, and sign what was found."""

import json
from dataclasses import replace

from pydantic import TypeAdapter

from governed_memory.engine.audit_files import signed
from governed_memory.engine.erasure import planning
from governed_memory.engine.erasure.destroying import STEPS, Work, destroy, follow_up
from governed_memory.engine.erasure.reach import warn_of_nothing
from governed_memory.engine.erasure.results import ErasureStep, Outcome, Receipt
from governed_memory.engine.work import Call, Operation, require
from governed_memory.errors import Conflict, NotFound
from governed_memory.kernel.access import may_erase
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.ledger.erasures import ErasureStatus, StoredErasure

_KIND = "erasure"
_RECEIPT = TypeAdapter(Receipt)
_WORK = TypeAdapter(Work)
_INTERRUPTED = "Not done yet. Erase again with the same plan and idempotency key."
_BEYOND_REACH = (
    "Backups, snapshots and freed disk blocks, for as long as the master key of their time exists.",
    "Keyed hashes of names in unused parts of SQLite's pages, until a VACUUM.",
    "The keyed hashes that an import keeps, so that a rerun brings nothing back.",
    "PostgreSQL's WAL, dead rows and replicas, if the ledger is there, for just as long.",
    "A Chroma server's disk, and a Chroma that was last sent vectors before the ledger's format 3.",
    "Saved workflow contexts, traces with content, and whatever else an application or a model was given.",
    "The memory and swap of running processes, which is freed but not overwritten.",
    "Other people's records that mention this data, but name no subject or parent.",
)


def erase(call: Call, plan_id: str, idempotency_key: str) -> Receipt:
    with call.transaction() as operation:
        erasure = _find(operation, plan_id, idempotency_key)
        if erasure.status is not ErasureStatus.STARTED:
            _start(operation, erasure, idempotency_key)
            erasure = _find(operation, plan_id, idempotency_key)
        else:
            operation.audit(PERMITTED, "receipt", erasure=plan_id)
    if erasure.work is None:
        return _receipt(erasure)
    work = _WORK.validate_json(erasure.work)
    steps = tuple(follow_up(call, work))
    with call.transaction() as operation:
        erasure = _find(operation, plan_id, idempotency_key)
        # Another caller may have finished it meanwhile, and both must get the same receipt.
        if erasure.work is None:
            return _receipt(erasure)
        complete = all(step.outcome is not Outcome.FAILED for step in steps)
        operation.audit(PERMITTED, "receipt", erasure=plan_id, steps={s.name: s.outcome.value for s in steps})
        receipt = replace(_receipt(erasure), complete=complete, steps=steps)
        receipt = _signed_and_saved(operation, receipt, None if complete else work)
    if complete:
        # The list of work had their space's keyed hash beside their pseudonym, and is still in the file.
        call.core.ledger.checkpoint()
    return receipt


def receipts(operation: Operation) -> list[Receipt]:
    return [_receipt(erasure) for erasure in operation.ledger.erasures.with_status(ErasureStatus.STARTED)]


def forget_chroma(operation: Operation, id: str) -> None:
    """Record that an outside Chroma no longer exists, so that erasures stop waiting for it."""
    if id not in operation.ledger.erasures.chromas():
        raise NotFound("No Chroma with that id was sent this tenant's vectors. Check the id and the tenant.")
    operation.ledger.erasures.note_chroma(id, exists=False)
    operation.audit(PERMITTED, chroma=id)


def _find(operation: Operation, id: str, idempotency_key: str) -> StoredErasure:
    erasures = operation.ledger.erasures
    if (erasure := erasures.get(id)) is None:
        raise NotFound("This tenant has no erasure plan with that id. Check the id and the tenant.")
    used_for = erasures.started_with(idempotency_key)
    if used_for not in (None, id):
        raise Conflict(f"That idempotency key was used for a different plan, {used_for}. Give a new key.")
    if erasure.status is ErasureStatus.STARTED and used_for is None:
        raise Conflict("The plan was carried out under another idempotency key. Give that one.")
    return erasure


def _start(operation: Operation, erasure: StoredErasure, idempotency_key: str) -> None:
    plan, reach = planning.confirmed(operation, erasure)
    operation.call.refusal_details["erasure"] = erasure.id
    require(may_erase, operation.principal, is_sensitive=planning.is_sensitive(operation, reach))
    # Those who erase themselves must not be stored again by the events that follow.
    operation.call.actor = operation.actor
    operation.ledger.erasures.start(erasure.id, idempotency_key)
    planning.discard_plans(operation, reach)
    work = destroy(operation, reach)
    decision = operation.audit(
        PERMITTED,
        erasure=erasure.id,
        records=work.records,
        conversations=work.conversations,
        person=work.person,
    )
    if reach.is_empty:
        warn_of_nothing(operation.call.name)
    receipt = Receipt(
        plan=erasure.id,
        tenant=operation.principal.tenant,
        complete=False,
        nothing_found=reach.is_empty,
        erased_at=operation.now,
        event=decision.event or 0,
        person=work.person,
        records=tuple(work.records),
        conversations=tuple(work.conversations),
        reviews=tuple(work.reviews),
        left={
            "records": len({*reach.related_records, *plan.similar_records} - reach.records.keys()),
            "conversations": len(reach.related_conversations),
        },
        similar_names=plan.similar_names,
        steps=tuple(ErasureStep(name, Outcome.PENDING, _INTERRUPTED) for name in STEPS),
        cannot_vouch_for=_BEYOND_REACH,
    )
    _signed_and_saved(operation, receipt, work)


def _signed_and_saved(operation: Operation, receipt: Receipt, work: Work | None) -> Receipt:
    fields = _RECEIPT.dump_python(receipt, mode="json", exclude={"signature", "document"})
    document = json.dumps(signed(operation.call.core.ledger.keyring.signing, _KIND, fields))
    operation.ledger.erasures.save(receipt.plan, document, _WORK.dump_json(work).decode() if work else None)
    return _from_document(document)


def _receipt(erasure: StoredErasure) -> Receipt:
    return _from_document(erasure.receipt or "")


def _from_document(document: str) -> Receipt:
    return replace(_RECEIPT.validate_json(document), document=json.loads(document))
