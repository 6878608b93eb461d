"""Conversations: whose they are, what they have seen, and the log of what flowed in and out."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import bindparam, select, tuple_

from governed_memory.kernel.labels import Taint
from governed_memory.kernel.lineage import Flow, FlowKind
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.groups import CONVERSATIONS, FLOWS, OWNED, SHARES, Rows
from governed_memory.ledger.schema import conversations, evidence, flows
from governed_memory.ledger.sql import AnyRow, Sql, new_id, with_key

_PAGE = 1_000
_OF_TENANT = with_key(conversations).where(conversations.c.tenant == bindparam("tenant"))
_GET = _OF_TENANT.where(conversations.c.id.in_(bindparam("among", expanding=True)))
_OWNED = with_key(conversations).where(conversations.c.person == bindparam("person"))
_ALL = _OF_TENANT.where(conversations.c.id > bindparam("after")).order_by(conversations.c.id).limit(_PAGE)
_DOOMED = select(conversations).where(conversations.c.id.in_(bindparam("among", expanding=True)))
_EVIDENCE = select(evidence).where(evidence.c.conversation.in_(bindparam("among", expanding=True)))
_FROM = select(flows).where(flows.c.source.in_(bindparam("among", expanding=True)))
_INTO = (
    select(flows)
    .where(flows.c.target == bindparam("target"))
    .where(tuple_(flows.c.first_seq, flows.c.source) > tuple_(bindparam("seq"), bindparam("source")))
    .order_by(flows.c.first_seq, flows.c.source)
    .limit(_PAGE)
)
_BETWEEN = _FROM.where(flows.c.target == bindparam("target"))
_NOTE = select(flows.c.note).where(flows.c.source == bindparam("source"))


@dataclass(frozen=True)
class ConversationBody:
    """A conversation's sealed part, stored as JSON under these field names.

    Attributes:
        name: The id that the application knows it by.
        generation: How often that id has been cleared; each generation has a row of its own.
        first: The row of generation 0, if that is another.
        used_on: The last day of use, in UTC; a finer time would cost every call a write.
        kept: Retention leaves it alone.
        calls_within_limits: How often each allowance of the policy has let a call run.
        evidence_bytes: The length of its logs of evidence.
        evidence_overflowed: It saw more than those may hold.
    """

    name: str
    user: str
    purpose: str | None
    created_at: datetime
    generation: int = 0
    seen: Taint = field(default_factory=Taint)
    calls_within_limits: dict[str, int] = field(default_factory=dict)
    paused_calls: frozenset[str] = frozenset()
    first: str | None = None
    used_on: date | None = None
    kept: bool = False
    evidence_bytes: int = 0
    evidence_overflowed: bool = False


@dataclass
class StoredConversation:
    """`row` is the one that it was read from, until that is replaced."""

    id: str
    lookup: str
    person: str
    key: DataKey
    body: ConversationBody
    row: AnyRow | None = None

    @property
    def first(self) -> str:
        """The id of its first generation. That survives clearing, but not erasure."""
        return self.body.first or self.id


_BODY = TypeAdapter(ConversationBody)


class Conversations:
    def __init__(self, sql: Sql, rows: Rows) -> None:
        self._sql, self._rows = sql, rows
        self._added: dict[str, StoredConversation] = {}
        self._changed: dict[str, StoredConversation] = {}

    def lookup(self, name: str) -> str:
        return self._sql.blind("conversation", name)

    def find(self, name: str) -> StoredConversation | None:
        row = self._rows.one(CONVERSATIONS, self.lookup(name))
        return None if row is None else self._open(row)

    def get_many(self, ids: Collection[str]) -> Iterator[StoredConversation]:
        """The conversations with these ids, less those that were cleared."""
        for row in self._sql.rows_among(_GET, ids, tenant=self._sql.tenant):
            self._rows.require(CONVERSATIONS, row)
            if _lives(row):
                yield self._open(row)

    def owned_by(self, person: str) -> Iterator[StoredConversation]:
        return (self._open(row) for row in self._sql.rows(_OWNED, person=person) if _lives(row))

    def rows_of(self, person: str) -> list[str]:
        """The ids of a person's conversations, cleared ones included."""
        return [row.id for row in self._rows.group(OWNED, person)]

    def all(self) -> Iterator[StoredConversation]:
        after = ""
        while rows := self._sql.rows(_ALL, tenant=self._sql.tenant, after=after):
            yield from (self._open(row) for row in rows if _lives(row))
            after = rows[-1].id

    def add(self, person: str, body: ConversationBody) -> StoredConversation:
        id = new_id("c")
        self._added[id] = StoredConversation(id, self.lookup(body.name), person, self._sql.new_key(id), body)
        return self._added[id]

    def save(self, conversation: StoredConversation, body: ConversationBody) -> None:
        if body != conversation.body:
            conversation.body = body
            if conversation.id not in self._added:
                self._changed[conversation.id] = conversation

    def restart(self, old: StoredConversation, now: datetime) -> StoredConversation:
        """Destroy a generation and begin the next."""
        self.destroy([old.id])
        blank = ConversationBody(old.body.name, old.body.user, old.body.purpose, now, used_on=now.date())
        return self.add(old.person, replace(blank, generation=old.body.generation + 1, first=old.first))

    def destroy(self, ids: Collection[str]) -> None:
        """Destroy conversations' keys and contents. Each row stays as a tombstone, since lineage names it."""
        self.flush()
        doomed = self._sql.rows_among(_DOOMED, ids)
        self._rows.update(conversations, [(row, {"lookup": row.id, "body": b""}) for row in doomed])
        self._rows.delete(evidence, list(self._sql.rows_among(_EVIDENCE, ids)))
        self._sql.destroy_keys(ids)

    def flush(self) -> None:
        added = [
            {
                "id": new.id,
                "tenant": self._sql.tenant,
                "lookup": new.lookup,
                "person": new.person,
                **_sealed(new),
            }
            for new in self._added.values()
        ]
        self._rows.insert(conversations, added)
        for changed in self._changed.values():
            if row := changed.row or self._rows.one(CONVERSATIONS, changed.lookup):
                self._rows.update(conversations, [(row, _sealed(changed))])
            changed.row = None
        self._added, self._changed = {}, {}

    def _open(self, row: AnyRow) -> StoredConversation:
        key = self._sql.key_of(row)
        body = _BODY.validate_json(key.open(row.body, _place(row.id, row.lookup, row.person)))
        return StoredConversation(row.id, row.lookup, row.person, key, body, row)


