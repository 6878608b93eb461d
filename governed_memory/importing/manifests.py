"""Bringing the memory up to date with an edited file, by deleting what the file no longer holds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from governed_memory.importing.items import IncomingFile
from governed_memory.importing.job import Job
from governed_memory.importing.receipts import Writer, digest
from governed_memory.importing.records import Candidate
from governed_memory.kernel.names import OWN
from governed_memory.operations.changes.importing import imported_under, release

_BATCH = 500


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
        for start in range(0, len(obsolete), _BATCH):
            by_writer = defaultdict(list)
            for id, writer in self._job.receipts.writers(self._id, obsolete[start : start + _BATCH]).items():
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
