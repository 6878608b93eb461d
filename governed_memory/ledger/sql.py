"""What every table's code needs: one connection, one tenant, and the keys."""

import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ClauseElement, Select, Table, bindparam, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine.interfaces import DBAPICursor

from governed_memory.errors import MasterKeyError, TamperedError
from governed_memory.ledger import own_keys
from governed_memory.ledger.crypto import DESTROYED, ROTATED, DataKey, Keyring, MasterKey
from governed_memory.ledger.schema import keys, settings
from governed_memory.ledger.statements import Prepared, prepared

# A named tuple of the statement's columns.
AnyRow = Any
AnySelect = Select[*tuple[Any, ...]]

# Well below the number of parameters that either database accepts.
_IN_LIST = 512
_WITNESS = select(keys.c.wrapped).where(keys.c.owner == own_keys.SIGNING)
_SETTING = select(settings.c.value).where(settings.c.name == bindparam("name"))
_ADD_KEY = insert(keys)
_DESTROY_KEY = update(keys).where(keys.c.owner == bindparam("of")).values(wrapped=DESTROYED)


def new_id(prefix: str) -> str:
    """Ids begin with the time, so that new rows land on the last page of each index."""
    return f"{prefix}_{int(time.time()):09x}{secrets.token_hex(10)}"


def with_key(table: Table, *without: str) -> AnySelect:
    """The table's rows beside their wrapped keys. A row whose key was destroyed still has a key row."""
    columns = [column for column in table.c if column.name not in without]
    return select(*columns, keys.c.wrapped).join(keys, keys.c.owner == table.c.id)


class Sql:
    def __init__(self, cursor: DBAPICursor, backend: str, keyring: Keyring, tenant: str) -> None:
        self._cursor = cursor
        self._backend = backend
        self.keyring = keyring
        self.tenant = tenant
        self._new_keys: list[dict[str, object]] = []
        # A snapshot may read rows from both sides of a rotation.
        self._masters = [keyring.master]
        self._wrapping: MasterKey | None = None
        self.destroyed_a_key = False

    def rows(self, statement: ClauseElement, **parameters: object) -> list[AnyRow]:
        return self._fetch(prepared(statement, self._backend, tuple(parameters)), parameters)

    def first(self, statement: ClauseElement, **parameters: object) -> AnyRow | None:
        return next(iter(self.rows(statement, **parameters)), None)

    def rows_among(
        self, statement: ClauseElement, among: Collection[str], **parameters: object
    ) -> Iterator[AnyRow]:
        """For a statement with an expanding parameter called `among`, of any length."""
        values = list(among)
        for start in range(0, len(values), _IN_LIST):
            part = values[start : start + _IN_LIST]
            # Padded to a power of two, so that few statements need preparing.
            size = 1 << (len(part) - 1).bit_length()
            listed = {f"among_{at}": value for at, value in enumerate(part, start=1)}
            yield from self._fetch(
                prepared(statement, self._backend, tuple(parameters), size), parameters | listed
            )

    def run(self, statement: ClauseElement, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            sql, constants, _ = prepared(statement, self._backend, tuple(rows[0]))
            self._cursor.executemany(sql, [{**constants, **row} for row in rows])

    def _fetch(self, query: Prepared, parameters: Mapping[str, object]) -> list[AnyRow]:
        self._cursor.execute(query.sql, {**query.constants, **parameters})
        return list(map(query.row, self._cursor.fetchall()))

    def upsert(self, table: Table, rows: Sequence[Mapping[str, object]], *overwrite: str) -> None:
        """Insert rows; where one exists, change only its `overwrite` columns."""
        self.run(_upsert(self._backend, table, overwrite), rows)

    def setting(self, name: str) -> str | None:
        """Settings are the whole ledger's."""
        row = self.first(_SETTING, name=name)
        return None if row is None else str(row.value)

    def blind(self, *parts: object) -> str:
        return self.keyring.blind(self.tenant, *parts)

    def new_key(self, owner: str) -> DataKey:
        # A rotation waits for every tenant's lock, so what is in force now stays so until the commit.
        self._wrapping = self._wrapping or self.master_in_force()
        key = DataKey()
        self._new_keys.append({"owner": owner, "wrapped": self._wrapping.wrap(key, owner)})
        return key

    def key_of(self, row: AnyRow) -> DataKey:
        for master in self._masters:
            if master.wrapped(row.wrapped):
                return master.unwrap(row.wrapped, row.id)
        master = self.master_in_force()
        if len(self._masters) > 1 and row.wrapped != DESTROYED and not master.wrapped(row.wrapped):
            # The row may have been read between two rotations. If it was tampered with, a retry says so.
            raise MasterKeyError(f"{ROTATED} Try the call again.")
        return master.unwrap(row.wrapped, row.id)

    def master_in_force(self) -> MasterKey:
        row = self.first(_WITNESS)
        if row is None:
            raise TamperedError(own_keys.MISSING)
        master = self.keyring.follow(row.wrapped)
        if master.fingerprint != self._masters[0].fingerprint:
            self._masters.insert(0, master)
        return master

    def destroy_keys(self, owners: Collection[str]) -> None:
        self.flush_keys()
        self.run(_DESTROY_KEY, [{"of": owner} for owner in owners])
        self.destroyed_a_key |= bool(owners)

    def flush_keys(self) -> None:
        self.run(_ADD_KEY, self._new_keys)
        self._new_keys = []


@cache
def _upsert(dialect: str, table: Table, overwrite: tuple[str, ...]) -> ClauseElement:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    if not overwrite:
        return statement.on_conflict_do_nothing()
    changes = {name: statement.excluded[name] for name in overwrite}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