def _lives(row: AnyRow) -> bool:
    return bool(row.lookup != row.id)


def _sealed(conversation: StoredConversation) -> dict[str, bytes]:
    place = _place(conversation.id, conversation.lookup, conversation.person)
    return {"body": conversation.key.seal(_BODY.dump_json(conversation.body), place)}


def _place(id: str, lookup: str, person: str) -> str:
    return f"conversation/{id}/{lookup}/{person}"


@dataclass(frozen=True)
class Observation:
    """Outside text that entered a conversation. Stored as JSON under these field names."""

    source: str
    tool: str | None = None
    ref: str | None = None
    flagged: bool = False


_OBSERVATION = TypeAdapter(Observation)


class Flows:
    def __init__(self, sql: Sql, rows: Rows) -> None:
        self._sql, self._rows = sql, rows
        self._pending: dict[tuple[str, str], dict[str, Any]] = {}

    def add(self, kind: FlowKind, source: str, target: str, seq: int, note: bytes | None = None) -> None:
        row = self._pending.setdefault(
            (source, target),
            {"source": source, "target": target, "kind": kind.value, "first_seq": seq, "note": note},
        )
        row["last_seq"] = seq

    def add_observation(self, conversation: StoredConversation, observation: Observation, seq: int) -> None:
        id = new_id("o")
        note = conversation.key.seal(_OBSERVATION.dump_json(observation), f"observation/{id}")
        self.add(FlowKind.OBSERVE, id, conversation.id, seq, note)

    def observation(self, conversation: StoredConversation, id: str) -> Observation:
        (row,) = self._sql.rows(_NOTE, source=id)
        return _OBSERVATION.validate_json(conversation.key.open(row.note, f"observation/{id}"))

    def out_of(self, sources: Collection[str]) -> Iterator[Flow]:
        return map(_flow, self._sql.rows_among(_FROM, sources))

    def into(self, target: str, after: int = 0) -> Iterator[Flow]:
        """Those that began after that event."""
        seq, source = after + 1, ""
        while True:
            rows = self._sql.rows(_INTO, target=target, seq=seq, source=source)
            yield from map(_flow, rows)
            if len(rows) < _PAGE:
                return
            seq, source = rows[-1].first_seq, rows[-1].source

    def shared_into(self, conversation: str) -> Iterator[Flow]:
        """Only the flows from other conversations."""
        rows = self._rows.group(SHARES, conversation)
        return map(_flow, sorted(rows, key=lambda row: (row.first_seq, row.source)))

    def flush(self) -> None:
        groups, new, repeated = defaultdict(list), [], []
        for row in self._pending.values():
            groups[SHARES if SHARES.includes(row) else FLOWS, row["target"]].append(row)
        for (grouping, target), rows in groups.items():
            if (found := self._rows.known(grouping, target)) is None:
                found = list(self._sql.rows_among(_BETWEEN, [row["source"] for row in rows], target=target))
            stored = {row.source: row for row in found}
            for row in rows:
                if (old := stored.get(row["source"])) is None:
                    new.append(row)
                # A record never changes, so only between conversations does a second flow carry anything new.
                elif grouping is SHARES and old.last_seq != row["last_seq"]:
                    repeated.append((old, {"last_seq": row["last_seq"]}))
        self._rows.insert(flows, new)
        self._rows.update(flows, repeated)
        self._pending = {}


def _flow(row: AnyRow) -> Flow:
    return Flow(row.source, row.target, FlowKind(row.kind), row.first_seq, row.last_seq)
