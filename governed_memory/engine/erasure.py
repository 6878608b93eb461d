"""Erasures and sweeps: destroy in the ledger, then clean and check every place that held a copy."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import takewhile

from pydantic import TypeAdapter

from governed_memory.engine.audit_files import signed
from governed_memory.engine.erasure_plans import (
    Confirmed,
    ErasureStep,
    Outcome,
    Receipt,
    Sweep,
    confirm_plan,
    discard_plans,
    is_sensitive,
)
from governed_memory.engine.erasure_reach import Reach, Selector, warn_of_nothing
from governed_memory.engine.presentation import Names, present_event
from governed_memory.engine.versions import lapse
from governed_memory.engine.work import Call, Operation, require
from governed_memory.errors import Conflict, InvalidInput, NotFound, StorageError, TamperedError
from governed_memory.kernel.access import may_erase
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.erasures import ErasureStatus, StoredErasure, Surveyed
from governed_memory.ledger.reviews import StoredReview

_MEMORY = "Dropped, and never served again. Other processes drop theirs at their next search in this tenant."
_OUTSIDE_CHROMA = "The Chroma that this memory uses no longer returns the vectors."
_OWN_CHROMA = "Chroma ran in this process's memory, wrote no file, and has no such vector."
_POSTGRES = "Dead rows and the WAL keep the ciphertext and its wrapped key until they are reused."
_KIND = "erasure"
_RECEIPT = TypeAdapter(Receipt)
_INTERRUPTED = "Not done yet. Erase again with the same plan and idempotency key."
_BEYOND_REACH = (
    "Backups, snapshots and freed disk blocks, for as long as the master key of their time exists.",
    "Keyed hashes of names in unused parts of SQLite's pages, until a VACUUM.",
    "Keyed hashes of an erased name and of what was imported, so that no import brings them back.",
    "PostgreSQL's WAL, dead rows and replicas, if the ledger is there, for just as long.",
    "A Chroma server's disk, and a Chroma that was last sent vectors before the ledger's format 3.",
    "Saved workflow contexts, traces with content, and whatever else an application or a model was given.",
    "The memory and swap of running processes, which is freed but not overwritten.",
    "Other people's records that mention this data, but name no subject or parent.",
)
_BATCH = 1_000


@dataclass
class Cleanup:
    """What was destroyed, by id, and so must be cleaned up. Stored as JSON under these field names.

    Attributes:
        vectors: For each space, the position and id of its records.
        spaces: The spaces that were erased whole.
        has_chroma: It began with a `chroma=` that the ledger did not know, so it must end with one too.
        cleaned_chromas: The outside Chromas that its attempts have cleaned so far.
    """

    vectors: dict[str, list[tuple[int, str]]]
    spaces: list[str]
    conversations: list[str]
    reviews: list[str]
    person: str | None
    has_chroma: bool = False
    cleaned_chromas: list[str] = field(default_factory=list)

    @property
    def records(self) -> list[str]:
        return sorted(id for records in self.vectors.values() for _, id in records)


def destroy(operation: Operation, reach: Reach) -> Cleanup:
    """Destroy the keys and empty the rows of all that is within `reach`."""
    ledger = operation.ledger
    emptied_before = ledger.survey.ids_in_space(reach.space) if reach.space else ()
    ledger.survey.replace_removed(reach.records)
    # Roughly as they were written, so that the database visits each page once.
    ledger.records.erase(dict.fromkeys([*emptied_before, *reach.records]))
    # Afterwards, so that closing a review opens none of the rows, which may have been tampered with.
    for review in open_reviews(operation, reach):
        lapse(operation, review)
    ledger.reviews.destroy(reach.reviews)
    ledger.state.clear(reach.conversations)
    ledger.conversations.destroy(reach.conversations)
    if reach.person:
        ledger.state.forget(reach.person)
        ledger.people.erase(reach.person)
    if reach.subject:
        ledger.people.note_erased(reach.subject)
    whole = [reach.space] if reach.space else []
    has_chroma = operation.call.core.index.uses_outside_chroma and not ledger.erasures.chromas()
    return Cleanup(
        reach.places, whole, sorted(reach.conversations), sorted(reach.reviews), reach.person, has_chroma
    )


def open_reviews(operation: Operation, reach: Reach) -> list[StoredReview]:
    """The open reviews within reach, or about a record that is. An unreadable record needs a full scan."""
    reviews, ids = operation.ledger.reviews, reach.reviews | reach.waiting
    if reach.unreadable:
        queue = reviews.with_status(ReviewStatus.OPEN)
        ids.update(review.id for review in queue if not reach.unreadable.isdisjoint(review.body.records))
    found = []
    for id in sorted(ids):
        # One that was tampered with can never be approved, and must not stand in the erasure's way.
        with suppress(TamperedError):
            found.append(reviews.get(id))
    return [review for review in found if review and review.status is ReviewStatus.OPEN]


def clean_up(call: Call, cleanup: Cleanup) -> Iterator[ErasureStep]:
    """Clean and check each place that held a copy. Steps can be repeated, and a failure stops no other."""
    for name, step in _STEPS.items():
        try:
            yield ErasureStep(name, *step(call, cleanup))
        except StorageError as error:
            yield ErasureStep(name, Outcome.FAILED, str(error))


def _check_ledger(call: Call, cleanup: Cleanup) -> tuple[Outcome, str]:
    """Also fails until the erasure log outside the ledger has the erasure, since a restore would undo it."""
    with call.snapshot() as operation:
        ledger = operation.ledger
        owners = [*cleanup.records, *cleanup.conversations, *cleanup.reviews, *filter(None, [cleanup.person])]
        left = ledger.survey.remains_of(owners) | set(filter(ledger.state.has_any, cleanup.conversations))
        if left or (cleanup.person and ledger.state.has_any_about(cleanup.person)):
            raise StorageError("Some of its rows still have a key or content, as if they had been put back.")
    call.core.ledger.erasure_log.write()
    return Outcome.PURGED, "Read back: every key is zero, and no row has text, a vector or state."


def _clean_caches(call: Call, cleanup: Cleanup) -> tuple[Outcome, str]:
    with call.snapshot() as operation:
        call.core.index.scrub(operation.ledger)
    if call.core.index.holds_any({space: {id for _, id in ids} for space, ids in cleanup.vectors.items()}):
        raise StorageError("This process's index still has some of the records.")
    return Outcome.UNREACHABLE, _MEMORY


def _clean_chroma(call: Call, cleanup: Cleanup) -> tuple[Outcome, str]:
    if cleanup.has_chroma and not call.core.index.uses_outside_chroma:
        raise StorageError(
            "It was begun with a Chroma that this process lacks. Try again from one that has it."
        )
    if (
        id := call.core.index.erase_vectors(cleanup.vectors, cleanup.spaces)
    ) and id not in cleanup.cleaned_chromas:
        cleanup.cleaned_chromas.append(id)
    with call.snapshot() as operation:
        chromas = operation.ledger.erasures.chromas() if cleanup.vectors or cleanup.spaces else {}
    unreached = [id for id in chromas if id not in cleanup.cleaned_chromas]
    if missed := next(filter(chromas.get, unreached), None):
        raise StorageError(
            f"The Chroma {missed} was sent this tenant's vectors, and this process does not use it. "
            "Try again from one that does, as with --chroma. If it is gone for good, with its disk, "
            f"an admin can say so: governed-memory erase forget-chroma {missed}"
        )
    detail = _OUTSIDE_CHROMA if cleanup.cleaned_chromas else _OWN_CHROMA
    if unreached:
        detail += f" Not checked, because an admin declared it gone: the Chroma {', '.join(unreached)}."
    return Outcome.UNREACHABLE, detail


def _clean_files(call: Call, _: Cleanup) -> tuple[Outcome, str]:
    if call.core.ledger.backend != "sqlite":
        return Outcome.UNREACHABLE, _POSTGRES
    if not call.core.ledger.checkpoint():
        raise StorageError("A reader keeps SQLite's write-ahead log open, and it may still hold the keys.")
    return Outcome.PURGED, "The keys are overwritten in SQLite's file, and its write-ahead log was emptied."


_STEPS: dict[str, Callable[[Call, Cleanup], tuple[Outcome, str]]] = {
    "ledger": _check_ledger,
    "caches": _clean_caches,
    "chroma": _clean_chroma,
    "files": _clean_files,
}
_CLEANUP = TypeAdapter(Cleanup)


def erase(call: Call, plan_id: str, idempotency_key: str, reference: str | None) -> Receipt:
    """Look on a snapshot, destroy in one transaction, clean up outside it, and sign what was found."""
    with call.snapshot() as operation:
        erasure = _find(operation, plan_id, idempotency_key)
        earlier = None if erasure.status is ErasureStatus.STARTED else confirm_plan(operation, erasure)
    with call.transaction() as operation:
        erasure = _find(operation, plan_id, idempotency_key)
        if erasure.status is not ErasureStatus.STARTED:
            _start(operation, plan_id, confirm_plan(operation, erasure, earlier), idempotency_key, reference)
            erasure = _find(operation, plan_id, idempotency_key)
        else:
            operation.audit(PERMITTED, "receipt", erasure=plan_id)
    if erasure.work is None:
        return _receipt(erasure)
    cleanup = _CLEANUP.validate_json(erasure.work)
    steps = tuple(clean_up(call, cleanup))
    with call.transaction() as operation:
        erasure = _find(operation, plan_id, idempotency_key)
        # Another caller may have finished it meanwhile, and both must get the same receipt.
        if erasure.work is None:
            return _receipt(erasure)
        complete = all(step.outcome is not Outcome.FAILED for step in steps)
        operation.audit(PERMITTED, "receipt", erasure=plan_id, steps={s.name: s.outcome.value for s in steps})
        receipt = replace(_receipt(erasure), complete=complete, steps=steps)
        receipt = _signed_and_saved(operation, receipt, None if complete else cleanup)
    if complete:
        # The write-ahead log still has the stored clean-up, which links their space to their pseudonym.
        call.core.ledger.checkpoint()
    return receipt


def receipts(operation: Operation) -> list[Receipt]:
    names, found = (
        Names(operation),
        map(_receipt, operation.ledger.erasures.with_status(ErasureStatus.STARTED)),
    )
    return [replace(receipt, operator_name=names[receipt.operator]) for receipt in found]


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


def _start(
    operation: Operation, id: str, confirmed: Confirmed, idempotency_key: str, reference: str | None
) -> None:
    plan, reach, _ = confirmed
    if reach.is_empty and plan.similar_names:
        raise InvalidInput(
            "Nothing is held under that exact name, but the tenant knows one that differs only in case. "
            "Plan again with the name that the plan lists as similar."
        )
    if reference and reach.subject and Selector(ref=reference).names(reach.subject):
        raise InvalidInput("The reference has the person's name in it, and a receipt is kept for good.")
    operation.call.refusal_details["erasure"] = id
    require(may_erase, operation.principal, is_sensitive=is_sensitive(operation, reach))
    # Those who erase themselves must not be stored again by the events that follow.
    operation.call.actor = operation.actor
    operation.ledger.erasures.start(id, idempotency_key)
    discard_plans(operation, reach)
    cleanup = destroy(operation, reach)
    decision = operation.audit(
        PERMITTED,
        erasure=id,
        records=cleanup.records,
        conversations=cleanup.conversations,
        person=cleanup.person,
    )
    if reach.is_empty:
        warn_of_nothing(operation.call.name)
    receipt = Receipt(
        plan=id,
        tenant=operation.principal.tenant,
        complete=False,
        nothing_found=reach.is_empty,
        erased_at=operation.now,
        event=decision.event or 0,
        reference=reference,
        operator=operation.actor,
        credential=operation.principal.credential,
        person=cleanup.person,
        records=tuple(cleanup.records),
        conversations=tuple(cleanup.conversations),
        reviews=tuple(cleanup.reviews),
        left={
            "records": len({*reach.related_records, *plan.similar_records} - reach.records.keys()),
            "conversations": len(reach.related_conversations),
        },
        similar_names=plan.similar_names,
        steps=tuple(ErasureStep(name, Outcome.PENDING, _INTERRUPTED) for name in _STEPS),
        cannot_vouch_for=_BEYOND_REACH,
    )
    _signed_and_saved(operation, receipt, cleanup)


def _signed_and_saved(operation: Operation, receipt: Receipt, cleanup: Cleanup | None) -> Receipt:
    fields = _RECEIPT.dump_python(receipt, mode="json", exclude={"signature", "document", "operator_name"})
    document = json.dumps(signed(operation.call.core.ledger.keyring.signing, _KIND, fields))
    operation.ledger.erasures.save(
        receipt.plan, document, _CLEANUP.dump_json(cleanup).decode() if cleanup else None
    )
    return _from_document(document)


def _receipt(erasure: StoredErasure) -> Receipt:
    return _from_document(erasure.receipt or "")


def _from_document(document: str) -> Receipt:
    return replace(_RECEIPT.validate_json(document), document=json.loads(document))


def sweep(call: Call, *, dry_run: bool) -> Sweep:
    """Find what is past its time without the tenant's lock, then destroy it a batch at a time."""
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
    """Destroy those of the ids that are still due: one may have been renewed or used meanwhile."""
    with call.transaction() as operation:
        ledger, reach = operation.ledger, Reach()
        for found in ledger.survey.by_id(ids):
            if why := _due(operation, found):
                reach.add(found)
                counts[why] += 1
        for conversation in list(ledger.conversations.get_many(ids)):
            if _is_idle(operation, conversation):
                reach.conversations.add(conversation.id)
                counts["conversations"] += 1
        reach.reviews.update(
            ledger.reviews.ids_in(reach.conversations), _orphans(operation) if is_last else ()
        )
        discard_plans(operation, reach)
        cleanup = destroy(operation, reach)
        operation.audit(PERMITTED, records=cleanup.records, conversations=cleanup.conversations)
    return clean_up(call, cleanup)


def _due(operation: Operation, found: Surveyed) -> str | None:
    state, limit = found.record.state, _limit(operation, operation.policy.retention.history_days)
    if state.has_expired(operation.clock):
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
    """The old, decided reviews of cleared conversations, which still hold an action's arguments."""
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
    return None if days is None else operation.clock - timedelta(days=days)
