"""The versions of a tenant's own policy. The one in force is also in the tenant's row."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import TypeAdapter

from governed_memory.ledger.groups import POLICIES, Rows
from governed_memory.ledger.schema import policies
from governed_memory.ledger.sql import AnyRow, Sql, new_id


@dataclass(frozen=True)
class PolicyBody:
    """A version's sealed part, stored as JSON under these field names. `by` is a pseudonym."""

    canonical: str | None
    toml: str | None = None
    note: str | None = None
    by: str | None = None
    at: datetime | None = None


_BODY = TypeAdapter(PolicyBody)


class Policies:
    def __init__(self, sql: Sql, rows: Rows) -> None:
        self._sql, self._rows = sql, rows

    def count(self) -> int:
        return len(self._stored())

    def all(self) -> list[PolicyBody]:
        """Oldest first."""
        rows = sorted(self._stored(), key=lambda row: row.version)
        return [_BODY.validate_json(self._sql.key_of(row).open(row.body, _place(row.id))) for row in rows]

    def add(self, bodies: Sequence[PolicyBody]) -> None:
        rows = []
        for version, body in enumerate(bodies, self.count() + 1):
            id = new_id("pol")
            sealed = self._sql.new_key(id).seal(_BODY.dump_json(body), _place(id))
            rows.append({"id": id, "tenant": self._sql.tenant, "version": version, "body": sealed})
        self._rows.insert(policies, rows)

    def _stored(self) -> Sequence[AnyRow]:
        return self._rows.group(POLICIES, self._sql.tenant)


def _place(id: str) -> str:
    return f"policy/{id}"
