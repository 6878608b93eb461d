"""A tenant's row and its audit chain."""

import hmac
import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import bindparam, delete, insert, select, update

from governed_memory.errors import TamperedError
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Anchor, Head, Link
from governed_memory.ledger.schema import anchors, events, tenants
from governed_memory.ledger.sql import Sql

_PAGE = 1_000
_READ = select(tenants).where(tenants.c.name == bindparam("name"))
_LOCK = _READ.with_for_update()
_SAVE = update(tenants).where(tenants.c.name == bindparam("of"))
_APPEND = insert(events)
_ANCHOR = select(anchors).where(anchors.c.tenant == bindparam("tenant"))
_TRIM = delete(events).where(events.c.tenant == bindparam("of"), events.c.seq <= bindparam("until"))
_EVENT = select(events).where(events.c.tenant == bindparam("tenant"), events.c.seq == bindparam("seq"))
_EVENTS = (
    select(events.c.seq, events.c.body, events.c.signature)
    .where(events.c.tenant == bindparam("tenant"), events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
    .limit(_PAGE)
)


class Tenant:
    """The chain's head and time, the revision that caches follow, and a stored policy, under one MAC."""

    def __init__(self, sql: Sql, *, lock: bool) -> None:
        self._sql = sql
        self.name = sql.tenant
        self._is_locked = lock
        self._appended: list[Link] = []
        self.head = Head()
        self.revision = 0
        self.policy: str | None = None
        self._time: str | None = None
        self.is_authentic = True
        row = sql.first(_LOCK if lock else _READ, name=sql.tenant)
        if row is None and lock:
            sql.upsert(tenants, [{"name": sql.tenant, **self._columns()}])
            row = sql.first(_LOCK, name=sql.tenant)
        if row is not None:
            self.head, self.revision, self.policy = Head(row.seq, row.hash), row.revision, row.policy
            self._time = row.time
            self.is_authentic = hmac.compare_digest(_as_bytes(row.mac), self._mac().encode())

    def require_authentic(self) -> None:
        if not self.is_authentic:
            raise TamperedError(
                "The tenant's audit head or policy was changed outside governed-memory. "
                "Run `governed-memory audit verify`, and restore the ledger from a backup."
            )

    def not_before_the_chain(self, time: datetime) -> datetime:
        """The later of `time` and the last event's, so that setting a clock back revives nothing."""
        self.require_authentic()
        return time if self._time is None else max(time, datetime.fromisoformat(self._time))

    @property
    def next_seq(self) -> int:
        return self.head.seq + 1

    def next_revision(self) -> int:
        self.revision += 1
        return self.revision

    def append(self, event: Mapping[str, Any]) -> int:
        link = chain.extend(self._sql.keyring.signing, self._sql.tenant, self.head, event)
        self._appended.append(link)
        self.head, self._time = link.head, event["time"]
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
        """The links up to the head that was read, and any beyond it unless a writer has since moved it."""
        for link in self.links():
            if link.seq > self.head.seq and Tenant(self._sql, lock=False).head.seq > self.head.seq:
                return
            yield link

    def anchor(self) -> Anchor | None:
        """The last event that was trimmed."""
        row = self._sql.first(_ANCHOR, tenant=self._sql.tenant)
        if row is None:
            return None
        return Anchor(
            Head(row.seq if isinstance(row.seq, int) else 0, str(row.hash)), _as_bytes(row.signature)
        )

    def trim(self, before: datetime, most: int) -> int:
        """Delete up to `most` of the oldest events from before that time, and return how many went.

        It never takes the head, and stops at a broken link: a new anchor would hide the break.
        """
        assert self._is_locked, "Trimming needs the tenant's lock."
        self.require_authentic()
        name, signing, anchor = self._sql.tenant, self._sql.keyring.signing, self.anchor()
        key = signing.public_key()
        if anchor and not chain.anchor_is_signed(key, name, anchor):
            return 0
        start = last = anchor.head if anchor else Head()
        for link in islice(self.links(), most):
            if chain.fault(key, name, last, link) or link.seq >= self.head.seq:
                break
            if datetime.fromisoformat(json.loads(link.body)["time"]) >= before:
                break
            last = link.head
        if last != start:
            row = {
                "tenant": name,
                **last._asdict(),
                "signature": chain.sign_anchor(signing, name, last).signature,
            }
            self._sql.upsert(anchors, [row], "seq", "hash", "signature")
            self._sql.run(_TRIM, [{"of": name, "until": last.seq}])
        return last.seq - start.seq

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
        state = {"revision": self.revision, "policy": self.policy, "time": self._time}
        return {**self.head._asdict(), **state, "mac": self._mac()}

    def _mac(self) -> str:
        return self._sql.blind("head", *self.head, self.revision, self.policy, self._time)


def _as_bytes(value: object) -> bytes:
    """Any column's value as bytes. SQLite lets a tamperer store any type, and `verify` must still work."""
    return value if isinstance(value, bytes) else str(value).encode()
