"""The rows that gates and erasures rely on, in the groups by which they are looked up.

A group's entry in the tenant's digest is the XOR of its rows' keyed fingerprints. Every write to these tables
goes through `Rows`, which takes out the old row's fingerprint and puts in the new one's. So a group that was
changed in any other way no longer fits its entry, and no later call can make it fit.
"""

import operator
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, Table, bindparam, delete, insert, select, true, update

from governed_memory.kernel.lineage import FlowKind
from governed_memory.ledger import schema
from governed_memory.ledger.digest import Digest, Versions, changed_outside
from governed_memory.ledger.schema import keys
from governed_memory.ledger.sql import AnyRow, AnySelect, Sql

Columns = Mapping[str, Any]
# The `part` of the chunk of evidence that is still growing.
LAST_PART = 2**31 - 1
_REMEMBERED_ROWS = 256


@dataclass(frozen=True, eq=False)
class Grouping:
    """The rows of a table that have one value in the column `by`.

    Attributes:
        name: Part of the format, as are the columns that count.
        without: Columns that do not count, since they only open in their own row and never change there.
        only: A column, a comparison and a value, which pick the rows that belong.
        is_remembered: Calls read it often, so a process keeps the rows that it last saw.
    """

    name: str
    table: Table
    by: str
    without: tuple[str, ...] = ()
    only: tuple[str, Callable[[Any, Any], Any], object] | None = None
    is_remembered: bool = False

    @cached_property
    def columns(self) -> list[str]:
        return sorted(set(self.table.c.keys()).difference(self.without))

    @cached_property
    def condition(self) -> ColumnElement[bool]:
        return self.only[1](self.table.c[self.only[0]], self.only[2]) if self.only else true()

    @cached_property
    def query(self) -> AnySelect:
        rows = select(*(self.table.c[name] for name in self.columns))
        if "id" in self.table.c:
            rows = rows.add_columns(keys.c.wrapped).outerjoin(keys, keys.c.owner == self.table.c.id)
        return rows.where(self.table.c[self.by].in_(bindparam("among", expanding=True)), self.condition)

    @cached_property
    def _row(self) -> Any:
        return namedtuple("row", list(self.query.selected_columns.keys()))

    def as_rows(self, rows: Iterable[Columns]) -> list[AnyRow]:
        """As `query` would return them."""
        return [self._row._make(map(row.get, self._row._fields)) for row in rows]

    def includes(self, row: Columns) -> bool:
        return self.only is None or bool(self.only[1](row[self.only[0]], self.only[2]))

    def entry(self, key: object) -> str:
        return f"{self.name}/{key}"


_SHARE = FlowKind.SHARE.value
PEOPLE = Grouping("person", schema.people, "lookup", without=("name",), is_remembered=True)
CONVERSATIONS = Grouping("conversation", schema.conversations, "lookup", is_remembered=True)
OWNED = Grouping("owned", schema.conversations, "person", without=("lookup", "body"))
RECORDS = Grouping("record", schema.records, "id", without=("content", "vector"))
TAGS = Grouping("tag", schema.tags, "tag")
FLOWS = Grouping("flows", schema.flows, "target", only=("kind", operator.ne, _SHARE), is_remembered=True)
SHARES = Grouping("shares", schema.flows, "target", only=("kind", operator.eq, _SHARE), is_remembered=True)
REVIEWS = Grouping("review", schema.reviews, "lookup", is_remembered=True)
EVIDENCE = Grouping("evidence", schema.evidence, "lookup", only=("part", operator.ne, LAST_PART))
LAST_EVIDENCE = Grouping(
    "notes", schema.evidence, "lookup", only=("part", operator.eq, LAST_PART), is_remembered=True
)
API_KEYS = Grouping("key", schema.api_keys, "id")
ERASURES = Grouping("erasure", schema.erasures, "id")
POLICIES = Grouping("policies", schema.policies, "tenant")
SETTINGS = Grouping("setting", schema.settings, "name")
GROUPINGS = (
    *(PEOPLE, CONVERSATIONS, OWNED, RECORDS, TAGS, FLOWS, SHARES, REVIEWS),
    *(EVIDENCE, LAST_EVIDENCE, API_KEYS, ERASURES, POLICIES, SETTINGS),
)


