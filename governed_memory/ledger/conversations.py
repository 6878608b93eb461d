"""Conversations: whose they are, and what they have seen."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import bindparam, insert, update

from governed_memory.kernel.labels import Exposure
from governed_memory.ledger.crypto import DataKey
from governed_memory.ledger.schema import conversations
from governed_memory.ledger.sql import AnyRow, Sql, new_id, with_key


@dataclass(frozen=True)
class ConversationBody:
    """Stored as JSON under these field names.

    Attributes:
        name: The id that the application knows it by.
        generation: How often that id has been cleared; each generation has a row of its own.
    """

    name: str
    user: str
    purpose: str | None
    created_at: datetime
    generation: int = 0
    seen: Exposure = field(default_factory=Exposure)
    calls_within_limits: dict[str, int] = field(default_factory=dict)
    paused_calls: frozenset[str] = frozenset()


@dataclass
class StoredConversation:
    id: str
    lookup: str
    person: str
    key: DataKey
    body: ConversationBody


_BODY = TypeAdapter(ConversationBody)
_OF_TENANT = with_key(conversations).where(conversations.c.tenant == bindparam("tenant"))
_FIND = with_key(conversations).where(conversations.c.lookup == bindparam("lookup"))
_GET = _OF_TENANT.where(conversations.c.id.in_(bindparam("among", expanding=True)))
_OWNED = with_key(conversations).where(conversations.c.person == bindparam("person"))
_ADD = insert(conversations)
_SAVE = update(conversations).where(conversations.c.id == bindparam("of"))


class Conversations:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._added: dict[str, StoredConversation] = {}
        self._changed: dict[str, StoredConversation] = {}

    def find(self, name: str) -> StoredConversation | None:
        row = self._sql.first(_FIND, lookup=self._sql.blind("conversation", name))
        return None if row is None else self._open(row)

    def get_many(self, ids: Collection[str]) -> Iterator[StoredConversation]:
        """Cleared generations are left out."""
        return (
            self._open(row) for row in self._sql.rows_among(_GET, ids, tenant=self._sql.tenant) if _lives(row)
        )

    def owned_by(self, person: str) -> Iterator[StoredConversation]:
        return (self._open(row) for row in self._sql.rows(_OWNED, person=person) if _lives(row))

    def add(self, person: str, body: ConversationBody) -> StoredConversation:
        id = new_id("c")
        lookup = self._sql.blind("conversation", body.name)
        self._added[id] = StoredConversation(id, lookup, person, self._sql.new_key(id), body)
        return self._added[id]

    def save(self, conversation: StoredConversation, body: ConversationBody) -> None:
        if body != conversation.body:
            conversation.body = body
            if conversation.id not in self._added:
                self._changed[conversation.id] = conversation

    def restart(self, old: StoredConversation, now: datetime) -> StoredConversation:
        """Destroy a generation's key and begin the next. The old row stays, since lineage names it."""
        self.flush()
        self._sql.run(_SAVE, [{"of": old.id, "lookup": old.id, "body": b""}])
        self._sql.destroy_keys([old.id])
        blank = ConversationBody(old.body.name, old.body.user, old.body.purpose, now)
        return self.add(old.person, replace(blank, generation=old.body.generation + 1))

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
        self._sql.run(_ADD, added)
        self._sql.run(_SAVE, [{"of": changed.id, **_sealed(changed)} for changed in self._changed.values()])
        self._added, self._changed = {}, {}

    def _open(self, row: AnyRow) -> StoredConversation:
        key = self._sql.key_of(row)
        body = _BODY.validate_json(key.open(row.body, _place(row.id, row.lookup, row.person)))
        return StoredConversation(row.id, row.lookup, row.person, key, body)


def _lives(row: AnyRow) -> bool:
    return bool(row.lookup != row.id)


def _sealed(conversation: StoredConversation) -> dict[str, bytes]:
    place = _place(conversation.id, conversation.lookup, conversation.person)
    return {"body": conversation.key.seal(_BODY.dump_json(conversation.body), place)}


def _place(id: str, lookup: str, person: str) -> str:
    return f"conversation/{id}/{lookup}/{person}"
