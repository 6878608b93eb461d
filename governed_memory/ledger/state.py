"""A conversation's own storage, sealed under the conversation's key."""

import json
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import bindparam, delete, select

from governed_memory.ledger.conversations import StoredConversation
from governed_memory.ledger.schema import state
from governed_memory.ledger.sql import AnyRow, Sql

Namespace = tuple[str, ...]
Address = tuple[Namespace, str]

_MINE = state.c.conversation == bindparam("of")
_HERE = state.c.namespace == bindparam("within")
_IN_ORDER = (state.c.seq, state.c.ordinal)
_GET = select(state).where(_MINE, _HERE, state.c.lookup.in_(bindparam("among", expanding=True)))
_ITEMS = select(state).where(_MINE, _HERE).order_by(*_IN_ORDER)
_ALL_NAMES = select(state.c.lookup, state.c.name).where(_MINE).order_by(*_IN_ORDER)
_NAMES = _ALL_NAMES.where(_HERE)
_CLEAR = delete(state).where(_MINE)
_DELETE = _CLEAR.where(_HERE, state.c.lookup == bindparam("only"))


class StateEntries:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._written = 0

    def get_many(
        self, owner: StoredConversation, namespace: Namespace, keys: Iterable[str]
    ) -> dict[str, bytes]:
        wanted = {self._lookup(owner, namespace, key): key for key in keys}
        rows = self._sql.rows_among(_GET, wanted, of=owner.id, within=self._namespace(owner, namespace))
        return {wanted[row.lookup]: _value(owner, row) for row in rows}

    def items(self, owner: StoredConversation, namespace: Namespace) -> dict[str, bytes]:
        rows = self._sql.rows(_ITEMS, of=owner.id, within=self._namespace(owner, namespace))
        return {_address(owner, row)[1]: _value(owner, row) for row in rows}

    def addresses(self, owner: StoredConversation, namespace: Namespace | None) -> list[Address]:
        """Of one namespace, or of all, in the order of their first writes."""
        if namespace is None:
            rows = self._sql.rows(_ALL_NAMES, of=owner.id)
        else:
            rows = self._sql.rows(_NAMES, of=owner.id, within=self._namespace(owner, namespace))
        return [_address(owner, row) for row in rows]

    def put(
        self,
        owner: StoredConversation,
        entries: Sequence[tuple[Address, bytes]],
        seq: int,
        *,
        overwrite: bool,
    ) -> None:
        rows = []
        for (namespace, key), value in entries:
            lookup = self._lookup(owner, namespace, key)
            self._written += 1
            rows.append(
                {
                    "conversation": owner.id,
                    "namespace": self._namespace(owner, namespace),
                    "lookup": lookup,
                    "seq": seq,
                    "ordinal": self._written,
                    "name": owner.key.seal(json.dumps([*namespace, key]).encode(), f"state/{lookup}/name"),
                    "value": owner.key.seal(value, f"state/{lookup}/value"),
                }
            )
        self._sql.upsert(state, rows, *(["value"] if overwrite else []))

    def delete(self, owner: StoredConversation, namespace: Namespace, keys: Collection[str]) -> None:
        place = {"of": owner.id, "within": self._namespace(owner, namespace)}
        self._sql.run(_DELETE, [{**place, "only": self._lookup(owner, namespace, key)} for key in keys])

    def clear(self, owner: StoredConversation) -> None:
        self._sql.run(_CLEAR, [{"of": owner.id}])

    def _namespace(self, owner: StoredConversation, namespace: Namespace) -> str:
        return self._sql.blind("state", owner.id, namespace)

    def _lookup(self, owner: StoredConversation, namespace: Namespace, key: str) -> str:
        return self._sql.blind("state", owner.id, namespace, key)


def _address(owner: StoredConversation, row: AnyRow) -> Address:
    *namespace, key = json.loads(owner.key.open(row.name, f"state/{row.lookup}/name"))
    return tuple(namespace), key


def _value(owner: StoredConversation, row: AnyRow) -> bytes:
    return owner.key.open(row.value, f"state/{row.lookup}/value")
