"""Users and their pseudonyms. Nothing but this table links the two."""

import secrets
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import bindparam, select

from governed_memory.errors import TamperedError
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.groups import PEOPLE, Rows
from governed_memory.ledger.schema import erased_people, people
from governed_memory.ledger.sql import AnyRow, Sql, with_key

_GET = with_key(people).where(people.c.id == bindparam("id"), people.c.tenant == bindparam("tenant"))
_FOLDED = with_key(people).where(people.c.folded == bindparam("folded"))
_ERASED = select(erased_people).where(erased_people.c.lookup.in_(bindparam("among", expanding=True)))


class People:
    def __init__(self, sql: Sql, rows: Rows) -> None:
        self._sql, self._rows = sql, rows
        self._keys: dict[str, DataKey] = {}

    def find(self, user: str) -> str | None:
        row = self._rows.one(PEOPLE, self._sql.blind("person", user))
        return None if row is None else str(row.id)

    def pseudonym(self, user: str) -> str:
        if found := self.find(user):
            return found
        # Random throughout, since listings show only its first characters.
        id = f"p_{secrets.token_hex(12)}"
        self._keys[id] = self._sql.new_key(id)
        name = self._keys[id].seal(user.encode(), f"person/{id}")
        hashes = {"lookup": self._sql.blind("person", user), "folded": self._folded(user)}
        self._rows.insert(people, [{"id": id, "tenant": self._sql.tenant, "name": name, **hashes}])
        return id

    def name(self, pseudonym: str) -> str | None:
        row = self._sql.first(_GET, id=pseudonym, tenant=self._sql.tenant)
        if row is None:
            return None
        self._rows.require(PEOPLE, row)
        return self._open(row)

    def named_like(self, user: str) -> list[str]:
        """The other names that differ only in case, Unicode form or surrounding spaces."""
        names = set()
        for row in self._sql.rows(_FOLDED, folded=self._folded(user)):
            # An altered row must not block an erasure.
            with suppress(TamperedError):
                names.add(self._open(row))
        return sorted(names - {user})

    def key(self, pseudonym: str) -> DataKey:
        if pseudonym not in self._keys:
            row = self._sql.first(_GET, id=pseudonym, tenant=self._sql.tenant)
            if row is None:
                raise TamperedError("A person's row is missing from the ledger. Restore it from a backup.")
            self._keys[pseudonym] = self._sql.key_of(row)
        return self._keys[pseudonym]

    def erase(self, pseudonym: str) -> None:
        """Unlink the pseudonym from its name. If the user comes back, they get another."""
        self._rows.delete(people, self._sql.rows(_GET, id=pseudonym, tenant=self._sql.tenant))
        self._sql.destroy_keys([pseudonym])

    def note_erased(self, user: str) -> None:
        self._sql.upsert(erased_people, [{"lookup": self._sql.blind("erased person", user)}])

    def erased_among(self, users: Iterable[str]) -> set[str]:
        """Those who were ever erased, whether or not they have come back."""
        names = {self._sql.blind("erased person", user): user for user in users}
        return {names[row.lookup] for row in self._sql.rows_among(_ERASED, names)}

    def _folded(self, user: str) -> str:
        return self._sql.blind("folded name", unicodedata.normalize("NFKC", user).casefold().strip())

    def _open(self, row: AnyRow) -> str:
        return self._sql.key_of(row).open(row.name, f"person/{row.id}").decode()
