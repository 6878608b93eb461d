"""SQLAlchemy writes each statement's SQL once; the driver then runs it directly.

An audited call runs about ten small statements, and `Connection.execute` spends several times longer on each
than SQLite does. Only text, integers, booleans and bytes are stored, which both drivers take as they are.
"""

import secrets
import time
from collections import namedtuple
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, cast

from sqlalchemy import ClauseElement, Connection, Dialect, Select, Table, bindparam, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.dialects.postgresql import psycopg
from sqlalchemy.dialects.sqlite import pysqlite
from sqlalchemy.sql.compiler import SQLCompiler

from governed_memory.errors import TamperedError
from governed_memory.ledger import master_keys
from governed_memory.ledger.crypto import DESTROYED, DataKey, Keyring, MasterKey
from governed_memory.ledger.schema import keys, settings
from governed_memory.ledger.session import Parameters, Session, one_by_one

# A named tuple of the statement's columns.
AnyRow = Any
AnySelect = Select[*tuple[Any, ...]]
# Well below the number of parameters that either database accepts.
_IN_LIST = 512
_SIGNING_KEY = select(keys.c.wrapped).where(keys.c.owner == master_keys.SIGNING)
_SETTING = select(settings.c.value).where(settings.c.name == bindparam("name"))
_ADD_KEY = insert(keys)
_DESTROY_KEY = update(keys).where(keys.c.owner == bindparam("of")).values(wrapped=DESTROYED)


class Prepared(NamedTuple):
    sql: str
    constants: Mapping[str, object]
    row: Callable[[Iterable[object]], Any]


@cache
def prepared(statement: ClauseElement, backend: str, names: tuple[str, ...], among: int = 0) -> Prepared:
    """Compile a statement, which must be a constant. Its expanding parameter becomes among_1 to among_N."""
    dialect = _dialect(backend)
    if not isinstance(statement, Select):
        compiled = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=list(names)))
        return Prepared(str(compiled), compiled.params, tuple)
    given: dict[str, object] = dict.fromkeys(names)
    expanded = statement.compile(dialect=dialect).construct_expanded_state(
        given | ({"among": [""] * among} if among else {})
    )
    row = namedtuple("row", list(statement.selected_columns.keys()))  # type: ignore[misc]
    return Prepared(expanded.statement, expanded.parameters, row._make)


@cache
def _dialect(backend: str) -> Dialect:
    kind: Any = pysqlite.dialect if backend == "sqlite" else psycopg.dialect
    return cast(Dialect, kind(paramstyle="named" if backend == "sqlite" else "pyformat"))


def new_id(prefix: str) -> str:
    """A random id that begins with the time, so that new rows land on the last page of each index."""
    return f"{prefix}_{int(time.time()):09x}{secrets.token_hex(10)}"


def time_of(id: str) -> int:
    """The Unix time at which `new_id` made it."""
    return int(id.partition("_")[2][:9], 16)


def with_key(table: Table, *without: str) -> AnySelect:
    """The table's rows beside their wrapped keys. A row whose key was destroyed still has a key row."""
    columns = [column for column in table.c if column.name not in without]
    return select(*columns, keys.c.wrapped).join(keys, keys.c.owner == table.c.id)


