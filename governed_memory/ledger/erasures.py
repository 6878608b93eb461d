"""Erasures, from plan to receipt, and the Chromas that they must reach."""

import json
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import bindparam, insert, select, update

from governed_memory.ledger.schema import erasures, settings
from governed_memory.ledger.sql import AnyRow, Sql, new_id, with_key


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


_OF_TENANT = with_key(erasures).where(erasures.c.tenant == bindparam("tenant"))
_GET = _OF_TENANT.where(erasures.c.id == bindparam("id"))
_WITH_STATUS = _OF_TENANT.where(erasures.c.status == bindparam("status")).order_by(erasures.c.seq)
_KEYED = select(erasures.c.id).where(erasures.c.lookup == bindparam("lookup"))
_ADD = insert(erasures)
_SAVE = update(erasures).where(erasures.c.id == bindparam("of"))


class Erasures:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def get(self, id: str) -> StoredErasure | None:
        row = self._sql.first(_GET, id=id, tenant=self._sql.tenant)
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
        self._sql.run(_ADD, [fixed | {"status": ErasureStatus.PLANNED.value, "plan": sealed}])
        return id

    def discard(self, id: str) -> None:
        self._drop_plan(id, status=ErasureStatus.DISCARDED.value)

    def start(self, id: str, idempotency_key: str) -> None:
        lookup = self._sql.blind("erasure", idempotency_key)
        self._drop_plan(id, status=ErasureStatus.STARTED.value, lookup=lookup)

    def save(self, id: str, receipt: str, work: str | None) -> None:
        self._sql.run(_SAVE, [{"of": id, "receipt": receipt, "work": work}])

    def chromas(self) -> dict[str, bool]:
        """Each outside Chroma that was sent the tenant's vectors, by id, and whether it still exists."""
        found: dict[str, bool] = json.loads(self._sql.setting(self._chromas_setting) or "{}")
        return found

    def note_chroma(self, id: str, *, exists: bool) -> None:
        if (known := self.chromas()).get(id) != exists:
            row = {"name": self._chromas_setting, "value": json.dumps(known | {id: exists})}
            self._sql.upsert(settings, [row], "value")

    @property
    def _chromas_setting(self) -> str:
        return f"chromas/{self._sql.blind('chromas')}"

    def _drop_plan(self, id: str, **columns: str) -> None:
        """Destroy the stored plan, since it names what is to be forgotten."""
        self._sql.run(_SAVE, [{"of": id, "plan": None, **columns}])
        self._sql.destroy_keys([id])

    def _open(self, row: AnyRow) -> StoredErasure:
        plan = row.plan and self._sql.key_of(row).open(row.plan, self._place(row.id))
        return StoredErasure(row.id, ErasureStatus(row.status), plan, row.work, row.receipt)

    def _place(self, id: str) -> str:
        return f"erasure/{id}/{self._sql.tenant}"
