"""Importing records: which are new, writing those, and deleting what an edited file no longer holds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from governed_memory.engine import inputs
from governed_memory.engine.imports import (
    LastVersion,
    date_renewals,
    imported_under,
    last_versions,
    release,
    statuses,
)
from governed_memory.engine.inputs import checked_flag
from governed_memory.engine.work import Call
from governed_memory.errors import Conflict, Denied, InvalidInput
from governed_memory.importing.items import (
    MOST_LISTED,
    ImportOptions,
    ImportResult,
    IncomingFile,
    IncomingRecord,
    Problem,
)
from governed_memory.importing.receipts import Receipt, Receipts, Writer, digest
from governed_memory.kernel.decisions import Rule
from governed_memory.kernel.labels import ANY, LIVE, Status
from governed_memory.kernel.names import OWN, TENANT, checked_name, checked_names, is_list
from governed_memory.kernel.principal import Principal
from governed_memory.memory import GovernedMemory, checked_memory
from governed_memory.results import Record

TAKEN = "The memory has something else under this id, and keeps it."
DELETED = "What the memory had under this id was deleted. The option `restore` brings it in all the same."
CHANGED_IN_BOTH = "It has changed both here and in the memory since it was imported. The memory's is kept."
BeforeWriting = Callable[[Sequence[IncomingRecord]], None]
_DELETE_BATCH = 500


class Job:
    """One run of an import: its checked options, whom it writes as, and its counts."""

    def __init__(self, memory: GovernedMemory, options: ImportOptions, caller: Principal | None) -> None:
        if unknown := options.keys() - ImportOptions.__annotations__.keys():
            raise InvalidInput(f"An import has no option {min(unknown)!r}.")
        self.memory = checked_memory(memory)
        # No public method tells the time, or what holds a key that no read shows.
        self._core = memory._core
        self.source = checked_name(options.get("source"), "source")
        self.purposes = checked_names(options.get("purposes"), "purposes")
        self.dry_run = checked_flag(options.get("dry_run", False), "dry_run")
        self.restore = checked_flag(options.get("restore", False), "restore")
        # A change to a record is made for a purpose that the record serves.
        purpose = options.get("purpose") or next((name for name in self.purposes if name != ANY), None)
        tenant = options.get("tenant", "default")
        self._caller = replace(caller or Principal("import"), tenant=tenant, purpose=purpose)
        self._on_problem = options.get("on_problem")
        self.receipts = Receipts(memory, tenant)
        self.result = ImportResult()

    def principal(self, user: str | None, audience: str = OWN) -> Principal:
        """Return a principal who may write there. Whoever imports has the key, and may fill any space."""
        if user is None and audience == OWN:
            raise InvalidInput("It has no owner.")
        who = self._caller if user is None else replace(self._caller, user=checked_name(user, "Its owner"))
        kind, _, name = audience.partition(":")
        if kind == TENANT:
            return replace(who, roles=(*who.roles, "publisher"))
        if kind == "team":
            return replace(who, teams=(*who.teams, name))
        return replace(who, agent=name) if kind == "agent" else who

    def now(self) -> datetime:
        return self._core.clock()

    def call(self, principal: Principal) -> AbstractContextManager[Call]:
        return self._core.call("import", principal)

    def erased_among(self, users: Iterable[str]) -> set[str]:
        """Return those whose items stay out, because they were erased."""
        with self._core.ledger.snapshot(self._caller.tenant) as ledger:
            return set() if self.restore else ledger.people.erased_among(users)

    def refuse(self, where: str, reason: object) -> None:
        problem = Problem(where, str(reason))
        self.result.refused += 1
        if self.result.refused <= MOST_LISTED:
            self.result.problems.append(problem)
        if self._on_problem:
            self._on_problem(problem)

    def count(self, record: Record) -> None:
        result = self.result
        if record.status is Status.HELD:
            result.held += 1
            result.holds[str(record.decision)] += 1
        elif record.decision is not None and record.decision.rule is Rule.VERSION_REPEAT:
            result.repeated += 1
        else:
            result.stored += 1
        if record.label.flagged:
            result.flagged += 1
            if result.flagged <= MOST_LISTED:
                result.flagged_records.append((record.id, record.ref))


@dataclass
class Candidate:
    """A record that passed the checks. `record` is its id in the memory, once it is known to be there."""

    item: IncomingRecord
    principal: Principal
    write: dict[str, Any]
    draft: inputs.Draft
    address: str
    fingerprint: str
    body_address: str | None
    record: str | None = None

    @classmethod
    def checked(cls, job: Job, item: IncomingRecord) -> "Candidate":
        # The text passed through no model here, so it takes nothing from the import's other writes.
        stated = {"source": job.source, "purposes": job.purposes or None, "independent": True}
        write = {**item.write, **stated}
        draft = inputs.draft(write, {}, job.source)
        if is_list(draft.audience):
            raise InvalidInput("An import writes to one space. Give a list of readers to write_many instead.")
        principal = job.principal(item.user, draft.audience)
        content = {name: value for name, value in write.items() if name != "ref" and value is not None}
        fingerprint = digest(content, principal.purpose)
        space = (draft.audience, item.user) if draft.audience == OWN else draft.audience
        address = digest(space, draft.namespace, draft.key, None if draft.key else fingerprint)
        body_address = digest("body", space, draft.namespace, item.body.split()) if item.body else None
        return cls(item, principal, write, draft, address, fingerprint, body_address)

    @property
    def people(self) -> set[str]:
        return {*self.draft.subjects, *filter(None, [self.item.user])}

    def has_expired(self, job: Job) -> bool:
        draft, renewed_at = self.draft, self.item.renewed_at
        idle = renewed_at + draft.ttl if renewed_at and draft.ttl is not None else None
        now = job.now()
        return any(isinstance(end, datetime) and end <= now for end in (draft.expires, idle))


def import_batch(job: Job, batch: Sequence[Candidate], before_writing: BeforeWriting | None) -> None:
    """Write those of the records that are new or changed, and file their receipts."""
    receipts = job.receipts.find(
        filter(None, (at for each in batch for at in (each.address, each.body_address)))
    )
    batch = _without_the_erased(job, batch, receipts)
    status = _statuses(job, batch, receipts)
    erased = set() if job.restore else receipts.keys() - status.keys()
    returning = _returning(job, batch, receipts, status)
    # New headings or line breaks do not make an erased paragraph new.
    kept = [each for each in batch if each.body_address not in erased or status.get(each.address) in LIVE]
    job.result.repeated += len(batch) - len(kept)
    by_principal: dict[Principal, list[Candidate]] = defaultdict(list)
    for each in kept:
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
                receipt = Receipt(each.fingerprint, digest(each.item.origin), each.record)
                new[who.user][each.address] = receipt
                if each.body_address and each.body_address not in erased:
                    new[who.user][each.body_address] = receipt
            elif each.address in receipts:
                each.record = receipts[each.address].left
    job.receipts.file(new)


def _without_the_erased(
    job: Job, batch: Sequence[Candidate], receipts: dict[str, Receipt]
) -> list[Candidate]:
    """Leave out what is new of erased people. What was imported before is a repeat, and is not written."""
    erased = job.erased_among(user for each in batch for user in each.people)
    kept = [
        each
        for each in batch
        if erased.isdisjoint(each.people)
        or (each.address in receipts and receipts[each.address].covers(each.fingerprint))
    ]
    job.result.erased += len(batch) - len(kept)
    return kept


def _statuses(job: Job, batch: Sequence[Candidate], receipts: dict[str, Receipt]) -> dict[str, Status]:
    """Return the status of each receipt's record, by address. A purged or erased record is left out."""
    if not receipts or all(each.draft.key for each in batch):
        return {}
    with job.call(batch[0].principal) as call:
        found = statuses(call, {receipt.left for receipt in receipts.values()})
    return {address: found[receipt.left] for address, receipt in receipts.items() if receipt.left in found}


