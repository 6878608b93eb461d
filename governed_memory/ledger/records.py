"""Records: their sealed form, whose field names are part of the format, and finding and changing them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import bindparam, select, true

from governed_memory.kernel.labels import LIVE, ONCE_CURRENT, Standing, Status
from governed_memory.kernel.names import OWN
from governed_memory.kernel.pairs import Pair
from governed_memory.kernel.reads import Relation, as_read
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.digest import Digest
from governed_memory.ledger.groups import RECORDS, TAGS, Rows
from governed_memory.ledger.schema import records, tags
from governed_memory.ledger.sql import AnyRow, Sql, with_key
from governed_memory.ledger.tenants import Tenant

_PAGE = 2_000
_AMONG = bindparam("among", expanding=True)  # type: ignore[var-annotated]
_WHOLE = with_key(records, "vector").where(records.c.status != Status.PURGED.value)
_GET = _WHOLE.where(records.c.id.in_(_AMONG), records.c.tenant == bindparam("tenant"))
_SLOTS = _GET.with_only_columns(records.c.id, records.c.slot)
_TIPS = _WHOLE.where(records.c.slot.in_(_AMONG), records.c.tip == true())
_VERSIONS = _WHOLE.where(records.c.slot == bindparam("slot")).order_by(records.c.position)
_CHANGES = (
    with_key(records)
    .where(records.c.space == bindparam("space"), records.c.revision > bindparam("after"))
    .order_by(records.c.revision)
    .limit(_PAGE)
)
_PURGED = select(records.c.id).where(
    records.c.id == bindparam("id"),
    records.c.tenant == bindparam("tenant"),
    records.c.status == Status.PURGED.value,
)
_MOVED = select(records.c.id, records.c.slot).where(
    records.c.space == bindparam("space"), records.c.revision > bindparam("after")
)
_PLACES = select(records.c.id, records.c.tenant, records.c.space, records.c.position).where(
    records.c.id.in_(_AMONG)
)
_EMPTIED_AT_ONCE = 128
_EMPTY = {
    "status": Status.PURGED.value,
    "slot": "",
    "tip": False,
    "state": None,
    "content": None,
    "vector": None,
}
_TAGS_OF = select(tags).where(tags.c.record.in_(_AMONG))
_REFS = select(tags.c.record).where(
    tags.c.record.in_(_AMONG), tags.c.kind == "ref", tags.c.tag != bindparam("tag")
)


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
    entities: tuple[str, ...] = ()
    relations: tuple[tuple[str, str, str], ...] = ()

    @property
    def value(self) -> tuple[str, dict[str, Any]]:
        """What makes two versions say the same."""
        return self.text, self.metadata


class Noted(NamedTuple):
    """Why a record was quarantined, by which pseudonym, and when."""

    reason: str | None
    by: str | None
    at: datetime | None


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
        pairs: Where its author saw the values in it.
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
    pairs: tuple[Pair, ...] = ()
    quarantine_notes: tuple[Noted, ...] | None = None

    @property
    def deadline(self) -> datetime | None:
        """When the record expires. Renewing moves the end of `ttl`, but never past `expires`."""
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
    """A record that can be gated and shown, but not changed."""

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
        """When it became current, if it ever did."""
        return self.state.valid_from or self.content.written_at

    def validity(self, now: datetime) -> tuple[datetime | None, datetime | None]:
        """When it became current, or None if never; and when that ended, or None if it has not."""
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


def opened(
    row: AnyRow,
    key: DataKey,
    *,
    with_vector: bool = False,
    parse_state: Callable[[bytes], RecordState] = _STATE.validate_json,
) -> StoredRecord:
    place = _state_place(row.id, row.tenant, row.space, row.slot, row.status, row.tip)
    state = parse_state(key.open(row.state, place))
    content = _CONTENT.validate_json(key.open(row.content, f"record/{row.id}/content"))
    vector = key.open(row.vector, vector_place(row.id)) if with_vector and content.index else None
    return StoredRecord(row.id, row.space, content, state, row.slot, row.position, key, bool(row.tip), vector)


def vector_place(id: str) -> str:
    return f"record/{id}/vector"


def _state_place(id: str, tenant: str, space: str, slot: str, status: str, tip: bool) -> str:
    """What the state is sealed to, so that a row moved to another space, or revived, does not open."""
    return f"record/{id}/state/{space}/{slot}/{status}/{tip:d}/{tenant}"


def note_change(digest: Digest, space: str, revision: int) -> None:
    """Keep the revision of a space's last change, so that a cache that is current needs no query."""
    digest.changes[_last_change(space)] = max(revision, digest.changes.get(_last_change(space), 0))


