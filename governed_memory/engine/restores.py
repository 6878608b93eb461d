"""Replaying the erasure log on a ledger that went back in time, before anything is served.

Entries name ids, and never a person's name. So someone who came back after their erasure, and got new ids,
keeps what they have stored since.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from governed_memory.engine.erasure import destroy, open_reviews
from governed_memory.engine.erasure_reach import Reach, Selector, matching_records, reach_of
from governed_memory.engine.versions import lapse
from governed_memory.engine.work import Call, Core, Operation
from governed_memory.errors import StorageError, TamperedError
from governed_memory.kernel.decisions import PERMITTED
from governed_memory.kernel.principal import Principal
from governed_memory.kernel.reviews import ReviewKind, ReviewStatus
from governed_memory.ledger import schema
from governed_memory.ledger.checks import seal
from governed_memory.ledger.erasure_files import Entry, LogCopy
from governed_memory.ledger.erasure_log import ErasureLog, log_errors, log_folder
from governed_memory.notices import logger

_OPERATOR = "operator"
_BATCH = 100
_CURE = (
    "Without it, what was erased since the backup would come back. Run `governed-memory restore` with "
    "--erasure-log for each folder that holds a copy or, if it is gone for good, with --erasure-log-lost."
)


@dataclass
class Replay:
    """What was replayed, and what that destroyed.

    Attributes:
        logs: When each sound copy of the log last grew, by its path.
        gaps: What is wrong with the copies. Empty unless the operator said that the log is lost.
    """

    logs: dict[str, str] = field(default_factory=dict)
    damaged: list[LogCopy] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    destroyed: Counter[str] = field(default_factory=Counter)


def catch_up(core: Core) -> None:
    """As a memory opens: replay the log if the ledger is a backup or is behind it, and keep it from then."""
    log = core.ledger.erasure_log
    if log.is_backup():
        replay_every_copy(core, None, is_lost=False)
        log.mark_replayed(forget_copies=False)
    with log_errors():
        if copy := _copy_that_is_ahead(log):
            logger.warning("The ledger is older than its erasure log, which is therefore replayed.")
            _replay(core, copy.entries(), copy.people(), Counter())
    log.keep_copy(was_replayed=copy is not None)


def _copy_that_is_ahead(log: ErasureLog) -> LogCopy | None:
    copy = log.own_copy()
    try:
        return copy if copy and log.is_behind(copy) else None
    except TamperedError as error:
        raise TamperedError(
            f"{error} If the ledger has not been restored, delete that folder, and it is written anew. "
            "If it has, run `governed-memory restore`."
        ) from error


def replay_every_copy(core: Core, folders: Sequence[Path] | None, *, is_lost: bool) -> Replay:
    """Replay each copy in the folders, by default this host's. Raises unless they are all, or `is_lost`."""
    log = core.ledger.erasure_log
    with log_errors():
        folders = folders or [log_folder()]
        copies = [copy for folder in folders for copy in log.copies_in(folder)]
        replay = _examine(log, copies)
        if not copies:
            replay.gaps.insert(0, f"This memory has no erasure log in {', '.join(map(str, folders))}.")
        if replay.gaps and not is_lost:
            refusal = TamperedError if replay.damaged else StorageError
            raise refusal(" ".join([*replay.gaps, _CURE]))
        for copy in copies:
            entries, people = copy.remains() if copy in replay.damaged else (copy.entries(), copy.people())
            _replay(core, entries, people, replay.destroyed)
    return replay


def audit_restore(core: Core, tenant: str, replay: Replay) -> None:
    with _as_operator(core, tenant) as operation:
        operation.audit(PERMITTED, erasure_log="lost" if replay.gaps else "replayed")


def reseal(call: Call) -> None:
    """Take a tenant's rows on trust, but destroy again those that the erasure log names."""
    log, tenant = call.core.ledger.erasure_log, call.principal.tenant
    with log_errors():
        erased = log.still_live(log.every_owner())[tenant]
    with call.transaction() as operation:
        seal(operation.ledger.sql, {tenant: operation.ledger})
        operation.audit(PERMITTED)
        if erased:
            _destroy_again(operation, erased, Counter())


def _examine(log: ErasureLog, copies: Sequence[LogCopy]) -> Replay:
    replay, last = Replay(), log.last_entry()
    is_recent = last is None
    for copy in copies:
        try:
            is_recent |= sum(entry.id == last for entry in copy.entries()) > 0
            copy.people()
            replay.logs[str(copy.path)] = copy.head().time
        except TamperedError as error:
            replay.damaged.append(copy)
            replay.gaps.append(str(error))
    if replay.logs and not is_recent:
        replay.gaps.append("The erasure log is an old copy: it ends before the backup was made.")
    found = {copy.path.name for copy in copies}
    replay.gaps += [
        f"The erasure log {name}, which was kept in {place}, is missing."
        for name, place in sorted(log.noted_copies().items())
        if name not in found
    ]
    return replay


def _replay(core: Core, entries: Iterator[Entry], people: Iterable[str], destroyed: Counter[str]) -> None:
    """An entry is stored only once it has been carried out, so an interrupted replay can be repeated."""
    log = core.ledger.erasure_log
    while batch := list(islice(entries, _BATCH)):
        # Also those that the ledger has, since a partial restore may have put back only what they destroyed.
        for tenant, ids in log.still_live({id for entry in batch for id in entry.owners}).items():
            with _as_operator(core, tenant) as operation:
                _destroy_again(operation, ids, destroyed)
        if new := log.unknown(batch):
            log.adopt(new)
    log.adopt(people=people)


def _destroy_again(operation: Operation, ids: Mapping[str, set[str]], destroyed: Counter[str]) -> None:
    ledger = operation.ledger

    def audit(records: Iterable[str], conversations: Iterable[str], person: str | None = None) -> None:
        gone = {"records": sorted(records), "conversations": sorted(conversations)}
        operation.audit(PERMITTED, "erase", replayed=True, person=person, **gone)
        destroyed.update(people=int(person is not None), **{kind: len(each) for kind, each in gone.items()})

    for plan in ids[schema.erasures.name]:
        ledger.erasures.discard(plan)
    conversations, reviews = set(ids[schema.conversations.name]), ids[schema.reviews.name]
    for person in sorted(ids[schema.people.name]):
        # The ledger is from before their erasure, so all that it holds of them goes.
        selector = Selector(subject=ledger.people.name(person))
        reach = reach_of(
            operation, selector, matching_records(operation, selector, (), -1), include_lineage=False
        )
        destroy(operation, reach)
        audit(reach.records, reach.conversations, person)
        conversations -= reach.conversations
    records, whole = {found.id: found for found in ledger.survey.by_id(ids[schema.records.name])}, Reach()
    altered = Reach(conversations=conversations, reviews=reviews)
    for found in records.values():
        whole.add(found)
        if found.opened is None:
            altered.add(found)
    # Purged rows stay in their space, where a later erasure of its owner finds what was derived from them.
    waiting = open_reviews(operation, whole) + [
        review
        for id in conversations
        for review in ledger.reviews.of_conversation(id)
        if review.status is ReviewStatus.OPEN and review.body.kind is ReviewKind.ACTION
    ]
    ledger.records.purge([found.opened for found in records.values() if found.opened])
    for review in waiting:
        lapse(operation, review)
    destroy(operation, altered)
    audit(records, conversations)


@contextmanager
def _as_operator(core: Core, tenant: str) -> Iterator[Operation]:
    with core.call("restore", Principal(_OPERATOR, tenant=tenant)) as call:
        call.actor = _OPERATOR
        with call.transaction() as operation:
            yield operation
