"""A record as the ledger holds it, and its sealed form. The field names are part of the format."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from governed_memory.kernel.gates.reading import Relation, as_read
from governed_memory.kernel.labels import ONCE_CURRENT, Standing
from governed_memory.kernel.names import OWN
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.sql import AnyRow


@dataclass(frozen=True)
class Content:
    """What a write fixes for good.

    Attributes:
        conversation: The ledger's id for it, not its name.
        author: A pseudonym.
        published: A publisher wrote it to a shared space.
    """

    text: str
    source: str
    audience: str
    conversation: str
    author: str
    written_at: datetime
    created_at: datetime
    metadata: dict[str, Any] = field(default_factory=dict)
    key: str | None = None
    namespace: tuple[str, ...] = ()
    ref: str | None = None
    kind: str | None = None
    at: datetime | None = None
    subjects: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()
    confidence: float | None = None
    index: bool | str = True
    flagged: bool = False
    published: bool = False

    @property
    def value(self) -> tuple[str, dict[str, Any]]:
        """What makes two versions say the same."""
        return self.text, self.metadata


@dataclass(frozen=True)
class RecordState:
    """What may change after the write.

    Attributes:
        writers: The conversations that wrote or repeated it.
        pending: For each conversation whose change to it is held, the review.
        review: The review that it waits for.
        valid_from: When it became current, if that is not when it was written.
        repeated_at: When a writer at least as trusted last repeated it.
        retracted_by: The conversation that deleted it.
    """

    standing: Standing
    version: int
    writers: tuple[str, ...]
    repeats: int = 0
    expires: datetime | None = None
    ttl: timedelta | None = None
    renewed_at: datetime | None = None
    retired_at: datetime | None = None
    pending: dict[str, str] = field(default_factory=dict)
    review: str | None = None
    quarantine_reason: str | None = None
    valid_from: datetime | None = None
    repeated_at: datetime | None = None
    retracted_by: str | None = None

    @property
    def deadline(self) -> datetime | None:
        """Renewing moves the end of `ttl`, but never past `expires`."""
        if self.ttl is None or self.renewed_at is None:
            return self.expires
        idle = self.renewed_at + self.ttl
        return idle if self.expires is None else min(idle, self.expires)

    def has_expired(self, now: datetime) -> bool:
        deadline = self.deadline
        return deadline is not None and deadline <= now


class Viewer(NamedTuple):
    """Who looks at records, and when. `person` is their pseudonym, or None if they have none yet."""

    conversations: Set[str]
    person: str | None
    now: datetime


@dataclass
class RecordCopy:
    """Enough to gate and show a record, but not to change it."""

    id: str
    space: str
    content: Content
    state: RecordState

    def relation_to(self, viewer: Viewer) -> Relation:
        return Relation(
            own=not viewer.conversations.isdisjoint(self.state.writers),
            shadowed=not viewer.conversations.isdisjoint(self.state.pending),
            expired=self.state.has_expired(viewer.now),
            by_peer=self.content.audience != OWN and self.content.author != viewer.person,
        )

    def as_read_by(self, viewer: Viewer) -> "RecordCopy":
        """The record with the label that it has for this viewer."""
        standing = as_read(self.state.standing, self.relation_to(viewer))
        if standing is self.state.standing:
            return self
        return RecordCopy(self.id, self.space, self.content, replace(self.state, standing=standing))

    @property
    def took_effect(self) -> datetime:
        """Meaningless for a record that was never current."""
        return self.state.valid_from or self.content.written_at

    def validity(self, now: datetime) -> tuple[datetime | None, datetime | None]:
        """From when it was current, and until when. None is never, and still."""
        state = self.state
        if state.standing.status not in ONCE_CURRENT:
            return None, None
        start, end, deadline = self.took_effect, state.retired_at, state.deadline
        if deadline and deadline <= (end or now):
            end = max(start, deadline)
        return start, end


@dataclass
class StoredRecord(RecordCopy):
    slot: str
    position: int
    key: DataKey
    tip: bool = True
    vector: bytes | None = None


_CONTENT = TypeAdapter(Content)
_STATE = TypeAdapter(RecordState)


def changing_columns(record: StoredRecord, tenant: str, revision: int) -> dict[str, object]:
    status = record.state.standing.status.value
    place = _state_place(record.id, tenant, record.space, record.slot, status, record.tip)
    state = record.key.seal(_STATE.dump_json(record.state, exclude_none=True), place)
    return {"tip": record.tip, "status": status, "revision": revision, "state": state}


def fixed_columns(record: StoredRecord, tenant: str) -> dict[str, object]:
    content = _CONTENT.dump_json(record.content, exclude_defaults=True)
    return {
        "id": record.id,
        "tenant": tenant,
        "space": record.space,
        "slot": record.slot,
        "position": record.position,
        "content": record.key.seal(content, f"record/{record.id}/content"),
        "vector": record.vector and record.key.seal(record.vector, vector_place(record.id)),
    }


def opened(row: AnyRow, key: DataKey, *, with_vector: bool = False) -> StoredRecord:
    place = _state_place(row.id, row.tenant, row.space, row.slot, row.status, row.tip)
    state = _STATE.validate_json(key.open(row.state, place))
    content = _CONTENT.validate_json(key.open(row.content, f"record/{row.id}/content"))
    vector = key.open(row.vector, vector_place(row.id)) if with_vector and content.index else None
    return StoredRecord(row.id, row.space, content, state, row.slot, row.position, key, bool(row.tip), vector)


def vector_place(id: str) -> str:
    return f"record/{id}/vector"


def _state_place(id: str, tenant: str, space: str, slot: str, status: str, tip: bool) -> str:
    """Binds the clear columns too: a row moved to another space, or revived, does not open."""
    return f"record/{id}/state/{space}/{slot}/{status}/{tip:d}/{tenant}"
