"""The destruction itself, for erasures and sweeps alike: first in the ledger, then wherever it was copied."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from governed_memory.engine.erasure.reach import Reach
from governed_memory.engine.erasure.results import ErasureStep, Outcome
from governed_memory.engine.versions import lapse
from governed_memory.engine.work import Call, Operation
from governed_memory.errors import StorageError, TamperedError
from governed_memory.kernel.reviews import ReviewStatus
from governed_memory.ledger.reviews import StoredReview

_MEMORY = "Dropped, and never served again. Other processes drop theirs at their next search in this tenant."
_OUTSIDE_CHROMA = "The Chroma given as chroma= no longer returns the vectors."
_OWN_CHROMA = "Chroma ran in this process's memory, wrote no file, and has no such vector."
_POSTGRES = "Dead rows and the WAL keep the ciphertext and its wrapped key until they are reused."


@dataclass
class Work:
    """What was destroyed in the ledger, by id. Stored as JSON under these field names.

    Attributes:
        vectors: For each space, the position and id of its records.
        spaces: Those that went whole.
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


def destroy(operation: Operation, reach: Reach) -> Work:
    ledger = operation.ledger
    emptied_before = ledger.survey.ids_in_space(reach.space) if reach.space else ()
    ledger.survey.replace_removed(reach.records.values())
    ledger.records.erase({*reach.records, *emptied_before})
    # Afterwards, so that closing a review opens none of the rows, which may have been tampered with.
    for review in _open_reviews(operation, reach):
        lapse(operation, review)
    ledger.reviews.destroy(reach.reviews)
    ledger.state.clear(reach.conversations)
    ledger.conversations.destroy(reach.conversations)
    if reach.person:
        ledger.state.forget(reach.person)
        ledger.people.erase(reach.person)
    vectors = defaultdict(list)
    for found in reach.records.values():
        vectors[found.space].append((found.position, found.id))
    whole = [reach.space] if reach.space else []
    has_chroma = operation.call.core.index.uses_outside_chroma and not ledger.erasures.chromas()
    return Work(
        dict(vectors), whole, sorted(reach.conversations), sorted(reach.reviews), reach.person, has_chroma
    )


def _open_reviews(operation: Operation, reach: Reach) -> list[StoredReview]:
    """Those within reach, or about a record that is. The whole queue is read only if a record cannot say."""
    reviews, ids = operation.ledger.reviews, set(reach.reviews)
    for state in (found.opened.state for found in reach.records.values() if found.opened):
        ids.update(filter(None, (state.review, *state.pending.values())))
    if unreadable := {id for id, found in reach.records.items() if found.opened is None}:
        queue = reviews.with_status(ReviewStatus.OPEN)
        ids.update(review.id for review in queue if not unreadable.isdisjoint(review.body.records))
    found = []
    for id in sorted(ids):
        # One that was tampered with can never be approved, and must not stand in the erasure's way.
        with suppress(TamperedError):
            found.append(reviews.get(id))
    return [review for review in found if review and review.status is ReviewStatus.OPEN]


def follow_up(call: Call, work: Work) -> Iterator[ErasureStep]:
    """Each step cleans one place and looks there. All can be repeated, and one failing stops no other."""
    for name, step in STEPS.items():
        try:
            yield ErasureStep(name, *step(call, work))
        except StorageError as error:
            yield ErasureStep(name, Outcome.FAILED, str(error))


def _check_ledger(call: Call, work: Work) -> tuple[Outcome, str]:
    with call.snapshot() as operation:
        ledger = operation.ledger
        owners = [*work.records, *work.conversations, *work.reviews, *filter(None, [work.person])]
        left = ledger.survey.remains_of(owners) | set(filter(ledger.state.has_any, work.conversations))
        if left or (work.person and ledger.state.has_any_about(work.person)):
            raise StorageError("Some of its rows still have a key or content, as if they had been put back.")
    return Outcome.PURGED, "Read back: every key is zero, and no row has text, a vector or state."


def _clean_caches(call: Call, work: Work) -> tuple[Outcome, str]:
    with call.snapshot() as operation:
        call.core.index.scrub(operation.ledger)
    if call.core.index.holds_any({space: {id for _, id in ids} for space, ids in work.vectors.items()}):
        raise StorageError("This process's index still has some of the records.")
    return Outcome.UNREACHABLE, _MEMORY


def _clean_chroma(call: Call, work: Work) -> tuple[Outcome, str]:
    if work.has_chroma and not call.core.index.uses_outside_chroma:
        raise StorageError("It was begun with a Chroma that this process lacks. Give chroma= or --chroma.")
    if (id := call.core.index.erase_vectors(work.vectors, work.spaces)) and id not in work.cleaned_chromas:
        work.cleaned_chromas.append(id)
    with call.snapshot() as operation:
        chromas = operation.ledger.erasures.chromas() if work.vectors or work.spaces else {}
    unreached = [id for id in chromas if id not in work.cleaned_chromas]
    if missed := next(filter(chromas.get, unreached), None):
        raise StorageError(
            f"The Chroma {missed} was sent this tenant's vectors, and this process does not use it. "
            "Try again with it as chroma= or --chroma. If it is gone for good, with its disk, "
            f"an admin can say so: governed-memory erase forget-chroma {missed}"
        )
    detail = _OUTSIDE_CHROMA if work.cleaned_chromas else _OWN_CHROMA
    if unreached:
        detail += f" Not checked, because an admin declared it gone: the Chroma {', '.join(unreached)}."
    return Outcome.UNREACHABLE, detail


def _clean_files(call: Call, _: Work) -> tuple[Outcome, str]:
    if call.core.ledger.backend != "sqlite":
        return Outcome.UNREACHABLE, _POSTGRES
    if not call.core.ledger.checkpoint():
        raise StorageError("A reader keeps SQLite's write-ahead log open, and it may still hold the keys.")
    return Outcome.PURGED, "The keys are overwritten in SQLite's file, and its write-ahead log was emptied."


STEPS: dict[str, Callable[[Call, Work], tuple[Outcome, str]]] = {
    "ledger": _check_ledger,
    "caches": _clean_caches,
    "chroma": _clean_chroma,
    "files": _clean_files,
}