def _returning(
    job: Job, batch: Sequence[Candidate], receipts: dict[str, Receipt], status: dict[str, Status]
) -> set[str]:
    """Return the addresses that are written again although they have a receipt. No purged record is."""
    known = [
        each
        for each in batch
        if not each.draft.key and status.get(each.address, Status.HELD) is not Status.HELD
    ]
    dropped = job.receipts.dropped(
        [receipts[each.address].left for each in known if status[each.address] not in LIVE]
    )
    return {each.address for each in known if each.item.returns or receipts[each.address].left in dropped}


def _to_write(
    job: Job, who: Principal, group: list[Candidate], receipts: dict[str, Receipt]
) -> list[Candidate]:
    fresh = [each for each in group if job.restore or not _is_known(each, receipts.get(each.address))]
    job.result.repeated += len(group) - len(fresh)
    found: dict[str, LastVersion | None] = {}
    if keyed := [each for each in fresh if each.draft.key]:
        with job.call(who) as call:
            drafts = [each.draft for each in keyed]
            found = dict(zip((each.address for each in keyed), last_versions(call, drafts), strict=True))
    return [
        each
        for each in fresh
        if not each.draft.key or _may_write(job, each, receipts.get(each.address), found[each.address])
    ]


def _is_known(each: Candidate, receipt: Receipt | None) -> bool:
    return receipt is not None and receipt.covers(each.fingerprint)


