"""Finding and changing records. Changes collect here, and are written together."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from sqlalchemy import bindparam, delete, insert, select, true, update

from governed_memory.kernel.labels import LIVE, Status
from governed_memory.ledger import record_rows
from governed_memory.ledger.record_rows import Content, RecordState, StoredRecord
from governed_memory.ledger.schema import records, tags
from governed_memory.ledger.sql import AnyRow, Sql, with_key
from governed_memory.ledger.tenants import Tenant

_PAGE = 2_000
_AMONG = bindparam("among", expanding=True)  # type: ignore[var-annotated]
_WHOLE = with_key(records, "vector").where(records.c.status != Status.PURGED.value)
_GET = _WHOLE.where(records.c.id.in_(_AMONG), records.c.tenant == bindparam("tenant"))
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
_MOVED = select(records.c.id).where(
    records.c.space == bindparam("space"), records.c.revision > bindparam("after")
)
_EMPTY = {
    "status": Status.PURGED.value,
    "slot": "",
    "tip": False,
    "state": None,
    "content": None,
    "vector": None,
}
_ADD = insert(records)
_SAVE = update(records).where(records.c.id == bindparam("of"))
_TAGGED = select(tags.c.record).where(tags.c.tag == bindparam("tag"))
_REFS = select(tags.c.record).where(
    tags.c.record.in_(_AMONG), tags.c.kind == "ref", tags.c.tag != bindparam("tag")
)
_UNTAG = delete(tags).where(tags.c.record == bindparam("of"))
_UNTAG_ONE = _UNTAG.where(tags.c.tag == bindparam("only"))


class Records:
    def __init__(self, sql: Sql, tenant: Tenant) -> None:
        self._sql = sql
        self._tenant = tenant
        # One object for each row, so that later steps of a transaction see the earlier ones.
        self._known: dict[str, StoredRecord] = {}
        self._slots: dict[str, list[StoredRecord]] = {}
        self._added: dict[str, StoredRecord] = {}
        self._changed: dict[str, StoredRecord] = {}
        self._tags: list[dict[str, object]] = []

    def slot(self, space: str, namespace: tuple[str, ...], *identity: object) -> str:
        return self._sql.blind("slot", space, namespace, *identity)

    def get_many(self, ids: Iterable[str]) -> list[StoredRecord]:
        """Those of the tenant's records that exist, in the order asked for."""
        wanted = dict.fromkeys(ids)
        for row in self._sql.rows_among(_GET, wanted.keys() - self._known.keys(), tenant=self._sql.tenant):
            self._open(row)
        return [self._known[id] for id in wanted if id in self._known]

    def get(self, id: str) -> StoredRecord | None:
        return next(iter(self.get_many([id])), None)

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
        while True:
            rows = self._sql.rows(_CHANGES, space=space, after=after)
            for row in rows:
                live = row.status in LIVE
                yield record_rows.opened(row, self._sql.key_of(row), with_vector=True) if live else row.id
            if len(rows) < _PAGE:
                return
            after = rows[-1].revision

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
        return {row.id for row in self._sql.rows(_MOVED, space=self._nowhere, after=revision)}

    @property
    def _nowhere(self) -> str:
        return self._sql.blind("erased")

    def _empty(self, ids: Collection[str], **columns: object) -> None:
        self.flush()
        self._sql.run(
            _SAVE, [{"of": id, "revision": self._tenant.next_revision(), **_EMPTY, **columns} for id in ids]
        )
        self._sql.run(_UNTAG, [{"of": id} for id in ids])
        self._sql.destroy_keys(ids)
        for record in [self._known.pop(id) for id in ids if id in self._known]:
            record.tip = False
            record.state = replace(
                record.state, standing=replace(record.state.standing, status=Status.PURGED)
            )

    def tag(self, record: StoredRecord, kind: str, name: str) -> None:
        """Make a record findable by a `ref`, a `subject` or its `author`."""
        self._tags.append({"tag": self._sql.blind(kind, name), "record": record.id, "kind": kind})

    def tagged(self, kind: str, name: str) -> list[str]:
        self.flush()
        return [row.record for row in self._sql.rows(_TAGGED, tag=self._sql.blind(kind, name))]

    def with_other_refs(self, ids: Collection[str], ref: str) -> set[str]:
        return {row.record for row in self._sql.rows_among(_REFS, ids, tag=self._sql.blind("ref", ref))}

    def drop_ref(self, ids: Collection[str], ref: str) -> None:
        self._sql.run(_UNTAG_ONE, [{"of": id, "only": self._sql.blind("ref", ref)} for id in ids])

    def flush(self) -> None:
        tenant = self._sql.tenant
        added = [
            record_rows.fixed_columns(record, tenant)
            | record_rows.changing_columns(record, tenant, record.position)
            for record in self._added.values()
        ]
        changed = [
            {"of": id, **record_rows.changing_columns(record, tenant, self._tenant.next_revision())}
            for id, record in self._changed.items()
        ]
        self._sql.flush_keys()
        self._sql.run(_ADD, added)
        self._sql.run(_SAVE, changed)
        self._sql.upsert(tags, self._tags)
        self._added, self._changed, self._tags = {}, {}, []

    def _open(self, row: AnyRow) -> StoredRecord:
        if row.id not in self._known:
            self._known[row.id] = record_rows.opened(row, self._sql.key_of(row))
        return self._known[row.id]
