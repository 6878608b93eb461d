"""Importing records, a batch at a time: which are new, and writing those through the gate."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from governed_memory.errors import Conflict, Denied, InvalidInput
from governed_memory.importing.items import IncomingRecord
from governed_memory.importing.job import CHANGED_IN_BOTH, DELETED, TAKEN, Job
from governed_memory.importing.receipts import Receipt, digest
from governed_memory.kernel.labels import Status
from governed_memory.kernel.names import OWN
from governed_memory.kernel.principal import Principal
from governed_memory.operations import requests
from governed_memory.operations.changes.importing import Occupant, date_renewals, occupants, statuses

BeforeWriting = Callable[[Sequence[IncomingRecord]], None]


@dataclass
class Candidate:
    """A record that passed the checks. `record` is its id in the memory, once it is known to be there."""

    item: IncomingRecord
    principal: Principal
    write: dict[str, Any]
    draft: requests.Draft
    address: str
    fingerprint: str
    record: str | None = None

    @classmethod
    def checked(cls, job: Job, item: IncomingRecord) -> "Candidate":
        # The text passed through no model here, so it takes nothing from the import's other writes.
        stated = {"source": job.source, "purposes": job.purposes or None, "independent": True}
        write = {**item.write, **stated}
        draft = requests.draft(write, {}, job.source)
        principal = job.principal(item.user, draft.audience)
        content = {name: value for name, value in write.items() if name != "ref" and value is not None}
        fingerprint = digest(content, principal.purpose)
        space = (draft.audience, item.user) if draft.audience == OWN else draft.audience
        address = digest(space, draft.namespace, draft.key, None if draft.key else fingerprint)
        return cls(item, principal, write, draft, address, fingerprint)

    def has_expired(self, job: Job) -> bool:
        draft, renewed_at = self.draft, self.item.renewed_at
        idle = renewed_at + draft.ttl if renewed_at and draft.ttl is not None else None
        now = job.now()
        return any(isinstance(end, datetime) and end <= now for end in (draft.expires, idle))


def import_batch(job: Job, batch: Sequence[Candidate], before_writing: BeforeWriting | None) -> None:
    receipts = job.receipts.find(each.address for each in batch)
    returning = _returning(job, batch, receipts)
    by_principal: dict[Principal, list[Candidate]] = defaultdict(list)
    for each in batch:
        by_principal[each.principal].append(each)
    binding = {address: receipt for address, receipt in receipts.items() if address not in returning}
    wanted = {who: _to_write(job, who, group, binding) for who, group in by_principal.items()}
    if before_writing:
        before_writing([each.item for group in wanted.values() for each in group])
    for who, group in wanted.items():
        _write(job, who, group)
    # Filed last. After a crash before this, the next run finds the records alike, and files them then.
    new: dict[str, dict[str, Receipt]] = defaultdict(dict)
    for who, group in by_principal.items():
        _keep_lifetimes(job, who, group, receipts)
        for each in group:
            if each.record:
                new[who.user][each.address] = Receipt(each.fingerprint, digest(each.item.origin), each.record)
            elif each.address in receipts:
                each.record = receipts[each.address].left
    job.receipts.file(new)


def _returning(job: Job, batch: Sequence[Candidate], receipts: dict[str, Receipt]) -> set[str]:
    """Return the addresses that are written again although they have a receipt. No purged record is."""
    known = [
        (each, receipts[each.address].left)
        for each in batch
        if not each.draft.key and each.address in receipts
    ]
    if not (ids := {id for _, id in known if id}):
        return set()
    with job.call(batch[0].principal) as call:
        status = statuses(call, ids)
    dropped = job.receipts.dropped([id for id in status if status[id] is not Status.ACTIVE])
    return {
        each.address
        for each, id in known
        if id in status and status[id] is not Status.HELD and (each.item.returns or id in dropped)
    }


def _to_write(
    job: Job, who: Principal, group: list[Candidate], receipts: dict[str, Receipt]
) -> list[Candidate]:
    fresh = [each for each in group if job.restore or not _is_known(each, receipts.get(each.address))]
    job.result.repeated += len(group) - len(fresh)
    found: dict[str, Occupant | None] = {}
    if keyed := [each for each in fresh if each.draft.key]:
        with job.call(who) as call:
            drafts = [each.draft for each in keyed]
            found = dict(zip((each.address for each in keyed), occupants(call, drafts), strict=True))
    return [
        each
        for each in fresh
        if not each.draft.key or _may_write(job, each, receipts.get(each.address), found[each.address])
    ]


def _is_known(each: Candidate, receipt: Receipt | None) -> bool:
    return receipt is not None and receipt.covers(each.fingerprint)


def _may_write(job: Job, each: Candidate, receipt: Receipt | None, last: Occupant | None) -> bool:
    """A key is written if it is free, or if it still holds what the same origin brought before."""
    if last is None or last.is_deleted:
        each.write["if_version"] = 0
        if job.restore or (last is None and receipt is None):
            return True
    elif _is_known(each, receipt):
        job.result.repeated += 1
        return False
    elif receipt and (receipt.left, receipt.origin) == (last.id, digest(each.item.origin)):
        each.write["if_version"] = last.version
        return True
    elif last.is_alike:
        each.record = last.id
        job.result.repeated += 1
        return False
    is_ours = receipt is not None and receipt.origin == digest(each.item.origin)
    deleted = last is None or last.is_deleted
    job.refuse(each.item.where, DELETED if deleted else CHANGED_IN_BOTH if is_ours else TAKEN)
    return False


def _write(job: Job, who: Principal, group: Sequence[Candidate]) -> None:
    if not group:
        return
    try:
        records = job.memory.conversation(who).write_many([each.write for each in group])
    except (Denied, Conflict, InvalidInput) as error:
        if len(group) == 1:
            job.refuse(group[0].item.where, CHANGED_IN_BOTH if isinstance(error, Conflict) else error)
            return
        # A write is all or nothing, so the refused ones are found by halving.
        _write(job, who, group[: len(group) // 2])
        _write(job, who, group[len(group) // 2 :])
        return
    for each, record in zip(group, records, strict=True):
        each.record = record.id
        job.count(record)


def _keep_lifetimes(job: Job, who: Principal, group: list[Candidate], receipts: dict[str, Receipt]) -> None:
    renewals = [(each, each.item.renewed_at) for each in group if each.item.renewed_at]
    new = {each.record: time for each, time in renewals if each.record}
    earlier = {
        receipts[each.address].left: time
        for each, time in renewals
        if not each.record and _is_known(each, receipts.get(each.address))
    }
    for times in filter(None, (new, earlier)):
        with job.call(who) as call:
            date_renewals(call, times, only_later=times is earlier)
