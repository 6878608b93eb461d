"""Comparing all of a tenant's rows with its digest, and making a digest from the rows as they are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, Table, bindparam, exists, func, select

from governed_memory.errors import TamperedError
from governed_memory.kernel.labels import Status
from governed_memory.ledger import schema
from governed_memory.ledger.crypto import DESTROYED
from governed_memory.ledger.erasures import chromas_setting
from governed_memory.ledger.groups import GROUPINGS, SETTINGS, Grouping
from governed_memory.ledger.last_policy import POLICY, sound_policy
from governed_memory.ledger.records import note_change
from governed_memory.ledger.schema import conversations, keys, records
from governed_memory.ledger.sql import AnyRow, AnySelect, Sql
from governed_memory.ledger.transaction import Transaction

_PAGE = 500
_UNSAVED_ENTRIES = 50_000
_ACCEPTED_KEY = "key without a row/"
_BY_NAME = {grouping.name: grouping for grouping in GROUPINGS}
# The column that names a row's record or conversation, in tables that do not name a tenant.
_OWNER = {schema.tags: "record", schema.flows: "target", schema.evidence: "conversation"}
# Which rows stay behind when their key is destroyed.
_IS_DESTROYED: dict[Table, Callable[[AnyRow], bool]] = {
    records: lambda row: row.status == Status.PURGED,
    conversations: lambda row: row.lookup == row.id,
    schema.erasures: lambda row: row.plan is None,
}
_KEYS_WITHOUT_ROWS = [
    select(keys.c.owner).where(
        keys.c.owner.startswith(prefix, autoescape=True),
        keys.c.wrapped != DESTROYED,
        ~exists().where(table.c.id == keys.c.owner),
    )
    for prefix, table in (("p_", schema.people), ("rev_", schema.reviews))
]
_SPACES = select(records.c.tenant, records.c.space, func.max(records.c.revision).label("last")).group_by(
    records.c.tenant, records.c.space
)
_OWN_SPACES = _SPACES.where(records.c.tenant == bindparam("tenant"))


class Place(NamedTuple):
    """The rows of `table` in which `column` has `value`."""

    table: str
    column: str
    value: str

    @property
    def is_record(self) -> bool:
        # Every other owner of a key has an id with a prefix.
        return self.table == records.name or (self.table == keys.name and "_" not in self.value)


def altered_rows(ledger: Transaction) -> Iterator[Place]:
    """Where rows were changed, removed or put back. Pass a snapshot that has no cache behind it."""
    sql, found = ledger.sql, Counter[Grouping]()
    for grouping, expected in _pages_of_entries(ledger):
        for key, rows in _groups(sql, grouping, list(expected)).items():
            if ledger.rows.fingerprint(grouping, (row._asdict() for row in rows)) == expected[key]:
                found[grouping] += 1
                yield from _with_wrong_keys(sql, grouping, rows)
            else:
                yield Place(grouping.table.name, grouping.by, key)
    for grouping in GROUPINGS:
        if grouping is SETTINGS or sql.rows(_count(grouping), tenant=sql.tenant)[0].groups != found[grouping]:
            stored = (key for page in _stored_keys(sql, grouping) for _, key in page)
            unknown = (key for key in stored if not ledger.tenant.digest.get(grouping.entry(key)))
            yield from (Place(grouping.table.name, grouping.by, str(key)) for key in unknown)
    if sound_policy(sql).edition < ledger.tenant.digest.get(POLICY):
        yield Place(schema.settings.name, "name", POLICY)
    for owner in _keys_without_rows(sql):
        if not ledger.tenant.digest.get(_ACCEPTED_KEY + owner):
            yield Place(keys.name, "owner", owner)


def _pages_of_entries(ledger: Transaction) -> Iterator[tuple[Grouping, dict[str, int]]]:
    pages = defaultdict[Grouping, dict[str, int]](dict)
    for name, entry in ledger.tenant.digest.items():
        kind, _, key = name.partition("/")
        if grouping := _BY_NAME.get(kind):
            pages[grouping][key] = entry
            if len(pages[grouping]) == _PAGE:
                yield grouping, pages.pop(grouping)
    yield from pages.items()


def _keys_without_rows(sql: Sql) -> list[str]:
    """Of any tenant, since a key does not say whose it is."""
    return [row.owner for statement in _KEYS_WITHOUT_ROWS for row in sql.rows(statement)]


def seal(sql: Sql, ledgers: dict[str, Transaction]) -> None:
    """Replace these tenants' digests, taking their rows on trust. `sql` is the only tenant's, or none's."""
    accepted = {_ACCEPTED_KEY + owner: 1 for owner in _keys_without_rows(sql)}
    for ledger in ledgers.values():
        ledger.tenant.digest.clear()
        ledger.tenant.digest.changes |= accepted
    for grouping in GROUPINGS:
        scopes = [ledger.sql for ledger in ledgers.values()] if grouping is SETTINGS else [sql]
        for page in (page for scope in scopes for page in _stored_keys(scope, grouping)):
            groups = _groups(sql, grouping, [key for _, key in page])
            for tenant, key in page:
                if owner := ledgers.get(tenant):
                    digest, rows = owner.tenant.digest, (row._asdict() for row in groups[key])
                    digest.changes[grouping.entry(key)] = owner.rows.fingerprint(grouping, rows)
                    if len(digest.changes) >= _UNSAVED_ENTRIES:
                        digest.save()
    for row in sql.rows(_OWN_SPACES, tenant=sql.tenant) if sql.tenant else sql.rows(_SPACES):
        if row.tenant in ledgers:
            note_change(ledgers[row.tenant].tenant.digest, row.space, row.last)


