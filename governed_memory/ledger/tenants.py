"""A tenant's row and its audit chain."""

import hmac
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import bindparam, insert, select, update

from governed_memory.errors import TamperedError
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Head, Link
from governed_memory.ledger.schema import events, tenants
from governed_memory.ledger.sql import Sql

_PAGE = 1_000
_READ = select(tenants).where(tenants.c.name == bindparam("name"))
_LOCK = _READ.with_for_update()
_SAVE = update(tenants).where(tenants.c.name == bindparam("of"))
_APPEND = insert(events)
_EVENT = select(events).where(events.c.tenant == bindparam("tenant"), events.c.seq == bindparam("seq"))
_EVENTS = (
    select(events.c.seq, events.c.body, events.c.signature)
    .where(events.c.tenant == bindparam("tenant"), events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
    .limit(_PAGE)
)


class Tenant:
    """The chain's head, the revision that caches follow, and the tenant's own policy, under one MAC."""

    def __init__(self, sql: Sql, *, lock: bool) -> None:
        self._sql = sql
        self._appended: list[Link] = []
        self.head = Head()
        self.revision = 0
        self.policy: str | None = None
        self.is_authentic = True
        row = sql.first(_LOCK if lock else _READ, name=sql.tenant)
        if row is None and lock:
            sql.upsert(tenants, [{"name": sql.tenant, **self._columns()}])
            row = sql.first(_LOCK, name=sql.tenant)
        if row is not None:
            self.head, self.revision, self.policy = Head(row.seq, row.hash), row.revision, row.policy
            self.is_authentic = hmac.compare_digest(_as_bytes(row.mac), self._mac().encode())

    def require_authentic(self) -> None:
        if not self.is_authentic:
            raise TamperedError(
                "The tenant's audit head or policy was changed outside governed-memory. "
                "Run `governed-memory audit verify`, and restore the ledger from a backup."
            )

    @property
    def next_seq(self) -> int:
        return self.head.seq + 1

    def next_revision(self) -> int:
        self.revision += 1
        return self.revision

    def append(self, event: Mapping[str, Any]) -> int:
        link = chain.extend(self._sql.keyring.signing, self._sql.tenant, self.head, event)
        self._appended.append(link)
        self.head = link.head
        return link.seq

    def links(self, after: int = 0) -> Iterator[Link]:
        while rows := self._sql.rows(_EVENTS, tenant=self._sql.tenant, after=after):
            for seq, body, signature in rows:
                yield Link(seq, _as_bytes(body), _as_bytes(signature))
            after = rows[-1].seq

    def link(self, seq: int) -> Link | None:
        row = self._sql.first(_EVENT, tenant=self._sql.tenant, seq=seq)
        return None if row is None else Link(seq, _as_bytes(row.body), _as_bytes(row.signature))

    def links_to_verify(self) -> Iterator[Link]:
        """Up to the head that was read; and beyond it only if no writer has moved it since."""
        for link in self.links():
            if link.seq > self.head.seq and Tenant(self._sql, lock=False).head.seq > self.head.seq:
                return
            yield link

    def flush(self) -> None:
        if not self._appended:
            return
        rows = [
            {"tenant": self._sql.tenant, "seq": seq, "body": body.decode(), "signature": signature}
            for seq, body, signature in self._appended
        ]
        self._sql.run(_APPEND, rows)
        self._sql.run(_SAVE, [{"of": self._sql.tenant, **self._columns()}])

    def _columns(self) -> dict[str, object]:
        return {**self.head._asdict(), "revision": self.revision, "policy": self.policy, "mac": self._mac()}

    def _mac(self) -> str:
        return self._sql.blind("head", *self.head, self.revision, self.policy)


def _as_bytes(value: object) -> bytes:
    """SQLite lets a tamperer store any type in any column, and verifying must still say where."""
    return value if isinstance(value, bytes) else str(value).encode()
