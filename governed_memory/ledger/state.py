"""A conversation's own storage, sealed under its key, or under that of the person an entry is about."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence

from sqlalchemy import bindparam, delete, select

from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.people import People
from governed_memory.ledger.schema import state
from governed_memory.ledger.sql import AnyRow, Sql

Namespace = tuple[str, ...]
Address = tuple[Namespace, str]

_MINE = state.c.conversation == bindparam("of")
_HERE = state.c.namespace == bindparam("within")
_IN_ORDER = (state.c.seq, state.c.ordinal)
_GET = select(state).where(_MINE, _HERE, state.c.lookup.in_(bindparam("among", expanding=True)))
_ITEMS = select(state).where(_MINE, _HERE).order_by(*_IN_ORDER)
_ALL_NAMES = select(state.c.lookup, state.c.name, state.c.person).where(_MINE).order_by(*_IN_ORDER)
_NAMES = _ALL_NAMES.where(_HERE)
_ALL = select(state.c.namespace, state.c.lookup).where(_MINE).order_by(*_IN_ORDER)
_ANY = select(state.c.lookup).where(_MINE).limit(1)
_ABOUT = select(state).where(state.c.person == bindparam("about"))
_FORGET = delete(state).where(state.c.person == bindparam("about"))
_CLEAR = delete(state).where(_MINE)
_DELETE = _CLEAR.where(_HERE, state.c.lookup == bindparam("only"))


class StateEntries:
    def __init__(self, sql: Sql, people: People) -> None:
        self._sql = sql
        self._people = people
        self._written = 0
        # What this call has stored, by look-up, so that reading it back takes no query.
        self._stored: dict[str, bytes] = {}

    def get_many(
        self, owner: StoredConversation, namespace: Namespace, keys: Iterable[str]
    ) -> dict[str, bytes]:
        wanted = {self._lookup(owner, namespace, key): key for key in keys}
        found = {wanted.pop(lookup): self._stored[lookup] for lookup in wanted.keys() & self._stored.keys()}
        rows = self._sql.rows_among(_GET, wanted, of=owner.id, within=self._namespace(owner, namespace))
        return found | {wanted[row.lookup]: _value(self._key(owner, row.person), row) for row in rows}

    def items(self, owner: StoredConversation, namespace: Namespace) -> dict[str, bytes]:
        rows = self._sql.rows(_ITEMS, of=owner.id, within=self._namespace(owner, namespace))
        return {
            _address(self._key(owner, row.person), row)[1]: _value(self._key(owner, row.person), row)
            for row in rows
        }

    def addresses(self, owner: StoredConversation, namespace: Namespace | None) -> list[Address]:
        """Of one namespace, or of all, in the order of their first writes."""
        if namespace is None:
            rows = self._sql.rows(_ALL_NAMES, of=owner.id)
        else:
            rows = self._sql.rows(_NAMES, of=owner.id, within=self._namespace(owner, namespace))
        return [_address(self._key(owner, row.person), row) for row in rows]

    def put(
        self,
        owner: StoredConversation,
        entries: Sequence[tuple[Address, bytes]],
        seq: int,
        *,
        overwrite: bool,
        person: str | None = None,
    ) -> None:
        rows, sealer = [], self._key(owner, person)
        for (namespace, key), value in entries:
            lookup = self._lookup(owner, namespace, key)
            self._written += 1
            if overwrite:
                self._stored[lookup] = value
            rows.append(
                {
                    "conversation": owner.id,
                    "namespace": self._namespace(owner, namespace),
                    "lookup": lookup,
                    "seq": seq,
                    "ordinal": self._written,
                    "name": sealer.seal(json.dumps([*namespace, key]).encode(), f"state/{lookup}/name"),
                    "value": sealer.seal(value, f"state/{lookup}/value"),
                    "person": person,
                }
            )
        self._sql.upsert(state, rows, *(["name", "value", "person"] if overwrite else []))

    def delete(self, owner: StoredConversation, namespace: Namespace, keys: Collection[str]) -> None:
        self._stored = {}
        place = {"of": owner.id, "within": self._namespace(owner, namespace)}
        self._sql.run(_DELETE, [{**place, "only": self._lookup(owner, namespace, key)} for key in keys])

    def all(self, owner: StoredConversation) -> Iterator[tuple[Address, bytes]]:
        """In the order of their first writes, with few values in memory at a time."""
        for place in self._sql.rows(_ALL, of=owner.id):
            for row in self._sql.rows_among(_GET, [place.lookup], of=owner.id, within=place.namespace):
                yield _entry(self._key(owner, row.person), row)

    def about(self, person: str) -> Iterator[tuple[Address, bytes]]:
        return (_entry(self._people.key(person), row) for row in self._sql.rows(_ABOUT, about=person))

    def has_any(self, conversation: str) -> bool:
        return self._sql.first(_ANY, of=conversation) is not None

    def has_any_about(self, person: str) -> bool:
        return self._sql.first(_ABOUT, about=person) is not None

    def clear(self, conversations: Collection[str]) -> None:
        self._sql.run(_CLEAR, [{"of": id} for id in conversations])

    def forget(self, person: str) -> None:
        self._sql.run(_FORGET, [{"about": person}])

    def _key(self, owner: StoredConversation, person: str | None) -> DataKey:
        return owner.key if person is None else self._people.key(person)

    def _namespace(self, owner: StoredConversation, namespace: Namespace) -> str:
        return self._sql.blind("state", owner.id, namespace)

    def _lookup(self, owner: StoredConversation, namespace: Namespace, key: str) -> str:
        return self._sql.blind("state", owner.id, namespace, key)


def _entry(sealer: DataKey, row: AnyRow) -> tuple[Address, bytes]:
    return _address(sealer, row), _value(sealer, row)


def _address(sealer: DataKey, row: AnyRow) -> Address:
    *namespace, key = json.loads(sealer.open(row.name, f"state/{row.lookup}/name"))
    return tuple(namespace), key


def _value(sealer: DataKey, row: AnyRow) -> bytes:
    return sealer.open(row.value, f"state/{row.lookup}/value")