def _groups(sql: Sql, grouping: Grouping, wanted: Sequence[str]) -> dict[str, list[AnyRow]]:
    groups = defaultdict(list, {key: list[AnyRow]() for key in wanted})
    for row in sql.rows_among(grouping.query, wanted):
        groups[getattr(row, grouping.by)].append(row)
    return groups


def _with_wrong_keys(sql: Sql, grouping: Grouping, rows: Sequence[AnyRow]) -> Iterator[Place]:
    """The keys that do not open though their rows are in use, or that are back after their destruction."""
    if grouping.by not in ("id", "lookup", "tenant") or "id" not in grouping.table.c:
        return
    for row in rows:
        if grouping.table in _IS_DESTROYED and _IS_DESTROYED[grouping.table](row):
            is_right = row.wrapped in (None, DESTROYED)
        else:
            try:
                is_right = bool(sql.key_of(row))
            except TamperedError:
                is_right = False
        if not is_right:
            yield Place(keys.name, "owner", row.id)


def _stored_keys(sql: Sql, grouping: Grouping) -> Iterator[Sequence[tuple[str, str]]]:
    """Pages of the tenant and key of each group that has rows: `sql`'s tenant's, or else everyone's."""
    if grouping is SETTINGS:
        name = chromas_setting(sql)
        yield [] if sql.setting(name) is None else [(sql.tenant, name)]
        return
    after, scope = "", {"tenant": sql.tenant} if sql.tenant else {}
    while page := sql.rows(_keys_after(grouping, of_one=bool(scope)), after=after, **scope):
        yield page
        after = page[-1].key


def _tenant_of(table: Table) -> ColumnElement[str]:
    if table not in _OWNER:
        return table.c.tenant
    owner = table.c[_OWNER[table]]
    tenants = (
        select(each.c.tenant).where(each.c.id == owner).scalar_subquery() for each in (records, conversations)
    )
    return func.coalesce(*tenants)


@cache
def _keys_after(grouping: Grouping, *, of_one: bool) -> AnySelect:
    key, tenant = grouping.table.c[grouping.by], _tenant_of(grouping.table)
    keys = select(func.min(tenant).label("tenant"), key.label("key")).where(
        grouping.condition, key > bindparam("after")
    )
    return (
        (keys.where(tenant == bindparam("tenant")) if of_one else keys)
        .group_by(key)
        .order_by(key)
        .limit(_PAGE)
    )


@cache
def _count(grouping: Grouping) -> AnySelect:
    groups = func.count(grouping.table.c[grouping.by].distinct()).label("groups")
    return select(groups).where(grouping.condition, _tenant_of(grouping.table) == bindparam("tenant"))
