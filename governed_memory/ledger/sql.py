"""What every table's code needs: one connection, one tenant, and the keys."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, Row, Select, Table, bindparam, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite

from governed_memory.ledger.crypto import DESTROYED, DataKey, Keyring
from governed_memory.ledger.schema import keys

AnyRow = Row[*tuple[Any, ...]]
AnySelect = Select[*tuple[Any, ...]]

# Well below the number of parameters that either database accepts.
_IN_LIST = 500
_ADD_KEY = insert(keys)
_DESTROY_KEY = update(keys).where(keys.c.owner == bindparam("of")).values(wrapped=DESTROYED)


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def with_key(table: Table, *without: str) -> AnySelect:
    """The table's rows beside their wrapped keys. A row whose key was destroyed still has a key row."""
    columns = [column for column in table.c if column.name not in without]
    return select(*columns, keys.c.wrapped).join(keys, keys.c.owner == table.c.id)


class Sql:
    def __init__(self, connection: Connection, keyring: Keyring, tenant: str) -> None:
        self._connection = connection
        self.keyring = keyring
        self.tenant = tenant
        self._new_keys: list[dict[str, object]] = []

    def rows(self, statement: Executable, **parameters: object) -> Sequence[AnyRow]:
        return self._connection.execute(statement, parameters).all()

    def first(self, statement: Executable, **parameters: object) -> AnyRow | None:
        return self._connection.execute(statement, parameters).first()

    def rows_among(
        self, statement: Executable, among: Collection[str], **parameters: object
    ) -> Iterator[AnyRow]:
        """For a statement with an expanding parameter called `among`, of any length."""
        values = list(among)
        for start in range(0, len(values), _IN_LIST):
            yield from self.rows(statement, among=values[start : start + _IN_LIST], **parameters)

    def run(self, statement: Executable, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self._connection.execute(statement, rows)

    def upsert(self, table: Table, rows: Sequence[Mapping[str, object]], *overwrite: str) -> None:
        """Insert rows; where one exists, change only its `overwrite` columns."""
        self.run(_upsert(self._connection.dialect.name, table, overwrite), rows)

    def blind(self, *parts: object) -> str:
        return self.keyring.blind(self.tenant, *parts)

    def new_key(self, owner: str) -> DataKey:
        key = DataKey()
        self._new_keys.append({"owner": owner, "wrapped": self.keyring.master.wrap(key, owner)})
        return key

    def key_of(self, row: AnyRow) -> DataKey:
        return self.keyring.master.unwrap(row.wrapped, row.id)

    def destroy_keys(self, owners: Collection[str]) -> None:
        self.flush_keys()
        self.run(_DESTROY_KEY, [{"of": owner} for owner in owners])

    def flush_keys(self) -> None:
        self.run(_ADD_KEY, self._new_keys)
        self._new_keys = []


@cache
def _upsert(dialect: str, table: Table, overwrite: tuple[str, ...]) -> Executable:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    if not overwrite:
        return statement.on_conflict_do_nothing()
    changes = {name: statement.excluded[name] for name in overwrite}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
