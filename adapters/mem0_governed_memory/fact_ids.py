"""Ids for reconciled facts. A fact's key is its name, so its id is worked out from where it is stored."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from governed_memory import Principal, Record
from mem0_governed_memory.directory import Directory, Entry
from mem0_governed_memory.scopes import OWN, Scope

_ADDRESSES = ("address",)
_SECRET = "secret"


def fact_id(salt: str, record: Record) -> str:
    return str(uuid.uuid5(uuid.UUID(salt), json.dumps([record.namespace, record.key])))


class FactDirectory(Directory):
    """Also knows the address behind each such id."""

    def salt(self, tenant: str, scope: Scope) -> str:
        """It keeps ids from being guessed: with no known caller, an id is enough to read a memory."""
        with self._state(tenant).transaction() as state:
            state.put_many({_SECRET: uuid.uuid4().bytes}, overwrite=False)
            secret = uuid.UUID(bytes=state.get(_SECRET))
        return str(uuid.uuid5(secret, json.dumps(scope)))

    def add_facts(self, principal: Principal, entry: Entry, records: Mapping[str, Record]) -> None:
        if not records:
            return
        places = {
            memory_id: json.dumps([principal.user, record.audience, record.namespace, record.key]).encode()
            for memory_id, record in records.items()
        }
        owner = principal.user if entry.scope.audience == OWN else None
        with self._state(principal.tenant).transaction() as state:
            state.put_across({_ADDRESSES: places}, subject=owner)
        self.add(principal.tenant, dict.fromkeys(records, entry))

    def address(self, principal: Principal, memory_id: str) -> dict[str, Any] | None:
        """None unless the id is that of a fact in one of the principal's spaces."""
        if not _may_be_a_facts(memory_id):
            return None
        if (stored := self._state(principal.tenant).get(memory_id, namespace=_ADDRESSES)) is None:
            return None
        user, audience, namespace, key = json.loads(stored)
        reaches = user == principal.user if audience == OWN else audience in principal.audiences
        return {"audience": audience, "namespace": namespace, "key": key} if reaches else None

    def remove(self, tenant: str, entries: Mapping[str, Entry]) -> None:
        super().remove(tenant, entries)
        if ids := [*filter(_may_be_a_facts, entries)]:
            self._state(tenant).delete(*ids, namespace=_ADDRESSES)


def _may_be_a_facts(memory_id: str) -> bool:
    """Other ids are UUIDs of version 4, and are spared the look-up."""
    return memory_id[13:15] == "-5"