class Rows:
    """Reads that are checked against the digest, and writes that keep it up to date."""

    def __init__(self, sql: Sql, digest: Digest, remembered: Versions | None) -> None:
        self._sql = sql
        self.digest = digest
        self._remembered = remembered

    def group(self, grouping: Grouping, key: str) -> Sequence[AnyRow]:
        """The group's rows. Raises `TamperedError` unless they are the ones that were written."""
        expected = self._entry(grouping, key)
        if (rows := self._known(grouping, key, expected)) is None:
            rows = list(self._sql.rows_among(grouping.query, [key]))
            if self.fingerprint(grouping, (row._asdict() for row in rows)) != expected:
                raise changed_outside(grouping.table.name, f"the {grouping.by} {key}")
            self._remember(grouping, key, expected, rows)
        return rows

    def one(self, grouping: Grouping, key: str) -> AnyRow | None:
        return next(iter(self.group(grouping, key)), None)

    def known(self, grouping: Grouping, key: str) -> Sequence[AnyRow] | None:
        """The group's rows, or None if finding them would take a query."""
        return self._known(grouping, key, self._entry(grouping, key))

    def require(self, grouping: Grouping, row: AnyRow) -> None:
        """Check a row that was found by another column."""
        key, fingerprint = getattr(row, grouping.by), self.fingerprint(grouping, [row._asdict()])
        if fingerprint != self._entry(grouping, key) and not any(
            fingerprint == self.fingerprint(grouping, [each._asdict()]) for each in self.group(grouping, key)
        ):
            raise changed_outside(grouping.table.name, f"the {grouping.by} {key}")

    def overwrite(self, grouping: Grouping, changes: Sequence[tuple[AnyRow, Columns]]) -> None:
        """Like `update`, for rows that are being emptied, whatever they held. Each is a whole group."""
        table = grouping.table
        self._sql.run(_update(table), [{**_address(table, row), **values} for row, values in changes])
        for row, values in changes:
            entry = grouping.entry(getattr(row, grouping.by))
            self.digest.changes[entry] = self.fingerprint(grouping, [{**row._asdict(), **values}])

    def insert(self, table: Table, rows: Sequence[Columns]) -> None:
        whole = [_blank(table) | dict(row) for row in rows]
        self._sql.flush_keys()
        self._sql.run(_insert(table), whole)
        wrapped = self._sql.new_keys
        self._account(table, [(None, row | {"wrapped": wrapped.get(row.get("id") or "")}) for row in whole])

    def update(self, table: Table, changes: Sequence[tuple[AnyRow, Columns]]) -> None:
        """Set the same columns in each row, which is given as it was read."""
        self._sql.run(_update(table), [{**_address(table, row), **values} for row, values in changes])
        self._account(table, [(row._asdict(), row._asdict() | dict(values)) for row, values in changes])

    def delete(self, table: Table, rows: Sequence[AnyRow]) -> None:
        self._sql.run(_delete(table), [_address(table, row) for row in rows])
        self._account(table, [(row._asdict(), None) for row in rows])

    def fingerprint(self, grouping: Grouping, rows: Iterable[Columns]) -> int:
        of_row = self._sql.keyring.fingerprint
        return reduce(operator.xor, (of_row([row[name] for name in grouping.columns]) for row in rows), 0)

    def _account(self, table: Table, changes: Sequence[tuple[Columns | None, Columns | None]]) -> None:
        for grouping in _groupings_of(table):
            groups: defaultdict[str, tuple[list[Columns], list[Columns]]] = defaultdict(lambda: ([], []))
            for change in changes:
                for side, row in enumerate(change):
                    if row is not None and grouping.includes(row):
                        groups[row[grouping.by]][side].append(row)
            for key, (gone, come) in groups.items():
                if difference := self.fingerprint(grouping, [*gone, *come]):
                    self._change(grouping, key, difference, gone, come)

    def _change(
        self, grouping: Grouping, key: str, difference: int, gone: list[Columns], come: list[Columns]
    ) -> None:
        before = self._entry(grouping, key)
        self.digest.changes[grouping.entry(key)] = after = before ^ difference
        if self._remembered and grouping.is_remembered:
            rows = self._known(grouping, key, before)
            old, new = grouping.as_rows(gone), grouping.as_rows(come)
            if rows is not None and all(row in rows for row in old):
                self._remember(grouping, key, after, [*(row for row in rows if row not in old), *new])

    def _entry(self, grouping: Grouping, key: str) -> int:
        name = grouping.entry(key)
        # An id that this call has just made is not in the tree.
        return self.digest.changes.get(name, 0) if key in self._sql.new_keys else self.digest.get(name)

    def _known(self, grouping: Grouping, key: str, entry: int) -> Sequence[AnyRow] | None:
        if not entry:
            return ()
        if self._remembered is None or not grouping.is_remembered:
            return None
        rows: Sequence[AnyRow] | None = self._remembered.get((grouping, key), (entry, self._sql.signing_key))
        return rows

    def _remember(self, grouping: Grouping, key: str, entry: int, rows: Sequence[AnyRow]) -> None:
        if self._remembered and grouping.is_remembered and len(rows) <= _REMEMBERED_ROWS:
            # The rows hold wrapped keys, which a rotation replaces along with the signing key's.
            self._remembered.put((grouping, key), (entry, self._sql.signing_key), rows)


@cache
def _groupings_of(table: Table) -> list[Grouping]:
    return [grouping for grouping in GROUPINGS if grouping.table is table]


def _address(table: Table, row: AnyRow) -> dict[str, object]:
    return {f"of_{name}": getattr(row, name) for name in _primary_key(table)}


@cache
def _blank(table: Table) -> dict[str, Any]:
    return dict.fromkeys(table.c.keys())


@cache
def _primary_key(table: Table) -> list[str]:
    return [column.name for column in table.primary_key]


def _at_address(table: Table) -> list[ColumnElement[bool]]:
    return [table.c[name] == bindparam(f"of_{name}") for name in _primary_key(table)]


@cache
def _insert(table: Table) -> ClauseElement:
    return insert(table)


@cache
def _update(table: Table) -> ClauseElement:
    return update(table).where(*_at_address(table))


@cache
def _delete(table: Table) -> ClauseElement:
    return delete(table).where(*_at_address(table))
