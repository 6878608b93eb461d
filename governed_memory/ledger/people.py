"""Users and their pseudonyms. Nothing but this table links the two."""

import secrets

from sqlalchemy import bindparam, insert, select

from governed_memory.ledger.schema import people
from governed_memory.ledger.sql import Sql, with_key

_FIND = select(people.c.id).where(people.c.lookup == bindparam("lookup"))
_GET = with_key(people).where(people.c.id == bindparam("id"), people.c.tenant == bindparam("tenant"))
_ADD = insert(people)


class People:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def find(self, user: str) -> str | None:
        row = self._sql.first(_FIND, lookup=self._sql.blind("person", user))
        return None if row is None else str(row.id)

    def pseudonym(self, user: str) -> str:
        if found := self.find(user):
            return found
        # Random throughout, since listings show only its first characters.
        id = f"p_{secrets.token_hex(12)}"
        name = self._sql.new_key(id).seal(user.encode(), f"person/{id}")
        lookup = self._sql.blind("person", user)
        self._sql.run(_ADD, [{"id": id, "tenant": self._sql.tenant, "lookup": lookup, "name": name}])
        return id

    def name(self, pseudonym: str) -> str | None:
        row = self._sql.first(_GET, id=pseudonym, tenant=self._sql.tenant)
        return None if row is None else self._sql.key_of(row).open(row.name, f"person/{row.id}").decode()
