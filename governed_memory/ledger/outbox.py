"""A tenant's webhook, and the messages that its receiver has yet to take.

A message is stored by the transaction that it tells of, so a crash loses neither without the other. Both are
sealed, so that whoever can write to the database can neither name a URL nor have a message signed.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, func, insert, select, update

from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.schema import outbox, settings
from governed_memory.ledger.sql import Sql, new_id

_MINE = outbox.c.tenant == bindparam("of_tenant")
_IT = outbox.c.id == bindparam("of")
_IS_DUE = outbox.c.due <= bindparam("now")
_ADD = insert(outbox)
_NEXT = select(outbox).where(_MINE, _IS_DUE).order_by(outbox.c.seq, outbox.c.id).limit(1)
_COUNT = select(func.count().label("messages")).where(_MINE)
_TENANTS = select(outbox.c.tenant).where(_IS_DUE).distinct()
_OLDEST = select(outbox.c.id).order_by(outbox.c.id).limit(1)
_CHANGE_ONE, _CHANGE_ALL = update(outbox).where(_IT), update(outbox).where(_MINE)
_REMOVE_ONE, _REMOVE_ALL = delete(outbox).where(_IT), delete(outbox).where(_MINE)
_REMOVE_SETTING = delete(settings).where(settings.c.name == bindparam("of"))


class Endpoint(NamedTuple):
    """Stored as JSON in this order. `console` is what links begin with."""

    url: str
    console: str
    secret: str


class Message(NamedTuple):
    id: str
    attempts: int
    sealed: bytes


class Outbox:
    """Times are Unix seconds."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def endpoint(self) -> Endpoint | None:
        if (stored := self._sql.setting(self._setting)) is None:
            return None
        try:
            sealed = b64decode(stored)
        except ValueError:
            sealed = b""  # Which does not open.
        return Endpoint(*json.loads(self._key.open(sealed, "webhook")))

    def set_endpoint(self, endpoint: Endpoint) -> None:
        """Whatever waits is then due at once."""
        sealed = b64encode(self._key.seal(json.dumps(endpoint).encode(), "webhook")).decode()
        self._sql.upsert(settings, [{"name": self._setting, "value": sealed}], "value")
        self._sql.run(_CHANGE_ALL, [{"of_tenant": self._sql.tenant, "due": 0, "attempts": 0}])

    def remove_endpoint(self) -> None:
        self._sql.run(_REMOVE_SETTING, [{"of": self._setting}])
        self._sql.run(_REMOVE_ALL, [{"of_tenant": self._sql.tenant}])

    def add(self, seq: int, body: Mapping[str, object]) -> None:
        """Store a message, if the tenant has a webhook."""
        if self._sql.setting(self._setting) is not None:
            id = new_id("msg")
            sealed = self._key.seal(json.dumps(body).encode(), f"message/{id}")
            row = {"id": id, "tenant": self._sql.tenant, "seq": seq, "due": 0, "attempts": 0, "body": sealed}
            self._sql.run(_ADD, [row])

    def next_due(self, now: int) -> Message | None:
        row = self._sql.first(_NEXT, of_tenant=self._sql.tenant, now=now)
        return None if row is None else Message(row.id, row.attempts, row.body)

    def body_of(self, message: Message) -> dict[str, Any]:
        return dict(json.loads(self._key.open(message.sealed, f"message/{message.id}")))

    def postpone(self, message: Message, until: int) -> None:
        """Count an attempt at the message, as it was read."""
        self._sql.run(_CHANGE_ONE, [{"of": message.id, "due": until, "attempts": message.attempts + 1}])

    def remove(self, message: Message) -> None:
        self._sql.run(_REMOVE_ONE, [{"of": message.id}])

    def count(self) -> int:
        return int(self._sql.rows(_COUNT, of_tenant=self._sql.tenant)[0].messages)

    def tenants_with_any_due(self, now: int) -> list[str]:
        return [row.tenant for row in self._sql.rows(_TENANTS, now=now)]

    def oldest_in_all_tenants(self) -> list[str]:
        return [row.id for row in self._sql.rows(_OLDEST)]

    @cached_property
    def _setting(self) -> str:
        return f"webhook/{self._sql.blind('webhook')}"

    @cached_property
    def _key(self) -> DataKey:
        return DataKey(bytes.fromhex("".join(self._sql.blind("webhook key", half) for half in (0, 1))))