def _last_change(space: str) -> str:
    # Spaces share these entries, so that none says who was erased.
    return f"changed/{space!s:.4}"


class Records:
    def __init__(self, sql: Sql, rows: Rows, tenant: Tenant) -> None:
        self._sql, self._rows = sql, rows
        self._as_read: dict[str, AnyRow] = {}
        self._tenant = tenant
        # One object for each row, so that later steps of a transaction see the earlier ones.
        self._known: dict[str, StoredRecord] = {}
        self._absent: set[str] = set()
        self._slots: dict[str, list[StoredRecord]] = {}
        self._added: dict[str, StoredRecord] = {}
        self._changed: dict[str, StoredRecord] = {}
        self._tags: dict[tuple[str, str], str] = {}

    def slot(self, space: str, namespace: tuple[str, ...], *identity: object) -> str:
        return self._sql.blind("slot", space, namespace, *identity)

    def get_many(self, ids: Iterable[str]) -> list[StoredRecord]:
        """Those of the tenant's records that exist, in the order asked for."""
        wanted = dict.fromkeys(ids)
        unknown = [id for id in wanted if id not in self._known and id not in self._absent]
        for row in self._sql.rows_among(_GET, unknown, tenant=self._sql.tenant):
            self._open(row)
        self._absent.update(id for id in unknown if id not in self._known)
        return [self._known[id] for id in wanted if id in self._known]

    def get(self, id: str) -> StoredRecord | None:
        return next(iter(self.get_many([id])), None)

    def slots_of(self, ids: Collection[str]) -> dict[str, str]:
        """The slot of each that `get_many` would find. Nothing is opened."""
        return dict(self._sql.rows_among(_SLOTS, ids, tenant=self._sql.tenant))

    def forget(self) -> None:
        """Let go of the records opened so far, between pages of many. None may be saved afterwards."""
        self.flush()
        self._known, self._slots, self._as_read = {}, {}, {}

    def was_written(self, id: str) -> bool:
        """Whether the tenant ever had this record, whatever has become of its row."""
        return bool(self._tenant.digest.get(RECORDS.entry(id)))

    def was_purged(self, id: str) -> bool:
        return self._sql.first(_PURGED, id=id, tenant=self._sql.tenant) is not None

    def load_tips(self, slots: Iterable[str]) -> None:
        """Fetch many slots at once, ahead of the calls to `tips`."""
        missing = {slot for slot in slots if slot not in self._slots}
        found = defaultdict(list)
        for row in self._sql.rows_among(_TIPS, missing):
            found[row.slot].append(self._open(row))
        self._slots.update({slot: found[slot] for slot in missing})

    def tips(self, slot: str) -> list[StoredRecord]:
        if slot not in self._slots:
            self.load_tips([slot])
        self._slots[slot] = [record for record in self._slots[slot] if record.tip]
        return list(self._slots[slot])

    def versions(self, slot: str) -> list[StoredRecord]:
        self.flush()
        return [self._open(row) for row in self._sql.rows(_VERSIONS, slot=slot)]

    def changes(self, space: str, after: int) -> Iterator[StoredRecord | str]:
        """What changed since a revision: a live record with its vector, or the id of one that is gone."""
        while self.has_changed(space, after):
            rows = self._sql.rows(_CHANGES, space=space, after=after)
            # What one conversation wrote is mostly in one state, and shares one object.
            whole = partial(opened, with_vector=True, parse_state=cache(_STATE.validate_json))
            for row in rows:
                yield whole(row, self._sql.key_of(row)) if row.status in LIVE else row.id
            if len(rows) < _PAGE:
                return
            after = rows[-1].revision

    def has_changed(self, space: str, after: int) -> bool:
        """False only if no record of the space has changed since that revision."""
        return self._tenant.digest.get(_last_change(space)) > after

    def add(
        self, id: str, space: str, slot: str, content: Content, state: RecordState, vector: bytes | None
    ) -> StoredRecord:
        position = self._tenant.next_revision()
        record = StoredRecord(id, space, content, state, slot, position, self._sql.new_key(id), vector=vector)
        self._known[id] = self._added[id] = record
        self._slots[slot] = [*self.tips(slot), record]
        return record

    def save(self, record: StoredRecord, state: RecordState, *, tip: bool | None = None) -> None:
        record.state = state
        record.tip = record.tip if tip is None else tip
        if record.id not in self._added:
            self._changed[record.id] = record

    def purge(self, doomed: Collection[StoredRecord]) -> None:
        """Destroy the keys and empty the rows. The rows stay, which is how other processes' caches learn."""
        self._empty([record.id for record in doomed])

    def erase(self, ids: Collection[str]) -> None:
        """Purge, and move the rows out of their spaces, whose names could be tested against a guess."""
        self._empty(ids, space=self._nowhere)

    def erased_since(self, revision: int) -> set[str]:
        return {id for id, _ in self.changed_in((), revision)}

    def changed_in(self, spaces: Iterable[str], after: int) -> Iterator[tuple[str, str]]:
        """The id and slot of each record of these spaces that has changed since, and of each erased one."""
        for space in (*spaces, self._nowhere):
            if self.has_changed(space, after):
                yield from self._sql.rows(_MOVED, space=space, after=after)

    @property
    def _nowhere(self) -> str:
        return self._sql.blind("erased")

    def _empty(self, ids: Collection[str], **columns: object) -> None:
        self.flush()
        doomed = self._sql.rows_among(_PLACES, ids)
        while rows := list(islice(doomed, _EMPTIED_AT_ONCE)):
            changes = [(row, {"revision": self._tenant.next_revision(), **_EMPTY, **columns}) for row in rows]
            self._rows.overwrite(RECORDS, changes)
            self._note(changes)
        self._rows.delete(tags, list(self._sql.rows_among(_TAGS_OF, ids)))
        self._sql.destroy_keys(ids)
        for record in [self._known.pop(id) for id in ids if id in self._known]:
            record.tip = False
            record.state = replace(
                record.state, standing=replace(record.state.standing, status=Status.PURGED)
            )

    def tag(self, record: StoredRecord, kind: str, name: str) -> None:
        """Make a record findable by a `ref`, a `subject`, its `author`, or as once in `quarantine`."""
        self._tags[self._sql.blind(kind, name), record.id] = kind

    def tagged(self, kind: str, name: str) -> list[str]:
        self.flush()
        return [row.record for row in self._rows.group(TAGS, self._sql.blind(kind, name))]

    def with_other_refs(self, ids: Collection[str], ref: str) -> set[str]:
        return {row.record for row in self._sql.rows_among(_REFS, ids, tag=self._sql.blind("ref", ref))}

    def drop_ref(self, ids: Collection[str], ref: str) -> None:
        tag = self._sql.blind("ref", ref)
        self._rows.delete(tags, [row for row in self._sql.rows_among(_TAGS_OF, ids) if row.tag == tag])

    def flush(self) -> None:
        if not (self._added or self._changed or self._tags):
            return
        tenant = self._sql.tenant
        unread = self._sql.rows_among(RECORDS.query, self._changed.keys() - self._as_read.keys())
        rows = self._as_read | {row.id: row for row in unread}
        for row in self._sql.rows_among(_TAGS_OF, {id for _, id in self._tags} - self._added.keys()):
            self._tags.pop((row.tag, row.record), None)
        added = [
            fixed_columns(record, tenant) | changing_columns(record, tenant, record.position)
            for record in self._added.values()
        ]
        self._rows.insert(records, added)
        for record in self._added.values():
            note_change(self._tenant.digest, record.space, record.position)
        changes = [
            (rows[id], changing_columns(record, tenant, self._tenant.next_revision()))
            for id, record in self._changed.items()
        ]
        self._rows.update(records, changes)
        self._note(changes)
        self._rows.insert(
            tags, [{"tag": tag, "record": id, "kind": kind} for (tag, id), kind in self._tags.items()]
        )
        self._added, self._changed, self._tags = {}, {}, {}

    def _note(self, changes: list[tuple[AnyRow, dict[str, Any]]]) -> None:
        for row, columns in changes:
            self._as_read.pop(row.id, None)
            note_change(self._tenant.digest, columns.get("space", row.space), columns["revision"])

    def _open(self, row: AnyRow) -> StoredRecord:
        if row.id not in self._known:
            self._known[row.id] = opened(row, self._sql.key_of(row))
            self._as_read[row.id] = row
        return self._known[row.id]
