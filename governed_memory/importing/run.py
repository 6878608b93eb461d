"""`import_items`, the one routine behind every import."""

import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Unpack

from governed_memory.errors import Conflict, Denied, InvalidInput, StorageError
from governed_memory.importing.items import (
    ImportOptions,
    ImportResult,
    Incoming,
    IncomingConversation,
    IncomingFile,
    IncomingRecord,
    Problem,
    ShortRead,
)
from governed_memory.importing.receipts import Receipt, digest
from governed_memory.importing.records import (
    CHANGED_IN_BOTH,
    DELETED,
    TAKEN,
    BeforeWriting,
    Candidate,
    Job,
    Manifest,
    import_batch,
)
from governed_memory.kernel.names import checked_name
from governed_memory.kernel.principal import Principal
from governed_memory.memory import GovernedMemory

_BATCH = 128
_BATCH_CHARS = 2_000_000


class _Seen:
    """Digests of what this run has met. A database with no name is a temporary file, so RAM stays flat."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute("CREATE TABLE seen (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")

    def earlier(self, name: str, value: str) -> str | None:
        """Return the value that `name` first came with, or store this one and return None."""
        try:
            return self._earlier(name, value)
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"The import's temporary file failed: {error}. Free some disk space."
            ) from error

    def _earlier(self, name: str, value: str) -> str | None:
        if row := self._file.execute("SELECT value FROM seen WHERE name = ?", [name]).fetchone():
            return str(row[0])
        self._file.execute("INSERT INTO seen VALUES (?, ?)", [name, value])
        return None

    def close(self) -> None:
        self._file.close()


def import_items(
    items: Iterable[Incoming],
    memory: GovernedMemory,
    *,
    caller: Principal | None = None,
    before_writing: BeforeWriting | None = None,
    **options: Unpack[ImportOptions],
) -> ImportResult:
    """Bring `items` in through the write gate, holding only a batch of them at a time.

    Args:
        caller: Who the audit chain names for items that have no owner. The default is the user "import".
        before_writing: Is given the records of each batch that are about to be written.
    """
    job = Job(memory, options, caller)
    try:
        with closing(_Seen()) as seen:
            _Run(job, seen, before_writing, options.get("on_progress")).take(_with_short_read(items))
    except BaseException as error:
        went_in = job.result.stored + job.result.held
        # After these, the batch that was under way may have been committed too.
        is_cut_short = isinstance(error, KeyboardInterrupt | StorageError)
        if not job.dry_run and (went_in or is_cut_short):
            error.add_note(
                f"The import stopped with at least {went_in:,} stored and {job.result.repeated:,} there "
                "already. Run it again to finish."
            )
        raise
    return job.result


def _with_short_read(items: Iterable[Incoming]) -> Iterator[Incoming]:
    try:
        yield from items
    except ShortRead as error:
        yield Problem("the rest of the store", str(error))


@dataclass
class _Run:
    job: Job
    seen: _Seen
    before_writing: BeforeWriting | None
    on_progress: Callable[[int], None] | None

    def take(self, items: Iterable[Incoming], manifest: Manifest | None = None) -> None:
        batch: list[Candidate] = []
        size = 0
        for item in items:
            if isinstance(item, IncomingFile):
                self._take_file(item)
            elif (candidate := _handle(self.job, item, self.seen)) is None:
                self._advance(1)
            else:
                batch.append(candidate)
                size += len(candidate.draft.everything_said)
            if len(batch) >= _BATCH or size >= _BATCH_CHARS:
                self._store(batch, manifest)
                batch, size = [], 0
        if batch:
            self._store(batch, manifest)

    def _take_file(self, file: IncomingFile) -> None:
        manifest = None if self.job.dry_run else Manifest(self.job, file)
        refused = self.job.result.refused
        self.take(file.items, manifest)
        # A refused item may be the new wording of an old one, which must not be lost.
        if manifest and self.job.result.refused == refused:
            manifest.delete_obsolete()

    def _store(self, batch: list[Candidate], manifest: Manifest | None) -> None:
        import_batch(self.job, batch, self.before_writing)
        if manifest:
            manifest.note(batch)
        self._advance(len(batch))

    def _advance(self, count: int) -> None:
        if self.on_progress:
            self.on_progress(count)


def _handle(job: Job, item: IncomingRecord | IncomingConversation | Problem, seen: _Seen) -> Candidate | None:
    """Import or refuse an item. A good record is returned, to wait for its batch."""
    try:
        if isinstance(item, IncomingRecord):
            return _candidate(job, item, seen)
        if not isinstance(item, IncomingConversation):
            job.refuse(item.where, item.reason)
        elif _is_new_of_the_erased(job, item):
            job.result.erased += 1
        elif import_conversation(job, item):
            job.result.stored += 1
        else:
            job.result.repeated += 1
    except (InvalidInput, Denied, Conflict) as error:
        job.refuse(item.where, error)
    return None


def _candidate(job: Job, item: IncomingRecord, seen: _Seen) -> Candidate | None:
    candidate = Candidate.checked(job, item)
    if candidate.has_expired(job):
        job.result.expired += 1
        return None
    if item.user and not job.result.lookalike_owner:
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", item.user).casefold()))
        if seen.earlier(digest("owner", letters), owner := digest(item.user)) not in (None, owner):
            job.result.lookalike_owner = item.where
    if candidate.draft.key and (earlier := seen.earlier(candidate.address, candidate.fingerprint)):
        if earlier != candidate.fingerprint:
            raise InvalidInput("An earlier item has the same id. Give each its own.")
        job.result.repeated += 1
        return None
    if job.dry_run:
        job.result.stored += 1
        return None
    return candidate


def _address(job: Job, item: IncomingConversation) -> str:
    return digest("conversation", job.principal(item.user).user, checked_name(item.id, "Its id"))


def _is_new_of_the_erased(job: Job, item: IncomingConversation) -> bool:
    is_erased = not job.dry_run and job.erased_among([job.principal(item.user).user])
    return bool(is_erased) and not job.receipts.find([_address(job, item)])


def import_conversation(job: Job, item: IncomingConversation) -> bool:
    """Import a conversation's state, whole or not at all. Return False if it was there already."""
    principal, address = job.principal(item.user), _address(job, item)
    if job.dry_run:
        return True
    receipt = job.receipts.find([address]).get(address)
    fingerprint = digest(item.fingerprint, job.source, principal.purpose)
    is_known = receipt is not None and receipt.covers(fingerprint)
    if is_known and not job.restore:
        return False
    chat = job.memory.conversation(principal, id=item.id)
    with chat.state.transaction() as state:
        present, generation = item.read_outline(state), state.generation
    if present is None:
        if receipt and not job.restore:
            raise Conflict(DELETED)
    elif is_known:
        return False
    elif present not in (item.outline, receipt and receipt.left):
        raise Conflict(CHANGED_IN_BOTH if receipt else TAKEN)
    # Nobody watched what it read, so it takes the source's label, and before it holds anything.
    chat.observe(job.source)
    with chat.state.transaction() as state:
        if (item.read_outline(state), state.generation) != (present, generation):
            raise Conflict(CHANGED_IN_BOTH)
        item.store(state)
        left = item.read_outline(state) or ""
    job.receipts.file({principal.user: {address: Receipt(fingerprint, "", left)}})
    return receipt is not None or present is None
