"""Erasures' rows, and looking through a tenant's records without stopping at one that does not open."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import bindparam, func, or_, select

from governed_memory.errors import TamperedError
from governed_memory.kernel.labels import Status
from governed_memory.ledger.crypto import DESTROYED
from governed_memory.ledger.groups import ERASURES, SETTINGS, Rows
from governed_memory.ledger.records import StoredRecord, opened
from governed_memory.ledger.schema import erasures, flows, keys, records, settings, tags
from governed_memory.ledger.sql import AnyRow, Sql, new_id, with_key

_OF_TENANT = with_key(erasures).where(erasures.c.tenant == bindparam("tenant"))
_WITH_STATUS = _OF_TENANT.where(erasures.c.status == bindparam("status")).order_by(erasures.c.seq)
_KEYED = select(erasures.c.id).where(erasures.c.lookup == bindparam("lookup"))
_PAGE = 500
_REMOVED = "removed"
_AMONG = bindparam("among", expanding=True)  # type: ignore[var-annotated]
_MINE = records.c.tenant == bindparam("tenant")
_HAS_KEY = keys.c.wrapped != DESTROYED
# A row that is marked as purged but still has its key counts as unpurged.
_UNPURGED = (
    select(records, keys.c.wrapped)
    .outerjoin(keys, keys.c.owner == records.c.id)
    .where(_MINE, or_(records.c.status != Status.PURGED.value, _HAS_KEY))
)
_BY_ID = _UNPURGED.where(records.c.id.in_(_AMONG)).order_by(records.c.position)
_IN_SLOTS = _UNPURGED.with_only_columns(records.c.id).where(records.c.slot.in_(_AMONG))
_OUTFLOW = select(func.sum(flows.c.last_seq + 1).label("total")).where(flows.c.source.in_(_AMONG))
_CHANGED = (
    _UNPURGED.where(records.c.id > bindparam("after"), records.c.revision > bindparam("since"))
    .order_by(records.c.id)
    .limit(_PAGE)
)
_IN_SPACE = select(records.c.id).where(_MINE, records.c.space == bindparam("space"))
_STATUSES = select(records.c.id, records.c.status).where(_MINE, records.c.id.in_(_AMONG))
_FILLED = select(records.c.id).where(
    records.c.id.in_(_AMONG), func.coalesce(records.c.content, records.c.state, records.c.vector).is_not(None)
)
_TAGGED = select(tags.c.record).where(tags.c.record.in_(_AMONG))
_LIVE_KEYS = select(keys.c.owner).where(keys.c.owner.in_(_AMONG), _HAS_KEY)
_ROWLESS = _LIVE_KEYS.outerjoin(records, records.c.id == keys.c.owner).where(records.c.id.is_(None))


class ErasureStatus(StrEnum):
    PLANNED = "planned"
    DISCARDED = "discarded"
    STARTED = "started"


@dataclass(frozen=True)
class StoredErasure:
    """`plan` is there while it is planned, `receipt` once it has started, and `work` until it is complete."""

    id: str
    status: ErasureStatus
    plan: bytes | None
    work: str | None
    receipt: str | None


def chromas_setting(sql: Sql) -> str:
    return f"chromas/{sql.blind('chromas')}"


class Erasures:
    def __init__(self, sql: Sql, rows: Rows) -> None:
        self._sql, self._rows = sql, rows

    def get(self, id: str) -> StoredErasure | None:
        row = self._rows.one(ERASURES, id)
        return None if row is None else self._open(row)

    def with_status(self, status: ErasureStatus) -> list[StoredErasure]:
        rows = self._sql.rows(_WITH_STATUS, tenant=self._sql.tenant, status=status.value)
        return [self._open(row) for row in rows]

    def started_with(self, idempotency_key: str) -> str | None:
        row = self._sql.first(_KEYED, lookup=self._sql.blind("erasure", idempotency_key))
        return None if row is None else str(row.id)

    def add(self, plan: bytes, seq: int) -> str:
        id = new_id("era")
        sealed = self._sql.new_key(id).seal(plan, self._place(id))
        fixed = {"id": id, "tenant": self._sql.tenant, "seq": seq, "lookup": id}
        self._rows.insert(erasures, [fixed | {"status": ErasureStatus.PLANNED.value, "plan": sealed}])
        return id

    def discard(self, id: str) -> None:
        self._drop_plan(id, status=ErasureStatus.DISCARDED.value)

    def start(self, id: str, idempotency_key: str) -> None:
        lookup = self._sql.blind("erasure", idempotency_key)
        self._drop_plan(id, status=ErasureStatus.STARTED.value, lookup=lookup)

    def save(self, id: str, receipt: str, work: str | None) -> None:
        self._update(id, receipt=receipt, work=work)

    def chromas(self) -> dict[str, bool]:
        """Each outside Chroma that was sent the tenant's vectors, by id, and whether it still exists."""
        row = self._rows.one(SETTINGS, chromas_setting(self._sql))
        found: dict[str, bool] = json.loads(row.value) if row else {}
        return found

    def note_chroma(self, id: str, *, exists: bool) -> None:
        if (known := self.chromas()).get(id) != exists:
            name = chromas_setting(self._sql)
            self._rows.delete(settings, self._rows.group(SETTINGS, name))
            self._rows.insert(settings, [{"name": name, "value": json.dumps(known | {id: exists})}])

    def _update(self, id: str, **columns: str | None) -> None:
        self._rows.update(erasures, [(row, columns) for row in self._rows.group(ERASURES, id)])

    def _drop_plan(self, id: str, **columns: str) -> None:
        """Destroy the stored plan, since it names what is to be forgotten."""
        self._update(id, plan=None, **columns)
        self._sql.destroy_keys([id])

    def _open(self, row: AnyRow) -> StoredErasure:
        plan = row.plan and self._sql.key_of(row).open(row.plan, self._place(row.id))
        return StoredErasure(row.id, ErasureStatus(row.status), plan, row.work, row.receipt)

    def _place(self, id: str) -> str:
        return f"erasure/{id}/{self._sql.tenant}"


