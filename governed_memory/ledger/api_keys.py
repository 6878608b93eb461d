"""API keys. Of a secret, only a keyed hash is stored."""

import copy
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import bindparam, insert, update

from governed_memory.kernel.credentials import Grant
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.people import People
from governed_memory.ledger.schema import api_keys
from governed_memory.ledger.sql import AnyRow, Sql, with_key

ACTIVE, REVOKED = "active", "revoked"


@dataclass(frozen=True)
class KeyBody:
    """Stored as JSON under these field names. The grant's users are pseudonyms, which erasure unlinks.

    Attributes:
        sessions: When each session that was opened with the key ends, by its id, oldest first.
    """

    grant: Grant
    name: str | None
    created_at: datetime
    expires: datetime | None
    sessions: dict[str, datetime] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredKey:
    """`users` are the names that the pseudonyms still stand for. A key that has lost them all is revoked."""

    lookup: str
    status: str
    key: DataKey
    body: KeyBody
    users: tuple[str, ...]


_BODY = TypeAdapter(KeyBody)
_OF_TENANT = with_key(api_keys).where(api_keys.c.tenant == bindparam("tenant"))
_GET = _OF_TENANT.where(api_keys.c.id == bindparam("id"))
_FIND = with_key(api_keys).where(api_keys.c.lookup == bindparam("lookup"))
_ADD = insert(api_keys)
_SAVE = update(api_keys).where(api_keys.c.id == bindparam("of"))


class ApiKeys:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def find(self, secret: str) -> StoredKey | None:
        """The key with that secret, in any tenant."""
        row = self._sql.first(_FIND, lookup=self._lookup(secret))
        return None if row is None else self._open(row)

    def get(self, id: str) -> StoredKey | None:
        row = self._sql.first(_GET, id=id, tenant=self._sql.tenant)
        return None if row is None else self._open(row)

    def all(self) -> list[StoredKey]:
        return [self._open(row) for row in self._sql.rows(_OF_TENANT, tenant=self._sql.tenant)]

    def add(self, secret: str, body: KeyBody) -> None:
        id, lookup = body.grant.id, self._lookup(secret)
        fixed = {"id": id, "tenant": self._sql.tenant, "lookup": lookup}
        self._sql.run(_ADD, [fixed | self._changing_columns(self._sql.new_key(id), lookup, ACTIVE, body)])
        self._sql.flush_keys()

    def save(self, stored: StoredKey, body: KeyBody) -> None:
        columns = self._changing_columns(stored.key, stored.lookup, stored.status, body)
        self._sql.run(_SAVE, [{"of": body.grant.id, **columns}])

    def revoke(self, stored: StoredKey) -> None:
        self.save(replace(stored, status=REVOKED), stored.body)

    def _changing_columns(self, key: DataKey, lookup: str, status: str, body: KeyBody) -> dict[str, object]:
        place = _place(body.grant.id, self._sql.tenant, lookup, status)
        return {"status": status, "body": key.seal(_BODY.dump_json(body), place)}

    def _lookup(self, secret: str) -> str:
        # No tenant has the empty name.
        return self._sql.keyring.blind("", "api key", secret)

    def _open(self, row: AnyRow) -> StoredKey:
        key = self._sql.key_of(row)
        body = _BODY.validate_json(key.open(row.body, _place(row.id, row.tenant, row.lookup, row.status)))
        in_its_tenant = copy.copy(self._sql)
        in_its_tenant.tenant = row.tenant
        names = tuple(filter(None, map(People(in_its_tenant).name, body.grant.users)))
        status = REVOKED if body.grant.users and not names else row.status
        return StoredKey(row.lookup, status, key, body, names)


def _place(id: str, tenant: str, lookup: str, status: str) -> str:
    return f"API key/{id}/{tenant}/{lookup}/{status}"
