"""A tenant's row and its audit chain."""

import copy
import hmac
import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import ClauseElement, bindparam, delete, insert, select, update

from governed_memory.errors import TamperedError
from governed_memory.kernel import chain
from governed_memory.kernel.chain import Anchor, Head, Link
from governed_memory.ledger.digest import NODES_SINCE, Digest, Versions
from governed_memory.ledger.heads import Position
from governed_memory.ledger.master_keys import SIGNING
from governed_memory.ledger.schema import EMBEDDER_SETTING, anchors, events, keys, settings, tenants
from governed_memory.ledger.session import Parameters
from governed_memory.ledger.sql import AnyRow, Sql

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
# What a call would otherwise ask for later, at a round trip each. It is read once the lock is held.
_ALSO = select(
    select(keys.c.wrapped).where(keys.c.owner == SIGNING).scalar_subquery().label("signing_key"),
    select(settings.c.value).where(settings.c.name == EMBEDDER_SETTING).scalar_subquery().label("embedder"),
    _EVENT.with_only_columns(events.c.body).scalar_subquery().label("last_seen"),
)


class Tenant:
    """The chain's head and time, the revision that caches follow, a policy and the digest, under one MAC.

    Args:
        seen: The furthest that this tenant is known to have got.

    Attributes:
        calls: How many calls have changed it, with an event or without.
        went_back: The ledger lacks something that was committed by `seen`.
    """

    def __init__(
        self, sql: Sql, *, lock: bool, seen: Position | None = None, nodes: Versions | None = None
    ) -> None:
        self._sql = sql
        self.name = sql.tenant
        self._is_locked = lock
        self._appended: list[Link] = []
        self.head = Head()
        self.revision = self.calls = 0
        self.policy: str | None = None
        self._time: str | None = None
        self.digest = Digest(sql, nodes or Versions(_PAGE))
        self.is_authentic = True
        queries: list[tuple[ClauseElement, Parameters]] = [
            (_LOCK if lock else _READ, {"name": self.name}),
            (_ALSO, {"tenant": self.name, "seq": seen.seq if seen else 0}),
        ]
        if seen and sql.is_remote:
            queries.append((NODES_SINCE, {"tenant": self.name, "calls": seen.calls}))
        found, (also,), *ahead = sql.together(*queries)
        if lock and not found:
            sql.upsert(tenants, [{"name": self.name, **self._columns()}])
            found, (also,), *ahead = sql.together(*queries)
        self.digest.expect(ahead[0] if ahead else ())
        sql.signing_key, self.embedder = also.signing_key, also.embedder
        for row in found:
            self.head, self.revision, self.policy = Head(row.seq, row.hash), row.revision, row.policy
            self._time, self.calls, self.digest.root = (
                row.time,
                row.calls,
                row.digest and _as_bytes(row.digest),
            )
            self.is_authentic = hmac.compare_digest(_as_bytes(row.mac), self._mac().encode())
        self._saved_calls = self.calls
        self.went_back = seen is not None and self.is_authentic and not self._extends(seen, also)

    @property
    def position(self) -> Position:
        return Position(self.calls, *self.head)

    def next(self, sql: Sql) -> "Tenant":
        """A copy for the next call in this transaction, which can be dropped if that call fails."""
        tenant = copy.copy(self)
        tenant._sql, tenant._appended, tenant.digest = sql, [*self._appended], self.digest.copy(sql)
        return tenant

    def require_authentic(self) -> None:
        if not self.is_authentic:
            raise TamperedError(
                "The tenant's audit head or policy was changed outside governed-memory. "
                "Run `governed-memory audit verify`, and restore the ledger from a backup."
            )
        if self.went_back:
            raise TamperedError(
                f"The ledger of the tenant {self.name!r} has gone back, as after a restore or a failover "
                "to a lagging replica, so erasures, revocations and spent approvals may be undone. Find the "
                "newer data. To go on without it, open the memory again, with no earlier head file."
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

    def count_call(self) -> None:
        if self._appended or self.digest.changes or self._sql.has_written:
            self.calls += 1

    def flush(self) -> None:
        """Write what every call in this transaction has added."""
        if self.calls == self._saved_calls:
            return
        self.require_authentic()
        self.digest.save(self.calls if self._sql.is_remote else None)
        rows = [
            {"tenant": self._sql.tenant, "seq": seq, "body": body.decode(), "signature": signature}
            for seq, body, signature in self._appended
        ]
        self._sql.run(_APPEND, rows)
        self._sql.run(_SAVE, [{"of": self._sql.tenant, **self._columns()}])

    def _extends(self, seen: Position, also: AnyRow) -> bool:
        if self.calls < seen.calls or self.head.seq < seen.seq:
            return False
        if self.head.seq == seen.seq:
            return self.head.hash == seen.hash
        # Others may have written on after it went back. An event that is gone is for `verify` to judge.
        return also.last_seen is None or Link(seen.seq, _as_bytes(also.last_seen), b"").head.hash == seen.hash

    def _columns(self) -> dict[str, object]:
        state = {"revision": self.revision, "policy": self.policy, "time": self._time, "calls": self.calls}
        return {**self.head._asdict(), **state, "digest": self.digest.root, "mac": self._mac()}

    def _mac(self) -> str:
        state = (self.revision, self.policy, self._time, self.calls, self.digest.tag)
        return self._sql.blind("head", *self.head, *state)


def _as_bytes(value: object) -> bytes:
    """Any column's value as bytes. SQLite lets a tamperer store any type, and `verify` must still work."""
    return value if isinstance(value, bytes) else str(value).encode()