class Sql:
    """What every table's code needs for one call: a transaction, a tenant and the keys.

    Attributes:
        signing_key: As it is stored, which says which master key is in force. A rotation waits for every
            tenant's lock, and a snapshot sees none, so it holds for the whole transaction.
        new_keys: The wrapped key of each id that this call has made.
        destroyed: The ids whose keys this call has destroyed.
    """

    def __init__(self, session: Session, keyring: Keyring, tenant: str) -> None:
        self._session = session
        self._backend = session.backend
        self.is_remote = session.backend != "sqlite"
        self.keyring = keyring
        self.tenant = tenant
        self._master = keyring.master
        self.signing_key: bytes | None = None
        self.new_keys: dict[str, bytes] = {}
        self._unstored_keys: list[dict[str, object]] = []
        self.destroyed: list[str] = []
        self.has_written = False

    @classmethod
    def on(cls, connection: Connection, keyring: Keyring, tenant: str = "") -> "Sql":
        """In a transaction of SQLAlchemy's, where each write is sent at once."""
        run = partial(one_by_one, connection.connection.dbapi_connection)
        return cls(Session(run, connection.dialect.name, defers=False), keyring, tenant)

    def next(self) -> "Sql":
        """For the next call in the same transaction."""
        sql = Sql(self._session, self.keyring, self.tenant)
        sql.signing_key = self.signing_key
        return sql

    def rows(self, statement: ClauseElement, **parameters: object) -> list[AnyRow]:
        return self._fetch(prepared(statement, self._backend, tuple(parameters)), parameters)

    def together(self, *queries: tuple[ClauseElement, Parameters]) -> list[list[AnyRow]]:
        """The rows of several statements, in one round trip."""
        ready = [(prepared(each, self._backend, tuple(given)), given) for each, given in queries]
        answers = self._session.send(*((query.sql, {**query.constants, **given}) for query, given in ready))
        return [list(map(query.row, rows)) for (query, _), rows in zip(ready, answers, strict=True)]

    def column(self, statement: ClauseElement, **parameters: object) -> list[Any]:
        """The values of a statement's only column. Unlike rows, many give the collector no work."""
        query = prepared(statement, self._backend, tuple(parameters))
        return [value for (value,) in self._session.send((query.sql, {**query.constants, **parameters}))[0]]

    def first(self, statement: ClauseElement, **parameters: object) -> AnyRow | None:
        return next(iter(self.rows(statement, **parameters)), None)

    def rows_among(
        self, statement: ClauseElement, among: Collection[str], **parameters: object
    ) -> Iterator[AnyRow]:
        """Run a statement whose expanding parameter is called `among`, for any number of values."""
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
            self._session.write(sql, [{**constants, **row} for row in rows])
            self.has_written = True

    def _fetch(self, query: Prepared, parameters: Mapping[str, object]) -> list[AnyRow]:
        (rows,) = self._session.send((query.sql, {**query.constants, **parameters}))
        return list(map(query.row, rows))

    def upsert(self, table: Table, rows: Sequence[Mapping[str, object]], *overwrite: str) -> None:
        """Insert rows; where one exists, change only its `overwrite` columns."""
        self.run(_upsert(self._backend, table, overwrite), rows)

    def setting(self, name: str) -> str | None:
        """Read a setting. Settings belong to the whole ledger, not to a tenant."""
        row = self.first(_SETTING, name=name)
        return None if row is None else str(row.value)

    def blind(self, *parts: object) -> str:
        return self.keyring.blind(self.tenant, *parts)

    def new_key(self, owner: str) -> DataKey:
        key = DataKey()
        self.new_keys[owner] = wrapped = self.current_master().wrap(key, owner)
        self._unstored_keys.append({"owner": owner, "wrapped": wrapped})
        return key

    def key_of(self, row: AnyRow) -> DataKey:
        wrapped = row.wrapped if isinstance(row.wrapped, bytes) else DESTROYED
        return self.current_master().unwrap(wrapped, row.id)

    def current_master(self) -> MasterKey:
        if self.signing_key is None:
            if (row := self.first(_SIGNING_KEY)) is None:
                raise TamperedError(master_keys.LEDGER_KEYS_MISSING)
            self.signing_key = row.wrapped
        if not self._master.wrapped(self.signing_key):
            self._master = self.keyring.follow(
                self.signing_key, lambda: self.setting(master_keys.VAULT_SETTING)
            )
        return self._master

    def destroy_keys(self, owners: Collection[str]) -> None:
        self.flush_keys()
        self.run(_DESTROY_KEY, [{"of": owner} for owner in owners])
        self.destroyed += owners

    def flush_keys(self) -> None:
        self.run(_ADD_KEY, self._unstored_keys)
        self._unstored_keys = []


@cache
def _upsert(dialect: str, table: Table, overwrite: tuple[str, ...]) -> ClauseElement:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    if not overwrite:
        return statement.on_conflict_do_nothing()
    changes = {name: statement.excluded[name] for name in overwrite}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
