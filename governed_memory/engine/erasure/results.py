"""What erasures and sweeps return."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from governed_memory.results import Record


@dataclass(frozen=True, kw_only=True)
class ErasurePlan:
    """What `Admin.erase` would destroy. Conversations go by the ids that the application knows.

    Attributes:
        nothing_found: Nothing matches, so nothing would go. The name or the tenant may be wrong.
        person: Whether a user's name and pseudonym would be unlinked.
        unreadable: The ids of records that would go too, but were tampered with and cannot be shown.
        sensitive: Whether erasing it needs the role `admin`.
        related_records: They stay. `include_lineage=True` takes those that lineage ties to the records.
        related_conversations: They read or wrote the records and store something. The same holds for them.
        similar_records: The ids of the related records that are only alike in meaning to the query.
        owners: For each record and related record, by id, the user who wrote it; None if they were erased.
        similar_names: Other users whose names differ from the subject only in case. Nothing of theirs goes.
    """

    id: str
    expires: datetime
    person: bool
    records: tuple[Record, ...]
    unreadable: tuple[str, ...]
    conversations: tuple[str, ...]
    reviews: tuple[str, ...]
    sensitive: bool
    related_records: tuple[Record, ...]
    related_conversations: tuple[str, ...]
    similar_records: tuple[str, ...]
    owners: dict[str, str | None]
    similar_names: tuple[str, ...]
    nothing_found: bool


class Outcome(StrEnum):
    PURGED = "purged"
    UNREACHABLE = "unreachable"
    PENDING = "pending"
    FAILED = "failed"


@dataclass(frozen=True)
class ErasureStep:
    """What became of the data in one place. `unreachable` bytes may remain, but nothing serves them."""

    name: str
    outcome: Outcome
    detail: str


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """A signed account of an erasure. It names nobody, and holds no text.

    Attributes:
        complete: False if a step failed or was interrupted; the same call to `erase` tries those again.
        nothing_found: Nothing matched, so nothing was erased. The name or the tenant may have been wrong.
        event: The audit event of the destruction.
        person: The pseudonym that was unlinked.
        conversations: By the ledger's ids, as on the audit chain.
        left: How many related records and conversations were not included.
        similar_names: How many other users, who were not erased, have the name in another case.
        document: All of it as JSON, with its signature, for `verify_statement`.
    """

    plan: str
    tenant: str
    complete: bool
    nothing_found: bool = False
    erased_at: datetime
    event: int
    person: str | None
    records: tuple[str, ...]
    conversations: tuple[str, ...]
    reviews: tuple[str, ...]
    left: dict[str, int]
    similar_names: int = 0
    steps: tuple[ErasureStep, ...]
    cannot_vouch_for: tuple[str, ...]
    signature: str = ""
    document: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """How much a sweep destroyed or, in a dry run, would have. `steps` are as in a `Receipt`."""

    expired: int
    history: int
    conversations: int
    events: int
    steps: tuple[ErasureStep, ...]

    @property
    def complete(self) -> bool:
        return all(step.outcome is not Outcome.FAILED for step in self.steps)
