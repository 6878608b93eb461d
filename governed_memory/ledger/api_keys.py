"""API keys. Of a secret, only a keyed hash is stored."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import bindparam

from governed_memory.kernel.credentials import Grant
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.groups import API_KEYS, Rows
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
_FIND = with_key(api_keys).where(api_keys.c.lookup == bindparam("lookup"))


class ApiKeys:
    def __init__(self, sql: Sql, rows: Rows, people: People) -> None:
        self._sql, self._rows, self._people = sql, rows, people

    def tenant_of(self, secret: str) -> str | None:
        """Where to `find` the key with that secret."""
        row = self._sql.first(_FIND, lookup=self._lookup(secret))
        return None if row is None else str(row.tenant)

    def find(self, secret: str) -> StoredKey | None:
        if (row := self._sql.first(_FIND, lookup=self._lookup(secret))) is None:
            return None
        self._rows.require(API_KEYS, row)
        return self._open(row)

    def get(self, id: str) -> StoredKey | None:
        row = self._rows.one(API_KEYS, id)
        return None if row is None else self._open(row)

    def all(self) -> list[StoredKey]:
        return [self._open(row) for row in self._sql.rows(_OF_TENANT, tenant=self._sql.tenant)]

    def add(self, secret: str, body: KeyBody) -> None:
        id, lookup = body.grant.id, self._lookup(secret)
        fixed = {"id": id, "tenant": self._sql.tenant, "lookup": lookup}
        self._rows.insert(
            api_keys, [fixed | self._changing_columns(self._sql.new_key(id), lookup, ACTIVE, body)]
        )

    def save(self, stored: StoredKey, body: KeyBody) -> None:
        columns = self._changing_columns(stored.key, stored.lookup, stored.status, body)
        self._rows.update(api_keys, [(row, columns) for row in self._rows.group(API_KEYS, body.grant.id)])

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
        names = tuple(filter(None, map(self._people.name, body.grant.users)))
        status = REVOKED if body.grant.users and not names else row.status
        return StoredKey(row.lookup, status, key, body, names)


def _place(id: str, tenant: str, lookup: str, status: str) -> str:
    return f"API key/{id}/{tenant}/{lookup}/{status}"