class Surveyed(NamedTuple):
    """`opened` is None if the row was tampered with."""

    id: str
    space: str
    slot: str
    position: int
    status: str
    opened: StoredRecord | None

    @property
    def record(self) -> StoredRecord:
        if self.opened is None:
            raise TamperedError(
                f"The ledger's record {self.id} was changed outside governed-memory. "
                "Restore it from a backup, or erase it by its id."
            )
        return self.opened


class Survey:
    """Records come one at a time. Keep few: Python's collector stops every thread to go through them."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def by_id(self, ids: Collection[str]) -> Iterator[Surveyed]:
        """Ids that are in the order of their positions stay so."""
        return self._opened(self._sql.rows_among(_BY_ID, ids, tenant=self._sql.tenant))

    def ids_in_slots(self, slots: Collection[str]) -> set[str]:
        return {row.id for row in self._sql.rows_among(_IN_SLOTS, slots, tenant=self._sql.tenant)}

    def outflow(self, sources: Collection[str]) -> int:
        """A number that grows whenever anything flows out of these records or conversations."""
        return sum(row.total or 0 for row in self._sql.rows_among(_OUTFLOW, sources))

    def changed_since(self, revision: int = -1) -> Iterator[Surveyed]:
        after = ""
        while rows := self._sql.rows(_CHANGED, tenant=self._sql.tenant, after=after, since=revision):
            yield from self._opened(rows)
            after = rows[-1].id

    def ids_in_space(self, space: str) -> list[str]:
        """The ids of the space's records, purged ones too."""
        return self._sql.column(_IN_SPACE, tenant=self._sql.tenant, space=space)

    def statuses(self, ids: Collection[str]) -> dict[str, str]:
        """The status of each that has a row, purged or not."""
        return dict(self._sql.rows_among(_STATUSES, ids, tenant=self._sql.tenant))

    def removed(self, ids: Collection[str]) -> list[Surveyed]:
        """Ids with a key but no row. `Records.was_written` says whether they were this tenant's records."""
        rows = self._sql.rows_among(_ROWLESS, ids)
        return [Surveyed(row.owner, _REMOVED, "", 0, _REMOVED, None) for row in rows]

    def replace_removed(self, statuses: Mapping[str, str]) -> None:
        """Give removed records empty rows to erase, since caches learn of an erasure from its row."""
        blank = {"tenant": self._sql.tenant, "slot": "", "tip": False, "position": 0, "revision": 0}
        removed = [id for id, status in statuses.items() if status == _REMOVED]
        self._sql.upsert(
            records, [blank | {"id": id, "space": _REMOVED, "status": _REMOVED} for id in removed]
        )

    def remains_of(self, ids: Collection[str]) -> set[str]:
        """Those that still have a key or, if they are records, any content or tag."""
        return {
            row[0] for check in (_LIVE_KEYS, _FILLED, _TAGGED) for row in self._sql.rows_among(check, ids)
        }

    def _opened(self, rows: Iterable[AnyRow]) -> Iterator[Surveyed]:
        for row in rows:
            yield Surveyed(row.id, row.space, row.slot, row.position, row.status, self._try_to_open(row))

    def _try_to_open(self, row: AnyRow) -> StoredRecord | None:
        if not isinstance(row.wrapped, bytes):
            return None
        try:
            return opened(row, self._sql.key_of(row), with_vector=True)
        except TamperedError:
            return None