def _may_write(job: Job, each: Candidate, receipt: Receipt | None, last: LastVersion | None) -> bool:
    """Whether a key is free, or still holds what the same origin brought. If not, count the item."""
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
    """Count each record's `ttl` from when its old store last renewed it."""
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


class Manifest:
    """The records with no key that came from one file. Those that this run does not meet are obsolete."""

    def __init__(self, job: Job, file: IncomingFile) -> None:
        self._job, self._file = job, file
        self._id = digest(file.origin, file.audience, file.namespace, file.user)
        self._unmet = job.receipts.manifest(self._id) or self._adopt()

    def note(self, batch: Sequence[Candidate]) -> None:
        met = {
            each.record: Writer(
                each.item.user if self._file.audience == OWN else None, each.principal.purpose
            )
            for each in batch
            if each.record and not each.draft.key
        }
        self._job.receipts.add_to_manifest(self._id, met)
        self._unmet -= met.keys()

    def delete_obsolete(self) -> None:
        obsolete = sorted(self._unmet)
        for start in range(0, len(obsolete), _DELETE_BATCH):
            by_writer = defaultdict(list)
            for id, writer in self._job.receipts.writers(
                self._id, obsolete[start : start + _DELETE_BATCH]
            ).items():
                by_writer[writer].append(id)
            for writer, ids in by_writer.items():
                self._delete(writer, ids)

    def _delete(self, writer: Writer, ids: list[str]) -> None:
        job = self._job
        who = replace(job.principal(writer.user, self._file.audience), purpose=writer.purpose)
        shared = job.receipts.in_other_files(self._id, ids)
        job.receipts.mark_dropped(set(ids) - shared)
        with job.call(who) as call:
            current = release(call, ids, self._file.ref, shared)
        decisions = job.memory.conversation(who).delete_many(current, source=job.source)
        held = {id: decision for id, decision in zip(current, decisions, strict=True) if not decision.allowed}
        job.result.removed += len(current) - len(held)
        job.result.holds.update(map(str, held.values()))
        # A held one stays listed, so that a later run tries again.
        job.receipts.remove_from_manifest(self._id, set(ids) - held.keys())

    def _adopt(self) -> set[str]:
        """Start the manifest with what was imported under the file's ref, and is in no other manifest."""
        job, file = self._job, self._file
        if file.user is None and file.audience == OWN:
            return set()
        who = job.principal(file.user, file.audience)
        with job.call(who) as call:
            ids = imported_under(call, file.ref, file.audience, file.namespace, job.source)
        ids -= job.receipts.in_other_files(self._id, ids)
        writer = Writer(file.user if file.audience == OWN else None, who.purpose)
        job.receipts.add_to_manifest(self._id, dict.fromkeys(ids, writer))
        return ids
